//go:build cgo

package metal

import (
	"fmt"

	"sluice/metal/internal/mlx"
)

// A saved state is its arrays' own bytes, in row-major order:
//
//	attention   for each track in turn, [heads, entries, dim], for the entries of kv.saved
//	recurrent   its one array, or nothing if it is empty

// saved returns the entries of a track that hold the saved tokens, if the state's base were 0.
func (s *kv) saved(index, first, end int) (from, to int) {
	if s.passes(end) {
		end = span(s.Bound)
	}
	first = max(first, s.oldest(end))
	if t := s.firstKeys(); t != nil && index == keyTrack {
		first = t.filled(end) // these may have been turned since
	}
	return s.tracks[index].filled(first), s.tracks[index].filled(end)
}

func (s *kv) SavedBytes(first, end int) (total int) {
	for i := range s.tracks {
		from, to := s.saved(i, first, end)
		total += s.tracks[i].bytes(to - from)
	}
	return total
}

func (s *kv) Save(first, end int, into []byte) error {
	g := s.b.g
	s.b.queue.drain()
	g.Scope(func() {
		var copies []mlx.Array
		var sizes []int
		for i := range s.tracks {
			if from, to := s.saved(i, first, end); from < to {
				copies = append(copies, g.Contiguous(s.tracks[i].read(g, from-s.base, to-s.base)))
				sizes = append(sizes, s.tracks[i].bytes(to-from))
			}
		}
		g.Submit(copies...)
		for i, size := range sizes {
			copy(into[:size], g.Bytes(copies[i], size))
			into = into[size:]
		}
	})
	s.b.queue.wait() // an update would copy a track while any work still reads it
	return g.Err()
}

func (s *kv) Load(first, end int, from []byte) error {
	if err := checkSaved(from, s.SavedBytes(first, end)); err != nil {
		return err
	}
	if !s.Appends() {
		s.Trim(0)
	}
	if first != s.length {
		panic(fmt.Sprintf("metal: loading from token %d into a state of %d", first, s.length))
	}
	if kvRoom(s.Attention, end) > s.room {
		if err := s.Reserve(end); err != nil {
			return err
		}
	}
	g := s.b.g
	s.length, s.base = end, s.oldest(end)
	s.b.queue.beginLoad(len(from) + (len(s.tracks)+1)*bufferSlack)
	for i := range s.tracks {
		t := &s.tracks[i]
		if start, stop := s.saved(i, first, end); start < stop {
			g.Scope(func() {
				entries := mlx.Copy(g, from, elementOf(t.dtype), 1, t.heads, stop-start, t.dim)
				t.write(g, start-s.base, stop-s.base, func() mlx.Array { return entries })
				if t == s.firstKeys() {
					s.tracks[keyTrack].write(g, start, stop, func() mlx.Array { return entries })
				}
			})
			from = from[t.bytes(stop-start):]
		}
		s.b.queue.add(&t.array, 0)
	}
	return g.Err()
}

func (s *recurrent) SavedBytes(_, end int) int {
	if end == 0 {
		return 0
	}
	bytes := s.dtype.Size()
	for _, size := range s.shape {
		bytes *= size
	}
	return bytes
}

func (s *recurrent) Save(first, end int, into []byte) error {
	g := s.b.g
	s.b.queue.drain()
	if size := s.SavedBytes(first, end); size > 0 {
		g.Scope(func() { copy(into[:size], g.Bytes(g.Contiguous(s.array), size)) })
	}
	return g.Err()
}

func (s *recurrent) Load(first, end int, from []byte) error {
	if err := checkSaved(from, s.SavedBytes(first, end)); err != nil {
		return err
	}
	g := s.b.g
	s.Trim(0)
	if s.length = end; len(from) > 0 {
		s.b.queue.beginLoad(2 * (len(from) + bufferSlack)) // the host's copy, and the device's
		g.Set(&s.array, func() mlx.Array { return mlx.Upload(g, from, elementOf(s.dtype), s.shape...) })
	}
	return g.Err()
}

func checkSaved(saved []byte, size int) error {
	if len(saved) != size {
		return fmt.Errorf("a saved state has %d bytes, and should have %d", len(saved), size)
	}
	return nil
}
