package layers

import (
	"sluice/engine/tensor"
	"sluice/storage"
)

// Block is one layer of a decoder: a mixer, then a dense or a routed feed-forward layer, each on a residual branch.
//
// It runs in two steps, Begin and End, with the feed-forward layer between them. That lets the engine begin every chunk
// of a long prompt before it reads any expert.
type Block struct {
	Weights Weights

	MixerNorm Norm
	Mixer     Mixer
	FeedNorm  Norm
	MLP       *MLP // exactly one of these two is set
	MoE       *MoE

	BranchScale float32 // multiplies each branch as it joins the residual stream
}

// Begin returns the residual stream after the mixer, and the feed-forward layer's input. All are [tokens, hidden].
func (b *Block) Begin(ops tensor.Ops, x tensor.Tensor, state tensor.State) (residual, input tensor.Tensor) {
	residual = ops.AddScaled(x, b.Mixer.Forward(ops, b.MixerNorm.Forward(ops, x), state), b.BranchScale)
	return residual, b.FeedNorm.Forward(ops, residual)
}

// End returns the block's output, given the feed-forward layer's.
func (b *Block) End(ops tensor.Ops, residual, fed tensor.Tensor) tensor.Tensor {
	return ops.AddScaled(residual, fed, b.BranchScale)
}

// Decoder is a whole model.
type Decoder struct {
	Hidden, Vocab int
	Context       int // the most tokens that it was made for

	Input          Weights
	Embedding      *Weight
	EmbeddingScale float32

	Blocks []*Block

	Output     Weights
	Norm       Norm
	Head       *Weight // may be the embedding
	LogitScale float32
}

// Embed returns the first block's input: [len(tokens), hidden].
func (d *Decoder) Embed(ops tensor.Ops, tokens []int32) tensor.Tensor {
	return scale(ops, ops.Embed(d.Embedding.loaded, tokens), d.EmbeddingScale)
}

// Logits returns the scores of the token that follows the last row of the last block's output: [1, vocab].
func (d *Decoder) Logits(ops tensor.Ops, x tensor.Tensor) tensor.Tensor {
	return scale(ops, ops.Project(d.Norm.Forward(ops, ops.LastRow(x)), d.Head.loaded)[0], d.LogitScale)
}

func scale(ops tensor.Ops, x tensor.Tensor, factor float32) tensor.Tensor {
	if factor == 1 {
		return x
	}
	return ops.Scale(x, factor)
}

// EmbeddingName is the embedding table's name in the pack.
func (d *Decoder) EmbeddingName() string { return d.Embedding.specs[0].Name }

// AllWeights lists the groups of weights in the order of their use.
func (d *Decoder) AllWeights() []*Weights {
	all := []*Weights{&d.Input}
	for _, block := range d.Blocks {
		all = append(all, &block.Weights)
	}
	return append(all, &d.Output)
}

// Blueprint lists every weight that the decoder needs, leaving the model type to the caller.
func (d *Decoder) Blueprint() *storage.Blueprint {
	var blueprint storage.Blueprint
	for _, weights := range d.AllWeights() {
		blueprint.Dense = append(blueprint.Dense, weights.Specs()...)
	}
	for layer, block := range d.Blocks {
		if block.MoE != nil {
			spec := block.MoE.Experts
			spec.Layer = layer
			blueprint.Experts = append(blueprint.Experts, spec)
		}
	}
	return &blueprint
}

// Work describes what a block computes. The caller adds the pass's lengths and the experts' formats.
func (d *Decoder) Work(block *Block) tensor.Work {
	// A block makes two norms and two sums of its own.
	work := tensor.Work{Hidden: d.Hidden, Widest: d.Hidden, Scope: 4 * d.Hidden, Vocab: d.Vocab}
	block.Mixer.describe(&work)
	if block.MoE != nil {
		block.MoE.describe(&work)
	} else {
		block.MLP.describe(&work)
	}
	return work
}
