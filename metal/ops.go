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
	b.g.Scope(body)
	b.queue.scopeEnded()
}

func (b *backend) Keep(x tensor.Tensor) tensor.Tensor {
	v := x.(*value)
	kept := v.like(mlx.Array{})
	b.g.Set(&kept.array, func() mlx.Array { return b.compact(v) })
	b.queue.addResult(&kept.array, v.rows)
	return kept
}

func (b *backend) Free(kept tensor.Tensor) { b.g.Drop(&kept.(*value).array) }

func (b *backend) Settle(xs ...tensor.Tensor) error {
	arrays := make([]mlx.Array, len(xs))
	rows := 0
	for i, x := range xs {
		v := x.(*value)
		arrays[i], rows = v.array, max(rows, v.rows)
	}
	b.queue.flush(rows, arrays...)
	b.queue.wait()
	return b.g.Err()
}

func (b *backend) Read(x tensor.Tensor, values []float32) error {
	v := x.(*value)
	count := v.rows * v.cols
	values = values[:count]
	memory := unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), 4*count)
	b.g.Scope(func() {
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
	indices := mlx.Copy(b.g, tokens, mlx.Uint32, len(tokens))
	return &value{array: b.g.Rows(w.blocks[0].Matrix, indices), rows: len(tokens), cols: m.Cols}
}

func (b *backend) Project(x tensor.Tensor, w tensor.Weight) []tensor.Tensor {
	v, matrices := x.(*value), w.(*weight)
	arrays := matrices.products([]int{v.rows}, func(m mlx.Matrix) mlx.Array { return b.g.Product(v.array, m) })
	outputs := make([]tensor.Tensor, len(arrays))
	for i, m := range matrices.members {
		outputs[i] = &value{array: arrays[i], rows: v.rows, cols: m.Rows, view: m.fused()}
	}
	return outputs
}

func (b *backend) AddBias(x tensor.Tensor, bias tensor.Weight) tensor.Tensor {
	v := x.(*value)
	vector, _ := bias.(*weight).vector()
	return elementwise(b.g.Add(v.array, vector), v)
}

// elementwise wraps a result of the first input's shape. MLX may give it the buffer and strides of any input.
func elementwise(a mlx.Array, inputs ...*value) *value {
	result := inputs[0].like(a)
	for _, v := range inputs {
		result.view = result.view || v.view
	}
	return result
}

func (b *backend) RMSNorm(x tensor.Tensor, gain tensor.Weight, epsilon float32) tensor.Tensor {
	v := x.(*value)
	vector, width := gain.(*weight).vector()
	if width == v.cols {
		return elementwise(b.g.RMSNorm(v.array, vector, epsilon), v)
	}
	runs := b.g.RMSNorm(b.g.Reshape(v.array, v.rows, v.cols/width, width), vector, epsilon)
	return elementwise(b.g.Reshape(runs, v.rows, v.cols), v)
}

func (b *backend) Scale(x tensor.Tensor, factor float32) tensor.Tensor {
	v := x.(*value)
	if factor == 1 {
		return v
	}
	// The factor has the activation type, since a float32 would promote everything after it.
	scalar := constant(b.g, b.scalars, factor, func() mlx.Array {
		return b.g.Cast(mlx.Copy(b.g, []float32{factor}, mlx.Float32), b.element())
	})
	return elementwise(b.g.Multiply(v.array, scalar), v)
}

func (b *backend) AddScaled(x, y tensor.Tensor, factor float32) tensor.Tensor {
	v, scaled := x.(*value), b.Scale(y, factor).(*value)
	return elementwise(b.g.Add(v.array, scaled.array), v, scaled)
}

func (b *backend) Gate(gate, up tensor.Tensor, _ tensor.Gating) tensor.Tensor {
	g, u := gate.(*value), up.(*value)
	return elementwise(b.g.SwiGLU(g.array, u.array), g, u)
}

func (b *backend) LastRow(x tensor.Tensor) tensor.Tensor {
	v := x.(*value)
	if v.rows == 1 {
		return v
	}
	last := b.g.Slice(v.array, []int{v.rows - 1, 0}, []int{v.rows, v.cols})
	return &value{array: last, rows: 1, cols: v.cols, view: true}
}

// routing is a [tensor.Routing]: each row's experts, the most probable first, and their weights.
type routing struct {
	experts    mlx.Array // [rows*topK], of uint32
	weights    mlx.Array // [rows, topK, 1]
	rows, topK int
}

func (r *routing) pairs() int { return r.rows * r.topK }

func (b *backend) Route(logits tensor.Tensor, router tensor.Router) tensor.Routing {
	g, v, topK := b.g, logits.(*value), router.TopK
	// Logits rank as probabilities do, without the ties that rounding those to 16 bits would add.
	chosen := g.Slice(g.Argsort(g.Negate(v.array)), []int{0, 0}, []int{v.rows, topK})
	var weights mlx.Array
	if router.Renormalize {
		weights = g.Softmax(g.TakeColumns(v.array, chosen))
	} else {
		weights = g.TakeColumns(g.Softmax(v.array), chosen)
	}
	return &routing{
		experts: g.Reshape(chosen, v.rows*topK), weights: g.Reshape(weights, v.rows, topK, 1),
		rows: v.rows, topK: topK,
	}
}
