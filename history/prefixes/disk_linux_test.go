package prefixes

import (
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func TestRestEmptiesThePageCache(t *testing.T) {
	s := open(t, t.TempDir(), 100*megabyte)
	cached := func() (bytes int) {
		file, err := os.Open(string(s.files))
		must(t, err)
		t.Cleanup(func() { file.Close() }) // not sooner, which would drop SQLite's locks
		length, _ := sizeOf(file.Name())
		mapping, err := unix.Mmap(int(file.Fd()), 0, int(length), unix.PROT_READ, unix.MAP_SHARED)
		must(t, err)
		pages := make([]byte, len(mapping)/os.Getpagesize())
		if _, _, failure := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapping[0])), uintptr(length), uintptr(unsafe.Pointer(&pages[0]))); failure != 0 {
			t.Fatal(failure)
		}
		must(t, unix.Munmap(mapping))
		for _, page := range pages {
			bytes += int(page&1) * os.Getpagesize()
		}
		return bytes
	}
	put(t, s, name(1), 1, "", 60*megabyte)
	if got := cached(); got > 2*flushBytes {
		t.Errorf("%d bytes are cached while writing", got)
	}
	must(t, s.Rest())
	afterWriting := cached()
	expectParts(t, s, name(1), 60*megabyte)
	afterReading := cached()
	must(t, s.Rest())
	if afterWriting > megabyte || afterReading < megabyte || cached() > megabyte {
		t.Errorf("cached: %d after writing and resting, %d after reading, %d after resting again", afterWriting, afterReading, cached())
	}
}
