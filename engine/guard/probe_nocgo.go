//go:build darwin && !cgo

package guard

import "errors"

var errNoCgo = errors.New("this build cannot measure memory: build it with cgo")

// ReadMemory needs cgo on macOS.
func ReadMemory() (Memory, error) { return Memory{}, errNoCgo }

// ReadFootprint needs cgo on macOS.
func ReadFootprint(int) (Footprint, error) { return Footprint{}, errNoCgo }
