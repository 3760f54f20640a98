//go:build cgo

package metal

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

// staging lends host memory for parts that cannot be read straight into their array. It is mapped outside Go's heap,
// so that releasing it lowers the footprint at once.
type staging struct {
	g    *mlx.Graph
	idle [][]byte // whole mappings
}

// stage is memory on loan.
type stage struct {
	mapping []byte // nil if memory is Go's
	memory  []byte // starts on tensor.Alignment
}

func (s *staging) borrow(size int) stage {
	length := size + tensor.Alignment // a mapping starts on a page, which may be smaller
	var mapping []byte
	if last := len(s.idle) - 1; last >= 0 && len(s.idle[last]) == length {
		mapping, s.idle = s.idle[last], s.idle[:last]
	} else {
		s.release() // sizes change between layers, and only those in use are counted
		var err error
		mapping, err = unix.Mmap(-1, 0, length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
		if err != nil {
			s.g.Fail(fmt.Errorf("mapping %d bytes to read weights into: %w", length, err))
			return stage{memory: make([]byte, size)}
		}
	}
	return stage{mapping: mapping, memory: mapping[misalignment(mapping):][:size]}
}

func (s *staging) giveBack(loan stage) {
	if loan.mapping != nil {
		s.idle = append(s.idle, loan.mapping)
	}
}

func (s *staging) release() {
	for _, mapping := range s.idle {
		if err := unix.Munmap(mapping); err != nil {
			s.g.Fail(fmt.Errorf("unmapping a staging buffer: %w", err))
		}
	}
	s.idle = nil
}

// misalignment returns the bytes from the start of memory to the first address on tensor.Alignment.
func misalignment(memory []byte) int {
	return int(-uintptr(unsafe.Pointer(unsafe.SliceData(memory))) % tensor.Alignment)
}

// pageUp rounds up to tensor.Alignment, which is also the page to which MLX rounds buffers on both GPUs.
func pageUp[T int | int64](bytes T) T {
	return (bytes + tensor.Alignment - 1) / tensor.Alignment * tensor.Alignment
}
