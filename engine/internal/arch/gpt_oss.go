package arch

import (
	"cmp"

	"sluice/engine/internal/layers"
	"sluice/engine/tensor"
)

type gptOSSConfig struct {
	common
	routed
	Window int     `json:"sliding_window"`
	Limit  float32 `json:"swiglu_limit"`
	Slope  float32 `json:"swiglu_alpha"`
}

// gptOSS is OpenAI's gpt-oss: biases everywhere, attention sinks, a short window in every other layer and a clamped SwiGLU.
func gptOSS(config []byte) (*layers.Decoder, error) {
	c := gptOSSConfig{
		common: common{
			Epsilon: 1e-5, Context: 131072, KVHeads: 8, HeadDim: 64, AttentionBias: true,
			ropeConfig: ropeConfig{Theta: 150000, fallback: ropeParameters{Type: "yarn", Factor: 32, Original: 4096, Truncate: new(false)}},
		},
		routed: routed{Experts: 128, TopK: 4}, Window: 128, Limit: 7, Slope: 1.702,
	}
	if err := c.read(config, &c); err != nil {
		return nil, err
	}
	full, err := c.layerKinds("sliding_attention", 2, "full_attention")
	if err := cmp.Or(err, c.checkIntermediate(), c.checkRouter(), within("sliding_window", c.Window, maxContext),
		positive("swiglu_limit", float64(c.Limit)), positive("swiglu_alpha", float64(c.Slope))); err != nil {
		return nil, err
	}
	c.Renormalize = true // a softmax over the chosen experts alone comes to the same

	return c.decoder(func(index int, m layers.Module, block *layers.Block) {
		shape := c.attention
		if !full[index] {
			shape.Window = c.Window
		}
		attention := c.selfAttention(m, shape)
		attention.Sinks = m.Vector("self_attn.sinks", c.Heads)

		moe := m.Child("mlp").MoE(c.Hidden, c.Intermediate, c.count(), c.router(), "router")
		moe.LogitBias = m.Vector("mlp.router.bias", c.count())
		moe.Experts.Biased, moe.Experts.Interleaved = true, true
		moe.Gating = tensor.Gating{Limit: c.Limit, Slope: c.Slope}
		block.Mixer, block.MoE = attention, moe
	}), nil
}
