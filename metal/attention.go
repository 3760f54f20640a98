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
)

// kvRoom returns the length of a state's arrays after Reserve(tokens).
func kvRoom(tokens int) int {
	if tokens == 0 {
		return 0
	}
	return (tokens+kvStep-1)/kvStep*kvStep + kvSpare
}

// kv is the state of one layer of full attention. It holds the only references to its arrays, so that appending
// updates them in place.
type kv struct {
	tensor.Attention
	b            *backend
	keys, values mlx.Array // [1, KVHeads, room, HeadDim]; none while room is 0
	length, room int
}

func (b *backend) NewKV(attention tensor.Attention) tensor.State {
	return &kv{Attention: attention, b: b}
}

// span returns the bounds of the tokens from first to end.
func (s *kv) span(first, end int) (start, stop []int) {
	return []int{0, 0, first, 0}, []int{1, s.KVHeads, end, s.HeadDim}
}

func (s *kv) Len() int { return s.length }

func (s *kv) Reserve(tokens int) error {
	room := kvRoom(max(tokens, s.length))
	if room == s.room {
		return nil
	}
	g := s.b.g
	// Keys move before values, so that only one of them is ever held twice.
	for _, held := range []*mlx.Array{&s.keys, &s.values} {
		if s.length == 0 {
			g.Drop(held)
		}
		s.b.ReleaseScratch()
		if room > 0 {
			g.Set(held, func() mlx.Array { return s.moved(*held, room) })
			s.b.queue.add(held, 0)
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

// moved returns the tokens of old in an array with this much room.
func (s *kv) moved(old mlx.Array, room int) mlx.Array {
	g := s.b.g
	empty := g.Zeros(s.b.element(), 1, s.KVHeads, room, s.HeadDim)
	if s.length == 0 {
		return empty
	}
	start, stop := s.span(0, s.length)
	return g.Update(empty, g.Slice(old, start, stop), start, stop)
}

func (s *kv) Snapshot() tensor.Snapshot { return tensor.Position(s.length) }

func (s *kv) Restore(snapshot tensor.Snapshot) { s.Trim(int(snapshot.(tensor.Position))) }

func (s *kv) Trim(tokens int) bool {
	s.length = min(s.length, tokens)
	return true
}

func (s *kv) Free() {
	s.b.g.Drop(&s.keys)
	s.b.g.Drop(&s.values)
	s.length, s.room = 0, 0
	s.b.ReleaseScratch()
}

func (b *backend) Attend(q, k, v tensor.Tensor, state tensor.State, _ tensor.AttendExtras) tensor.Tensor {
	g, s := b.g, state.(*kv)
	rows, cols := q.Shape()
	first, end := s.length, s.length+rows
	if kvRoom(end) > s.room {
		panic(fmt.Sprintf("metal: no room is reserved for %d tokens", end))
	}

	// MLX wants radians a position inverted, and [1, heads, rows, dim].
	periods := constant(g, b.periods, s.Rotary, func() mlx.Array {
		inverse := make([]float32, len(s.Rotary.Frequencies))
		for i, frequency := range s.Rotary.Frequencies {
			inverse[i] = 1 / frequency
		}
		return mlx.Upload(g, inverse, mlx.Float32, len(inverse))
	})
	byHead := func(x tensor.Tensor, heads int) mlx.Array {
		if rows == 1 {
			return g.Reshape(x.(*value).array, 1, heads, 1, s.HeadDim)
		}
		return g.Swap(g.Reshape(x.(*value).array, 1, rows, heads, s.HeadDim), 1, 2)
	}
	rotated := func(x tensor.Tensor, heads int) mlx.Array {
		return g.Rotate(byHead(x, heads), s.HeadDim, first, periods)
	}

	start, stop := s.span(first, end)
	g.Set(&s.keys, func() mlx.Array { return g.Update(s.keys, rotated(k, s.KVHeads), start, stop) })
	g.Set(&s.values, func() mlx.Array { return g.Update(s.values, byHead(v, s.KVHeads), start, stop) })
	b.queue.add(&s.keys, rows)
	b.queue.add(&s.values, rows)
	s.length = end

	start, stop = s.span(0, end)
	scale := s.Scale * s.Rotary.Amplitude * s.Rotary.Amplitude // once for the query, once for the key
	mixed := g.Attention(rotated(q, s.Heads), g.Slice(s.keys, start, stop), g.Slice(s.values, start, stop), scale, rows > 1)
	if rows > 1 {
		mixed = g.Swap(mixed, 1, 2)
	}
	return &value{array: g.Reshape(mixed, rows, cols), rows: rows, cols: cols, view: q.(*value).view}
}
