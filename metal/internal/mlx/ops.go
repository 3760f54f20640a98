package mlx

// #include "calls.h"
import "C"

import "unsafe"

// DType is an element type.
type DType C.mlx_dtype

// The element types in use.
const (
	Bool     DType = C.MLX_BOOL
	Uint8    DType = C.MLX_UINT8
	Uint32   DType = C.MLX_UINT32
	Float16  DType = C.MLX_FLOAT16
	BFloat16 DType = C.MLX_BFLOAT16
	Float32  DType = C.MLX_FLOAT32
)

func (t DType) size() int {
	switch t {
	case Bool, Uint8:
		return 1
	case Float16, BFloat16:
		return 2
	default:
		return 4
	}
}

// CUDA keeps arrays of up to scalarBytes where the host writes them cheaply. PipeBytes is the most that goes to it at
// once through a pipe, which holds that much twice in the host's memory.
const scalarBytes, PipeBytes = 8, 8 << 20

// ints returns values as the pointer and count that C takes.
func ints(values []int) (*C.int, C.size_t) {
	converted := make([]C.int, len(values), len(values)+1) // never a null pointer
	for i, v := range values {
		converted[i] = C.int(v)
	}
	return unsafe.SliceData(converted), C.size_t(len(values))
}

// unitSteps serves slices of up to five axes.
var unitSteps = [5]C.int{1, 1, 1, 1, 1}

type element interface {
	byte | int32 | uint32 | float32
}

// Copy returns an array that holds a copy of data. On CUDA it may be in managed memory.
func Copy[T element](g *Graph, data []T, dtype DType, shape ...int) Array {
	bytes := dtype.size()
	for _, size := range shape {
		bytes *= size
	}
	if g.device == CUDA && bytes > scalarBytes && bytes <= PipeBytes {
		return g.pipe.send(g, unsafe.Slice((*byte)(unsafe.Pointer(&data[0])), bytes), dtype, shape)
	}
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

// Range returns the indices from first up to end.
func (g *Graph) Range(first, end int) Array {
	return g.result(C.mlx_arange(g.out, C.double(first), C.double(end), 1, C.MLX_UINT32, g.stream))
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

// Broadcast returns a view that repeats a to fill a shape.
func (g *Graph) Broadcast(a Array, shape ...int) Array {
	sizes, axes := ints(shape)
	return g.result(C.mlx_broadcast_to(g.out, a.c, sizes, axes, g.stream))
}

// Concatenate joins arrays along an axis.
func (g *Graph) Concatenate(axis int, arrays ...Array) (joined Array) {
	g.withList(arrays, func(list C.mlx_vector_array) {
		joined = g.result(C.mlx_concatenate_axis(g.out, list, C.int(axis), g.stream))
	})
	return joined
}

// Take returns a[indices], along the first axis.
func (g *Graph) Take(a, indices Array) Array { return g.TakeAlong(0, a, indices) }

// TakeAlong is Take along any axis.
func (g *Graph) TakeAlong(axis int, a, indices Array) Array {
	return g.result(C.mlx_take_axis(g.out, a.c, indices.c, C.int(axis), g.stream))
}

// TakeColumns returns a[row, indices[row, i]] for each row and i.
func (g *Graph) TakeColumns(a, indices Array) Array {
	return g.result(C.mlx_take_along_axis(g.out, a.c, indices.c, -1, g.stream))
}

// PutColumns returns a with a value in each place that TakeColumns would read.
func (g *Graph) PutColumns(a, indices, value Array) Array {
	return g.result(C.mlx_put_along_axis(g.out, a.c, indices.c, value.c, -1, g.stream))
}
