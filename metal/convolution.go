//go:build cgo

package metal

import (
	_ "embed"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

//go:embed kernels/convolve.inc
var convolveBody string

// convolution is the state of a [tensor.Convolution]: its last inputs, [history, channels].
type convolution struct {
	recurrent
	tensor.Convolution
}

func history(c tensor.Convolution) int { return (c.Taps - 1) * c.Dilation }

func (b *backend) NewConvolution(shape tensor.Convolution) tensor.State {
	return &convolution{recurrent{b: b, dtype: b.dtype, shape: []int{history(shape), shape.Channels}}, shape}
}

func (b *backend) Convolve(x tensor.Tensor, kernel tensor.Weight, state tensor.State) tensor.Tensor {
	v, s := b.value(x), state.(*convolution)
	taps, _ := kernel.(*weight).vector()
	convolve := s.byOperations
	if b.compiles && history(s.Convolution) > 0 {
		convolve = s.byKernel
	}
	var output mlx.Array
	b.g.Set(&output, func() mlx.Array {
		result, next := convolve(v, taps, s.past())
		s.advance(v.rows, next)
		return result
	})
	return v.like(b.g.Adopt(output))
}

func (s *convolution) byKernel(x *value, taps, past mlx.Array) (output, next mlx.Array) {
	b, kept := s.b, history(s.Convolution)
	kernel := b.kernel(s.Convolution, func() mlx.Source {
		return sourceFor(b.device, mlx.Source{
			Name: "convolve", Body: convolveBody, Inputs: []string{"tokens", "taps", "past"}, Outputs: []string{"output", "next"},
		}, size{"CHANNELS", s.Channels}, size{"TAPS", s.Taps}, size{"DILATION", s.Dilation})
	})
	results := kernel.Apply(mlx.Launch{
		Element: b.element(), Grid: [3]int{s.Channels, x.rows + kept, 1}, Group: [3]int{128, 1, 1},
		Outputs: []mlx.Output{
			{DType: b.element(), Shape: []int{x.rows, s.Channels}}, {DType: b.element(), Shape: []int{kept, s.Channels}},
		},
	}, x.array, taps, past)
	return results[0], results[1]
}

// byOperations is the kernel's plain twin.
func (s *convolution) byOperations(x *value, taps, past mlx.Array) (output, next mlx.Array) {
	b, g := s.b, s.b.g
	joined := g.Concatenate(0, past, x.array)
	inputs, byTap := g.Cast(joined, mlx.Float32), g.Swap(g.Reshape(g.Cast(taps, mlx.Float32), s.Channels, s.Taps), 0, 1)
	rows := func(a mlx.Array, first, count int) mlx.Array {
		return g.Slice(a, []int{first, 0}, []int{first + count, s.Channels})
	}
	sum := g.Multiply(rows(inputs, 0, x.rows), rows(byTap, 0, 1))
	for tap := 1; tap < s.Taps; tap++ {
		sum = g.Add(sum, g.Multiply(rows(inputs, tap*s.Dilation, x.rows), rows(byTap, tap, 1)))
	}
	output = g.Contiguous(g.Cast(b.function(tensor.SiLU, sum), b.element()))
	return output, g.Contiguous(rows(joined, x.rows, history(s.Convolution)))
}
