package layers

import (
	"math"
	"slices"

	"sluice/engine/tensor"
	"sluice/storage"
)

// LookBack is the most tokens before a chunk that any layer needs to see again.
const LookBack = 7

// NGramHash maps a token and those before it to a row of the table for each head.
type NGramHash struct {
	Multipliers []int64 // for the token, the one before it, and so on
	Sizes       []int64 // rows of each head: first the heads of 2-grams, then as many of 3-grams, and so on
	End         int32   // the token that ends a text, and stands for whatever lies before it
}

// offsets returns each head's first row.
func (h NGramHash) offsets() []int64 {
	offsets := make([]int64, len(h.Sizes))
	for head := 1; head < len(offsets); head++ {
		offsets[head] = offsets[head-1] + h.Sizes[head-1]
	}
	return offsets
}

// rows returns each head's row for each of the last count tokens.
func (h NGramHash) rows(tokens []int32, count int) []int64 {
	rows, offsets, heads := make([]int64, 0, count*len(h.Sizes)), h.offsets(), len(h.Sizes)/(len(h.Multipliers)-1)
	for at := len(tokens) - count; at < len(tokens); at++ {
		mixed, ended := int64(tokens[at])*h.Multipliers[0], false
		for back := 1; back < len(h.Multipliers); back++ {
			earlier := h.End
			if ended = ended || at < back || tokens[at-back] == h.End; !ended {
				earlier = tokens[at-back]
			}
			mixed ^= int64(earlier) * h.Multipliers[back]
			for head := (back - 1) * heads; head < back*heads; head++ {
				rows = append(rows, offsets[head]+mixed%h.Sizes[head])
			}
		}
	}
	return rows
}

// table is an embedding that stays on the disk.
type table struct {
	storage.TableSpec
	constants []storage.ConstantSpec
	pack      *storage.Pack // nil until the weights are loaded
	values    []float32     // of the last chunk, to be used again
}

func (t *table) read(rows []int64) ([]float32, error) {
	t.values = slices.Grow(t.values[:0], len(rows)*t.Cols)[:len(rows)*t.Cols]
	if t.pack == nil {
		return t.values, nil
	}
	return t.values, t.pack.ReadRows(t.Name, rows, t.values)
}

// NGramShape describes an n-gram memory.
type NGramShape struct {
	Streams Streams
	Hash    NGramHash
	Width   int // of all the heads' rows together
	Padding int // the table's rows are a multiple of this
	Taps    int // of the convolution
}

// NGramMemory looks up what the model learnt about the last few tokens, and offers it to each residual stream.
type NGramMemory struct {
	shape                        NGramShape
	table                        *table
	keyValue                     Linear
	keyNorm, queryNorm, convNorm Norm
	convolution                  convolution
}

// NGramMemory declares the layer by Qwen's names.
func (m Module) NGramMemory(s NGramShape) *NGramMemory {
	offsets, last, embedding := s.Hash.offsets(), len(s.Hash.Sizes)-1, m.Child("ple_embedding")
	rows := int(offsets[last] + s.Hash.Sizes[last])
	t := &table{
		TableSpec: storage.TableSpec{
			Name: embedding.name("ngram_embedding.weight"), Rows: (rows + s.Padding - 1) / s.Padding * s.Padding, Cols: s.Width / (last + 1),
		},
		constants: []storage.ConstantSpec{
			{Name: embedding.name("layer_multipliers"), Values: s.Hash.Multipliers},
			{Name: embedding.name("ngram_heads_vocab_sizes"), Values: s.Hash.Sizes},
			{Name: embedding.name("ngram_heads_offsets"), Values: offsets},
		},
	}
	m.weights.tables = append(m.weights.tables, t)
	return &NGramMemory{
		shape: s, table: t,
		keyValue:  m.Linear(s.Width, false, Output{"key_proj", s.Streams.width()}, Output{"value_proj", s.Streams.Hidden}),
		keyNorm:   m.streamNorm("norm_key", s.Streams),
		queryNorm: m.streamNorm("norm_query", s.Streams),
		convNorm:  m.streamNorm("norm_conv", s.Streams),
		convolution: m.convolution("conv1d",
			tensor.Convolution{Channels: s.Streams.width(), Taps: s.Taps, Dilation: len(s.Hash.Multipliers)}),
	}
}

// Forward returns the streams with the memory added. Their tokens are the last of those that were seen.
func (n *NGramMemory) Forward(ops tensor.Maths, stream tensor.Tensor, states States, seen []int32) (tensor.Tensor, error) {
	tokens, _ := stream.Shape()
	values, err := n.table.read(n.shape.Hash.rows(seen, tokens))
	if err != nil {
		return nil, err
	}
	s := n.shape.Streams
	keyValue := n.keyValue.Forward(ops, ops.Upload(values, tokens))
	products := ops.Multiply(n.keyNorm.Forward(ops, keyValue[0]), n.queryNorm.Forward(ops, stream))
	match := ops.Scale(ops.SumEachRun(products, s.Count), float32(1/math.Sqrt(float64(s.Hidden)))) // [tokens, streams]
	offered := ops.Multiply(repeat(ops, keyValue[1], s.Count), ops.Apply(ops.Apply(match, tensor.SignedRoot), tensor.Sigmoid))
	offered = ops.AddScaled(offered, n.convolution.forward(ops, n.convNorm.Forward(ops, offered), states), 1)
	return ops.AddScaled(stream, offered, 1), nil
}
