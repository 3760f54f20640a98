package cpu

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"sluice/engine/tensor"
)

// mixed is the weighted sum of one token's experts, in float64.
func mixed(experts [][3]sample, x, logits []float32, router tensor.Router) []float64 {
	order := make([]int, len(logits))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(logits[b], logits[a]) })
	var total float64
	for rank, expert := range order {
		if rank < router.TopK || !router.Renormalize {
			total += math.Exp(float64(logits[expert]))
		}
	}
	out := make([]float64, len(x))
	for _, expert := range order[:router.TopK] {
		up := experts[expert][1].times(x)
		gated := make([]float32, len(up))
		for i, gate := range experts[expert][0].times(x) {
			gated[i] = float32(gate / (1 + math.Exp(-gate)) * up[i])
		}
		for i, value := range experts[expert][2].times(gated) {
			out[i] += value * math.Exp(float64(logits[expert])) / total
		}
	}
	return out
}

func TestExpertsGiveTheSameSumFromOneSlotAsFromAll(t *testing.T) {
	const hidden, width, count, tokens = 64, 32, 4, 400 // an expert gets more than one batch
	random := rand.New(rand.NewPCG(8, 8))
	shape := tensor.Expert{
		Gate: tensor.Matrix{Rows: width, Cols: hidden, Format: tensor.Format{DType: tensor.BF16, Bits: 4, Group: 64}},
		Up:   tensor.Matrix{Rows: width, Cols: hidden, Format: tensor.Format{DType: tensor.F16}},
		Down: tensor.Matrix{Rows: hidden, Cols: width, Format: tensor.Format{DType: tensor.BF16, Bits: 8, Group: 32}},
	}
	experts := make([][3]sample, count)
	for i := range experts {
		experts[i] = [3]sample{randomMatrix(random, shape.Gate), randomMatrix(random, shape.Up), randomMatrix(random, shape.Down)}
	}
	x, logits := randomFloats(random, tokens*hidden), randomFloats(random, tokens*count)
	clear(logits[:count]) // a tie

	for _, router := range []tensor.Router{{TopK: 3, Renormalize: true}, {TopK: 2}} {
		var want []float64
		for token := range tokens {
			want = append(want, mixed(experts, x[token*hidden:][:hidden], logits[token*count:][:count], router)...)
		}
		var first firstResult
		eachBackend(t, quantized, func(t *testing.T, b *backend) {
			pool := b.NewPool(shape, tensor.Gating{}, count)
			defer pool.Free()
			resize := func(slots int) {
				if _, err := pool.Resize(slots); err != nil {
					t.Fatal(err)
				}
			}
			install := func(expert, slot int) {
				for i, part := range slices.Concat(experts[expert][0].parts, experts[expert][1].parts, experts[expert][2].parts) {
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
