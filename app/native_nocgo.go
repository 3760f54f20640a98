//go:build !cgo

package main

// native has no methods of its own without cgo. Such a build opens no window, but lets Linux vet the rest for macOS.
type native struct{ system }
