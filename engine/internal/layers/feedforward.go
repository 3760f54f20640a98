package layers

import (
	"sluice/engine/tensor"
	"sluice/storage"
)

// MLP is a dense gated feed-forward layer.
type MLP struct {
	gateUp, down Linear
	width        int
}

// MLP declares gate_proj, up_proj and down_proj.
func (m Module) MLP(hidden, width int, biased bool) *MLP {
	return &MLP{
		gateUp: m.Linear(hidden, biased, Output{"gate_proj", width}, Output{"up_proj", width}),
		down:   m.Linear(width, biased, Output{"down_proj", hidden}),
		width:  width,
	}
}

// Forward maps [tokens, hidden] to [tokens, hidden].
func (l *MLP) Forward(ops tensor.Ops, x tensor.Tensor) tensor.Tensor {
	gateUp := l.gateUp.Forward(ops, x) // 2 x [tokens, width]
	return l.down.Forward(ops, ops.SwiGLU(gateUp[0], gateUp[1]))[0]
}

func (l *MLP) describe(work *tensor.Work) {
	work.Widest = max(work.Widest, l.width)
	work.Scope += l.gateUp.width + l.width + l.down.width
}

// MoE is a router and the description of its experts. The engine runs the experts, wherever they are.
type MoE struct {
	Experts storage.ExpertSpec // without the layer, which the decoder knows
	Router  tensor.Router

	gate *Weight
}

// MoE declares count experts of this width in the module, and the router in its child that has one of the names.
func (m Module) MoE(hidden, width, count int, router tensor.Router, routerNames ...string) *MoE {
	return &MoE{
		Experts: storage.ExpertSpec{Module: m.path, Count: count, Hidden: hidden, Width: width},
		Router:  router,
		gate:    m.Matrix(routerNames[0], count, hidden, storage.RoleRouter, routerNames[1:]...),
	}
}

// Route chooses experts for each token of x [tokens, hidden].
func (l *MoE) Route(ops tensor.Ops, x tensor.Tensor) tensor.Routing {
	return ops.Route(ops.Project(x, l.gate.loaded)[0], l.Router)
}

func (l *MoE) describe(work *tensor.Work) {
	work.TopK = l.Router.TopK
	work.Scope += l.Experts.Count + l.Experts.Hidden
}
