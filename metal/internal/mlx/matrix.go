package mlx

// #include "calls.h"
import "C"

// Coding says how weights are quantized. With Bits zero they are plain.
type Coding struct {
	Bits, Group int
	Mode        string // by MLX's name
}

// Matrix is weights [outputs, inputs], or a stack of them. Its parts are plain values, or codes, scales and any biases.
type Matrix struct {
	Parts [3]Array
	Coding
}

func (m Matrix) quantized() C.sluice_mlx_quantized {
	q := C.sluice_mlx_quantized{
		codes: m.Parts[0].c, scales: m.Parts[1].c, biases: m.Parts[2].c,
		group: C.mlx_optional_int{value: C.int(m.Group), has_value: true},
		bits:  C.mlx_optional_int{value: C.int(m.Bits), has_value: true},
	}
	for i := range min(len(m.Mode), len(q.mode)-1) {
		q.mode[i] = C.char(m.Mode[i])
	}
	return q
}

// Rows returns the values of the rows m[indices], in the type that any plain values or scales of m have.
func (g *Graph) Rows(m Matrix, indices Array, dtype DType) Array {
	for i, part := range m.Parts {
		if part.Valid() {
			m.Parts[i] = g.Take(part, indices)
		}
	}
	return g.Values(m, dtype)
}

// Values returns all of m's values.
func (g *Graph) Values(m Matrix, dtype DType) Array {
	if m.Bits == 0 {
		return m.Parts[0]
	}
	return g.result(C.sluice_mlx_dequantize(g.out, m.quantized(), C.mlx_dtype(dtype), g.stream))
}

// Product returns x mᵀ.
func (g *Graph) Product(x Array, m Matrix) Array {
	if m.Bits == 0 {
		transposed := g.Swap(m.Parts[0], -1, -2)
		return g.result(C.mlx_matmul(g.out, x.c, transposed.c, g.stream))
	}
	return g.result(C.sluice_mlx_quantized_matmul(g.out, x.c, m.quantized(), g.stream))
}

// GatherProduct returns x[rows[i]] stack[matrices[i]]ᵀ for each i, with x [n, 1, inputs]. If rows is the zero Array,
// row i is taken. Sorted promises that matrices ascend.
func (g *Graph) GatherProduct(x Array, stack Matrix, rows, matrices Array, sorted bool) Array {
	if stack.Bits == 0 {
		transposed := g.Swap(stack.Parts[0], -1, -2)
		return g.result(C.mlx_gather_mm(g.out, x.c, transposed.c, rows.c, matrices.c, C.bool(sorted), g.stream))
	}
	return g.result(C.sluice_mlx_gather_qmm(g.out, x.c, stack.quantized(), rows.c, matrices.c, C.bool(sorted), g.stream))
}
