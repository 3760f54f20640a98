package backend

import (
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

func defaultHome() (string, error) {
	support, err := os.UserConfigDir()
	return filepath.Join(support, "Sluice"), err
}

// defaultThreads is the performance cores: every operation would wait for a task on an efficiency core.
func defaultThreads() int {
	cores, err := unix.SysctlUint32("hw.perflevel0.physicalcpu")
	if err != nil {
		return min(runtime.NumCPU(), maxDefaultThreads)
	}
	return min(int(cores), maxDefaultThreads)
}
