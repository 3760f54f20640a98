//go:build cgo

package metal

import (
	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

// routing is a [tensor.Routing]: each row's experts, the best first, and their weights.
type routing struct {
	experts    mlx.Array // [rows*topK], of uint32
	weights    mlx.Array // [rows, topK, 1]
	rows, topK int
}

func (r *routing) pairs() int { return r.rows * r.topK }

func (b *backend) Route(logits tensor.Tensor, router tensor.Router) tensor.Routing {
	g, v, topK := b.g, logits.(*value), router.TopK
	x, score := v.array, g.Softmax
	if router.Sigmoid {
		score = g.Sigmoid
	}
	if router.Sigmoid || router.Bias != nil || router.Scales != nil { // a softmax alone is in float32 already
		x = g.Cast(x, mlx.Float32)
	}

	// Logits rank as scores do, without the ties that rounding those would add.
	var scores mlx.Array
	rank := x
	if router.Bias != nil {
		scores = score(x)
		rank = g.Add(scores, router.Bias.(*weight).unrounded())
	}
	chosen := g.Slice(g.Argsort(g.Negate(rank)), []int{0, 0}, []int{v.rows, topK})

	var weights mlx.Array
	switch {
	case router.Sigmoid || router.Renormalize:
		weights = score(g.TakeColumns(x, chosen))
	case scores.Valid():
		weights = g.TakeColumns(scores, chosen)
	default:
		weights = g.TakeColumns(score(x), chosen)
	}
	if router.Sigmoid && router.Renormalize {
		weights = g.Divide(weights, g.Add(g.Total(weights), b.float(1e-20))) // every score may be 0
	}
	if router.Scales != nil {
		weights = g.Multiply(weights, g.Take(router.Scales.(*weight).unrounded(), chosen))
	}
	return &routing{
		experts: g.Reshape(chosen, v.rows*topK), weights: g.Reshape(g.Cast(weights, b.element()), v.rows, topK, 1),
		rows: v.rows, topK: topK,
	}
}
