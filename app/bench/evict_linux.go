package bench

import (
	"os"

	"golang.org/x/sys/unix"
)

const evictionMethod = "posix_fadvise(DONTNEED) has put each of the pack's files out of the page cache"

// evict drops a file from the page cache.
func evict(file *os.File) error {
	_ = unix.Fdatasync(int(file.Fd())) // dirty pages would stay; a read-only file system has none, and refuses
	return os.NewSyscallError("fadvise", unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}
