package arch

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"sluice/engine/internal/layers"
	"sluice/engine/tensor"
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
	maxTaps    = 8
)

// common is the part of a config that all the architectures share.
type common struct {
	Vocab         int      `json:"vocab_size"`
	Hidden        int      `json:"hidden_size"`
	Intermediate  int      `json:"intermediate_size"`
	Layers        int      `json:"num_hidden_layers"`
	Heads         int      `json:"num_attention_heads"`
	KVHeads       int      `json:"num_key_value_heads"`
	HeadDim       int      `json:"head_dim"`
	Context       int      `json:"max_position_embeddings"`
	Epsilon       float32  `json:"rms_norm_eps"`
	Activation    string   `json:"hidden_act"`
	AttentionBias bool     `json:"attention_bias"`
	Tied          bool     `json:"tie_word_embeddings"`
	LayerTypes    []string `json:"layer_types"`
	ropeConfig

	branchScale float32          // multiplies each branch as it joins the residual stream; 0 for 1
	offsetGains bool             // the vendor stores norms' gains less 1
	attention   tensor.Attention // worked out by read
}

// read decodes a config over the defaults in whole, which embeds c, and checks the common part.
func (c *common) read(config []byte, whole any) error {
	if err := decode(config, whole); err != nil {
		return err
	}
	return c.prepare()
}

// prepare checks the common part, and works out the attention that it describes.
func (c *common) prepare() error {
	if err := c.checkSizes(); err != nil {
		return err
	}
	if c.Activation != "" && c.Activation != "silu" && c.Activation != "swish" {
		return unsupported("hidden_act", c.Activation)
	}
	rotary, err := c.rotary(c.parameters(), c.HeadDim)
	c.attention = tensor.Attention{Heads: c.Heads, KVHeads: c.KVHeads, HeadDim: c.HeadDim, Scale: inverseRoot(c.HeadDim), Rotary: rotary}
	return err
}

func inverseRoot(n int) float32 { return float32(1 / math.Sqrt(float64(n))) }

func (c *common) checkSizes() error {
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
	}
	return nil
}

// layerKinds returns whether each layer has one of the special types, rather than the plain one. If the config has no
// layer_types, every interval-th layer is special.
func (c *common) layerKinds(plain string, interval int, special ...string) ([]bool, error) {
	if c.LayerTypes != nil && len(c.LayerTypes) != c.Layers {
		return nil, invalid("layer_types has %d entries, but num_hidden_layers is %d", len(c.LayerTypes), c.Layers)
	}
	kinds := make([]bool, c.Layers)
	for index := range kinds {
		if c.LayerTypes == nil {
			kinds[index] = (index+1)%max(interval, 1) == 0
		} else if kinds[index] = slices.Contains(special, c.LayerTypes[index]); !kinds[index] && c.LayerTypes[index] != plain {
			return nil, unsupported("layer_types", c.LayerTypes[index])
		}
	}
	return kinds, nil
}

func (c *common) styled(m layers.Module) layers.Module {
	if c.offsetGains {
		return m.OffsetGains()
	}
	return m
}

// frame builds the embedding, the blocks and the head. fill makes each block, and the caller adds the decoder's Final.
func (c *common) frame(fill func(index int, m layers.Module, block *layers.Block)) *layers.Decoder {
	d := &layers.Decoder{Hidden: c.Hidden, Vocab: c.Vocab, Context: c.Context}
	d.Embedding = d.Input.Module("model").Matrix("embed_tokens", c.Vocab, c.Hidden)
	for index := range c.Layers {
		block := &layers.Block{}
		fill(index, c.styled(block.Module(fmt.Sprintf("model.layers.%d", index))), block)
		d.Blocks = append(d.Blocks, block)
	}
	if d.Head = d.Embedding; !c.Tied {
		d.Head = d.Output.Module("").Matrix("lm_head", c.Vocab, c.Hidden)
	}
	return d
}

// decoder is frame with the usual norms before each branch and the head; fill adds a block's mixer and feed-forward.
func (c *common) decoder(fill func(index int, m layers.Module, block *layers.Block)) *layers.Decoder {
	d := c.frame(func(index int, m layers.Module, block *layers.Block) {
		block.MixerBranch = layers.Residual{Before: c.norm(m, "input_layernorm"), Scale: c.branchScale}
		block.FeedBranch = layers.Residual{Before: c.norm(m, "post_attention_layernorm"), Scale: c.branchScale}
		fill(index, m, block)
	})
	d.Final = layers.Residual{Before: c.norm(c.styled(d.Output.Module("model")), "norm")}
	return d
}

func (c *common) norm(m layers.Module, child string) layers.Norm {
	return m.Norm(child, c.Hidden, c.Epsilon)
}

// selfAttention declares a block's plain attention.
func (c *common) selfAttention(m layers.Module, shape tensor.Attention) *layers.Attention {
	return m.Child("self_attn").Attention(c.Hidden, shape, layers.AttentionOptions{Biased: c.AttentionBias})
}

// normedAttention declares a block's attention with a norm on each query and key head.
func (c *common) normedAttention(m layers.Module, shape tensor.Attention, options layers.AttentionOptions) *layers.Attention {
	self := m.Child("self_attn")
	options.Biased = c.AttentionBias
	attention := self.Attention(c.Hidden, shape, options)
	attention.QueryNorm = self.Norm("q_norm", shape.HeadDim, c.Epsilon)
	attention.KeyNorm = self.Norm("k_norm", shape.HeadDim, c.Epsilon)
	return attention
}

func (c *common) checkIntermediate() error {
	return within("intermediate_size", c.Intermediate, maxWidth)
}

// routed is the part of a config that describes the router.
type routed struct {
	Experts       int  `json:"num_experts"`
	LocalExperts  int  `json:"num_local_experts"` // the same, by other names
	RoutedExperts int  `json:"n_routed_experts"`
	TopK          int  `json:"num_experts_per_tok"`
	Renormalize   bool `json:"norm_topk_prob"`
}

func (r routed) count() int { return cmp.Or(r.RoutedExperts, r.LocalExperts, r.Experts) }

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
