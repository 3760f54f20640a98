//go:build cgo

package metal

import (
	_ "embed"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

//go:embed kernels/route.inc
var routeBody string

// mostRoutedExperts is as many as the lanes of the routing kernel rank in their registers.
const mostRoutedExperts = 32 * lanes

// routing is a [tensor.Routing]: each row's experts, the best first, and their weights.
type routing struct {
	experts    mlx.Array // [rows*topK], of uint32
	weights    mlx.Array // [rows, topK, 1]
	rows, topK int
}

func (r *routing) pairs() int { return r.rows * r.topK }

func (b *backend) Route(logits tensor.Tensor, router tensor.Router) tensor.Routing {
	v := b.value(logits)
	route := b.routeByOperations
	if b.compiles && router.TopK <= lanes && v.cols <= mostRoutedExperts {
		route = b.routeByKernel
	}
	r := &routing{rows: v.rows, topK: router.TopK}
	r.experts, r.weights = route(v, router)
	return r
}

func (b *backend) routeByKernel(v *value, router tensor.Router) (experts, weights mlx.Array) {
	sizes := [...]size{
		{"EXPERTS", v.cols}, {"TOP_K", router.TopK}, {"LANES", lanes}, flag("SIGMOID", router.Sigmoid),
		flag("BIASED", router.Bias != nil), flag("RENORMALIZE", router.Renormalize), flag("SCALED", router.Scales != nil),
	}
	optional := func(vector tensor.Weight) mlx.Array {
		if vector == nil {
			return v.array // which stands in, and is not read
		}
		return vector.(*weight).unrounded()
	}
	results := b.kernel(sizes, func() mlx.Source {
		return sourceFor(b.device, mlx.Source{
			Name: "route", Body: routeBody, Inputs: []string{"logits", "bias", "scales"}, Outputs: []string{"experts", "weights"},
		}, sizes[:]...)
	}).Apply(mlx.Launch{
		Element: b.element(), Grid: [3]int{lanes, v.rows, 1}, Group: [3]int{lanes, 1, 1},
		Outputs: []mlx.Output{
			{DType: mlx.Uint32, Shape: []int{v.rows * router.TopK}}, {DType: b.element(), Shape: []int{v.rows, router.TopK, 1}},
		},
	}, v.array, optional(router.Bias), optional(router.Scales))
	return results[0], results[1]
}

// routeByOperations is the kernel's plain twin.
func (b *backend) routeByOperations(v *value, router tensor.Router) (experts, weights mlx.Array) {
	g, topK := b.g, router.TopK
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
	return g.Reshape(chosen, v.rows*topK), g.Reshape(g.Cast(weights, b.element()), v.rows, topK, 1)
}
