//go:build cgo

package metal

import (
	"fmt"
	"math"
	"testing"

	"sluice/engine/tensor"
)

func newAttention(heads, kvHeads, dim int) tensor.Attention {
	rotary := &tensor.Rotary{Amplitude: 1.25}
	for i := range dim / 2 {
		rotary.Frequencies = append(rotary.Frequencies, float32(math.Pow(1e4, -2*float64(i)/float64(dim))))
	}
	return tensor.Attention{Heads: heads, KVHeads: kvHeads, HeadDim: dim, Scale: 0.25, Rotary: rotary}
}

func rotate(a tensor.Attention, x table, first int) table {
	half := a.HeadDim / 2
	return build(len(x), len(x[0]), func(row, col int) float64 {
		sin, cos := math.Sincos(float64(first+row) * float64(a.Rotary.Frequencies[col%half]))
		if col%a.HeadDim < half {
			return float64(a.Rotary.Amplitude) * (x[row][col]*cos - x[row][col+half]*sin)
		}
		return float64(a.Rotary.Amplitude) * (x[row][col]*cos + x[row][col-half]*sin)
	})
}

// attend takes rotated queries, which are those of the last keys.
func attend(a tensor.Attention, queries, keys, values table) table {
	mixed := build(len(queries), a.Heads*a.HeadDim, func(int, int) float64 { return 0 })
	for row := range queries {
		for head := range a.Heads {
			at, shared := head*a.HeadDim, head/(a.Heads/a.KVHeads)*a.HeadDim
			scores := make([]float64, len(keys)-len(queries)+row+1)
			for i := range scores {
				scores[i] = float64(a.Scale) * dot(queries[row][at:][:a.HeadDim], keys[i][shared:])
			}
			for i, weight := range softmax(scores) {
				for d := range a.HeadDim {
					mixed[row][at+d] += weight * values[i][shared+d]
				}
			}
		}
	}
	return mixed
}

func TestAttendFollowsAStateThatGrowsRewindsAndShrinks(t *testing.T) {
	for _, a := range []tensor.Attention{newAttention(4, 2, 64), newAttention(2, 2, 16)} {
		h := open(t, Options{})
		state := h.NewKV(a)
		var keys, values table
		feed := func(rows int) {
			h.must(state.Reserve(len(keys) + rows))
			q, qValues := h.input(rows, a.Heads*a.HeadDim)
			k, kValues := h.input(rows, a.KVHeads*a.HeadDim)
			v, vValues := h.input(rows, a.KVHeads*a.HeadDim)
			first := len(keys)
			keys, values = append(keys, rotate(a, kValues, first)...), append(values, vValues...)
			h.Scope(func() {
				h.expect(fmt.Sprintf("%d tokens after %d", rows, first), h.Attend(q, k, v, state),
					attend(a, rotate(a, qValues, first), keys, values))
			})
			if state.Len() != len(keys) {
				t.Fatalf("the state has %d tokens, want %d", state.Len(), len(keys))
			}
		}
		feed(1)
		feed(127)
		snapshot := state.Snapshot()
		feed(128) // fills the room exactly
		feed(1)
		feed(3)

		state.Trim(kvStep)
		keys, values = keys[:kvStep], values[:kvStep]
		h.must(state.Reserve(0))
		feed(1)

		state.Restore(snapshot)
		keys, values = keys[:128], values[:128]
		feed(2)
		state.Free()
	}
}
