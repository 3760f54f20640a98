package layers

import (
	"sluice/engine/tensor"
	"sluice/storage"
)

// MLP is a dense gated feed-forward layer.
type MLP struct {
	Gating        tensor.Gating
	Before, After Norm    // optional
	Share         *Weight // [1, hidden]: the sigmoid of its product with the input scales the output; optional

	gateUp, down Linear
}

// MLP declares gate_proj, up_proj and down_proj.
func (m Module) MLP(hidden, width int, biased bool) *MLP {
	return &MLP{
		gateUp: m.Linear(hidden, biased, Output{"gate_proj", width}, Output{"up_proj", width}),
		down:   m.Linear(width, biased, Output{"down_proj", hidden}),
	}
}

// Forward maps [tokens, hidden] to [tokens, hidden].
func (l *MLP) Forward(ops tensor.Maths, x tensor.Tensor) tensor.Tensor {
	gateUp := l.gateUp.Forward(ops, l.Before.Forward(ops, x)) // 2 x [tokens, width]
	out := l.down.Forward(ops, ops.Gate(gateUp[0], gateUp[1], l.Gating))[0]
	if l.Share != nil {
		out = ops.Multiply(out, ops.Apply(ops.Project(x, l.Share.loaded)[0], tensor.Sigmoid))
	}
	return l.After.Forward(ops, out)
}

// MoE is a router and the description of its experts. The engine runs the experts, wherever they are.
type MoE struct {
	Experts storage.ExpertSpec // without the layer, which the decoder knows
	Gating  tensor.Gating
	Router  tensor.Router // without its vectors

	// All the rest is optional.
	RouterNorm    Norm
	LogitBias     *Weight
	LogitScale    float32
	ChoiceBias    *Weight // the router's Bias
	ExpertScales  *Weight // the router's Scales
	Before, After Norm    // around the experts
	OutputScale   float32

	gate *Weight
}

// MoE declares count experts of this width in the module, and the router in its child that has one of the names.
func (m Module) MoE(hidden, width, count int, router tensor.Router, routerNames ...string) *MoE {
	return &MoE{
		Experts: storage.ExpertSpec{Module: m.path, Count: count, Hidden: hidden, Width: width},
		Router:  router,
		gate:    m.Exact().Matrix(routerNames[0], count, hidden, routerNames[1:]...),
	}
}

// Route returns the experts' input, [tokens, hidden], and the experts that each token of x chooses.
func (l *MoE) Route(ops tensor.Maths, x tensor.Tensor) (tensor.Tensor, tensor.Routing) {
	logits := scale(ops, ops.Project(l.RouterNorm.Forward(ops, x), l.gate.loaded)[0], l.LogitScale)
	if l.LogitBias != nil {
		logits = ops.AddBias(logits, l.LogitBias.loaded)
	}
	router := l.Router
	router.Bias, router.Scales = l.ChoiceBias.orNil(), l.ExpertScales.orNil()
	return l.Before.Forward(ops, x), ops.Route(logits, router)
}

// finish takes the weighted sum of the experts' outputs.
func (l *MoE) finish(ops tensor.Maths, sum tensor.Tensor) tensor.Tensor {
	return scale(ops, l.After.Forward(ops, sum), l.OutputScale)
}
