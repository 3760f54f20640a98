//go:build cgo

package metal

import (
	"math"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

// Past a [tensor.Bound], a state's entries are the first Sink tokens and then a ring of Window, in which a token's entry
// follows from its position alone.
//
// Only the distance between a query and a key decides their score. So a key in the ring is rotated once, to its position
// in the whole text, as is a query. The first keys are kept as they were rotated at the start: a single token turns a copy
// of them to just before its window, and a chunk scores them with its queries rotated to the last position in the cache.

// span returns the most tokens that a query sees.
func span(b tensor.Bound) int { return b.Sink + b.Window }

// passes reports whether this many tokens are more than a bound keeps.
func (s *kv) passes(tokens int) bool { return s.Bound.Window > 0 && tokens > span(s.Bound) }

// firstKeys returns the track of the first Sink keys at their own positions, or nil if there is none.
func (s *kv) firstKeys() *track {
	if last := &s.tracks[len(s.tracks)-1]; last.most > 0 {
		return last
	}
	return nil
}

// entryOf returns the entry in the ring of the token at a position.
func (s *kv) entryOf(position int) int { return s.Bound.Sink + (position-s.Bound.Sink)%s.Bound.Window }

// someKeys returns a view of some tokens of keys or values [1, kv heads, tokens, dim].
func (s *kv) someKeys(a mlx.Array, first, end int) mlx.Array {
	return s.b.g.Slice(a, []int{0, 0, first, 0}, []int{1, s.KVHeads, end, s.HeadDim})
}

// phase is a rotation to one position, which every layer needs in turn.
type phase struct {
	rotary   *tensor.Rotary
	position int
	periods  mlx.Array // which turn position 1 as far
}

// turn rotates every head of x [1, heads, 1, dim] to a position. MLX's own angles are float32, and so too coarse after a
// few million tokens; these are brought within half a turn in float64.
func (p *phase) turn(g *mlx.Graph, x mlx.Array, r *tensor.Rotary, position int) mlx.Array {
	if p.rotary != r || p.position != position || !p.periods.Valid() {
		periods := make([]float32, len(r.Frequencies))
		for i, frequency := range r.Frequencies {
			angle := math.Remainder(float64(position)*float64(frequency), 2*math.Pi)
			periods[i] = float32(1 / math.Copysign(max(math.Abs(angle), 1e-30), angle))
		}
		g.Drop(&p.periods)
		g.Set(&p.periods, func() mlx.Array { return mlx.Copy(g, periods, mlx.Float32, len(periods)) })
		p.rotary, p.position = r, position
	}
	return g.Rotate(x, mlx.Rotation{Periods: p.periods, Pairs: len(r.Frequencies), Adjacent: r.Adjacent}, 1, 1)
}

// rotateFar returns x by head, rotated to the positions that follow the state's tokens. Several rows take two rotations,
// and so are in float32.
func (s *kv) rotateFar(x tensor.Tensor, heads int) mlx.Array {
	b, g := s.b, s.b.g
	rows, _ := x.Shape()
	if rows == 1 {
		return b.phases[0].turn(g, b.byHead(x, heads), s.Rotary, s.length)
	}
	near := b.rotate(g.Cast(b.byHead(x, heads), mlx.Float32), s.Rotary, 0, 1)
	far := b.phases[0].turn(g, g.Reshape(near, 1, heads*rows, 1, s.HeadDim), s.Rotary, s.length)
	return g.Reshape(far, 1, heads, rows, s.HeadDim)
}

// wrap adds tokens that are all past the bound, and returns what they read: [1, heads, rows, dim].
func (s *kv) wrap(q, k, v tensor.Tensor, extras tensor.AttendExtras) mlx.Array {
	b, g := s.b, s.b.g
	rows, _ := q.Shape()
	news := []mlx.Array{g.Cast(s.rotateFar(k, s.KVHeads), b.element())}
	if s.Latent == 0 {
		news = append(news, b.byHead(v, s.KVHeads))
	}
	if rows > 1 {
		mixed := s.attendPastBound(q, news, extras)
		s.writeRing(news, rows)
		return mixed
	}

	last := span(s.Bound) - 1
	query := s.queries(s.rotateFar(q, s.Heads), last, last+1, extras)
	if t := s.firstKeys(); t != nil {
		s.tracks[keyTrack].write(g, 0, t.most, func() mlx.Array {
			turned := b.phases[1].turn(g, g.Reshape(t.array, 1, -1, 1, s.HeadDim), s.Rotary, s.length-last)
			return s.someKeys(g.Reshape(turned, 1, s.KVHeads, -1, s.HeadDim), 0, t.most)
		})
	}
	s.writeRing(news, 1)
	return s.attend(query) // to every entry, so their order does not matter
}

// writeRing adds some tokens, given as an array for each of the first tracks.
func (s *kv) writeRing(news []mlx.Array, rows int) {
	for row := max(0, rows-s.Bound.Window); row < rows; {
		entry := s.entryOf(s.length + row)
		count := min(rows-row, span(s.Bound)-entry)
		for i, tokens := range news {
			s.tracks[i].write(s.b.g, entry, entry+count, func() mlx.Array { return s.someKeys(tokens, row, row+count) })
		}
		row += count
	}
	s.advance(rows)
}

// inOrder returns a copy of all that some new tokens see of a track: the first tokens, the last Window-1, and themselves.
func (s *kv) inOrder(index int, news mlx.Array) mlx.Array {
	g, ring, expired := s.b.g, &s.tracks[index], s.entryOf(s.length)
	firsts := ring
	if t := s.firstKeys(); t != nil && index == keyTrack {
		firsts = t
	}
	var ordered mlx.Array // in a scope of its own, so that no view of the ring outlives the copying
	g.Set(&ordered, func() mlx.Array {
		var runs []mlx.Array
		add := func(t *track, first, end int) {
			if first < end {
				runs = append(runs, t.read(g, first, end))
			}
		}
		add(firsts, 0, s.Bound.Sink)
		add(ring, expired+1, span(s.Bound))
		add(ring, s.Bound.Sink, expired)
		return g.Concatenate(2, append(runs, news)...)
	})
	return g.Adopt(ordered)
}

// attendPastBound returns what a chunk reads, before it is written to the ring. No fused kernel takes each query in two
// rotations, so the scores are held, a slab at a time.
func (s *kv) attendPastBound(q tensor.Tensor, news []mlx.Array, extras tensor.AttendExtras) mlx.Array {
	b, g, sink, window := s.b, s.b.g, s.Bound.Sink, s.Bound.Window
	rows, _ := q.Shape()
	keys := s.inOrder(keyTrack, news[keyTrack])
	values := keys
	if s.Latent == 0 {
		values = s.inOrder(valueTrack, news[valueTrack])
	}

	var sinks mlx.Array
	aim := func(rotated mlx.Array) mlx.Array {
		aimed := s.queries(rotated, 0, rows, extras)
		sinks = aimed.sinks
		return g.Cast(g.Multiply(aimed.heads, b.float(aimed.scale)), b.element())
	}
	var atLast mlx.Array
	inText := aim(s.rotateFar(q, s.Heads))
	if sink > 0 {
		heads := g.Reshape(g.Cast(b.byHead(q, s.Heads), mlx.Float32), 1, s.Heads*rows, 1, s.HeadDim)
		atLast = aim(g.Reshape(b.rotate(heads, s.Rotary, span(s.Bound)-1, 1), 1, s.Heads, rows, s.HeadDim))
	}

	slab := func(first, end int) mlx.Array {
		count, recent := end-first, window-1+end
		score := func(queries, keys mlx.Array) mlx.Array { // [1, heads, count, keys]
			some := g.Slice(queries, []int{0, 0, first, 0}, []int{1, s.Heads, end, s.HeadDim})
			folded := g.Product(g.Reshape(some, 1, s.KVHeads, -1, s.HeadDim), mlx.Matrix{Parts: [3]mlx.Array{keys}})
			return g.Reshape(folded, 1, s.Heads, count, -1)
		}
		var scores []mlx.Array
		if sink > 0 {
			scores = append(scores, score(atLast, s.someKeys(keys, 0, sink)))
		}
		unexpired := g.Less(g.Reshape(g.Range(first, end), count, 1), g.Range(1, recent+1))
		seen := g.And(causalMask(g, count, recent), unexpired)
		scores = append(scores, g.Where(seen, score(inText, s.someKeys(keys, sink, sink+recent)), b.number(float32(math.Inf(-1)))))
		if sinks.Valid() {
			scores = append(scores, g.Broadcast(g.Reshape(sinks, 1, s.Heads, 1, 1), 1, s.Heads, count, 1))
		}
		folded := s.Heads / s.KVHeads * count
		shares := g.Reshape(g.Softmax(g.Concatenate(3, scores...)), 1, s.KVHeads, folded, -1)
		shares = g.Slice(shares, []int{0, 0, 0, 0}, []int{1, s.KVHeads, folded, sink + recent})
		mixed := g.Product(shares, mlx.Matrix{Parts: [3]mlx.Array{g.Swap(s.someKeys(values, 0, sink+recent), 2, 3)}})
		return g.Reshape(mixed, 1, s.Heads, count, s.HeadDim)
	}

	step := max(1, b.slabScores/(s.Heads*(span(s.Bound)+rows)))
	if step >= rows {
		return slab(0, rows)
	}
	var slabs []mlx.Array
	for first := 0; first < rows; first += step {
		slabs = append(slabs, b.now(rows, func() mlx.Array { return slab(first, min(first+step, rows)) }))
	}
	return g.Concatenate(2, slabs...)
}
