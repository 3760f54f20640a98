package backend

import (
	"os"
	"path/filepath"
	"runtime"
)

func defaultHome() (string, error) {
	if data := os.Getenv("XDG_DATA_HOME"); data != "" {
		return filepath.Join(data, "sluice"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "share", "sluice"), err
}

// defaultThreads is the processors that Go may use, which allows for affinity and a cgroup's quota.
func defaultThreads() int { return min(runtime.GOMAXPROCS(0), maxDefaultThreads) }
