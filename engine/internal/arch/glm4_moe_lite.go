package arch

import (
	"cmp"
	"fmt"

	"sluice/engine/internal/layers"
)

type glm4MoELiteConfig struct {
	common
	QueryRank  *int `json:"q_lora_rank"`
	KVRank     int  `json:"kv_lora_rank"`
	PlainDim   int  `json:"qk_nope_head_dim"`
	RotaryDim  int  `json:"qk_rope_head_dim"`
	ValueDim   int  `json:"v_head_dim"`
	Interleave bool `json:"rope_interleave"`

	routed
	ExpertWidth   int      `json:"moe_intermediate_size"`
	SharedExperts int      `json:"n_shared_experts"`
	RoutedScale   float32  `json:"routed_scaling_factor"`
	Groups        int      `json:"n_group"`
	ChosenGroups  int      `json:"topk_group"`
	Scoring       string   `json:"scoring_func"`
	Choosing      string   `json:"topk_method"`
	FeedTypes     []string `json:"mlp_layer_types"`
	DenseLayers   int      `json:"first_k_dense_replace"` // the older way to say it
}

// glm4MoELite is GLM-4.7-Flash: latent attention, a sigmoid router with a bias for choosing, and shared experts.
func glm4MoELite(config []byte) (*layers.Decoder, error) {
	c := glm4MoELiteConfig{
		common:    common{Epsilon: 1e-5, Context: 202752, Intermediate: 10240},
		QueryRank: new(768), KVRank: 512, PlainDim: 192, RotaryDim: 64, ValueDim: 256, Interleave: true,
		routed:      routed{Experts: 64, TopK: 4, Renormalize: true},
		ExpertWidth: 1536, SharedExperts: 1, RoutedScale: 1.8, Groups: 1, ChosenGroups: 1, Scoring: "sigmoid", DenseLayers: 1,
	}
	if err := decode(config, &c); err != nil {
		return nil, err
	}
	c.HeadDim = c.RotaryDim
	if err := cmp.Or(c.prepare(), c.check()); err != nil {
		return nil, err
	}

	rope, router := c.parameters(), c.router()
	router.Sigmoid, c.attention.Rotary.Adjacent = true, c.Interleave
	shape := layers.LatentShape{
		Heads: c.Heads, QueryRank: *cmp.Or(c.QueryRank, new(0)), KVRank: c.KVRank,
		PlainDim: c.PlainDim, RotaryDim: c.RotaryDim, ValueDim: c.ValueDim,
		Scale: inverseRoot(c.PlainDim + c.RotaryDim), Rotary: c.attention.Rotary, Biased: c.AttentionBias,
		Epsilon: 1e-6, // transformers does not give these two norms the config's
	}
	if rope.kind() != "default" {
		gain := float32(rope.yarnGain(rope.MScaleAllDim))
		shape.Scale *= gain * gain
	}

	d := c.decoder(func(index int, m layers.Module, block *layers.Block) {
		block.Mixer = m.Child("self_attn").Latent(c.Hidden, shape)
		mlp := m.Child("mlp")
		if c.FeedTypes == nil && index < c.DenseLayers || c.FeedTypes != nil && c.FeedTypes[index] == "dense" {
			block.MLP = mlp.MLP(c.Hidden, c.Intermediate, false)
			return
		}
		block.MoE = mlp.MoE(c.Hidden, c.ExpertWidth, c.count(), router, "gate")
		block.MoE.ChoiceBias, block.MoE.OutputScale = mlp.Vector("gate.e_score_correction_bias", c.count()), c.RoutedScale
		block.MLP = mlp.Child("shared_experts").MLP(c.Hidden, c.SharedExperts*c.ExpertWidth, false)
	})
	d.Drafts = []string{fmt.Sprintf("model.layers.%d.", c.Layers)}
	return d, nil
}

func (c *glm4MoELiteConfig) check() error {
	switch {
	case c.ChosenGroups != c.Groups:
		return unsupported("topk_group", fmt.Sprintf("%d of %d groups", c.ChosenGroups, c.Groups))
	case c.Scoring != "sigmoid":
		return unsupported("scoring_func", c.Scoring)
	case c.Choosing != "" && c.Choosing != "noaux_tc":
		return unsupported("topk_method", c.Choosing)
	case c.FeedTypes != nil && len(c.FeedTypes) != c.Layers:
		return invalid("mlp_layer_types has %d entries, but num_hidden_layers is %d", len(c.FeedTypes), c.Layers)
	}
	for _, kind := range c.FeedTypes {
		if kind != "dense" && kind != "sparse" {
			return unsupported("mlp_layer_types", kind)
		}
	}
	return cmp.Or(c.checkIntermediate(), c.checkRouter(), positive("routed_scaling_factor", float64(c.RoutedScale)),
		within("q_lora_rank", *cmp.Or(c.QueryRank, new(1)), maxWidth), within("kv_lora_rank", c.KVRank, maxHeadDim),
		within("qk_nope_head_dim", c.PlainDim, maxHeadDim), within("v_head_dim", c.ValueDim, maxHeadDim),
		within("moe_intermediate_size", c.ExpertWidth, maxWidth), within("n_shared_experts", c.SharedExperts, 16))
}
