package backend

import "golang.org/x/sys/unix"

// processorName tells this machine from one that a data folder has moved from. It is "" if it is not known.
func processorName() string {
	name, _ := unix.Sysctl("machdep.cpu.brand_string")
	return name
}
