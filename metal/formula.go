//go:build cgo

package metal

import (
	"fmt"
	"math"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

// formula is a few element-wise operations, which are one kernel where the backend compiles.
type formula struct {
	tensor.Gating
	// inputs is 1 for the Function alone, 2 for a gate and an up, and 4 if a bias for each follows.
	inputs int
}

// single reports whether MLX has the formula as one operation already.
func (f formula) single() bool {
	return f.inputs == 1 && (f.Function == tensor.Sigmoid || f.Function == tensor.Tanh)
}

func (b *backend) evaluate(f formula, inputs ...mlx.Array) mlx.Array {
	if !b.compiles || f.single() {
		var held mlx.Array // in a scope of its own, so that each step can reuse the buffer of the last
		b.g.Set(&held, func() mlx.Array { return b.compose(f, inputs) })
		return b.g.Adopt(held)
	}
	if b.functions[f] == nil {
		b.functions[f] = b.g.Compile(func(inputs []mlx.Array) mlx.Array { return b.compose(f, inputs) })
	}
	return b.functions[f].Apply(inputs...)
}

func (b *backend) compose(f formula, inputs []mlx.Array) mlx.Array {
	g, gate := b.g, inputs[0]
	if f.inputs == 1 {
		return b.function(f.Function, gate)
	}
	up := inputs[1]
	if f.inputs == 4 {
		gate, up = g.Add(gate, inputs[2]), g.Add(up, inputs[3])
	}
	if f.Limit == 0 {
		return g.Multiply(b.function(f.Function, gate), up)
	}
	gate = g.Min(gate, b.number(f.Limit))
	up = g.Max(g.Min(up, b.number(f.Limit)), b.number(-f.Limit))
	return g.Multiply(g.Multiply(gate, g.Sigmoid(g.Multiply(gate, b.number(f.Slope)))), g.Add(up, b.number(1)))
}

func (b *backend) function(f tensor.Function, x mlx.Array) mlx.Array {
	g := b.g
	switch f {
	case tensor.SiLU:
		return g.Multiply(x, g.Sigmoid(x))
	case tensor.Sigmoid:
		return g.Sigmoid(x)
	case tensor.GELU: // (1 + tanh(y))/2 is sigmoid(2y), which does not cancel in 16 bits
		twice := float32(2 * math.Sqrt(2/math.Pi))
		slope := g.Add(g.Multiply(g.Multiply(x, x), b.number(0.044715*twice)), b.number(twice))
		return g.Multiply(x, g.Sigmoid(g.Multiply(x, slope)))
	case tensor.Tanh:
		return g.Tanh(x)
	case tensor.SignedRoot:
		return g.Multiply(g.Sign(x), g.Sqrt(g.Max(g.Abs(x), b.number(1e-6))))
	}
	panic(fmt.Sprintf("metal: function %d", f))
}
