package arch

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"

	"sluice/engine/internal/layers"
	"sluice/engine/tensor"
)

type gemma4Config struct {
	common
	GateName      string  `json:"hidden_activation"`
	Window        int     `json:"sliding_window"`
	GlobalHeadDim int     `json:"global_head_dim"`
	GlobalKVHeads int     `json:"num_global_key_value_heads"`
	KeysAreValues bool    `json:"attention_k_eq_v"` // in the global layers
	LogitCap      float32 `json:"final_logit_softcapping"`
	// transformers saves the global layers' sizes this way, by the layer's number.
	ByLayer map[string]map[string]int `json:"per_layer_config"`

	Routes      bool `json:"enable_moe_block"`
	Experts     int  `json:"num_experts"`
	TopK        int  `json:"top_k_experts"`
	ExpertWidth int  `json:"moe_intermediate_size"`

	LayerInputs    int    `json:"hidden_size_per_layer_input"`
	SharedKVLayers int    `json:"num_kv_shared_layers"`
	Bidirectional  string `json:"use_bidirectional_attention"`
}

// gemma4 is Gemma 4 26B-A4B, and the dense 31B: sliding and global layers, a norm after each branch as well as before
// it, and an MLP beside the experts.
func gemma4(config []byte) (*layers.Decoder, error) {
	c := gemma4Config{
		common:   common{Epsilon: 1e-6, Context: 131072, KVHeads: 4, HeadDim: 256, Tied: true},
		GateName: "gelu_pytorch_tanh", Window: 512, GlobalHeadDim: 512, LayerInputs: 256,
	}
	if err := decode(config, &c); err != nil {
		return nil, err
	}
	if err := cmp.Or(c.checkSizes(), c.check()); err != nil {
		return nil, err
	}
	shapes, err := c.attentionShapes()
	if err != nil {
		return nil, err
	}

	d := c.frame(func(index int, m layers.Module, block *layers.Block) {
		shape := shapes[index]
		attention := c.normedAttention(m, shape, layers.AttentionOptions{KeysAreValues: c.KeysAreValues && shape.Window == 0})
		attention.ValueNorm = layers.BareNorm(shape.HeadDim, c.Epsilon)
		block.Mixer = attention
		block.MixerBranch = layers.Residual{Before: c.norm(m, "input_layernorm"), After: c.norm(m, "post_attention_layernorm")}
		block.FeedBranch = layers.Residual{After: c.norm(m, "post_feedforward_layernorm")}
		block.OutputScale = m.Vector("layer_scalar", 1)
		c.feedForward(m, block)
	})
	d.Final = layers.Residual{Before: c.norm(d.Output.Module("model"), "norm")}
	d.EmbeddingScale, d.LogitCap = float32(math.Sqrt(float64(c.Hidden))), c.LogitCap
	return d, nil
}

// feedForward gives the MLP, the router and the experts each its own norm of the stream.
func (c *gemma4Config) feedForward(m layers.Module, block *layers.Block) {
	gating := tensor.Gating{Function: tensor.GELU}
	block.MLP = m.Child("mlp").MLP(c.Hidden, c.Intermediate, false)
	block.MLP.Gating, block.MLP.Before = gating, c.norm(m, "pre_feedforward_layernorm")
	if !c.Routes {
		return
	}
	block.MLP.After = c.norm(m, "post_feedforward_layernorm_1")

	moe := m.MoE(c.Hidden, c.ExpertWidth, c.Experts, tensor.Router{TopK: c.TopK, Renormalize: true}, "router.proj")
	moe.RouterNorm, moe.LogitScale = layers.NormBy(m.Vector("router.scale", c.Hidden), c.Epsilon), inverseRoot(c.Hidden)
	moe.ExpertScales = m.Vector("router.per_expert_scale", c.Experts)
	moe.Gating, moe.Before, moe.After = gating, c.norm(m, "pre_feedforward_layernorm_2"), c.norm(m, "post_feedforward_layernorm_2")
	block.MoE = moe
}

func (c *gemma4Config) check() error {
	switch {
	case c.GateName != "gelu_pytorch_tanh":
		return unsupported("hidden_activation", c.GateName)
	case c.LayerInputs != 0:
		return unsupported("hidden_size_per_layer_input", c.LayerInputs)
	case c.SharedKVLayers != 0:
		return unsupported("num_kv_shared_layers", c.SharedKVLayers)
	case c.Bidirectional == "all":
		return unsupported("use_bidirectional_attention", c.Bidirectional)
	case c.Scaling != nil:
		return unsupported("rope_scaling", c.Scaling.kind())
	case c.LogitCap < 0:
		return positive("final_logit_softcapping", float64(c.LogitCap))
	}
	err := cmp.Or(c.checkIntermediate(), within("sliding_window", c.Window, maxContext))
	if err != nil || !c.Routes {
		return err
	}
	return cmp.Or(within("num_experts", c.Experts, maxExperts), within("top_k_experts", c.TopK, c.Experts),
		within("moe_intermediate_size", c.ExpertWidth, maxWidth))
}

func (c *gemma4Config) attentionShapes() ([]tensor.Attention, error) {
	global, err := c.layerKinds("sliding_attention", 6, "full_attention")
	if err != nil {
		return nil, err
	}
	global[c.Layers-1] = true // whatever the config says
	rope := cmp.Or(c.Parameters, &ropeParameters{
		Sliding: &ropeParameters{}, Full: &ropeParameters{Type: "proportional", Partial: 0.25, Theta: 1e6},
	})
	if rope.Sliding == nil || rope.Full == nil {
		return nil, invalid("rope_parameters lacks sliding_attention or full_attention")
	}
	overrides := map[int]map[string]int{}
	for number, sizes := range c.ByLayer {
		index, _ := strconv.Atoi(number)
		overrides[index] = sizes
	}

	shapes := make([]tensor.Attention, c.Layers)
	alike := map[tensor.Attention]*tensor.Rotary{}
	for index := range shapes {
		layer, window, parameters := c.common, c.Window, rope.Sliding
		if global[index] {
			window, parameters = 0, rope.Full
		}
		if global[index] && c.ByLayer == nil {
			if layer.HeadDim = c.GlobalHeadDim; c.KeysAreValues {
				layer.KVHeads = cmp.Or(c.GlobalKVHeads, c.KVHeads)
			}
		}
		for _, key := range slices.Sorted(maps.Keys(overrides[index])) {
			size, known := map[string]*int{"head_dim": &layer.HeadDim, "num_key_value_heads": &layer.KVHeads}[key]
			if !known {
				return nil, unsupported("per_layer_config", key)
			}
			*size = overrides[index][key]
		}
		if err := layer.checkSizes(); err != nil {
			return nil, err
		}
		shape := tensor.Attention{Heads: c.Heads, KVHeads: layer.KVHeads, HeadDim: layer.HeadDim, Scale: 1, Window: window}
		if alike[shape] == nil {
			if alike[shape], err = layer.rotary(*parameters, shape.HeadDim); err != nil {
				return nil, err
			}
		}
		shape.Rotary = alike[shape]
		shapes[index] = shape
	}
	return shapes, nil
}
