package arch

import (
	"cmp"
	"fmt"
	"math"

	"sluice/engine/internal/layers"
	"sluice/engine/tensor"
	"sluice/storage"
)

// Limits on a config's numbers. They are far above any real model's, and keep a damaged file from costing memory.
const (
	maxLayers  = 1 << 10
	maxHeads   = 1 << 10
	maxHeadDim = 1 << 10
	maxExperts = 1 << 12
	maxWidth   = 1 << 18
	maxVocab   = 1 << 21
	maxContext = 1 << 25
)

// common is the part of a config that all the architectures share.
type common struct {
	Vocab         int     `json:"vocab_size"`
	Hidden        int     `json:"hidden_size"`
	Intermediate  int     `json:"intermediate_size"`
	Layers        int     `json:"num_hidden_layers"`
	Heads         int     `json:"num_attention_heads"`
	KVHeads       int     `json:"num_key_value_heads"`
	HeadDim       int     `json:"head_dim"`
	Context       int     `json:"max_position_embeddings"`
	Epsilon       float32 `json:"rms_norm_eps"`
	Activation    string  `json:"hidden_act"`
	AttentionBias bool    `json:"attention_bias"`
	Tied          bool    `json:"tie_word_embeddings"`
	ropeConfig

	attention tensor.Attention // worked out by read
}

// read decodes a config over the defaults in whole, which embeds c, and checks the common part.
func (c *common) read(config []byte, whole any) error {
	if err := decode(config, whole); err != nil {
		return err
	}
	if err := within("num_attention_heads", c.Heads, maxHeads); err != nil {
		return err
	}
	c.KVHeads, c.HeadDim = cmp.Or(c.KVHeads, c.Heads), cmp.Or(c.HeadDim, c.Hidden/c.Heads)
	if err := cmp.Or(
		within("vocab_size", c.Vocab, maxVocab),
		within("hidden_size", c.Hidden, maxWidth),
		within("num_hidden_layers", c.Layers, maxLayers),
		within("num_key_value_heads", c.KVHeads, c.Heads),
		within("head_dim", c.HeadDim, maxHeadDim),
		within("max_position_embeddings", c.Context, maxContext),
	); err != nil {
		return err
	}
	switch {
	case c.Epsilon <= 0 || c.Epsilon >= 1:
		return invalid("rms_norm_eps is %v, but must be between 0 and 1", c.Epsilon)
	case c.Heads%c.KVHeads != 0:
		return invalid("num_attention_heads, %d, is not a multiple of num_key_value_heads, %d", c.Heads, c.KVHeads)
	case c.HeadDim%2 != 0:
		return invalid("head_dim, %d, is odd", c.HeadDim)
	case c.Activation != "" && c.Activation != "silu" && c.Activation != "swish":
		return unsupported("hidden_act", c.Activation)
	}
	rotary, err := c.rotary()
	c.attention = tensor.Attention{
		Heads: c.Heads, KVHeads: c.KVHeads, HeadDim: c.HeadDim,
		Scale: float32(1 / math.Sqrt(float64(c.HeadDim))), Rotary: rotary,
	}
	return err
}

// decoder builds the usual frame of embedding, pre-norm blocks and head; fill adds a block's mixer and feed-forward.
func (c *common) decoder(fill func(index int, m layers.Module, block *layers.Block)) *layers.Decoder {
	d := &layers.Decoder{Hidden: c.Hidden, Vocab: c.Vocab, Context: c.Context, EmbeddingScale: 1, LogitScale: 1}
	d.Embedding = d.Input.Module("model").Matrix("embed_tokens", c.Vocab, c.Hidden, storage.RoleProjection)
	for index := range c.Layers {
		block := &layers.Block{BranchScale: 1}
		m := block.Weights.Module(fmt.Sprintf("model.layers.%d", index))
		block.MixerNorm = m.Norm("input_layernorm", c.Hidden, c.Epsilon)
		block.FeedNorm = m.Norm("post_attention_layernorm", c.Hidden, c.Epsilon)
		fill(index, m, block)
		d.Blocks = append(d.Blocks, block)
	}
	d.Norm, d.Head = d.Output.Module("model").Norm("norm", c.Hidden, c.Epsilon), d.Embedding
	if !c.Tied {
		d.Head = d.Output.Module("").Matrix("lm_head", c.Vocab, c.Hidden, storage.RoleProjection)
	}
	return d
}

func (c *common) checkIntermediate() error {
	return within("intermediate_size", c.Intermediate, maxWidth)
}

// routed is the part of a config that describes the router.
type routed struct {
	Experts      int  `json:"num_experts"`
	LocalExperts int  `json:"num_local_experts"` // the same, by another name
	TopK         int  `json:"num_experts_per_tok"`
	Renormalize  bool `json:"norm_topk_prob"`
}

func (r routed) count() int { return cmp.Or(r.LocalExperts, r.Experts) }

func (r routed) router() tensor.Router {
	return tensor.Router{TopK: r.TopK, Renormalize: r.Renormalize}
}

func (r routed) checkRouter() error {
	return cmp.Or(within("the number of experts", r.count(), maxExperts), within("num_experts_per_tok", r.TopK, r.count()))
}

func within(name string, value, most int) error {
	if value < 1 || value > most {
		return invalid("%s is %d, but must be from 1 to %d", name, value, most)
	}
	return nil
}

func positive(name string, value float64) error {
	if value <= 0 || value > math.MaxFloat32 {
		return invalid("%s is %v, but must be a finite number above 0", name, value)
	}
	return nil
}
