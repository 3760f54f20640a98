//go:build cgo

package metal

import (
	"fmt"
	"unsafe"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

// value is a [tensor.Tensor]. Its array is [rows, cols], of the activation type.
type value struct {
	array      mlx.Array
	rows, cols int
	view       bool // it may be strided, or share a larger buffer

	deferred *rowNorm // in place of the array; see [backend.value]
	readyAt  int      // if it is kept, the count of the queue's drains by which it is computed
}

func (v *value) Shape() (rows, cols int) { return v.rows, v.cols }

// like returns a tensor of v's shape that holds a.
func (v *value) like(a mlx.Array) *value { return &value{array: a, rows: v.rows, cols: v.cols} }

// compact returns v's array in row-major order, in a buffer of its own size.
func (b *backend) compact(v *value) mlx.Array {
	if v.view {
		return b.g.Contiguous(v.array)
	}
	return v.array
}

func (b *backend) Scope(body func()) {
	b.queue.finishLoads()
	b.g.Scope(body)
	b.queue.scopeEnded()
}

func (b *backend) Keep(x tensor.Tensor) tensor.Tensor {
	v := b.value(x)
	kept := v.like(mlx.Array{})
	b.g.Set(&kept.array, func() mlx.Array { return b.compact(v) })
	b.queue.addResult(&kept.array, v.rows)
	kept.readyAt = b.queue.drains + 1
	return kept
}

func (b *backend) Free(kept tensor.Tensor) { b.g.Drop(&kept.(*value).array) }

func (b *backend) Settle(xs ...tensor.Tensor) error {
	arrays := make([]mlx.Array, len(xs))
	rows := 0
	for i, x := range xs {
		v := b.value(x)
		arrays[i], rows = v.array, max(rows, v.rows)
	}
	b.queue.flush(rows, arrays...)
	b.queue.wait()
	return b.g.Err()
}

func (b *backend) Read(x tensor.Tensor, values []float32) error {
	v := b.value(x)
	count := v.rows * v.cols
	values = values[:count]
	memory := unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), 4*count)
	b.g.Scope(func() {
		if v.readyAt > 0 && v.readyAt <= b.queue.drains {
			copy(memory, b.g.Finished(v.array, count*b.dtype.Size()))
			return
		}
		a := b.compact(v)
		b.queue.flush(v.rows, a)
		copy(memory, b.g.Bytes(a, count*b.dtype.Size()))
	})
	convert(memory, count, b.dtype, tensor.F32)
	return b.g.Err()
}

func (b *backend) Embed(table tensor.Weight, tokens []int32) tensor.Tensor {
	w := table.(*weight)
	m := w.members[0].Matrix
	for _, token := range tokens {
		if token < 0 || int(token) >= m.Rows { // MLX does not check indices
			panic(fmt.Sprintf("metal: token %d is outside a table of %d rows", token, m.Rows))
		}
	}
	return b.embed(w, mlx.Copy(b.g, tokens, mlx.Uint32, len(tokens)), len(tokens))
}

func (b *backend) embed(table *weight, tokens mlx.Array, rows int) *value {
	return &value{array: b.g.Rows(table.blocks[0].Matrix, tokens, b.element()), rows: rows, cols: table.members[0].Cols}
}

func (b *backend) Upload(values []float32, rows int) tensor.Tensor {
	cols := len(values) / rows
	return &value{array: b.g.Cast(mlx.Copy(b.g, values, mlx.Float32, rows, cols), b.element()), rows: rows, cols: cols}
}

func (b *backend) Project(x tensor.Tensor, w tensor.Weight) []tensor.Tensor {
	v, matrices := b.value(x), w.(*weight)
	arrays := matrices.products([]int{v.rows}, func(m mlx.Matrix) mlx.Array { return b.product(v.array, m, v.cols) })
	outputs := make([]tensor.Tensor, len(arrays))
	for i, m := range matrices.members {
		outputs[i] = &value{array: arrays[i], rows: v.rows, cols: m.Rows, view: m.fused()}
	}
	return outputs
}

func (b *backend) ProjectHeads(x tensor.Tensor, w tensor.Weight, heads int) tensor.Tensor {
	g, v, k := b.g, b.value(x), w.(*weight).blocks[0]
	stack := k.Matrix
	for i, p := range k.layout { // with the axes of x, since CUDA refuses some strides that broadcasting leaves
		stack.Parts[i] = g.Reshape(k.Parts[i], 1, heads, k.rows/heads, p.cols)
	}
	return b.fromHeads(b.product(b.byHead(v, heads), stack, v.cols/heads), v.rows, k.rows)
}

// product returns x mᵀ, for rows of this many columns.
func (b *backend) product(x mlx.Array, m mlx.Matrix, cols int) mlx.Array {
	if b.device == mlx.CUDA && m.Group == cols { // on Hopper, rows of one group get a kernel of their own, which is wrong
		m = mlx.Matrix{Parts: [3]mlx.Array{b.g.Values(m, b.element())}}
	}
	return b.g.Product(x, m)
}

// byHead returns x as [1, heads, rows, dim].
func (b *backend) byHead(x tensor.Tensor, heads int) mlx.Array {
	v := b.value(x)
	if v.rows == 1 {
		return b.g.Reshape(v.array, 1, heads, 1, v.cols/heads)
	}
	return b.g.Swap(b.g.Reshape(v.array, 1, v.rows, heads, v.cols/heads), 1, 2)
}

// fromHeads undoes byHead.
func (b *backend) fromHeads(a mlx.Array, rows, cols int) *value {
	if rows > 1 {
		a = b.g.Swap(a, 1, 2)
	}
	return &value{array: b.g.Reshape(a, rows, cols), rows: rows, cols: cols, view: true}
}
