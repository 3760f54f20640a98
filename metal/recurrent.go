//go:build cgo

package metal

import (
	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

// recurrent is a state of fixed size. Each step replaces its array and never writes to it, so a snapshot only holds it.
type recurrent struct {
	b      *backend
	dtype  tensor.DType
	shape  []int
	array  mlx.Array // none while there are no tokens
	length int
}

// recurrentSnapshot is a state that never advances.
type recurrentSnapshot struct{ *recurrent }

func (r recurrentSnapshot) Free() { r.Trim(0) }

// past returns the state's array, which starts as zeros.
func (s *recurrent) past() mlx.Array {
	if s.array.Valid() {
		return s.array
	}
	return s.b.g.Zeros(elementOf(s.dtype), s.shape...)
}

// advance makes next the state after this many more tokens.
func (s *recurrent) advance(rows int, next mlx.Array) {
	s.b.g.Set(&s.array, func() mlx.Array { return next })
	s.b.queue.add(&s.array, rows)
	s.length += rows
}

func (s *recurrent) Len() int { return s.length }

func (s *recurrent) Reserve(int) error { return nil }

func (s *recurrent) Snapshot() tensor.Snapshot {
	saved := &recurrent{b: s.b}
	saved.share(s)
	return recurrentSnapshot{saved}
}

func (s *recurrent) Restore(snapshot tensor.Snapshot) {
	s.share(snapshot.(recurrentSnapshot).recurrent)
}

func (s *recurrent) share(from *recurrent) {
	s.b.g.Drop(&s.array)
	if s.length = from.length; from.array.Valid() {
		s.array = s.b.g.Hold(from.array)
	}
}

func (s *recurrent) Trim(tokens int) bool {
	if tokens == 0 {
		s.b.g.Drop(&s.array)
		s.length = 0
	}
	return tokens >= s.length
}

func (s *recurrent) Free() {
	s.Trim(0)
	s.b.ReleaseScratch()
}
