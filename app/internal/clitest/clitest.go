// Package clitest builds the sluice executable for tests that need the real thing.
package clitest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Main builds the executable, sets *path to it, runs the tests and exits.
func Main(m *testing.M, path *string) {
	folder, err := os.MkdirTemp("", "sluice-test-")
	if err != nil {
		panic(err)
	}
	*path = filepath.Join(folder, "sluice")
	status := 1
	if output, err := exec.Command("go", "build", "-o", *path, "sluice/app/cli").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "building sluice: %v\n%s", err, output)
	} else {
		status = m.Run()
	}
	os.RemoveAll(folder)
	os.Exit(status)
}

// Tiny returns the folder of a tiny checkpoint, for a test in a folder directly under app.
func Tiny(architecture string) string {
	return filepath.Join("..", "..", "engine", "testdata", "models", architecture)
}
