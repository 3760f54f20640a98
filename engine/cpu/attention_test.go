package cpu

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/x448/float16"

	"sluice/engine/tensor"
)

func rotary(dim int) *tensor.Rotary {
	r := &tensor.Rotary{Amplitude: 1.125}
	for i := range dim / 2 {
		r.Frequencies = append(r.Frequencies, float32(math.Pow(1e4, -2*float64(i)/float64(dim))))
	}
	return r
}

// attention is the textbook formula, in float64.
func attention(shape tensor.Attention, q, k, v []float32, tokens int) []float64 {
	dim, half := shape.HeadDim, shape.HeadDim/2
	rotated := func(x []float32, heads int) []float64 {
		out := make([]float64, len(x))
		for at := 0; at < len(x); at += dim {
			for i, frequency := range shape.Rotary.Frequencies {
				sin, cos := math.Sincos(float64(at/dim/heads) * float64(frequency))
				a, b := float64(shape.Rotary.Amplitude*x[at+i]), float64(shape.Rotary.Amplitude*x[at+half+i])
				out[at+i], out[at+half+i] = a*cos-b*sin, b*cos+a*sin
			}
		}
		return out
	}
	queries, keys, out := rotated(q, shape.Heads), rotated(k, shape.KVHeads), make([]float64, len(q))
	for query := range tokens * shape.Heads {
		total, mixed := 0.0, out[query*dim:][:dim]
		for position := range query/shape.Heads + 1 {
			at := (position*shape.KVHeads + query%shape.Heads/(shape.Heads/shape.KVHeads)) * dim
			var score float64
			for i := range dim {
				score += queries[query*dim+i] * keys[at+i]
			}
			weight := math.Exp(score * float64(shape.Scale))
			total += weight
			for i := range mixed {
				mixed[i] += weight * float64(v[at+i])
			}
		}
		for i := range mixed {
			mixed[i] /= total
		}
	}
	return out
}

func TestAttentionIsRightAndTheSameInAnyBatch(t *testing.T) {
	const tokens = pageTokens + 9
	random := rand.New(rand.NewPCG(6, 6))
	for i, sizes := range [][3]int{{4, 2, 16}, {3, 1, 80}, {1, 1, 64}, {1, 1, 6}} {
		shape := tensor.Attention{Heads: sizes[0], KVHeads: sizes[1], HeadDim: sizes[2], Scale: 0.2, Rotary: rotary(sizes[2])}
		qCols, kvCols := shape.Heads*shape.HeadDim, shape.KVHeads*shape.HeadDim
		q, k, v := randomFloats(random, tokens*qCols), randomFloats(random, tokens*kvCols), randomFloats(random, tokens*kvCols)
		format, tolerance := quantized, 0.02
		if i%2 == 0 {
			format, tolerance = tensor.Format{DType: tensor.F32}, 0.001
		}
		want := attention(shape, q, k, v, tokens)
		var first firstResult
		t.Run(fmt.Sprint(sizes), func(t *testing.T) {
			eachBackend(t, format, func(t *testing.T, b *backend) {
				kv := b.NewKV(shape)
				defer kv.Free()
				for _, batch := range []int{chunkTokens, 1, 7} {
					kv.Trim(0)
					var got []float32
					for at := 0; at < tokens; at += batch {
						end := min(at+batch, tokens)
						if err := kv.Reserve(end); err != nil {
							t.Fatal(err)
						}
						out := b.Attend(b.fromValues(qCols, q[at*qCols:end*qCols]), b.fromValues(kvCols, k[at*kvCols:end*kvCols]),
							b.fromValues(kvCols, v[at*kvCols:end*kvCols]), kv, tensor.AttendExtras{})
						got = append(got, out.(*activation).values...)
					}
					first.check(t, got)
				}
				checkClose(t, first.values, want, tolerance)
			})
		})
	}
}

// A first token attends only to itself, so its output is its stored value.
func TestValuesAreRoundedToTheNearestHalf(t *testing.T) {
	const dim = 4096
	random := rand.New(rand.NewPCG(7, 7))
	v, want := make([]float32, dim), make([]float32, dim)
	for i := range v {
		v[i] = float32(math.Ldexp(float64(random.IntN(8192)-4096), random.IntN(44)-38)) // many ties, and subnormals
		want[i] = float16.Fromfloat32(min(max(v[i], -65504), 65504)).Float32()
	}
	eachBackend(t, quantized, func(t *testing.T, b *backend) {
		kv := b.NewKV(tensor.Attention{Heads: 1, KVHeads: 1, HeadDim: dim, Scale: 1, Rotary: rotary(dim)})
		defer kv.Free()
		if err := kv.Reserve(1); err != nil {
			t.Fatal(err)
		}
		zero := b.fromValues(dim, make([]float32, dim))
		(&firstResult{want}).check(t, b.Attend(zero, zero, b.fromValues(dim, v), kv, tensor.AttendExtras{}).(*activation).values)
	})
}
