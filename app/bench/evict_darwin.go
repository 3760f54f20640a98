package bench

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const evictionMethod = "msync(MS_INVALIDATE) has put each of the pack's files out of the page cache"

// evict drops a file from the page cache. The mapping is never touched, so nothing is read. It has not run on a Mac.
func evict(file *os.File) error {
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return err
	}
	mapping, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return os.NewSyscallError("mmap", err)
	}
	return errors.Join(os.NewSyscallError("msync", unix.Msync(mapping, unix.MS_SYNC|unix.MS_INVALIDATE)), unix.Munmap(mapping))
}
