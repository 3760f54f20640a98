//go:build cgo

package metal

import (
	"fmt"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

const (
	// kvStep is the number of tokens by which a state grows, since growing copies it.
	kvStep = 256
	// kvSpare tokens are never used. With room for a multiple of 256, CUDA would decode with cuDNN, whose results vary
	// from run to run; and MLX would replace a state that one update fills with that update, a strided view.
	kvSpare = 8
	// windowSlack is the room beyond a window, and so the tokens that are decoded between two slides, which copy it.
	windowSlack = 64
)

// kvRoom returns the length of a state's arrays after Reserve(tokens).
func kvRoom(a tensor.Attention, tokens int) int {
	if tokens == 0 {
		return 0
	}
	room := (tokens+kvStep-1)/kvStep*kvStep + kvSpare
	switch {
	case a.Window > 0:
		return min(room, tightRoom(a.Window+windowSlack))
	case a.Bound.Window > 0:
		return min(room, tightRoom(span(a.Bound)))
	}
	return room
}

// tightRoom returns about the least room for some tokens.
func tightRoom(tokens int) int { return (tokens+2*kvSpare-1)/(2*kvSpare)*(2*kvSpare) + kvSpare }

// track is one of a state's arrays: [1, heads, entries, dim], with an entry for every so many tokens.
type track struct {
	array             mlx.Array // none while there is no room
	heads, dim, every int
	most              int // if not 0, only this many of the first tokens have an entry
	dtype             tensor.DType
}

// The tracks of a state. Latent attention has only keys, and only an indexer has the last two. A bound needs no
// indexer, and has its own last track: see [kv.firstKeys].
const (
	keyTrack = iota
	valueTrack
	indexTrack // each token's index key, from which a block's is made again after a trim
	blockTrack
)

func (p profile) tracks(a tensor.Attention) []track {
	keys := track{heads: a.KVHeads, dim: a.HeadDim, every: 1, dtype: p.dtype}
	tracks := []track{keys}
	if a.Latent == 0 {
		tracks = append(tracks, keys)
	}
	switch x := a.Indexer; {
	case indexes(a):
		return append(tracks,
			track{heads: 1, dim: x.Dim, every: 1, dtype: p.dtype}, track{heads: 1, dim: x.Dim, every: x.Block, dtype: tensor.F32})
	case a.Bound.Window > 0 && a.Bound.Sink > 0:
		keys.most = a.Bound.Sink
		return append(tracks, keys)
	}
	return tracks
}

// entries returns the length of the array in a state with this much room.
func (t *track) entries(room int) int {
	if t.most > 0 {
		return min(room, t.most+1) // so that no update fills it
	}
	return (room + t.every - 1) / t.every
}

// filled returns how many entries this many tokens fill.
func (t *track) filled(tokens int) int {
	if t.most > 0 {
		return min(tokens, t.most)
	}
	return tokens / t.every
}

// bytes returns the size of some entries.
func (t *track) bytes(entries int) int { return t.heads * entries * t.dim * t.dtype.Size() }

// read returns a view of some entries.
func (t *track) read(g *mlx.Graph, first, end int) mlx.Array {
	return g.Slice(t.array, []int{0, 0, first, 0}, []int{1, t.heads, end, t.dim})
}

// write replaces some entries with what build returns.
func (t *track) write(g *mlx.Graph, first, end int, build func() mlx.Array) {
	g.Set(&t.array, func() mlx.Array {
		return g.Update(t.array, build(), []int{0, 0, first, 0}, []int{1, t.heads, end, t.dim})
	})
}

// fill makes t a new array with this much room, which starts with some tokens of from. That may be t itself.
func (t *track) fill(g *mlx.Graph, room int, from *track, first, end int) {
	g.Set(&t.array, func() mlx.Array {
		empty, count := g.Zeros(elementOf(t.dtype), 1, t.heads, t.entries(room), t.dim), t.filled(end-first)
		if count == 0 {
			return empty
		}
		return g.Update(empty, from.read(g, first, first+count), []int{0, 0, 0, 0}, []int{1, t.heads, count, t.dim})
	})
}

// kv is the state of one layer of attention. It holds the only references to its arrays, so that appending updates them
// in place.
type kv struct {
	tensor.Attention
	b            *backend
	tracks       []track
	length, room int
	base         int // the position of the first entry, which only a window moves
}

func (b *backend) NewKV(attention tensor.Attention) tensor.State {
	return &kv{Attention: attention, b: b, tracks: b.tracks(attention)}
}

func (s *kv) Len() int { return s.length }

// held returns the entries in use once there are this many tokens.
func (s *kv) held(tokens int) int {
	if s.passes(tokens) {
		return span(s.Bound)
	}
	return tokens - s.base
}

// oldest returns the first position that the token at this one sees.
func (s *kv) oldest(position int) int {
	if s.Window == 0 {
		return 0
	}
	return max(0, position+1-s.Window)
}

func (s *kv) Reserve(tokens int) error {
	room := kvRoom(s.Attention, max(tokens, s.length))
	if room == s.room {
		return nil
	}
	g := s.b.g
	// The tracks move one by one, so that only one of them is ever held twice.
	for i := range s.tracks {
		t := &s.tracks[i]
		if s.length == 0 {
			g.Drop(&t.array)
		}
		s.b.ReleaseScratch()
		if room > 0 {
			t.fill(g, room, t, 0, s.held(s.length))
			s.b.queue.add(&t.array, 0)
		}
	}
	s.b.ReleaseScratch()
	if err := g.Err(); err != nil {
		s.Free()
		return fmt.Errorf("making room for %d tokens: %w", tokens, err)
	}
	s.room = room
	return nil
}

// slide moves the tokens from base on into new arrays with this much room, during a chunk of this many rows.
func (s *kv) slide(base, room, rows int) {
	for i := range s.tracks {
		t := &s.tracks[i]
		t.fill(s.b.g, room, t, base-s.base, s.length-s.base)
		s.b.queue.add(&t.array, rows)
	}
	s.base, s.room = base, room
}

// windowSnapshot is a state of its own, with no more room than its tokens take, that is never written.
type windowSnapshot struct{ *kv }

func (w windowSnapshot) Free() { w.drop() }

func (s *kv) Snapshot() tensor.Snapshot {
	if s.Appends() || s.length == 0 {
		return tensor.Position(s.length)
	}
	saved := &kv{Attention: s.Attention, b: s.b, tracks: s.b.tracks(s.Attention)}
	saved.copyOf(s, tightRoom(s.held(s.length)))
	return windowSnapshot{saved}
}

func (s *kv) Restore(snapshot tensor.Snapshot) {
	if saved, copied := snapshot.(windowSnapshot); copied {
		s.copyOf(saved.kv, max(s.room, kvRoom(s.Attention, saved.length)))
	} else {
		s.Trim(int(snapshot.(tensor.Position)))
	}
}

// copyOf replaces s's tokens with those of another state. It waits, since an update of either would otherwise copy it.
func (s *kv) copyOf(from *kv, room int) {
	s.drop()
	s.b.ReleaseScratch()
	for i := range s.tracks {
		s.tracks[i].fill(s.b.g, room, &from.tracks[i], 0, from.held(from.length))
		s.b.queue.add(&s.tracks[i].array, 0)
	}
	s.b.queue.drain()
	s.length, s.base, s.room = from.length, from.base, room
}

func (s *kv) Trim(tokens int) bool {
	switch {
	case tokens == 0:
		s.base = 0
	case s.oldest(tokens) < s.base, tokens < s.length && s.passes(s.length):
		return false
	}
	s.length = min(s.length, tokens)
	return true
}

func (s *kv) drop() {
	for i := range s.tracks {
		s.b.g.Drop(&s.tracks[i].array)
	}
	s.length, s.base, s.room = 0, 0, 0
}

func (s *kv) Free() {
	s.drop()
	s.b.ReleaseScratch()
}
