package layers

import (
	"sluice/engine/tensor"
	"sluice/storage"
)

// Decoder is a whole model.
type Decoder struct {
	Hidden, Vocab int
	Context       int      // the most tokens that it was made for
	Drafts        []string // prefixes of the checkpoint's tensors that only a draft head uses

	Input          Weights
	Embedding      *Weight
	EmbeddingScale float32 // optional
	Streams        int     // copies of the embedding that make the residual stream; optional

	Blocks []*Block

	Output     Weights
	Final      Branch  // which is only left
	Head       *Weight // may be the embedding
	LogitScale float32 // optional
	LogitCap   float32 // which the logits approach but never reach; optional
}

// Width returns the columns of the residual stream.
func (d *Decoder) Width() int { return max(d.Streams, 1) * d.Hidden }

// Embed returns the first block's input.
func (d *Decoder) Embed(ops tensor.Maths, tokens []int32) tensor.Tensor {
	return d.enter(ops, ops.Embed(d.Embedding.loaded, tokens))
}

// EmbedPicked is Embed for a token that is still on the device.
func (d *Decoder) EmbedPicked(ops tensor.Maths, token tensor.Picked) tensor.Tensor {
	return d.enter(ops, token.Embed(d.Embedding.loaded))
}

func (d *Decoder) enter(ops tensor.Maths, embedded tensor.Tensor) tensor.Tensor {
	return repeat(ops, scale(ops, embedded, d.EmbeddingScale), d.Streams)
}

// Logits returns the scores of the token that follows the last row of the last block's output: [1, vocab].
func (d *Decoder) Logits(ops tensor.Maths, stream tensor.Tensor) tensor.Tensor {
	last, _ := d.Final.Leave(ops, ops.LastRow(stream))
	logits := scale(ops, ops.Project(last, d.Head.loaded)[0], d.LogitScale)
	if d.LogitCap > 0 {
		logits = ops.Scale(ops.Apply(ops.Scale(logits, 1/d.LogitCap), tensor.Tanh), d.LogitCap)
	}
	return logits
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
	blueprint := storage.Blueprint{Drafts: d.Drafts}
	for _, weights := range d.AllWeights() {
		blueprint.Dense = append(blueprint.Dense, weights.Specs()...)
		for _, table := range weights.tables {
			blueprint.Tables = append(blueprint.Tables, table.TableSpec)
			blueprint.Constants = append(blueprint.Constants, table.constants...)
		}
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
