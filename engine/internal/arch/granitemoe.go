package arch

import (
	"cmp"

	"sluice/engine/internal/layers"
)

type graniteMoEConfig struct {
	common
	routed
	EmbeddingMultiplier float32 `json:"embedding_multiplier"`
	AttentionMultiplier float32 `json:"attention_multiplier"`
	ResidualMultiplier  float32 `json:"residual_multiplier"`
	LogitsScaling       float32 `json:"logits_scaling"`
}

// graniteMoE is IBM's Granite 3 MoE: a Llama with routed experts, and four multipliers in place of the usual scales.
func graniteMoE(config []byte) (*layers.Decoder, error) {
	c := graniteMoEConfig{
		common: common{Epsilon: 1e-6, Context: 2048}, routed: routed{Experts: 8, TopK: 2},
		EmbeddingMultiplier: 1, AttentionMultiplier: 1, ResidualMultiplier: 1, LogitsScaling: 1,
	}
	if err := c.read(config, &c); err != nil {
		return nil, err
	}
	if err := cmp.Or(c.checkIntermediate(), c.checkRouter(),
		positive("attention_multiplier", float64(c.AttentionMultiplier)),
		positive("embedding_multiplier", float64(c.EmbeddingMultiplier)),
		positive("residual_multiplier", float64(c.ResidualMultiplier)),
		positive("logits_scaling", float64(c.LogitsScaling))); err != nil {
		return nil, err
	}
	c.attention.Scale, c.branchScale = c.AttentionMultiplier, c.ResidualMultiplier
	c.Renormalize = true // a softmax over the chosen experts alone comes to the same

	d := c.decoder(func(_ int, m layers.Module, block *layers.Block) {
		block.Mixer = c.selfAttention(m, c.attention)
		block.MoE = m.Child("block_sparse_moe").MoE(c.Hidden, c.Intermediate, c.count(), c.router(), "router.layer", "router")
	})
	d.EmbeddingScale, d.LogitScale = c.EmbeddingMultiplier, 1/c.LogitsScaling
	return d, nil
}
