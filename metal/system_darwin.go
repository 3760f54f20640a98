//go:build cgo

package metal

import "golang.org/x/sys/unix"

// shaderCompiler names the build of macOS, whose driver compiles Metal's kernels for the chip.
func shaderCompiler() (string, error) {
	build, err := unix.Sysctl("kern.osversion")
	return " under macOS " + build, err
}
