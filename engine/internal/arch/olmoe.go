package arch

import (
	"cmp"

	"sluice/engine/internal/layers"
)

type olmoeConfig struct {
	common
	routed
	ClipQKV *float64 `json:"clip_qkv"`
}

// olmoe is Ai2's OLMoE. Its query and key norms span all the heads together.
func olmoe(config []byte) (*layers.Decoder, error) {
	c := olmoeConfig{common: common{Epsilon: 1e-5, Context: 4096}, routed: routed{Experts: 64, TopK: 8}}
	if err := c.read(config, &c); err != nil {
		return nil, err
	}
	if err := cmp.Or(c.checkIntermediate(), c.checkRouter()); err != nil {
		return nil, err
	}
	if c.ClipQKV != nil {
		return nil, unsupported("clip_qkv", *c.ClipQKV)
	}
	return c.decoder(func(_ int, m layers.Module, block *layers.Block) {
		self, attention := m.Child("self_attn"), c.selfAttention(m, c.attention)
		attention.QueryNorm = self.Norm("q_norm", c.Heads*c.HeadDim, c.Epsilon)
		attention.KeyNorm = self.Norm("k_norm", c.KVHeads*c.HeadDim, c.Epsilon)
		block.Mixer = attention
		block.MoE = m.Child("mlp").MoE(c.Hidden, c.Intermediate, c.count(), c.router(), "gate")
	}), nil
}
