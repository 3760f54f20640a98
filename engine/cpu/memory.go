package cpu

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"sluice/engine/tensor"
)

const (
	hugePage   = 2 << 20
	cacheLine  = 64
	floatBytes = 4

	// arenaStep keeps system calls rare while an arena grows.
	arenaStep = 256 << 10
)

// arenaSpan is address space, not memory: the budget decides how much of it is ever used. Tests lower it, because an
// emulator does spend memory on every reserved page.
var arenaSpan = 64 << 30

func roundUp[T int | int64](n, step T) T { return (n + step - 1) / step * step }

// region is reserved address space whose first bytes are usable memory. It starts on tensor.Alignment, and never moves.
type region struct {
	mapping []byte
	bytes   []byte // len is the usable part, cap the most that it can grow to
}

// reserve makes a region with no usable bytes yet.
func reserve(capacity int) (*region, error) {
	capacity = roundUp(capacity, tensor.Alignment)
	boundary := tensor.Alignment
	if capacity >= hugePage {
		boundary = hugePage
	}
	mapping, err := unix.Mmap(-1, 0, capacity+boundary, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, outOfMemory(capacity, err)
	}
	address := int(uintptr(unsafe.Pointer(&mapping[0])))
	start := roundUp(address, boundary) - address
	return &region{mapping: mapping, bytes: mapping[start : start : start+capacity]}, nil
}

// newRegion makes a region that is usable throughout.
func newRegion(size int) (*region, error) {
	r, err := reserve(size)
	if err != nil {
		return nil, err
	}
	if err := r.resize(size); err != nil {
		r.free()
		return nil, err
	}
	return r, nil
}

// resize sets the usable part, keeping its content. Memory past the new end goes back to the system.
func (r *region) resize(size int) error {
	size = roundUp(size, tensor.Alignment)
	var err error
	switch old := len(r.bytes); {
	case size > old:
		added := r.bytes[old:size]
		err = unix.Mprotect(added, unix.PROT_READ|unix.PROT_WRITE)
		preferHugePages(added)
	case size < old:
		splitHugePage(r.bytes[size:min(old, roundUp(size, hugePage))])
		_, err = unix.MmapPtr(-1, 0, unsafe.Pointer(&r.bytes[size]), uintptr(old-size), unix.PROT_NONE,
			unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_FIXED)
	}
	if err != nil {
		return outOfMemory(size, err)
	}
	r.bytes = r.bytes[:size]
	return nil
}

func (r *region) free() { must(unix.Munmap(r.mapping)) }

func outOfMemory(size int, err error) error {
	return fmt.Errorf("the system refused %d MiB of memory (%w): close other programs or lower the budget", size>>20, err)
}

// must is for operations, which have no error to return. Their memory is inside a budget that was already granted.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// arena hands out memory like a stack: lowering used frees everything above it. The zero value is ready.
type arena struct {
	region *region
	used   int
}

// allocate returns count values with unspecified content, starting on a cache line.
func allocate[T any](a *arena, count int) []T {
	if a.region == nil {
		var err error
		a.region, err = reserve(arenaSpan)
		must(err)
	}
	var value T
	start := a.used
	a.used += roundUp(max(count, 1)*int(unsafe.Sizeof(value)), cacheLine)
	if a.used > len(a.region.bytes) {
		must(a.region.resize(roundUp(a.used, arenaStep)))
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&a.region.bytes[start])), count)
}

// size returns the memory that an arena holds: the most that it has handed out since it was released.
func (a *arena) size() int {
	if a.region == nil {
		return 0
	}
	return len(a.region.bytes)
}

// release gives back all of an empty arena's memory.
func (a *arena) release() {
	if a.region != nil {
		a.region.free()
	}
	*a = arena{}
}
