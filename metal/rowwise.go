//go:build cgo

package metal

import (
	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

// elementwise wraps a result of the first input's shape. MLX may give it the buffer and strides of any input.
func elementwise(a mlx.Array, inputs ...*value) *value {
	result := inputs[0].like(a)
	for _, v := range inputs {
		result.view = result.view || v.view
	}
	return result
}

// byRun returns v as [rows, runs, columns of a run].
func (b *backend) byRun(v *value, runs int) mlx.Array {
	return b.g.Reshape(v.array, v.rows, runs, v.cols/runs)
}

func (b *backend) AddBias(x tensor.Tensor, bias tensor.Weight) tensor.Tensor {
	v := b.value(x)
	vector, _ := bias.(*weight).vector()
	return elementwise(b.g.Add(v.array, vector), v)
}

func (b *backend) ScaleBy(x tensor.Tensor, factors tensor.Weight) tensor.Tensor {
	v := b.value(x)
	vector, _ := factors.(*weight).vector()
	return elementwise(b.g.Multiply(v.array, vector), v)
}

func (b *backend) RMSNorm(x tensor.Tensor, gain tensor.Weight, epsilon float32) tensor.Tensor {
	vector, width := gain.(*weight).vector()
	v := b.value(x)
	if v.rows > 1 {
		return b.norm(v, width, vector, epsilon)
	}
	return b.deferNorm(v, width, vector, epsilon)
}

func (b *backend) Normalize(x tensor.Tensor, run int, epsilon float32) tensor.Tensor {
	return b.norm(b.value(x), run, mlx.Array{}, epsilon)
}

func (b *backend) norm(v *value, run int, gain mlx.Array, epsilon float32) *value {
	if run == v.cols {
		return elementwise(b.g.RMSNorm(v.array, gain, epsilon), v)
	}
	return elementwise(b.g.Reshape(b.g.RMSNorm(b.byRun(v, v.cols/run), gain, epsilon), v.rows, v.cols), v)
}

func (b *backend) Scale(x tensor.Tensor, factor float32) tensor.Tensor {
	if factor == 1 {
		return x
	}
	v := b.value(x)
	scalar := b.constant(factor, func() mlx.Array { return b.g.Cast(b.float(factor), b.element()) })
	return elementwise(b.g.Multiply(v.array, scalar), v)
}

func (b *backend) AddScaled(x, y tensor.Tensor, factor float32) tensor.Tensor {
	v, scaled := b.value(x), b.value(b.Scale(y, factor))
	return elementwise(b.g.Add(v.array, scaled.array), v, scaled)
}

func (b *backend) Multiply(x, y tensor.Tensor) tensor.Tensor {
	g, v, factors := b.g, b.value(x), b.value(y)
	if factors.cols == 1 || factors.cols == v.cols {
		return elementwise(g.Multiply(v.array, factors.array), v, factors)
	}
	product := g.Multiply(b.byRun(v, factors.cols), b.byRun(factors, factors.cols))
	return elementwise(g.Reshape(product, v.rows, v.cols), v, factors)
}

func (b *backend) Apply(x tensor.Tensor, f tensor.Function) tensor.Tensor {
	v := b.value(x)
	return elementwise(b.evaluate(formula{Gating: tensor.Gating{Function: f}, inputs: 1}, v.array), v)
}

func (b *backend) Gate(gate, up tensor.Tensor, gating tensor.Gating) tensor.Tensor {
	g, u := b.value(gate), b.value(up)
	return elementwise(b.evaluate(formula{Gating: gating, inputs: 2}, g.array, u.array), g, u)
}

func (b *backend) LastRow(x tensor.Tensor) tensor.Tensor {
	rows, _ := x.Shape()
	if rows == 1 {
		return x
	}
	return b.someRows(x, rows-1, rows)
}

// someRows returns a view of x, or nil if that is nil.
func (b *backend) someRows(x tensor.Tensor, first, end int) tensor.Tensor {
	if x == nil {
		return nil
	}
	v := b.value(x)
	return &value{array: b.g.Slice(v.array, []int{first, 0}, []int{end, v.cols}), rows: end - first, cols: v.cols, view: true}
}

func (b *backend) Columns(x tensor.Tensor, runs, first, count int) tensor.Tensor {
	g, v := b.g, b.value(x)
	taken := &value{rows: v.rows, cols: runs * count, view: true}
	if runs == 1 {
		taken.array = g.Slice(v.array, []int{0, first}, []int{v.rows, first + count})
	} else {
		taken.array = g.Reshape(g.Slice(b.byRun(v, runs), []int{0, 0, first}, []int{v.rows, runs, first + count}), v.rows, taken.cols)
	}
	return taken
}

func (b *backend) Join(runs int, xs ...tensor.Tensor) tensor.Tensor {
	if len(xs) == 1 {
		return xs[0]
	}
	joined, arrays := &value{}, make([]mlx.Array, len(xs))
	for i, x := range xs {
		v := b.value(x)
		arrays[i], joined.rows, joined.cols = b.byRun(v, runs), v.rows, joined.cols+v.cols
	}
	joined.array = b.g.Reshape(b.g.Concatenate(2, arrays...), joined.rows, joined.cols)
	return joined
}

func (b *backend) AddRuns(x tensor.Tensor, runs int) tensor.Tensor {
	v := b.value(x)
	return &value{array: b.g.Sum(b.byRun(v, runs), 1), rows: v.rows, cols: v.cols / runs, view: v.view}
}

// SumEachRun adds in float32, since a run is long and MLX may add in the type that it is given.
func (b *backend) SumEachRun(x tensor.Tensor, runs int) tensor.Tensor {
	g, v := b.g, b.value(x)
	sums := g.Sum(g.Cast(b.byRun(v, runs), mlx.Float32), 2)
	return &value{array: g.Cast(sums, b.element()), rows: v.rows, cols: runs, view: v.view}
}
