package arch

import (
	"cmp"
	"encoding/json"
	"math"
	"math/big"
	"slices"

	"sluice/engine/internal/layers"
	"sluice/engine/tensor"
)

type qwen4ExpConfig struct {
	hybridMoE
	Streams    int `json:"hc_count"`
	StreamRank int `json:"hc_lowrank"`

	IndexHeads   int `json:"indexer_n_heads"`
	IndexKVHeads int `json:"indexer_kv_heads"`
	IndexDim     int `json:"indexer_head_dim"`
	IndexBudget  int `json:"indexer_budget"`
	IndexBlock   int `json:"indexer_compress_ratio"`

	MemoryLayers []int           `json:"ple_layer_ids"` // counted from 1
	MemoryWidth  int             `json:"ple_embed_dim"`
	MemoryTaps   int             `json:"ple_conv_kernel_size"`
	NGram        int             `json:"ngram_size"`
	NGramHeads   int             `json:"heads_per_ngram"`
	HeadRows     int             `json:"ngram_vocab_size_base"`
	RowPadding   int             `json:"make_ngram_vocab_size_divisible_by"`
	Seed         uint64          `json:"seed"`
	End          json.RawMessage `json:"eos_token_id"` // a number, or a list whose first counts
}

// qwen4Exp is Qwen3.8-Flash-Next: Qwen3.5 on several residual streams, with an indexer that limits attention to the best
// blocks of tokens, and a table of n-grams that is read from the disk by rows.
func qwen4Exp(config []byte) (*layers.Decoder, error) {
	c := qwen4ExpConfig{
		hybridMoE: newHybridMoE(512, 10), Streams: 4, StreamRank: 320,
		MemoryTaps: 4, NGram: 3, NGramHeads: 8, HeadRows: 20_000_000, RowPadding: 128, Seed: 1234,
	}
	c.Partial = 1
	if err := c.read(config, &c); err != nil {
		return nil, err
	}
	if err := cmp.Or(within("hc_count", c.Streams, 8), within("hc_lowrank", c.StreamRank, maxWidth), c.addIndexer()); err != nil {
		return nil, err
	}
	streams := layers.Streams{Count: c.Streams, Hidden: c.Hidden, Rank: c.StreamRank, Epsilon: c.Epsilon}
	memories, err := c.memories(streams)
	if err != nil {
		return nil, err
	}

	d := c.frame(func(index int, m layers.Module, block *layers.Block) {
		if shape, has := memories[index]; has {
			block.Memory = m.Child("ple").NGramMemory(shape)
		}
		block.MixerBranch = m.Child("attn_hyper_connection").HyperConnection(streams)
		block.FeedBranch = m.Child("mlp_hyper_connection").HyperConnection(streams)
		c.fill(index, m, block)
	})
	d.Streams, d.Final = c.Streams, c.styled(d.Output.Module("model.hyper_connection_mixer")).StreamMixer(streams)
	return d, nil
}

func (c *qwen4ExpConfig) addIndexer() error {
	if err := cmp.Or(within("indexer_n_heads", c.IndexHeads, maxHeads), within("indexer_head_dim", c.IndexDim, maxHeadDim),
		within("indexer_budget", c.IndexBudget, maxContext), within("indexer_compress_ratio", c.IndexBlock, 64)); err != nil {
		return err
	}
	switch rotated := 2 * len(c.attention.Rotary.Frequencies); {
	case c.IndexKVHeads != 1:
		return unsupported("indexer_kv_heads", c.IndexKVHeads)
	case c.IndexBlock&(c.IndexBlock-1) != 0: // blocks must not straddle chunks or pages
		return unsupported("indexer_compress_ratio", c.IndexBlock)
	case c.IndexBudget%c.IndexBlock != 0:
		return invalid("indexer_budget, %d, is not a multiple of indexer_compress_ratio, %d", c.IndexBudget, c.IndexBlock)
	case rotated > c.IndexDim:
		return invalid("indexer_head_dim, %d, is less than the %d dimensions that rotate", c.IndexDim, rotated)
	}
	c.attention.Indexer = tensor.Indexer{
		Heads: c.IndexHeads, Dim: c.IndexDim, Block: c.IndexBlock, Blocks: c.IndexBudget / c.IndexBlock, Epsilon: c.Epsilon,
	}
	return nil
}

// memories returns the n-gram memory of each layer that has one. Every head of every table has its own prime for a size.
func (c *qwen4ExpConfig) memories(streams layers.Streams) (map[int]layers.NGramShape, error) {
	numbers := slices.Compact(slices.Sorted(slices.Values(c.MemoryLayers)))
	if len(numbers) == 0 {
		return nil, nil
	}
	width, ends := cmp.Or(c.MemoryWidth, c.Hidden), []int32{-1}
	if json.Unmarshal(c.End, &ends[0]) != nil {
		_ = json.Unmarshal(c.End, &ends) // anything else is refused below
	}
	if err := cmp.Or(within("the length of ple_layer_ids", len(numbers), 16),
		within("ple_layer_ids", numbers[0], c.Layers), within("ple_layer_ids", numbers[len(numbers)-1], c.Layers),
		within("ple_embed_dim", width, maxWidth), within("ple_conv_kernel_size", c.MemoryTaps, maxTaps),
		within("ngram_size less 1", c.NGram-1, layers.LookBack), within("heads_per_ngram", c.NGramHeads, 32),
		within("ngram_vocab_size_base", c.HeadRows, 1<<28), within("make_ngram_vocab_size_divisible_by", c.RowPadding, maxVocab),
	); err != nil {
		return nil, err
	}
	heads := (c.NGram - 1) * c.NGramHeads
	switch {
	case width%heads != 0:
		return nil, invalid("ple_embed_dim, %d, is not a multiple of the %d n-gram heads", width, heads)
	case len(ends) == 0 || ends[0] < 0 || int(ends[0]) >= c.Vocab:
		return nil, invalid("eos_token_id is not a token, and the n-gram table needs it")
	}

	shapes, prime := map[int]layers.NGramShape{}, int64(c.HeadRows-1)
	for table, number := range numbers {
		hash := layers.NGramHash{End: ends[0], Multipliers: c.multipliers(table)}
		for len(hash.Sizes) < heads {
			if prime++; big.NewInt(prime).ProbablyPrime(0) { // which is exact for 64 bits
				hash.Sizes = append(hash.Sizes, prime)
			}
		}
		shapes[number-1] = layers.NGramShape{Streams: streams, Hash: hash, Width: width, Padding: c.RowPadding, Taps: c.MemoryTaps}
	}
	return shapes, nil
}

// multipliers draws odd numbers from SplitMix64, small enough that a product with a token fits in 63 bits.
func (c *qwen4ExpConfig) multipliers(table int) (odd []int64) {
	const gamma = 0x9e3779b97f4a7c15
	bound := uint64(math.MaxInt64 / c.Vocab / 2)
	for state := c.Seed + 10007*uint64(table) + gamma; len(odd) < c.NGram; {
		state += gamma
		z := (state ^ state>>30) * 0xbf58476d1ce4e5b9
		z = (z ^ z>>27) * 0x94d049bb133111eb
		odd = append(odd, int64((z^z>>31)%bound)*2+1)
	}
	return odd
}
