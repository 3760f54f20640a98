package cpu

// #include <stdlib.h>
// #include "api.h"
import "C"

import (
	"unsafe"

	"sluice/engine/tensor"
	"sluice/storage"
)

// weight is loaded matrices. One of a single row is widened to float32 on C's heap, where it takes no whole page, and
// serves as a vector too.
type weight struct {
	memory   *region // of all the others; nil if there are none
	matrices []C.sluice_matrix
	vectors  [][]float32
}

// vector returns the values of a weight of one row, or nil for no weight.
func vector(w tensor.Weight) []float32 {
	if w == nil {
		return nil
	}
	return w.(*weight).vectors[0]
}

func (b *backend) Load(matrices []tensor.Matrix, fill func(int, [][]byte) error) (_ tensor.Weight, err error) {
	w, size := &weight{}, 0
	for _, m := range matrices {
		if m.Rows > 1 {
			size += paddedSize(m.PartSizes())
		}
	}
	var rest []byte
	if size > 0 {
		if w.memory, err = newRegion(size); err != nil {
			return nil, err
		}
		rest = w.memory.bytes
	}
	for i, m := range matrices {
		if m.Rows > 1 {
			parts := carve(rest, m.PartSizes())
			rest = rest[paddedSize(m.PartSizes()):]
			w.matrices, err = append(w.matrices, describe(m, parts)), fill(i, parts)
		} else {
			err = w.addVector(m, func(parts [][]byte) error { return fill(i, parts) })
		}
		if err != nil {
			w.Free()
			return nil, err
		}
	}
	return w, nil
}

func (w *weight) addVector(m tensor.Matrix, fill func([][]byte) error) error {
	stored, err := newRegion(paddedSize(m.PartSizes()))
	if err != nil {
		return err
	}
	defer stored.free()
	parts := carve(stored.bytes, m.PartSizes())
	if err := fill(parts); err != nil {
		return err
	}
	memory := C.malloc(C.size_t(floatBytes * m.Cols))
	C.sluice_read_row(describe(m, parts), 0, (*C.float)(memory))
	w.vectors = append(w.vectors, unsafe.Slice((*float32)(memory), m.Cols))
	w.matrices = append(w.matrices, C.sluice_matrix{weights: (*C.uint8_t)(memory), rows: 1, cols: C.int(m.Cols), dtype: C.SLUICE_F32})
	return nil
}

func (w *weight) Free() {
	if w.memory != nil {
		w.memory.free()
	}
	for _, values := range w.vectors {
		C.free(unsafe.Pointer(&values[0]))
	}
}

// paddedSize is the memory that carve divides among parts of these sizes.
func paddedSize(sizes []int64) int {
	total := 0
	for _, size := range sizes {
		total += roundUp(int(size), tensor.Alignment)
	}
	return total
}

// carve lays parts out as a record has them, so that one read fills them all.
func carve(memory []byte, sizes []int64) [][]byte {
	parts := make([][]byte, len(sizes))
	for i, size := range sizes {
		padded := roundUp(int(size), tensor.Alignment)
		parts[i], memory = memory[:size:padded], memory[padded:]
	}
	return parts
}

var dtypes = map[tensor.DType]C.int{tensor.BF16: C.SLUICE_BF16, tensor.F16: C.SLUICE_F16, tensor.F32: C.SLUICE_F32}

var modes = map[storage.Mode]C.int{
	storage.Affine: C.SLUICE_AFFINE, storage.MXFP4: C.SLUICE_MXFP4, storage.MXFP8: C.SLUICE_MXFP8, storage.NVFP4: C.SLUICE_NVFP4,
}

// describe points a kernel at the matrix whose parts come first in parts.
func describe(m tensor.Matrix, parts [][]byte) C.sluice_matrix {
	described := C.sluice_matrix{
		weights: (*C.uint8_t)(&parts[0][0]),
		rows:    C.int(m.Rows), cols: C.int(m.Cols),
		dtype: dtypes[m.DType], bits: C.int(m.Bits), group: C.int(m.Group), mode: modes[m.Mode],
	}
	if m.Quantized() {
		described.scales = (*C.uint8_t)(&parts[1][0])
		if m.Mode == storage.Affine {
			described.biases = (*C.uint8_t)(&parts[2][0])
		}
	}
	return described
}

func floats(values []float32) *C.float { return (*C.float)(unsafe.SliceData(values)) }
