package arch

import "sluice/engine/internal/layers"

type llamaConfig struct {
	common
	MLPBias bool `json:"mlp_bias"`
}

// llama is the dense Llama, which SmolLM2 and many others follow.
func llama(config []byte) (*layers.Decoder, error) {
	c := llamaConfig{common: common{Epsilon: 1e-6, Context: 2048}}
	if err := c.read(config, &c); err != nil {
		return nil, err
	}
	if err := c.checkIntermediate(); err != nil {
		return nil, err
	}
	return c.decoder(func(_ int, m layers.Module, block *layers.Block) {
		block.Mixer = c.selfAttention(m, c.attention)
		block.MLP = m.Child("mlp").MLP(c.Hidden, c.Intermediate, c.MLPBias)
	}), nil
}
