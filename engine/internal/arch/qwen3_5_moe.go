package arch

import (
	"cmp"

	"sluice/engine/internal/layers"
)

// hybridMoE is a hybrid with routed experts, and a shared one that each token takes as much of as it likes.
type hybridMoE struct {
	hybrid
	qwenExperts
	SharedWidth int `json:"shared_expert_intermediate_size"`
}

func newHybridMoE(experts, topK int) hybridMoE {
	c := hybridMoE{
		hybrid:      newHybrid(),
		qwenExperts: qwenExperts{routed: routed{Experts: experts, TopK: topK, Renormalize: true}, ExpertWidth: 512, SparseStep: 1},
		SharedWidth: 512,
	}
	c.Intermediate = 5632
	return c
}

func (c *hybridMoE) read(config []byte, whole any) error {
	if err := c.hybrid.read(config, whole); err != nil {
		return err
	}
	return cmp.Or(c.checkExperts(), c.checkIntermediate(), within("shared_expert_intermediate_size", c.SharedWidth, maxWidth))
}

func (c *hybridMoE) fill(index int, m layers.Module, block *layers.Block) {
	block.Mixer = c.mixer(index, m)
	mlp := m.Child("mlp")
	if !c.isSparse(index) {
		block.MLP = mlp.MLP(c.Hidden, c.Intermediate, false)
		return
	}
	block.MoE = mlp.MoE(c.Hidden, c.ExpertWidth, c.count(), c.router(), "gate")
	block.MLP = mlp.Child("shared_expert").MLP(c.Hidden, c.SharedWidth, false)
	block.MLP.Share = mlp.Exact().Matrix("shared_expert_gate", 1, c.Hidden)
}

// qwen35MoE is Qwen3.5 and 3.6.
func qwen35MoE(config []byte) (*layers.Decoder, error) {
	c := newHybridMoE(256, 8)
	if err := c.read(config, &c); err != nil {
		return nil, err
	}
	return c.decoder(c.fill), nil
}
