//go:build cgo

package metal

import (
	_ "embed"
	"math"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

//go:embed kernels/delta.inc
var deltaBody string

const (
	// deltaColumns is how many of a head's value dimensions share their lanes, and so the work on the token's key.
	deltaColumns = 4
	// twinTokens is how many tokens the plain twin has in flight, each with several copies of the state.
	twinTokens = 4
)

// delta is the state of a [tensor.Delta]: each head's S transposed, [value heads, value dim, key dim], in float32.
type delta struct {
	recurrent
	tensor.Delta
}

// hasDeltaKernel reports whether a shape divides among the kernel's lanes, and fits their registers.
func (p profile) hasDeltaKernel(d tensor.Delta) bool {
	return p.compiles && d.KeyDim%lanes == 0 && d.KeyDim <= 256 && d.ValueDim%deltaColumns == 0
}

func (b *backend) NewDelta(shape tensor.Delta) tensor.State {
	return &delta{recurrent{b: b, dtype: tensor.F32, shape: []int{shape.ValueHeads, shape.ValueDim, shape.KeyDim}}, shape}
}

func (b *backend) Recur(step tensor.DeltaStep, state tensor.State) tensor.Tensor {
	s := state.(*delta)
	rows, _ := step.QKV.Shape()
	recur := s.byOperations
	if b.hasDeltaKernel(s.Delta) {
		recur = s.byKernel
	}
	return &value{array: recur(step, rows), rows: rows, cols: s.ValueHeads * s.ValueDim}
}

func (s *delta) byKernel(step tensor.DeltaStep, rows int) mlx.Array {
	b := s.b
	kernel := b.kernel(s.Delta, func() mlx.Source {
		return sourceFor(b.device, mlx.Source{
			Name: "delta", Body: deltaBody,
			Inputs: []string{"qkv", "strengths", "times", "log_rates", "time_biases", "past"}, Outputs: []string{"output", "next"},
		}, size{"KEY_HEADS", s.KeyHeads}, size{"VALUE_HEADS", s.ValueHeads}, size{"KEY_DIM", s.KeyDim}, size{"VALUE_DIM", s.ValueDim},
			size{"LANES", lanes}, size{"COLUMNS", deltaColumns})
	})
	results := kernel.Apply(mlx.Launch{
		Element: b.element(), Grid: [3]int{lanes, s.ValueDim / deltaColumns, s.ValueHeads}, Group: [3]int{lanes, 4, 1},
		Outputs: []mlx.Output{{DType: b.element(), Shape: []int{rows, s.ValueHeads * s.ValueDim}}, {DType: mlx.Float32, Shape: s.shape}},
	}, b.value(step.QKV).array, b.value(step.Strength).array, b.value(step.Time).array,
		step.LogRate.(*weight).unrounded(), step.TimeBias.(*weight).unrounded(), s.past())
	s.advance(rows, results[1])
	return results[0]
}

// byOperations is the kernel's plain twin. It uses no matrix product, which a GPU may round to fewer bits.
func (s *delta) byOperations(step tensor.DeltaStep, rows int) mlx.Array {
	b, g, group, keys := s.b, s.b.g, s.ValueHeads/s.KeyHeads, s.KeyHeads*s.KeyDim
	qkv := g.Cast(b.value(step.QKV).array, mlx.Float32)
	columns := func(first, count int) mlx.Array { return g.Slice(qkv, []int{0, first}, []int{rows, first + count}) }
	unit := func(first int, length float64) mlx.Array { // each head, at this length
		normed := g.RMSNorm(g.Reshape(columns(first, keys), rows, s.KeyHeads, s.KeyDim), mlx.Array{}, 1e-6/float32(s.KeyDim))
		return g.Multiply(normed, b.float(float32(length/math.Sqrt(float64(s.KeyDim)))))
	}
	queries, units, values := unit(0, 1/math.Sqrt(float64(s.KeyDim))), unit(keys, 1), columns(2*keys, s.ValueHeads*s.ValueDim)
	strengths := g.Sigmoid(g.Cast(b.value(step.Strength).array, mlx.Float32))
	times := g.Add(g.Cast(b.value(step.Time).array, mlx.Float32), step.TimeBias.(*weight).unrounded())
	rates := g.Negate(g.Exp(g.Cast(step.LogRate.(*weight).unrounded(), mlx.Float32)))
	decays := g.Exp(g.Multiply(rates, g.LogAddExp(times, b.float(0))))

	// The state is [key heads, group, value dim, key dim] here, and a token's inputs broadcast against it.
	some := func(first, end int) mlx.Array {
		state := g.Reshape(s.past(), s.KeyHeads, group, s.ValueDim, s.KeyDim)
		var outputs []mlx.Array
		for token := first; token < end; token++ {
			at := func(a mlx.Array, heads, valueDim, keyDim int) mlx.Array {
				row := g.Slice(g.Reshape(a, rows, -1), []int{token, 0}, []int{token + 1, s.KeyHeads * heads * valueDim * keyDim})
				return g.Reshape(row, s.KeyHeads, heads, valueDim, keyDim)
			}
			key := at(units, 1, 1, s.KeyDim)
			state = g.Multiply(state, at(decays, group, 1, 1))
			surprise := g.Subtract(at(values, group, s.ValueDim, 1), g.Total(g.Multiply(state, key)))
			state = g.Add(state, g.Multiply(g.Multiply(surprise, at(strengths, group, 1, 1)), key))
			outputs = append(outputs, g.Reshape(g.Total(g.Multiply(state, at(queries, 1, 1, s.KeyDim))), 1, -1))
		}
		s.advance(end-first, g.Reshape(state, s.ValueHeads, s.ValueDim, s.KeyDim))
		return g.Cast(g.Concatenate(0, outputs...), b.element())
	}
	if rows <= twinTokens {
		return some(0, rows)
	}
	var pieces []mlx.Array
	for first := 0; first < rows; first += twinTokens {
		pieces = append(pieces, b.now(rows, func() mlx.Array { return some(first, min(first+twinTokens, rows)) }))
	}
	return g.Concatenate(0, pieces...)
}
