//go:build darwin && !cgo

package sensors

import "errors"

func openIOReport() (sensor, error) { return sensor{}, errors.New("IOReport needs a build with cgo") }

func openSMC() (sensor, error) { return sensor{}, errors.New("the SMC needs a build with cgo") }

func thermalLevel() int { return -1 }
