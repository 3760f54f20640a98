//go:build cgo

package metal

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"testing"

	"sluice/engine/tensor"
)

func TestEveryRouterChoosesAndWeighs(t *testing.T) {
	bothTypes(t, func(h *harness) {
		const rows, experts, topK = 6, 12, 3
		// Bfloat16 would round every one of these biases to 64.
		bias := build(1, experts, func(_, i int) float64 { return 64 + float64(i*5%experts)/100 })[0]
		scales, logits := h.values(1, experts, 2)[0], h.values(rows, experts, 2)
		clear(logits[0]) // a tie
		for options := range 16 {
			router := tensor.Router{TopK: topK, Sigmoid: options&1 != 0, Renormalize: options&2 != 0}
			if options&4 != 0 {
				router.Bias = h.vector(bias...)
			}
			if options&8 != 0 {
				router.Scales = h.vector(scales...)
			}
			var chosen []int32
			var weights table
			for _, row := range logits {
				scores := softmax(row)
				if router.Sigmoid {
					scores = build(1, experts, func(_, i int) float64 { return sigmoid(row[i]) })[0]
				}
				rank, best, total := slices.Clone(scores), count(experts), 1.0
				for i := 0; router.Bias != nil && i < experts; i++ {
					rank[i] += bias[i]
				}
				slices.SortStableFunc(best, func(a, b int32) int { return cmp.Compare(rank[b], rank[a]) })
				if router.Renormalize {
					total = scores[best[0]] + scores[best[1]] + scores[best[2]]
				}
				for i := 0; router.Scales != nil && i < experts; i++ {
					scores[i] *= scales[i]
				}
				chosen = append(chosen, best[:topK]...)
				weights = append(weights, build(1, topK, func(_, i int) float64 { return scores[best[i]] / total })[0])
			}
			h.Scope(func() {
				r, got := h.Route(h.upload(logits), router).(*routing), make([]int32, rows*topK)
				_, err := binary.Decode(h.g.Bytes(h.g.Contiguous(r.experts), 4*len(got)), binary.LittleEndian, got)
				if h.must(err); !slices.Equal(got, chosen) {
					h.Errorf("router %04b chose %v, want %v", options, got, chosen)
				}
				h.expect(fmt.Sprintf("router %04b", options), &value{array: r.weights, rows: rows, cols: topK, view: true}, weights)
			})
		}
	})
}

// The slots of a routing's experts are looked up on the device, where nothing checks an index.
func TestLogitsThatAreNotNumbersChooseRealExperts(t *testing.T) {
	const experts, topK = 70, 8
	h := open(t, Options{})
	for _, odd := range []float64{math.NaN(), math.Inf(-1), math.Inf(1)} {
		h.Scope(func() {
			h.Note(h.Route(h.upload(table{slices.Repeat([]float64{odd}, experts)}), tensor.Router{TopK: topK}))
		})
		chosen, err := h.Noted()
		h.must(err)
		if slices.Sort(chosen); len(slices.Compact(chosen)) != topK || chosen[0] < 0 || chosen[topK-1] >= experts {
			t.Errorf("logits of %v chose %v", odd, chosen)
		}
	}
}
