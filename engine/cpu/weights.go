package cpu

// #include "api.h"
import "C"

import (
	"unsafe"

	"sluice/engine/tensor"
)

// weight is loaded matrices, or a single vector.
type weight struct {
	memory   *region
	matrices []C.sluice_matrix
	vector   []float32 // a gain or a bias, widened once
}

func (b *backend) Load(matrices []tensor.Matrix, fill func(int, [][]byte) error) (tensor.Weight, error) {
	size := 0
	for _, m := range matrices {
		size += paddedSize(m.PartSizes())
	}
	memory, err := newRegion(size)
	if err != nil {
		return nil, err
	}
	w := &weight{memory: memory}
	rest := memory.bytes
	for i, m := range matrices {
		parts := carve(rest, m.PartSizes())
		rest = rest[paddedSize(m.PartSizes()):]
		if err := fill(i, parts); err != nil {
			w.Free()
			return nil, err
		}
		w.matrices = append(w.matrices, describe(m, parts))
	}
	if len(matrices) == 1 && matrices[0].Rows == 1 {
		w.vector = make([]float32, matrices[0].Cols)
		C.sluice_read_row(w.matrices[0], 0, floats(w.vector))
	}
	return w, nil
}

func (w *weight) Free() { w.memory.free() }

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

// describe points a kernel at the matrix whose parts come first in parts.
func describe(m tensor.Matrix, parts [][]byte) C.sluice_matrix {
	described := C.sluice_matrix{
		weights: (*C.uint8_t)(&parts[0][0]),
		rows:    C.int(m.Rows), cols: C.int(m.Cols),
		dtype: dtypes[m.DType], bits: C.int(m.Bits), group: C.int(m.Group),
	}
	if m.Quantized() {
		described.scales, described.biases = (*C.uint8_t)(&parts[1][0]), (*C.uint8_t)(&parts[2][0])
	}
	return described
}

func floats(values []float32) *C.float { return (*C.float)(unsafe.SliceData(values)) }
