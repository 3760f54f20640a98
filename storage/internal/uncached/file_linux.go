package uncached

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func open(path string, flag int) (file *os.File, buffered bool, err error) {
	file, err = os.OpenFile(path, flag|unix.O_DIRECT, 0o644)
	if !errors.Is(err, unix.EINVAL) {
		return file, false, err
	}
	if file, err = os.OpenFile(path, flag, 0o644); err != nil {
		return nil, false, err
	}
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_RANDOM) // read-ahead would cache what evict never sees
	return file, true, nil
}

// evict drops a range from the page cache. Dirty pages cannot be dropped, so they are written out first.
func evict(fd int, offset, length int64) {
	_ = unix.SyncFileRange(fd, offset, length, unix.SYNC_FILE_RANGE_WRITE|unix.SYNC_FILE_RANGE_WAIT_AFTER)
	_ = unix.Fadvise(fd, offset, length, unix.FADV_DONTNEED)
}

func preallocate(fd int, size int64) error {
	return unix.Fallocate(fd, 0, 0, size)
}
