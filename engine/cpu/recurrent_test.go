package cpu

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"sluice/engine/tensor"
)

func TestConvolutionIsRightAndTheSameInAnyBatch(t *testing.T) {
	const tokens = 30
	random := rand.New(rand.NewPCG(12, 12))
	for _, sizes := range [][3]int{{1100, 4, 1}, {40, 4, 3}, {7, 3, 2}, {16, 1, 1}} {
		shape := tensor.Convolution{Channels: sizes[0], Taps: sizes[1], Dilation: sizes[2]}
		x, kernel := randomFloats(random, tokens*shape.Channels), randomVector(random, shape.Channels*shape.Taps, tensor.BF16)
		want := make([]float64, len(x))
		for i := range want {
			var sum float64
			for tap, weight := range kernel.weights[i%shape.Channels*shape.Taps:][:shape.Taps] {
				if at := i - (shape.Taps-1-tap)*shape.Dilation*shape.Channels; at >= 0 {
					sum += weight * float64(x[at])
				}
			}
			want[i] = sum * sigmoid(sum)
		}
		t.Run(fmt.Sprint(shape), func(t *testing.T) {
			checkClose(t, checkState(t, quantized, func(t *testing.T, b *backend) stepper {
				w := kernel.load(t, b)
				return stepper{b, tokens, b.NewConvolution(shape), func(s tensor.State, rows func([]float32) tensor.Tensor) tensor.Tensor {
					return b.Convolve(rows(x), w, s)
				}, 0}
			}), want, 1e-5)
		})
	}
}

// deltaRule is the formula of tensor.DeltaStep, in float64.
func deltaRule(d tensor.Delta, qkv, strength, time []float32, logRate, timeBias []float64) (out []float64) {
	unit := func(x []float32, length float64) []float64 {
		var wide []float64
		for _, value := range x[:d.KeyDim] {
			wide = append(wide, float64(value))
		}
		size := math.Sqrt(dot(wide, wide) + 1e-6)
		for i := range wide {
			wide[i] *= length / size
		}
		return wide
	}
	keys, columns := d.KeyHeads*d.KeyDim, make([]float64, d.ValueHeads*d.ValueDim*d.KeyDim)
	for at := range time {
		head, row := at%d.ValueHeads, qkv[at/d.ValueHeads*(2*keys+d.ValueHeads*d.ValueDim):]
		own := head / (d.ValueHeads / d.KeyHeads) * d.KeyDim
		q, k := unit(row[own:], 1/math.Sqrt(float64(d.KeyDim))), unit(row[keys+own:], 1)
		decay := math.Exp(-math.Exp(logRate[head]) * math.Log1p(math.Exp(float64(time[at])+timeBias[head])))
		for j := head * d.ValueDim; j < (head+1)*d.ValueDim; j++ {
			column := columns[j*d.KeyDim:][:d.KeyDim]
			for i := range column {
				column[i] *= decay
			}
			change := (float64(row[2*keys+j]) - dot(k, column)) * sigmoid(float64(strength[at]))
			for i := range column {
				column[i] += k[i] * change
			}
			out = append(out, dot(q, column))
		}
	}
	return out
}

func TestTheDeltaRuleIsRightAndTheSameInAnyBatch(t *testing.T) {
	const tokens = 20
	random := rand.New(rand.NewPCG(13, 13))
	for _, sizes := range [][4]int{{1, 2, 128, 128}, {2, 6, 20, 40}, {3, 3, 8, 5}} {
		d := tensor.Delta{KeyHeads: sizes[0], ValueHeads: sizes[1], KeyDim: sizes[2], ValueDim: sizes[3]}
		qkv := randomFloats(random, tokens*(2*d.KeyHeads*d.KeyDim+d.ValueHeads*d.ValueDim))
		strength, time := randomFloats(random, tokens*d.ValueHeads), randomFloats(random, tokens*d.ValueHeads)
		time[9], time[10] = 100, -100
		for i := range d.KeyDim {
			qkv[i] /= 4000 // so short that the epsilon counts
		}
		logRate, timeBias := randomVector(random, d.ValueHeads, tensor.F32), randomVector(random, d.ValueHeads, tensor.BF16)
		t.Run(fmt.Sprint(d), func(t *testing.T) {
			checkClose(t, checkState(t, quantized, func(t *testing.T, b *backend) stepper {
				step := tensor.DeltaStep{LogRate: logRate.load(t, b), TimeBias: timeBias.load(t, b)}
				return stepper{b, tokens, b.NewDelta(d), func(s tensor.State, rows func([]float32) tensor.Tensor) tensor.Tensor {
					step.QKV, step.Strength, step.Time = rows(qkv), rows(strength), rows(time)
					return b.Recur(step, s)
				}, 0}
			}), deltaRule(d, qkv, strength, time, logRate.weights, timeBias.weights), 1e-5)
		})
	}
}
