//go:build cgo

package metal

import (
	"fmt"
	"slices"
	"testing"

	"sluice/engine/tensor"
)

func TestADeferredNormOutlivesItsInputAndAnInnerScope(t *testing.T) {
	h := open(t, Options{})
	x, gain := h.values(1, 64, 1), h.vector(slices.Repeat([]float64{1}, 64)...)
	want := table{normalized(x[0], 0.5)}
	var kept tensor.Tensor
	h.Scope(func() { kept = h.Keep(h.upload(x)) })
	h.Scope(func() {
		normed := h.RMSNorm(kept, gain, 0.5)
		h.Free(kept)
		h.Scope(func() {
			h.expect("the norm in an inner scope", h.Scale(normed, -1), build(1, 64, func(_, i int) float64 { return -want[0][i] }))
		})
		h.expect("the norm afterwards", normed, want)
	})
}

// The expected values come from norms in float64, and from attention that rotates by MLX's own operation.
func TestAttentionTakesDeferredNorms(t *testing.T) {
	bothTypes(t, func(h *harness) {
		for name, wholeRow := range map[string]bool{"plain": true, "partial": false, "latent": false, "plain, bounded": false} {
			a := attentionShapes()[name]
			widths := []int{a.Heads * a.HeadDim, a.KVHeads * a.HeadDim}
			gains, vectors := make(table, 2), make([]tensor.Weight, 2)
			for i, run := range widths {
				if !wholeRow {
					run = a.HeadDim
				}
				gains[i] = h.values(1, run, 1)[0]
				vectors[i] = h.vector(gains[i]...)
			}
			fused, separate := h.NewKV(a), h.NewKV(a)
			h.must(fused.Reserve(kvStep))
			h.must(separate.Reserve(kvStep))
			for position := range 50 {
				h.Scope(func() {
					var deferred, normed [2]tensor.Tensor
					for i, width := range widths {
						x, run := h.values(1, width, 2), len(gains[i])
						deferred[i] = h.RMSNorm(h.upload(x), vectors[i], 0.25)
						var row []float64
						for part := range slices.Chunk(x[0], run) {
							row = append(row, normalized(part, 0.25)...)
						}
						normed[i] = h.upload(build(1, width, func(_, j int) float64 { return row[j] * gains[i][j%run] }))
					}
					v := h.upload(h.values(1, widths[1], 1))
					want := h.read(h.Attend(normed[0], normed[1], v, separate, tensor.AttendExtras{}))
					h.expect(fmt.Sprintf("%s at %d", name, position), h.Attend(deferred[0], deferred[1], v, fused, tensor.AttendExtras{}),
						build(1, len(want), func(_, j int) float64 { return float64(want[j]) }))
				})
			}
			fused.Free()
			separate.Free()
		}
	})
}
