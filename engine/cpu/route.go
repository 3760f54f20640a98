package cpu

import (
	"math"

	"sluice/engine/tensor"
)

// routing holds each row's choices, most probable first.
type routing struct {
	topK    int
	experts []int32   // [rows, topK]
	weights []float32 // [rows, topK]
}

func (b *backend) Route(logits tensor.Tensor, router tensor.Router) tensor.Routing {
	in, k := logits.(*activation), router.TopK
	r := &routing{topK: k, experts: allocate[int32](&b.stack, in.rows*k), weights: allocate[float32](&b.stack, in.rows*k)}
	for row := range in.rows {
		scores, chosen, weights := in.row(row), r.experts[row*k:][:k], r.weights[row*k:][:k]
		chooseTop(scores, chosen)
		odds := func(score float32) float64 { return math.Exp(float64(score - scores[chosen[0]])) }
		var total float64
		if router.Renormalize {
			for _, expert := range chosen {
				total += odds(scores[expert])
			}
		} else {
			for _, score := range scores {
				total += odds(score)
			}
		}
		for i, expert := range chosen {
			weights[i] = float32(odds(scores[expert]) / total)
		}
	}
	return r
}

// chooseTop fills chosen with the indices of the highest scores, in falling order; a tie goes to the lower index.
func chooseTop(scores []float32, chosen []int32) {
	for index, score := range scores {
		place := min(index, len(chosen))
		for ; place > 0 && score > scores[chosen[place-1]]; place-- {
			if place < len(chosen) {
				chosen[place] = chosen[place-1]
			}
		}
		if place < len(chosen) {
			chosen[place] = int32(index)
		}
	}
}
