package uncached

import (
	"os"

	"golang.org/x/sys/unix"
)

func open(path string, flag int) (file *os.File, buffered bool, err error) {
	if file, err = os.OpenFile(path, flag, 0o644); err != nil {
		return nil, false, err
	}
	_, refused := unix.FcntlInt(file.Fd(), unix.F_NOCACHE, 1)
	_, _ = unix.FcntlInt(file.Fd(), unix.F_RDAHEAD, 0)
	return file, refused != nil, nil
}

// evict does nothing: macOS has no call that drops a range of an open file from the cache.
func evict(int, int64, int64) {}

// preallocate claims blocks past those that the file has, so it suits a new file only.
func preallocate(fd int, size int64) error {
	request := unix.Fstore_t{Flags: unix.F_ALLOCATEALL, Posmode: unix.F_PEOFPOSMODE, Length: size}
	return unix.FcntlFstore(uintptr(fd), unix.F_PREALLOCATE, &request)
}
