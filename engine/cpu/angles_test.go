package cpu

import (
	"math"
	"testing"
	"unsafe"

	"sluice/engine/tensor"
)

func TestRotationsAreThoseOfTheMathsLibrary(t *testing.T) {
	const tokens = 40
	r := rotary(74)
	for _, start := range []int{0, 100000, trainedPositions - tokens/2, math.MaxInt32 - tokens} {
		var first firstResult
		eachBackend(t, quantized, func(t *testing.T, b *backend) {
			tables := b.describeRotary(tensor.Attention{Rotary: r, Window: 8}, start, tokens)
			var got []float32
			for i := range tokens * len(r.Frequencies) {
				position, frequency := start+i/len(r.Frequencies), r.Frequencies[i%len(r.Frequencies)]
				angle := float64(position) * float64(frequency)
				if position < trainedPositions {
					angle = float64(float32(angle))
				}
				cos, sin := float32(unsafe.Slice(tables.cos, i+1)[i]), float32(unsafe.Slice(tables.sin, i+1)[i])
				wantSin, wantCos := math.Sincos(angle)
				if amplitude := float64(r.Amplitude); !(math.Hypot(float64(cos)-amplitude*wantCos, float64(sin)-amplitude*wantSin) < 2e-7) {
					t.Fatalf("an angle of %v gave %v and %v", angle, cos, sin)
				}
				got = append(got, cos, sin)
			}
			first.check(t, got)
		})
	}
}
