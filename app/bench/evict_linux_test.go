package bench

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"sluice/app/backend"
)

func cached(t *testing.T, name string) bool {
	file := must(os.Open(name))
	defer file.Close()
	size := int(must(file.Stat()).Size())
	mapping := must(unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_SHARED))
	pages := make([]byte, (size+os.Getpagesize()-1)/os.Getpagesize())
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapping[0])), uintptr(size), uintptr(unsafe.Pointer(&pages[0])))
	if check(t, unix.Munmap(mapping)); errno != 0 {
		t.Fatal(errno)
	}
	return slices.Max(pages) != 0
}

func TestALoadFindsNoWeightsInThePageCache(t *testing.T) {
	r := prepare(open(t, "olmoe", backend.Config{}), 1)
	var filesystem unix.Statfs_t
	check(t, unix.Statfs(r.pack.Dir, &filesystem))
	weights := must(filepath.Glob(filepath.Join(r.pack.Dir, "*.bin")))
	for _, name := range weights {
		if must(os.ReadFile(name)); !cached(t, name) {
			t.Fatalf("reading %s did not cache it", name)
		}
	}
	r.parts[0].measure = func(ctx context.Context) error { _, err := r.load(ctx, placement{}); return err }
	completed(t, r)
	for _, name := range weights {
		if inMemory := filesystem.Type == unix.TMPFS_MAGIC; cached(t, name) != inMemory {
			t.Errorf("%s is cached: %v", name, !inMemory)
		}
	}
}
