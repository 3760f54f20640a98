package layers

import "sluice/engine/tensor"

// DeltaShape describes a gated delta net.
type DeltaShape struct {
	tensor.Delta
	Taps    int             // of the convolution
	Gate    tensor.Function // of the output's gate
	Epsilon float32
	// ByKeyHead is Qwen3-Next's layout: two projections, each of which lists all that belongs to one key head in turn.
	ByKeyHead bool
}

// DeltaNet is linear attention: its memory is a matrix for each head, however many tokens there were.
type DeltaNet struct {
	shape             DeltaShape
	wide, narrow, out Linear
	convolution       convolution
	logRate, timeBias *Weight
	norm              Norm
	memory            stateID
}

// DeltaNet declares the layer by Qwen's names.
func (m Module) DeltaNet(hidden int, s DeltaShape) *DeltaNet {
	values := s.ValueHeads * s.ValueDim
	channels := 2*s.KeyHeads*s.KeyDim + values
	wide := []Output{{"in_proj_qkv", channels}, {"in_proj_z", values}}
	narrow := []Output{{"in_proj_b", s.ValueHeads}, {"in_proj_a", s.ValueHeads}}
	if s.ByKeyHead {
		wide, narrow = []Output{{"in_proj_qkvz", channels + values}}, []Output{{"in_proj_ba", 2 * s.ValueHeads}}
	}
	return &DeltaNet{
		shape:       s,
		wide:        m.Linear(hidden, false, wide...),
		narrow:      m.Exact().Linear(hidden, false, narrow...),
		convolution: m.convolution("conv1d", tensor.Convolution{Channels: channels, Taps: s.Taps, Dilation: 1}),
		logRate:     m.Vector("A_log", s.ValueHeads),
		timeBias:    m.Vector("dt_bias", s.ValueHeads),
		memory:      m.declareState(s.Delta),
		norm:        NormBy(m.Vector("norm.weight", s.ValueDim), s.Epsilon), // never an offset, unlike the model's others
		out:         m.Linear(values, false, Output{"out_proj", hidden}),
	}
}

// Forward implements [Mixer].
func (d *DeltaNet) Forward(ops tensor.Maths, x tensor.Tensor, states States) tensor.Tensor {
	wide, narrow := d.wide.Forward(ops, x), d.narrow.Forward(ops, x)
	if d.shape.ByKeyHead {
		wide, narrow = d.regroup(ops, wide[0], narrow[0])
	}
	read := ops.Recur(tensor.DeltaStep{
		QKV: d.convolution.forward(ops, wide[0], states), Strength: narrow[0], Time: narrow[1],
		LogRate: d.logRate.loaded, TimeBias: d.timeBias.loaded,
	}, states[d.memory]) // [tokens, value heads*value dim]
	gated := ops.Gate(wide[1], d.norm.Forward(ops, read), tensor.Gating{Function: d.shape.Gate})
	return d.out.Forward(ops, gated)[0]
}

// regroup turns each key head's (q, k, v, z) and (b, a) into the usual qkv and z, and b and a.
func (d *DeltaNet) regroup(ops tensor.Maths, qkvz, ba tensor.Tensor) (wide, narrow []tensor.Tensor) {
	heads, key, each := d.shape.KeyHeads, d.shape.KeyDim, d.shape.ValueHeads/d.shape.KeyHeads
	value := each * d.shape.ValueDim
	qkv := ops.Join(1, ops.Columns(qkvz, heads, 0, key), ops.Columns(qkvz, heads, key, key), ops.Columns(qkvz, heads, 2*key, value))
	return []tensor.Tensor{qkv, ops.Columns(qkvz, heads, 2*key+value, value)},
		[]tensor.Tensor{ops.Columns(ba, heads, 0, each), ops.Columns(ba, heads, each, each)}
}
