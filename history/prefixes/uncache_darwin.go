package prefixes

import "golang.org/x/sys/unix"

// syncAndUncache writes a file to the disk, and drops it from the page cache. macOS has no fadvise, and F_NOCACHE does not
// hold for SQLite's unaligned buffers, but invalidating a mapping drops the file's pages. The mapping is never touched.
func syncAndUncache(descriptor int) error {
	if err := unix.Fsync(descriptor); err != nil {
		return err
	}
	var file unix.Stat_t
	if err := unix.Fstat(descriptor, &file); err != nil {
		return err
	}
	mapping, err := unix.Mmap(descriptor, 0, int(file.Size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(mapping) }()
	return unix.Msync(mapping, unix.MS_INVALIDATE)
}
