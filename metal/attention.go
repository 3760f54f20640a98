//go:build cgo

package metal

import (
	"fmt"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

const (
	// foldedRows is the fewest queries that make a head's product with the keys worth the reading of them.
	foldedRows = 64
	// shortRows is the longest chunk that may be too short for one of MLX's fused kernels and too long for the other.
	shortRows = 8
)

// fuses reports whether MLX is known to attend without holding the scores, unless the chunk is short.
func (p profile) fuses(a tensor.Attention, rows int) bool {
	usual := a.HeadDim == 64 || a.HeadDim == 128
	switch {
	case a.Indexer.Heads > 0:
		return false // its own scores are held
	case p.device == mlx.Metal:
		return usual || a.HeadDim == 96 || a.HeadDim == 80 && rows > 1 || a.HeadDim == 256 && rows == 1
	default: // cuDNN takes a mask as numbers, for each head
		return p.device == mlx.CUDA && usual && p.dtype != tensor.F32 && (a.Window == 0 || rows == 1)
	}
}

// scoredHeads returns the number of scores for each query and key.
func scoredHeads(a tensor.Attention) int { return a.Heads + a.Indexer.Heads }

// queries is consecutive tokens that attend to a state, which has their keys already.
type queries struct {
	heads      mlx.Array // [1, heads, rows, dim], rotated
	index      mlx.Array // [1, indexer heads, rows, indexer dim], rotated, in float32; none while every block is seen
	first, end int       // positions
	scale      float32
	sinks      mlx.Array
}

func (q queries) rows() int { return q.end - q.first }

func (b *backend) Attend(q, k, v tensor.Tensor, state tensor.State, extras tensor.AttendExtras) tensor.Tensor {
	s := state.(*kv)
	rows, _ := q.Shape()
	if kvRoom(s.Attention, s.length+rows) > s.room {
		panic(fmt.Sprintf("metal: no room is reserved for %d tokens", s.length+rows))
	}
	var mixed mlx.Array
	switch fit := span(s.Bound) - s.length; {
	case !s.passes(s.length + rows):
		mixed = s.extend(q, k, v, extras)
	case fit <= 0:
		mixed = s.wrap(q, k, v, extras)
	default:
		before := s.extend(b.someRows(q, 0, fit), b.someRows(k, 0, fit), b.someRows(v, 0, fit), extras)
		after := s.wrap(b.someRows(q, fit, rows), b.someRows(k, fit, rows), b.someRows(v, fit, rows), extras)
		mixed = b.g.Concatenate(2, before, after)
	}
	if s.Latent > 0 {
		mixed = b.g.Slice(mixed, []int{0, 0, 0, s.HeadDim - s.Latent}, []int{1, s.Heads, rows, s.HeadDim})
	}
	return b.fromHeads(mixed, rows, s.Heads*s.ValueDim())
}

// extend appends tokens that are within any bound, and returns what they read: [1, heads, rows, dim].
func (s *kv) extend(q, k, v tensor.Tensor, extras tensor.AttendExtras) mlx.Array {
	b, g := s.b, s.b.g
	rows, _ := q.Shape()
	first, end, room := s.length, s.length+rows, s.room
	if end-s.base > room-kvSpare { // a window is full
		s.slide(s.oldest(first), max(room, tightRoom(end-s.oldest(first))), rows)
	}
	heads, keys := s.aim(q, k)
	s.append(keys, rows, v, extras)

	all := s.queries(heads, first, end, extras)
	if s.picks(end) {
		index := g.Cast(b.byHead(extras.IndexQueries, s.Indexer.Heads), mlx.Float32)
		all.index = b.amplify(b.rotate(index, s.Rotary, first, 1), s.Rotary, s.Indexer.Dim)
	}
	mixed := s.attendBySlabs(all)
	if s.room > room { // it was lengthened for this chunk. Half of the slack keeps tokens to trim, and half is free.
		s.slide(max(s.base, end-s.Window-windowSlack/2), room, rows)
	}
	return mixed
}

// queries gives rotated heads their amplitude and scale.
func (s *kv) queries(heads mlx.Array, first, end int, extras tensor.AttendExtras) queries {
	q := queries{heads: heads, first: first, end: end, scale: s.Scale}
	if amplitude := s.Rotary.Amplitude; 2*len(s.Rotary.Frequencies) == s.HeadDim {
		q.scale = q.scale * amplitude * amplitude
	} else {
		q.heads = s.b.amplify(heads, s.Rotary, s.HeadDim)
	}
	if extras.Sinks != nil {
		q.sinks, _ = extras.Sinks.(*weight).vector()
	}
	return q
}

// append adds tokens for which there is room. Their keys are by head, and rotated.
func (s *kv) append(keys mlx.Array, rows int, v tensor.Tensor, extras tensor.AttendExtras) {
	b, g := s.b, s.b.g
	first, end := s.length-s.base, s.length-s.base+rows
	s.tracks[keyTrack].write(g, first, end, func() mlx.Array { return keys })
	if t := s.firstKeys(); t != nil && first < t.most {
		t.write(g, first, t.filled(end), func() mlx.Array { return s.someKeys(keys, 0, t.filled(end)-first) })
	}
	if s.Latent == 0 {
		s.tracks[valueTrack].write(g, first, end, func() mlx.Array { return b.byHead(v, s.KVHeads) })
	}
	if indexes(s.Attention) {
		s.appendIndex(first, end, extras)
	}
	s.advance(rows)
}

// advance counts some tokens that have been written.
func (s *kv) advance(rows int) {
	for i := range s.tracks {
		s.b.queue.add(&s.tracks[i].array, rows)
	}
	s.length += rows
}

// rotate turns x [1, heads, rows, dim], whose row t is at position (first+t)*stride. It leaves the amplitude out.
func (b *backend) rotate(x mlx.Array, r *tensor.Rotary, first, stride int) mlx.Array {
	periods := b.constant(r, func() mlx.Array {
		inverse := make([]float32, len(r.Frequencies))
		for i, frequency := range r.Frequencies {
			inverse[i] = 1 / max(frequency, 1e-30) // which turns nothing, and is finite
		}
		return mlx.Upload(b.g, inverse, mlx.Float32, len(inverse))
	})
	return b.g.Rotate(x, mlx.Rotation{Periods: periods, Pairs: len(r.Frequencies), Adjacent: r.Adjacent}, first, stride)
}

// amplify gives the rotated dimensions of queries their own amplitude, and that of the keys too.
func (b *backend) amplify(q mlx.Array, r *tensor.Rotary, dim int) mlx.Array {
	if r.Amplitude == 1 {
		return q
	}
	type key struct {
		*tensor.Rotary
		dim int
	}
	return b.g.Multiply(q, b.constant(key{r, dim}, func() mlx.Array {
		factors := make([]byte, 4*dim)
		for i := range dim {
			if put(factors, i, b.dtype, 1); i < 2*len(r.Frequencies) {
				put(factors, i, b.dtype, r.Amplitude*r.Amplitude)
			}
		}
		return mlx.Upload(b.g, factors, b.element(), dim)
	}))
}

// attendBySlabs returns [1, heads, rows, dim]. If MLX would hold too many scores at once, it takes a few queries at a
// time, and waits for each slab. How many depends on shapes and positions alone.
func (s *kv) attendBySlabs(all queries) mlx.Array {
	b, g := s.b, s.b.g
	step := max(1, b.slabScores/(scoredHeads(s.Attention)*(all.end-s.oldest(all.first))))
	if step >= all.rows() || all.rows() > shortRows && b.fuses(s.Attention, all.rows()) {
		return s.attend(all)
	}
	var slabs []mlx.Array
	for first := all.first; first < all.end; first += step {
		slabs = append(slabs, b.now(all.rows(), func() mlx.Array {
			slab := all
			slab.first, slab.end = first, min(first+step, all.end)
			start := []int{0, 0, slab.first - all.first, 0}
			slab.heads = g.Slice(all.heads, start, []int{1, s.Heads, slab.end - all.first, s.HeadDim})
			if s.picks(slab.end) {
				slab.index = g.Slice(all.index, start, []int{1, s.Indexer.Heads, slab.end - all.first, s.Indexer.Dim})
			}
			return s.attend(slab)
		}))
	}
	return g.Concatenate(2, slabs...)
}

// attend returns [1, heads, rows, dim]. Latent attention takes whole keys for values, which MLX can read where they lie.
func (s *kv) attend(q queries) mlx.Array {
	g, rows, oldest := s.b.g, q.rows(), s.oldest(q.first)
	count, sight := q.end-oldest, mlx.Sight{Sinks: q.sinks}
	read := func(t *track) mlx.Array { return t.read(g, oldest-s.base, q.end-s.base) }
	group := s.Heads / s.KVHeads
	// Unfused attention reads the keys once for each head. So a few rows of wide heads are folded, group by group, into
	// the rows of one head.
	folds := s.HeadDim > 128 && group > 1 && rows < foldedRows && !q.sinks.Valid() &&
		(s.b.device != mlx.Metal || s.HeadDim != 256 || rows > 1)

	switch {
	case s.picks(q.end) && rows == 1:
		tokens := s.pickedTokens(q)
		read = func(t *track) mlx.Array { return g.TakeAlong(2, t.array, tokens) }
	case s.picks(q.end):
		sight.Mask = s.pickedMask(q)
	case rows == 1:
	case s.oldest(q.end-1) > oldest:
		recent := g.Less(g.Reshape(g.Range(count-rows, count), rows, 1), g.Range(s.Window, s.Window+count))
		sight.Mask = g.And(causalMask(g, rows, count), recent)
	case folds:
		sight.Mask = causalMask(g, rows, count)
	default:
		sight.Causal = true
	}

	keys := read(&s.tracks[keyTrack])
	values := keys
	if s.Latent == 0 {
		values = read(&s.tracks[valueTrack])
	}
	if !folds {
		return g.Attention(q.heads, keys, values, q.scale, sight)
	}
	if rows > 1 {
		sight.Mask = g.Reshape(g.Broadcast(sight.Mask, group, rows, count), group*rows, count)
	}
	mixed := g.Attention(g.Reshape(q.heads, 1, s.KVHeads, group*rows, s.HeadDim), keys, values, q.scale, sight)
	return g.Reshape(mixed, 1, s.Heads, rows, s.HeadDim)
}

// causalMask returns [rows, keys]: whether a key is no later than a query, the last of which is at the last key.
func causalMask(g *mlx.Graph, rows, keys int) mlx.Array {
	return g.Less(g.Range(0, keys), g.Reshape(g.Range(keys-rows+1, keys+1), rows, 1))
}
