package layers

import "sluice/engine/tensor"

// Mixer is the half of a block that carries information between tokens, through a state of its own kind.
type Mixer interface {
	NewState(tensor.Backend) tensor.State
	// StateBytes is the most that the state takes with room for this many tokens.
	StateBytes(costs tensor.Costs, tokens int) int64
	// Forward maps [tokens, hidden] to [tokens, hidden], and advances the state over those tokens.
	Forward(ops tensor.Ops, x tensor.Tensor, state tensor.State) tensor.Tensor
	// describe adds the mixer's needs to a block's.
	describe(*tensor.Work)
}

// Attention is full causal attention with rotary positions.
type Attention struct {
	QueryNorm, KeyNorm Norm // before the rotation; optional

	shape    tensor.Attention
	qkv, out Linear
}

// Attention declares q_proj, k_proj, v_proj and o_proj.
func (m Module) Attention(hidden int, shape tensor.Attention, biased bool) *Attention {
	queries, keys := shape.Heads*shape.HeadDim, shape.KVHeads*shape.HeadDim
	return &Attention{
		shape: shape,
		qkv:   m.Linear(hidden, biased, Output{"q_proj", queries}, Output{"k_proj", keys}, Output{"v_proj", keys}),
		out:   m.Linear(queries, biased, Output{"o_proj", hidden}),
	}
}

// NewState implements [Mixer].
func (a *Attention) NewState(backend tensor.Backend) tensor.State { return backend.NewKV(a.shape) }

// StateBytes implements [Mixer].
func (a *Attention) StateBytes(costs tensor.Costs, tokens int) int64 {
	return costs.KVBytes(a.shape, tokens)
}

// Forward implements [Mixer].
func (a *Attention) Forward(ops tensor.Ops, x tensor.Tensor, state tensor.State) tensor.Tensor {
	qkv := a.qkv.Forward(ops, x)
	q := a.QueryNorm.Forward(ops, qkv[0]) // [tokens, heads*dim]
	k := a.KeyNorm.Forward(ops, qkv[1])   // [tokens, kv heads*dim]
	return a.out.Forward(ops, ops.Attend(q, k, qkv[2], state))[0]
}

func (a *Attention) describe(work *tensor.Work) {
	queries := a.shape.Heads * a.shape.HeadDim
	work.Attention = a.shape
	work.Widest = max(work.Widest, queries)
	work.Scope += a.qkv.width + queries + a.out.width
	if a.QueryNorm.gain != nil {
		work.Scope += 2 * queries
	}
}
