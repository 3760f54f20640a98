//go:build cgo

package metal

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"sluice/engine/tensor"
)

// recurrence is a state of fixed size, with its reference, which starts from nothing at each call.
type recurrence struct {
	cols      int // of a token's inputs, side by side
	newState  func() tensor.State
	step      func(x tensor.Tensor, state tensor.State) tensor.Tensor
	reference func(x table) table
}

func (h *harness) convolutionOf(c tensor.Convolution) recurrence {
	taps := h.values(1, c.Channels*c.Taps, 1)[0]
	kernel := h.vector(taps...)
	return recurrence{
		cols: c.Channels + 3, newState: func() tensor.State { return h.NewConvolution(c) },
		step: func(x tensor.Tensor, state tensor.State) tensor.Tensor {
			return h.Convolve(h.Columns(x, 1, 3, c.Channels), kernel, state)
		},
		reference: func(x table) table {
			return build(len(x), c.Channels, func(row, channel int) float64 {
				var sum float64
				for back := 0; back < c.Taps && back*c.Dilation <= row; back++ {
					sum += x[row-back*c.Dilation][3+channel] * taps[(channel+1)*c.Taps-1-back]
				}
				return sum * sigmoid(sum)
			})
		},
	}
}

func (h *harness) deltaOf(d tensor.Delta) recurrence {
	keys, heads := d.KeyHeads*d.KeyDim, d.ValueHeads
	qkv := 2*keys + heads*d.ValueDim
	logRates, biases := h.values(1, heads, 1)[0], h.values(1, heads, 4)[0]
	// In bfloat16 these would no longer cancel.
	logRates[0], biases[0] = -70.24, math.Exp(70.24)/4
	step := tensor.DeltaStep{LogRate: h.vector(logRates...), TimeBias: h.vector(biases...)}
	return recurrence{
		cols: qkv + 2*heads, newState: func() tensor.State { return h.NewDelta(d) },
		step: func(x tensor.Tensor, state tensor.State) tensor.Tensor {
			step.QKV, step.Strength, step.Time = h.Columns(x, 1, 0, qkv), h.Columns(x, 1, qkv, heads), h.Columns(x, 1, qkv+heads, heads)
			return h.Recur(step, state)
		},
		reference: func(x table) table {
			state := build(heads*d.ValueDim, d.KeyDim, func(int, int) float64 { return 0 })
			return build(len(x), heads*d.ValueDim, func(row, col int) float64 {
				head, s := col/d.ValueDim, state[col]
				q := x[row][head/(heads/d.KeyHeads)*d.KeyDim:][:d.KeyDim]
				k := x[row][keys+head/(heads/d.KeyHeads)*d.KeyDim:][:d.KeyDim]
				qNorm, kNorm := math.Sqrt(dot(q, q)+1e-6), math.Sqrt(dot(k, k)+1e-6)
				time := x[row][qkv+heads+head] + biases[head]
				decay := math.Exp(-math.Exp(logRates[head]) * (max(time, 0) + math.Log1p(math.Exp(-math.Abs(time)))))
				change := (x[row][2*keys+col] - decay*dot(k, s)/kNorm) * sigmoid(x[row][qkv+head])
				for i := range s {
					s[i] = s[i]*decay + k[i]/kNorm*change
				}
				return dot(q, s) / qNorm / math.Sqrt(float64(d.KeyDim))
			})
		},
	}
}

func eachRecurrence(t *testing.T, test func(h *harness, r recurrence)) {
	for _, c := range []tensor.Convolution{{Channels: 200, Taps: 4, Dilation: 1}, {Channels: 2, Taps: 3, Dilation: 3}, {Channels: 8, Taps: 1, Dilation: 1}} {
		t.Run(fmt.Sprint("convolution", c), func(t *testing.T) { bothTypes(t, func(h *harness) { test(h, h.convolutionOf(c)) }) })
	}
	for _, d := range []tensor.Delta{
		{KeyHeads: 2, ValueHeads: 8, KeyDim: 128, ValueDim: 128}, {KeyHeads: 1, ValueHeads: 3, KeyDim: 32, ValueDim: 20},
		{KeyHeads: 2, ValueHeads: 2, KeyDim: 24, ValueDim: 6}, // which the kernel does not take
	} {
		t.Run(fmt.Sprint("delta", d), func(t *testing.T) { bothTypes(t, func(h *harness) { test(h, h.deltaOf(d)) }) })
	}
}

func TestRecurrentStatesAdvanceAndReturnToSnapshots(t *testing.T) {
	eachRecurrence(t, func(h *harness, r recurrence) {
		state := r.newState()
		defer state.Free()
		var tokens table
		feed := func(rows int) {
			first := state.Len()
			tokens = append(tokens[:first], h.values(rows, r.cols, 1)...)
			h.Scope(func() {
				h.expect(fmt.Sprintf("%d tokens after %d", rows, first), r.step(h.upload(tokens[first:]), state), r.reference(tokens)[first:])
			})
		}
		expectLen := func(want int) {
			if state.Len() != want {
				h.Fatalf("the state has %d tokens, want %d", state.Len(), want)
			}
		}
		empty := state.Snapshot()
		defer empty.Free()
		feed(1)
		feed(2)
		feed(14)
		snapshot := state.Snapshot()
		defer snapshot.Free()
		for range 2 {
			feed(1)
			feed(3)
			if state.Trim(20) || !state.Trim(21) {
				h.Error("the state may be trimmed to its own length, and no less")
			}
			expectLen(21)
			state.Restore(snapshot)
			expectLen(17)
		}
		state.Restore(empty)
		expectLen(0)
		feed(2)
	})
}

// On MLX's CPU build, which has no custom kernels, this shows only that the twin does not depend on the chunks.
func TestEachKernelEqualsItsTwin(t *testing.T) {
	eachRecurrence(t, func(h *harness, r recurrence) {
		x := h.values(70, r.cols, 2)
		run := func(chunks ...int) (results []float32) {
			state := r.newState()
			defer state.Free()
			for _, rows := range chunks {
				h.Scope(func() { results = append(results, h.read(r.step(h.upload(x[state.Len():][:rows]), state))...) })
			}
			return results
		}
		got := run(65, 1, 1, 3)
		h.compiles = false
		want := run(1, 69)
		largest := math.Abs(float64(slices.Max(want)))
		for i, v := range want {
			tolerance := 1e-5 * largest // both compute in float32, but add in different orders
			if h.dtype == tensor.BF16 {
				tolerance += math.Abs(float64(v)) / 128 // which may tip the last rounding
			}
			if !(math.Abs(float64(got[i]-v)) <= tolerance) {
				h.Fatalf("value %d is %g, and the twin's %g", i, got[i], v)
			}
		}
	})
}
