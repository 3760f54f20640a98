package cpu

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"sluice/engine/tensor"
)

// routed is one token's experts and their weights, in float64. bias and scales are nil if the router has none.
func routed(logits []float32, router tensor.Router, bias, scales []float64) (chosen []int, weights []float64) {
	var scores, biased []float64
	for expert, logit := range logits {
		score, total := sigmoid(float64(logit)), 0.0
		if !router.Sigmoid {
			for _, other := range logits {
				total += math.Exp(float64(other - logit))
			}
			score = 1 / total
		}
		scores, biased, chosen = append(scores, score), append(biased, score), append(chosen, expert)
		if bias != nil {
			biased[expert] += bias[expert]
		}
	}
	slices.SortStableFunc(chosen, func(a, b int) int { return cmp.Compare(biased[b], biased[a]) })
	chosen = chosen[:router.TopK]
	var total float64
	for _, expert := range chosen {
		total += scores[expert]
	}
	for _, expert := range chosen {
		weight := scores[expert]
		if router.Renormalize {
			weight /= total
		}
		if scales != nil {
			weight *= scales[expert]
		}
		weights = append(weights, weight)
	}
	return chosen, weights
}

func TestEveryKindOfRouter(t *testing.T) {
	const count, tokens, topK = 13, 40, 3
	random := rand.New(rand.NewPCG(10, 10))
	logits := randomFloats(random, tokens*count)
	clear(logits[:count]) // a tie
	for options := range 16 {
		var first firstResult
		bias, scales := randomVector(random, count, tensor.F32), randomVector(random, count, tensor.BF16)
		eachBackend(t, quantized, func(t *testing.T, b *backend) {
			router := tensor.Router{TopK: topK, Sigmoid: options&1 != 0, Renormalize: options&2 != 0}
			var added, factors []float64
			if options&4 != 0 {
				router.Bias, added = bias.load(t, b), bias.weights
			}
			if options&8 != 0 {
				router.Scales, factors = scales.load(t, b), scales.weights
			}
			got := b.Route(b.Upload(logits, tokens), router).(*routing)
			first.check(t, got.weights)
			for token := range tokens {
				chosen, weights := routed(logits[token*count:][:count], router, added, factors)
				if experts := got.experts[token*topK:][:topK]; fmt.Sprint(experts) != fmt.Sprint(chosen) {
					t.Fatalf("%+v chose %v, want %v", router, experts, chosen)
				}
				checkClose(t, got.weights[token*topK:], weights, 1e-5)
			}
		})
	}
}

// mixed is the weighted sum of one token's experts, in float64. Each is its Expert.Matrices.
func mixed(experts [][]sample, gating tensor.Gating, x, logits []float32, router tensor.Router) []float64 {
	out := make([]float64, len(x))
	chosen, weights := routed(logits, router, nil, nil)
	for rank, expert := range chosen {
		linear := func(index int, x []float32) []float64 {
			y := experts[expert][index].times(x)
			for i := 0; len(experts[expert]) > 3 && i < len(y); i++ {
				y[i] += experts[expert][3+index].weights[i]
			}
			return y
		}
		var hidden []float32
		up := linear(1, x)
		for i, gate := range linear(0, x) {
			hidden = append(hidden, float32(gated(gating, gate, up[i])))
		}
		for i, value := range linear(2, hidden) {
			out[i] += value * weights[rank]
		}
	}
	return out
}

func TestExpertsGiveTheSameSumFromOneSlotAsFromAll(t *testing.T) {
	for _, c := range []struct {
		gate, up, down tensor.Format
		bias           tensor.DType
		gating         tensor.Gating
	}{
		{tensor.Format{DType: tensor.BF16, Bits: 4, Group: 64}, tensor.Format{DType: tensor.F16},
			tensor.Format{DType: tensor.BF16, Bits: 8, Group: 32}, "", tensor.Gating{}},
		{mxfp4, mxfp4, mxfp4, tensor.BF16, tensor.Gating{Limit: 0.7, Slope: 1.702}},
		{mxfp4, tensor.Format{DType: tensor.F16, Bits: 4, Group: 32}, nvfp4, tensor.F32, tensor.Gating{Function: tensor.GELU}},
		{nvfp4, mxfp8, mxfp8, "", tensor.Gating{}},
	} {
		const hidden, width = 64, 32
		checkExperts(t, tensor.Expert{
			Gate: tensor.Matrix{Rows: width, Cols: hidden, Format: c.gate}, Up: tensor.Matrix{Rows: width, Cols: hidden, Format: c.up},
			Down: tensor.Matrix{Rows: hidden, Cols: width, Format: c.down}, Bias: c.bias,
		}, c.gating)
	}
}

func TestAPoolGivesBackItsMemoryAndGrowsAgain(t *testing.T) {
	m := tensor.Matrix{Rows: 512, Cols: 512, Format: quantized}
	b, expert := openFastest(t), tensor.Expert{Gate: m, Up: m, Down: m}
	p := b.NewPool(expert, tensor.Gating{}, 8).(*pool)
	defer p.Free()
	held := 0
	for _, slots := range []int{0, 8, 3, 0, 5} {
		kept, err := p.Resize(slots)
		check(t, err)
		if usable := int64(len(p.memory.bytes)); kept != min(held, slots) || usable != int64(slots)*b.SlotBytes(expert) {
			t.Fatalf("going from %d slots to %d kept %d, in %d bytes", held, slots, kept, usable)
		}
		for slot := range slots {
			for _, part := range p.Parts(slot) {
				// Memory that went back to the system comes again as zeros.
				if (part[0] == 1) != (slot < kept) {
					t.Fatalf("going from %d slots to %d left %d in slot %d", held, slots, part[0], slot)
				}
				part[0] = 1
			}
		}
		held = slots
	}
}

func checkExperts(t *testing.T, shape tensor.Expert, gating tensor.Gating) {
	const count, tokens = 4, 400 // an expert gets more than one batch
	random, hidden := rand.New(rand.NewPCG(8, 8)), shape.Down.Rows
	experts := make([][]sample, count)
	for i := range experts {
		for _, m := range shape.Matrices() {
			experts[i] = append(experts[i], randomMatrix(random, m))
		}
	}
	x, logits := randomFloats(random, tokens*hidden), randomFloats(random, tokens*count)
	clear(logits[:count]) // a tie

	for _, router := range []tensor.Router{{TopK: 3, Renormalize: true}, {TopK: 2}} {
		var want []float64
		for token := range tokens {
			want = append(want, mixed(experts, gating, x[token*hidden:][:hidden], logits[token*count:][:count], router)...)
		}
		var first firstResult
		eachBackend(t, quantized, func(t *testing.T, b *backend) {
			pool := b.NewPool(shape, gating, count)
			defer pool.Free()
			resize := func(slots int) {
				if _, err := pool.Resize(slots); err != nil {
					t.Fatal(err)
				}
			}
			install := func(expert, slot int) {
				var parts [][]byte
				for _, s := range experts[expert] {
					parts = append(parts, s.parts...)
				}
				for i, part := range parts {
					copy(pool.Parts(slot)[i], part)
				}
				pool.Install(slot)
			}
			chunk := func(index int) (tensor.Tensor, tensor.Routing) {
				from, to := index*chunkTokens, min((index+1)*chunkTokens, tokens)
				return b.fromValues(hidden, x[from*hidden:to*hidden]), b.Route(b.fromValues(count, logits[from*count:to*count]), router)
			}

			resize(count)
			for expert := range count {
				install(expert, expert)
			}
			first.check(t, slices.Concat(pool.Run(chunk(0)).(*activation).values, pool.Run(chunk(1)).(*activation).values))
			checkClose(t, first.values, want, 0.15)

			resize(1)
			mixture := pool.Begin(tokens)
			defer mixture.Free()
			mixture.Add(chunk(0))
			mixture.Add(chunk(1))
			if _, err := mixture.Demand(); err != nil {
				t.Fatal(err)
			}
			for _, expert := range random.Perm(count) {
				install(expert, 0)
				mixture.Run([]tensor.Placement{{Expert: expert}})
			}
			first.check(t, slices.Concat(mixture.Result(0).(*activation).values, mixture.Result(1).(*activation).values))
		})
	}
}
