//go:build cgo

package metal

import (
	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

// indexes reports whether attention ever picks among blocks, which a bound keeps too few.
func indexes(a tensor.Attention) bool { return a.Indexer.Heads > 0 && a.Bound.Window == 0 }

// picks reports whether the last of this many tokens has more whole blocks than it may see.
func (s *kv) picks(tokens int) bool {
	return indexes(s.Attention) && tokens/s.Indexer.Block > s.Indexer.Blocks
}

// appendIndex stores some tokens' index keys, and the key of each block that they complete.
func (s *kv) appendIndex(first, end int, extras tensor.AttendExtras) {
	b, g, x, tokens := s.b, s.b.g, s.Indexer, &s.tracks[indexTrack]
	tokens.write(g, first, end, func() mlx.Array { return b.byHead(extras.IndexKeys, 1) })
	if first, end = first/x.Block, end/x.Block; first == end {
		return
	}
	s.tracks[blockTrack].write(g, first, end, func() mlx.Array {
		members := g.Reshape(g.Cast(tokens.read(g, first*x.Block, end*x.Block), mlx.Float32), 1, 1, end-first, x.Block, x.Dim)
		gain, _ := extras.IndexGain.(*weight).vector()
		normed := g.RMSNorm(g.Sum(members, 3), gain, x.Epsilon*float32(x.Block*x.Block)) // the same as the mean's
		return b.rotate(normed, s.Rotary, first, x.Block)
	})
}

// wholeBlocks returns [rows, 1]: how many blocks are whole once each query's token is in.
func (s *kv) wholeBlocks(q queries) mlx.Array {
	g := s.b.g
	return g.Reshape(g.Quotient(g.Range(q.first+1, q.end+1), s.b.index(s.Indexer.Block)), q.rows(), 1)
}

// pickedBlocks returns each query's best blocks, [rows, Blocks]. If too few are whole, later ones make up the number.
func (s *kv) pickedBlocks(q queries) mlx.Array {
	b, g, x, rows := s.b, s.b.g, s.Indexer, q.rows()
	blocks := q.end / x.Block
	keys := mlx.Matrix{Parts: [3]mlx.Array{g.Reshape(s.tracks[blockTrack].read(g, 0, blocks), blocks, x.Dim)}}
	products := g.Max(g.Product(g.Reshape(q.index, x.Heads*rows, x.Dim), keys), b.float(0))
	rank := g.Negate(g.Sum(g.Reshape(products, x.Heads, rows, blocks), 0))
	if rows > 1 {
		rank = g.Where(g.Less(g.Range(0, blocks), s.wholeBlocks(q)), rank, b.float(1))
	}
	return g.Slice(g.Argsort(rank), []int{0, 0}, []int{rows, x.Blocks})
}

// pickedTokens returns the positions that a single query sees.
func (s *kv) pickedTokens(q queries) mlx.Array {
	g, x := s.b.g, s.Indexer
	starts := g.Multiply(g.Reshape(s.pickedBlocks(q), x.Blocks, 1), s.b.index(x.Block))
	tokens := g.Reshape(g.Add(starts, g.Range(0, x.Block)), x.Blocks*x.Block)
	if rest := q.end % x.Block; rest > 0 {
		return g.Concatenate(0, tokens, g.Range(q.end-rest, q.end))
	}
	return tokens
}

// pickedMask returns [rows, tokens]: whether a query sees a token.
func (s *kv) pickedMask(q queries) mlx.Array {
	g, x := s.b.g, s.Indexer
	picked := g.PutColumns(g.Zeros(mlx.Bool, q.rows(), q.end/x.Block+1), s.pickedBlocks(q), mlx.Copy(g, []byte{1}, mlx.Bool))
	blockOf := g.Quotient(g.Range(0, q.end), s.b.index(x.Block))
	return g.Where(g.Less(blockOf, s.wholeBlocks(q)), g.TakeAlong(1, picked, blockOf), causalMask(g, q.rows(), q.end))
}
