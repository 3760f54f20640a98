package prefixes

import "golang.org/x/sys/unix"

// syncAndUncache writes a file to the disk, and drops it from the page cache.
func syncAndUncache(descriptor int) error {
	if err := unix.Fdatasync(descriptor); err != nil {
		return err
	}
	return unix.Fadvise(descriptor, 0, 0, unix.FADV_DONTNEED)
}
