package arch

import (
	"cmp"

	"sluice/engine/internal/layers"
	"sluice/engine/tensor"
)

// hybrid is a config of Qwen3-Next or a successor: gated delta nets, with gated attention in every few layers.
type hybrid struct {
	common
	Interval      int    `json:"full_attention_interval"`
	GatedOutput   bool   `json:"attn_output_gate"`
	Taps          int    `json:"linear_conv_kernel_dim"`
	KeyHeads      int    `json:"linear_num_key_heads"`
	ValueHeads    int    `json:"linear_num_value_heads"`
	KeyDim        int    `json:"linear_key_head_dim"`
	ValueDim      int    `json:"linear_value_head_dim"`
	DeltaGateName string `json:"output_gate_type"`

	attends []bool // for each layer
	delta   layers.DeltaShape
}

func newHybrid() hybrid {
	return hybrid{
		common: common{
			Epsilon: 1e-6, Context: 32768, KVHeads: 2, HeadDim: 256, offsetGains: true,
			ropeConfig: ropeConfig{Partial: 0.25, mayBePartial: true},
		},
		Interval: 4, GatedOutput: true, Taps: 4, KeyHeads: 16, ValueHeads: 32, KeyDim: 128, ValueDim: 128,
	}
}

func (c *hybrid) read(config []byte, whole any) (err error) {
	if err := c.common.read(config, whole); err != nil {
		return err
	}
	if err := cmp.Or(within("linear_conv_kernel_dim", c.Taps, maxTaps),
		within("linear_num_value_heads", c.ValueHeads, maxHeads/4), within("linear_num_key_heads", c.KeyHeads, c.ValueHeads),
		within("linear_key_head_dim", c.KeyDim, maxHeadDim), within("linear_value_head_dim", c.ValueDim, maxHeadDim)); err != nil {
		return err
	}
	gate, known := map[string]tensor.Function{"": tensor.SiLU, "silu": tensor.SiLU, "swish": tensor.SiLU, "sigmoid": tensor.Sigmoid}[c.DeltaGateName]
	switch {
	case c.ValueHeads%c.KeyHeads != 0:
		return invalid("linear_num_value_heads, %d, is not a multiple of linear_num_key_heads, %d", c.ValueHeads, c.KeyHeads)
	case !known:
		return unsupported("output_gate_type", c.DeltaGateName)
	case !c.GatedOutput:
		return unsupported("attn_output_gate", false)
	}
	c.delta = layers.DeltaShape{
		Delta: tensor.Delta{KeyHeads: c.KeyHeads, ValueHeads: c.ValueHeads, KeyDim: c.KeyDim, ValueDim: c.ValueDim},
		Taps:  c.Taps, Gate: gate, Epsilon: c.Epsilon,
	}
	c.attends, err = c.layerKinds("linear_attention", c.Interval, "full_attention", "indexed_attention", "qwen_sparse_attention")
	return err
}

func (c *hybrid) mixer(index int, m layers.Module) layers.Mixer {
	if c.attends[index] {
		return c.normedAttention(m, c.attention, layers.AttentionOptions{Gated: true})
	}
	return m.Child("linear_attn").DeltaNet(c.Hidden, c.delta)
}

// qwen35 is the dense Qwen3.5.
func qwen35(config []byte) (*layers.Decoder, error) {
	c := newHybrid()
	c.KVHeads = 4
	if err := c.read(config, &c); err != nil {
		return nil, err
	}
	if err := c.checkIntermediate(); err != nil {
		return nil, err
	}
	return c.decoder(func(index int, m layers.Module, block *layers.Block) {
		block.Mixer = c.mixer(index, m)
		block.MLP = m.Child("mlp").MLP(c.Hidden, c.Intermediate, false)
	}), nil
}
