package arch

import (
	"cmp"
	"slices"

	"sluice/engine/internal/layers"
)

type qwen3MoEConfig struct {
	qwen3Config
	routed
	ExpertWidth int   `json:"moe_intermediate_size"`
	SparseStep  int   `json:"decoder_sparse_step"`
	DenseLayers []int `json:"mlp_only_layers"`
}

// qwen3MoE is Qwen3 with routed experts in all of its layers, or in some.
func qwen3MoE(config []byte) (*layers.Decoder, error) {
	c := qwen3MoEConfig{
		qwen3Config: qwen3Config{common: common{Epsilon: 1e-6, Context: 32768, KVHeads: 4, Intermediate: 6144}},
		routed:      routed{Experts: 128, TopK: 8}, ExpertWidth: 768, SparseStep: 1,
	}
	if err := c.read(config, &c); err != nil {
		return nil, err
	}
	if err := cmp.Or(c.checkIntermediate(), c.checkFullAttention(), c.checkRouter(),
		within("moe_intermediate_size", c.ExpertWidth, maxWidth),
		within("decoder_sparse_step", c.SparseStep, maxLayers)); err != nil {
		return nil, err
	}
	return c.decoder(func(index int, m layers.Module, block *layers.Block) {
		block.Mixer = c.selfAttention(m.Child("self_attn"))
		if (index+1)%c.SparseStep == 0 && !slices.Contains(c.DenseLayers, index) {
			block.MoE = m.Child("mlp").MoE(c.Hidden, c.ExpertWidth, c.count(), c.router(), "gate")
		} else {
			block.MLP = m.Child("mlp").MLP(c.Hidden, c.Intermediate, false)
		}
	}), nil
}
