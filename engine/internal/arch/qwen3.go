package arch

import (
	"cmp"

	"sluice/engine/internal/layers"
)

type qwen3Config struct {
	common
	SlidingWindow bool `json:"use_sliding_window"`
}

// qwen3 is the dense Qwen3: a Llama with a norm on each query and key head.
func qwen3(config []byte) (*layers.Decoder, error) {
	c := qwen3Config{common: common{Epsilon: 1e-6, Context: 32768, HeadDim: 128}}
	if err := c.read(config, &c); err != nil {
		return nil, err
	}
	if err := cmp.Or(c.checkIntermediate(), c.checkFullAttention()); err != nil {
		return nil, err
	}
	return c.decoder(func(_ int, m layers.Module, block *layers.Block) {
		block.Mixer = c.normedAttention(m, c.attention, layers.AttentionOptions{})
		block.MLP = m.Child("mlp").MLP(c.Hidden, c.Intermediate, false)
	}), nil
}

func (c *qwen3Config) checkFullAttention() error {
	if c.SlidingWindow {
		return unsupported("use_sliding_window", true)
	}
	for _, kind := range c.LayerTypes {
		if kind != "full_attention" {
			return unsupported("layer_types", kind)
		}
	}
	return nil
}
