package uncached

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func TestTransfersLeaveNothingInThePageCache(t *testing.T) {
	const size = 1 << 20
	var filesystem unix.Statfs_t
	check(t, unix.Statfs(t.TempDir(), &filesystem))
	if filesystem.Type == unix.TMPFS_MAGIC {
		t.Skip("the temporary folder is in memory, where files are the page cache")
	}
	memory, free, err := Alloc(size)
	check(t, err)
	defer free()
	for _, buffered := range []bool{false, true} {
		file, err := Open(filepath.Join(t.TempDir(), "data"), os.O_RDWR|os.O_CREATE)
		check(t, err)
		defer file.Close()
		if buffered { // as on a file system that refuses O_DIRECT
			_, err = unix.FcntlInt(uintptr(file.fd), unix.F_SETFL, 0)
			check(t, err)
			file.buffered = true
		}
		check(t, file.Reserve(size))
		check(t, file.WriteAt(memory, 0))
		check(t, new(Reader).Read(file, 0, [][]byte{memory}))

		mapping, err := unix.Mmap(file.fd, 0, size, unix.PROT_READ, unix.MAP_SHARED)
		check(t, err)
		resident := make([]byte, size/os.Getpagesize())
		_, _, errno := unix.Syscall(unix.SYS_MINCORE, address(mapping), size, uintptr(unsafe.Pointer(&resident[0])))
		check(t, unix.Munmap(mapping))
		if errno != 0 || slices.Max(resident) != 0 {
			t.Errorf("buffered %v: pages in the cache %v (errno %d)", buffered, resident, errno)
		}
	}
}
