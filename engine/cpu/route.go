package cpu

import (
	"math"
	"slices"

	"sluice/engine/tensor"
)

// routing holds each row's choices, best first.
type routing struct {
	topK    int
	experts []int32   // [rows, topK]
	weights []float32 // [rows, topK]
}

func (b *backend) Route(logits tensor.Tensor, router tensor.Router) tensor.Routing {
	in, k := logits.(*activation), router.TopK
	r := &routing{topK: k, experts: allocate[int32](&b.stack, in.rows*k), weights: allocate[float32](&b.stack, in.rows*k)}
	bias, scales := vector(router.Bias), vector(router.Scales)
	b.Scope(func() {
		scores, biased := allocate[float32](&b.stack, in.cols), allocate[float32](&b.stack, in.cols)
		for row := range in.rows {
			logits, chosen, weights := in.row(row), r.experts[row*k:][:k], r.weights[row*k:][:k]
			if router.Sigmoid || bias != nil {
				b.score(logits, router.Sigmoid, scores)
				copy(biased, scores)
				for expert, value := range bias {
					biased[expert] += value
				}
				chooseTop(biased, chosen)
				weighScores(scores, chosen, router.Renormalize, weights)
			} else {
				chooseTop(logits, chosen)
				weighLogits(logits, chosen, router.Renormalize, weights)
			}
			if scales != nil {
				for i, expert := range chosen {
					weights[i] *= scales[expert]
				}
			}
		}
	})
	return r
}

// score gives every expert its score.
func (b *backend) score(logits []float32, sigmoid bool, scores []float32) {
	if sigmoid {
		b.gateInto(scores, logits, nil, tensor.Gating{Function: tensor.Sigmoid})
		return
	}
	top, total := slices.Max(logits), float32(0)
	for expert, logit := range logits {
		scores[expert] = float32(math.Exp(float64(logit - top)))
		total += scores[expert]
	}
	for expert := range scores {
		scores[expert] /= total
	}
}

func weighScores(scores []float32, chosen []int32, renormalize bool, weights []float32) {
	total := float32(1)
	if renormalize {
		total = 1e-20 // as in transformers, for scores that are all zero
		for _, expert := range chosen {
			total += scores[expert]
		}
	}
	for i, expert := range chosen {
		weights[i] = scores[expert] / total
	}
}

// weighLogits takes only as much of a softmax as the weights need. The first that was chosen is the highest.
func weighLogits(logits []float32, chosen []int32, renormalize bool, weights []float32) {
	odds := func(logit float32) float64 { return math.Exp(float64(logit - logits[chosen[0]])) }
	var total float64
	if renormalize {
		for _, expert := range chosen {
			total += odds(logits[expert])
		}
	} else {
		for _, logit := range logits {
			total += odds(logit)
		}
	}
	for i, expert := range chosen {
		weights[i] = float32(odds(logits[expert]) / total)
	}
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
