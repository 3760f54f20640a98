package arch

import (
	"cmp"
	"slices"

	"sluice/engine/internal/layers"
)

// qwenExperts is the part of a config that describes the experts, in all of Qwen's families.
type qwenExperts struct {
	routed
	ExpertWidth int   `json:"moe_intermediate_size"`
	SparseStep  int   `json:"decoder_sparse_step"`
	DenseLayers []int `json:"mlp_only_layers"`
}

func (e qwenExperts) checkExperts() error {
	return cmp.Or(e.checkRouter(),
		within("moe_intermediate_size", e.ExpertWidth, maxWidth), within("decoder_sparse_step", e.SparseStep, maxLayers))
}

func (e qwenExperts) isSparse(index int) bool {
	return (index+1)%e.SparseStep == 0 && !slices.Contains(e.DenseLayers, index)
}

type qwen3MoEConfig struct {
	qwen3Config
	qwenExperts
}

// qwen3MoE is Qwen3 with routed experts in all of its layers, or in some.
func qwen3MoE(config []byte) (*layers.Decoder, error) {
	c := qwen3MoEConfig{
		qwen3Config{common: common{Epsilon: 1e-6, Context: 32768, KVHeads: 4, Intermediate: 6144}},
		qwenExperts{routed: routed{Experts: 128, TopK: 8}, ExpertWidth: 768, SparseStep: 1},
	}
	if err := c.read(config, &c); err != nil {
		return nil, err
	}
	if err := cmp.Or(c.checkIntermediate(), c.checkFullAttention(), c.checkExperts()); err != nil {
		return nil, err
	}
	return c.decoder(func(index int, m layers.Module, block *layers.Block) {
		block.Mixer = c.normedAttention(m, c.attention, layers.AttentionOptions{})
		if c.isSparse(index) {
			block.MoE = m.Child("mlp").MoE(c.Hidden, c.ExpertWidth, c.count(), c.router(), "gate")
		} else {
			block.MLP = m.Child("mlp").MLP(c.Hidden, c.Intermediate, false)
		}
	}), nil
}
