package mlx

// #include "calls.h"
import "C"

import "unsafe"

// DType is an element type.
type DType C.mlx_dtype

// The element types in use.
const (
	Uint32   DType = C.MLX_UINT32
	Float16  DType = C.MLX_FLOAT16
	BFloat16 DType = C.MLX_BFLOAT16
	Float32  DType = C.MLX_FLOAT32
)

// ints returns values as the pointer and count that C takes.
func ints(values []int) (*C.int, C.size_t) {
	converted := make([]C.int, len(values), len(values)+1) // never a null pointer
	for i, v := range values {
		converted[i] = C.int(v)
	}
	return unsafe.SliceData(converted), C.size_t(len(values))
}

// unitSteps serves slices of up to four axes.
var unitSteps = [4]C.int{1, 1, 1, 1}

type element interface {
	byte | int32 | uint32 | float32
}

// Copy returns an array that holds a copy of data. On CUDA it is in managed memory.
func Copy[T element](g *Graph, data []T, dtype DType, shape ...int) Array {
	sizes, axes := ints(shape)
	*g.out = C.mlx_array_new_data(unsafe.Pointer(&data[0]), sizes, C.int(axes), C.mlx_dtype(dtype))
	if g.out.ctx == nil {
		return g.result(1)
	}
	return g.result(0)
}

// Upload is Copy for an array that lasts: it is copied once more, into the device's own memory.
func Upload[T element](g *Graph, data []T, dtype DType, shape ...int) Array {
	host := Copy(g, data, dtype, shape...)
	sizes, axes := ints(shape)
	copied := g.result(C.mlx_full(g.out, sizes, axes, host.c, C.mlx_dtype(dtype), g.stream))
	g.Submit(copied) // now, while the scope's reference stops MLX from reusing the host's buffer
	return copied
}

// Zeros returns an array of zeros with a whole buffer of its own.
func (g *Graph) Zeros(dtype DType, shape ...int) Array {
	sizes, axes := ints(shape)
	return g.result(C.mlx_zeros(g.out, sizes, axes, C.mlx_dtype(dtype), g.stream))
}

// Count returns the indices 0 to n-1.
func (g *Graph) Count(n int) Array {
	return g.result(C.mlx_arange(g.out, 0, C.double(n), 1, C.MLX_UINT32, g.stream))
}

// Cast returns a in another element type.
func (g *Graph) Cast(a Array, dtype DType) Array {
	return g.result(C.mlx_astype(g.out, a.c, C.mlx_dtype(dtype), g.stream))
}

// Contiguous returns a in row-major order, in a buffer hardly larger than itself. It copies only if it must.
func (g *Graph) Contiguous(a Array) Array {
	return g.result(C.mlx_contiguous(g.out, a.c, false, g.stream))
}

// Reshape returns a in another shape, in which one size may be -1.
func (g *Graph) Reshape(a Array, shape ...int) Array {
	sizes, axes := ints(shape)
	return g.result(C.mlx_reshape(g.out, a.c, sizes, axes, g.stream))
}

// Swap returns a view of a with two axes exchanged.
func (g *Graph) Swap(a Array, first, second int) Array {
	return g.result(C.mlx_swapaxes(g.out, a.c, C.int(first), C.int(second), g.stream))
}

// Slice returns the view a[start:stop], which keeps all of a's buffer alive.
func (g *Graph) Slice(a Array, start, stop []int) Array {
	from, axes := ints(start)
	to, _ := ints(stop)
	return g.result(C.mlx_slice(g.out, a.c, from, axes, to, axes, &unitSteps[0], axes, g.stream))
}

// Update returns a with a[start:stop] replaced. It copies all of a if anything else still refers to a's buffer.
func (g *Graph) Update(a, update Array, start, stop []int) Array {
	from, axes := ints(start)
	to, _ := ints(stop)
	return g.result(C.mlx_slice_update(g.out, a.c, update.c, from, axes, to, axes, &unitSteps[0], axes, g.stream))
}

// Take returns a[indices], along the first axis.
func (g *Graph) Take(a, indices Array) Array {
	return g.result(C.mlx_take_axis(g.out, a.c, indices.c, 0, g.stream))
}

// TakeColumns returns a[row, indices[row, i]] for each row and i.
func (g *Graph) TakeColumns(a, indices Array) Array {
	return g.result(C.mlx_take_along_axis(g.out, a.c, indices.c, -1, g.stream))
}

// Add returns a + b.
func (g *Graph) Add(a, b Array) Array { return g.result(C.mlx_add(g.out, a.c, b.c, g.stream)) }

// Multiply returns a * b, element by element.
func (g *Graph) Multiply(a, b Array) Array {
	return g.result(C.mlx_multiply(g.out, a.c, b.c, g.stream))
}

// Quotient returns a / b, rounded down.
func (g *Graph) Quotient(a, b Array) Array {
	return g.result(C.mlx_floor_divide(g.out, a.c, b.c, g.stream))
}

// Negate returns -a.
func (g *Graph) Negate(a Array) Array { return g.result(C.mlx_negative(g.out, a.c, g.stream)) }

// Argsort returns the indices that sort the last axis in ascending order. Equal values keep their order.
func (g *Graph) Argsort(a Array) Array { return g.result(C.mlx_argsort_axis(g.out, a.c, -1, g.stream)) }

// Softmax normalises the last axis, computing in float32.
func (g *Graph) Softmax(a Array) Array {
	return g.result(C.mlx_softmax_axis(g.out, a.c, -1, true, g.stream))
}

// Sum adds along an axis, and removes it.
func (g *Graph) Sum(a Array, axis int) Array {
	return g.result(C.mlx_sum_axis(g.out, a.c, C.int(axis), false, g.stream))
}

// CompileSwiGLU makes [Graph.SwiGLU] one kernel, which MLX generates at first use.
func (g *Graph) CompileSwiGLU() {
	var compiled C.mlx_closure
	g.check(C.sluice_mlx_compile_swiglu(&compiled, g.stream))
	g.swiglu = compiled
}

// SwiGLU returns silu(gate) * up.
func (g *Graph) SwiGLU(gate, up Array) Array {
	if g.swiglu.ctx != nil {
		return g.result(C.sluice_mlx_apply(g.out, g.swiglu, gate.c, up.c))
	}
	return g.result(C.sluice_mlx_swiglu(g.out, gate.c, up.c, g.stream))
}

// RMSNorm normalises the last axis and multiplies by the vector gain.
func (g *Graph) RMSNorm(x, gain Array, epsilon float32) Array {
	return g.result(C.mlx_fast_rms_norm(g.out, x.c, gain.c, C.float(epsilon), g.stream))
}

// Rotate turns dimension i of x [1, heads, tokens, dims] with dimension i+dims/2, by (first+token)/periods[i] radians.
func (g *Graph) Rotate(x Array, dims, first int, periods Array) Array {
	var noBase C.mlx_optional_float
	return g.result(C.mlx_fast_rope(g.out, x.c, C.int(dims), false, noBase, 1, C.int(first), periods.c, g.stream))
}

// Attention returns softmax(scale * q kᵀ) v, all [1, heads, tokens, dims]. A causal mask aligns the last tokens.
func (g *Graph) Attention(q, k, v Array, scale float32, causal bool) Array {
	return g.result(C.sluice_mlx_attention(g.out, q.c, k.c, v.c, C.float(scale), C.bool(causal), g.stream))
}

// Matrix is weights [outputs, inputs], or a stack of them. With Bits zero, Parts[0] holds plain values; otherwise the
// parts are the affine form's codes, scales and biases.
type Matrix struct {
	Parts       [3]Array
	Bits, Group int
}

func (m Matrix) affine() C.sluice_mlx_affine {
	return C.sluice_mlx_affine{
		codes: m.Parts[0].c, scales: m.Parts[1].c, biases: m.Parts[2].c,
		group: C.mlx_optional_int{value: C.int(m.Group), has_value: true},
		bits:  C.mlx_optional_int{value: C.int(m.Bits), has_value: true},
	}
}

// Rows returns the plain values of the rows m[indices].
func (g *Graph) Rows(m Matrix, indices Array) Array {
	if m.Bits == 0 {
		return g.Take(m.Parts[0], indices)
	}
	for i, part := range m.Parts {
		m.Parts[i] = g.Take(part, indices)
	}
	return g.result(C.sluice_mlx_dequantize(g.out, m.affine(), g.stream))
}

// Product returns x mᵀ.
func (g *Graph) Product(x Array, m Matrix) Array {
	if m.Bits == 0 {
		transposed := g.Swap(m.Parts[0], -1, -2)
		return g.result(C.mlx_matmul(g.out, x.c, transposed.c, g.stream))
	}
	return g.result(C.sluice_mlx_quantized_matmul(g.out, x.c, m.affine(), g.stream))
}

// GatherProduct returns x[rows[i]] stack[matrices[i]]ᵀ for each i, with x [n, 1, inputs]. If rows is the zero Array,
// row i is taken. Sorted promises that matrices ascend.
func (g *Graph) GatherProduct(x Array, stack Matrix, rows, matrices Array, sorted bool) Array {
	if stack.Bits == 0 {
		transposed := g.Swap(stack.Parts[0], -1, -2)
		return g.result(C.mlx_gather_mm(g.out, x.c, transposed.c, rows.c, matrices.c, C.bool(sorted), g.stream))
	}
	return g.result(C.sluice_mlx_gather_qmm(g.out, x.c, stack.affine(), rows.c, matrices.c, C.bool(sorted), g.stream))
}
