package layers

import (
	"sluice/engine/tensor"
	"sluice/storage"
)

// LatentShape describes multi-head latent attention.
type LatentShape struct {
	Heads             int
	QueryRank, KVRank int // QueryRank is 0 if queries are projected in one step
	PlainDim          int // of a head's query and key: the part that does not rotate,
	RotaryDim         int // and the part that does, whose key all the heads share
	ValueDim          int
	Scale, Epsilon    float32
	Rotary            *tensor.Rotary
	Biased            bool
}

// Latent is attention that remembers, for each token, only a latent vector and one rotary key.
//
// A head's key and value are linear in the latent. So its query is taken into the latent's space instead, it attends to
// the latents themselves, and the result is taken out again.
type Latent struct {
	shape             LatentShape
	queryDown         Linear // if there is a QueryRank
	query, keys, out  Linear
	queryNorm, kvNorm Norm
	embed, unembed    *Weight
	kv                stateID
}

// Latent declares the layer by DeepSeek's names. MLX's embed_q and unembed_out are the two halves of the vendor's kv_b_proj.
func (m Module) Latent(hidden int, s LatentShape) *Latent {
	l := &Latent{shape: s, kv: m.declareState(tensor.Attention{
		Heads: s.Heads, KVHeads: 1, HeadDim: s.RotaryDim + s.KVRank, Latent: s.KVRank, Scale: s.Scale, Rotary: s.Rotary,
	})}
	queries := s.Heads * (s.PlainDim + s.RotaryDim)
	if s.QueryRank > 0 {
		l.queryDown = m.Linear(hidden, s.Biased, Output{"q_a_proj", s.QueryRank})
		l.queryNorm = m.Norm("q_a_layernorm", s.QueryRank, s.Epsilon)
		l.query = m.Linear(s.QueryRank, false, Output{"q_b_proj", queries})
	} else {
		l.query = m.Linear(hidden, false, Output{"q_proj", queries})
	}
	l.keys = m.Linear(hidden, s.Biased, Output{"kv_a_proj_with_mqa", s.KVRank + s.RotaryDim})
	l.kvNorm = m.Norm("kv_a_layernorm", s.KVRank, s.Epsilon)

	half := func(child string, rows, cols int, cut storage.Cut) *Weight {
		cut.Name, cut.HeadRows, cut.Cols = m.name("kv_b_proj.weight"), s.PlainDim+s.ValueDim, s.KVRank
		spec := m.matrix(child, s.Heads*rows, cols)
		spec.Heads, spec.From = s.Heads, &cut
		return m.declare(spec)
	}
	l.embed = half("embed_q", s.KVRank, s.PlainDim, storage.Cut{Count: s.PlainDim, Transposed: true})
	l.unembed = half("unembed_out", s.ValueDim, s.KVRank, storage.Cut{First: s.PlainDim, Count: s.ValueDim})
	l.out = m.Linear(s.Heads*s.ValueDim, s.Biased, Output{"o_proj", hidden})
	return l
}

// Forward implements [Mixer].
func (l *Latent) Forward(ops tensor.Maths, x tensor.Tensor, states States) tensor.Tensor {
	s, q := l.shape, x
	if s.QueryRank > 0 {
		q = l.queryNorm.Forward(ops, l.queryDown.Forward(ops, x)[0])
	}
	q = l.query.Forward(ops, q)[0] // [tokens, heads*(plain+rotary)]
	embedded := ops.ProjectHeads(ops.Columns(q, s.Heads, 0, s.PlainDim), l.embed.loaded, s.Heads)
	q = ops.Join(s.Heads, ops.Columns(q, s.Heads, s.PlainDim, s.RotaryDim), embedded) // [tokens, heads*(rotary+rank)]

	k := l.keys.Forward(ops, x)[0] // [tokens, rank+rotary]
	k = ops.Join(1, ops.Columns(k, 1, s.KVRank, s.RotaryDim), l.kvNorm.Forward(ops, ops.Columns(k, 1, 0, s.KVRank)))

	mixed := ops.Attend(q, k, nil, states[l.kv], tensor.AttendExtras{}) // [tokens, heads*rank]
	return l.out.Forward(ops, ops.ProjectHeads(mixed, l.unembed.loaded, s.Heads))[0]
}
