package layers

import "sluice/engine/tensor"

// Mixer is the half of a block that carries information between tokens.
type Mixer interface {
	// Forward maps [tokens, hidden] to [tokens, hidden], and advances its states over those tokens.
	Forward(ops tensor.Maths, x tensor.Tensor, states States) tensor.Tensor
}

// AttentionOptions are the ways in which attention's projections differ among models.
type AttentionOptions struct {
	Biased        bool
	Gated         bool // q_proj gives each head its query and then a gate for its output
	KeysAreValues bool // there is no v_proj: a value is its key before the norm
}

// Attention is causal attention with rotary positions.
type Attention struct {
	QueryNorm, KeyNorm, ValueNorm Norm    // before the rotation; optional
	Sinks                         *Weight // optional

	shape    tensor.Attention
	gated    bool
	qkv, out Linear
	indexer  *indexer
	kv       stateID
}

// Attention declares q_proj, k_proj, v_proj and o_proj, and the indexer if the shape has one.
func (m Module) Attention(hidden int, shape tensor.Attention, options AttentionOptions) *Attention {
	queries, keys := shape.Heads*shape.HeadDim, shape.KVHeads*shape.HeadDim
	outputs := []Output{{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}}
	if options.Gated {
		outputs[0].Width *= 2
	}
	if options.KeysAreValues {
		outputs = outputs[:2]
	}
	a := &Attention{
		shape: shape, gated: options.Gated, kv: m.declareState(shape),
		qkv: m.Linear(hidden, options.Biased, outputs...),
		out: m.Linear(queries, options.Biased, Output{"o_proj", hidden}),
	}
	if shape.Indexer.Heads > 0 {
		a.indexer = m.Child("indexer").indexer(hidden, shape.Indexer)
	}
	return a
}

// Forward implements [Mixer].
func (a *Attention) Forward(ops tensor.Maths, x tensor.Tensor, states States) tensor.Tensor {
	heads, dim := a.shape.Heads, a.shape.HeadDim
	qkv := a.qkv.Forward(ops, x)
	q := qkv[0]
	if a.gated {
		q = ops.Columns(q, heads, 0, dim)
	}
	q = a.QueryNorm.Forward(ops, q)                // [tokens, heads*dim]
	k := a.KeyNorm.Forward(ops, qkv[1])            // [tokens, kv heads*dim]
	v := a.ValueNorm.Forward(ops, qkv[len(qkv)-1]) // likewise

	extras := tensor.AttendExtras{Sinks: a.Sinks.orNil()}
	if a.indexer != nil {
		a.indexer.fill(ops, x, &extras)
	}
	mixed := ops.Attend(q, k, v, states[a.kv], extras)
	if a.gated {
		mixed = ops.Gate(ops.Columns(qkv[0], heads, dim, dim), mixed, sigmoidGate)
	}
	return a.out.Forward(ops, mixed)[0]
}

// indexer makes the small queries and keys by which a token picks the blocks that it attends to.
type indexer struct {
	tensor.Indexer
	queriesAndKey Linear
	queryNorm     Norm
	keyGain       *Weight
}

func (m Module) indexer(hidden int, shape tensor.Indexer) *indexer {
	return &indexer{
		Indexer:       shape,
		queriesAndKey: m.Exact().Linear(hidden, false, Output{"index_qk_proj", (shape.Heads + 1) * shape.Dim}),
		queryNorm:     m.Norm("q_layernorm", shape.Dim, shape.Epsilon),
		keyGain:       m.gain("k_layernorm", shape.Dim),
	}
}

func (i *indexer) fill(ops tensor.Maths, x tensor.Tensor, extras *tensor.AttendExtras) {
	both, queries := i.queriesAndKey.Forward(ops, x)[0], i.Heads*i.Dim
	extras.IndexQueries = i.queryNorm.Forward(ops, ops.Columns(both, 1, 0, queries))
	extras.IndexKeys, extras.IndexGain = ops.Columns(both, 1, queries, i.Dim), i.keyGain.loaded
}
