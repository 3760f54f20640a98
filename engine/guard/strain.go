package guard

import (
	"math"
	"time"
)

const (
	// leastSwap is the added swap that is worth a cut.
	leastSwap = 16 * mebibyte
	// The compressor must grow by one part in compressorShare of the memory: macOS uses it a little all the time.
	compressorShare = 64
	// With one part in ampleShare of the memory available, beyond what is to be left free, the system swaps by choice.
	ampleShare = 4
)

// strain turns pressure, compression and swapping into a ceiling on the limit. Only their growth cuts it: swap is seldom
// read back, so its size says nothing of the present. The ceiling lifts step by step once they have stopped.
type strain struct {
	swap, compressor mark

	ceiling int64 // 0 for none
	pauses  bool  // it holds even below the model's least
	cause   Cause
	growth  int64

	warned         bool
	moved, swapped time.Time
}

// mark is the level of a figure up to which there is nothing to answer.
type mark struct {
	set   bool
	level int64
	base  int64 // where it would stand if nothing had been added
}

// excess returns what a figure has gained beyond an allowance since it was last answered, once that is at least step.
// A gain that is excused counts as if it had been there from the start.
func (k *mark) excess(figure *int64, allowed, step int64, excused bool) int64 {
	if figure == nil {
		*k = mark{}
		return 0
	}
	if !k.set {
		*k = mark{true, *figure, *figure}
	}
	if k.level, k.base = min(k.level, *figure), min(k.base, *figure); excused {
		k.level, k.base = *figure, k.base+*figure-k.level
	}
	gain := *figure - max(k.level, k.base+allowed)
	if gain >= step || gain <= 0 {
		k.level = *figure
	}
	if gain < step {
		return 0
	}
	return gain
}

// observe moves the ceiling. It lifts after each quiet spell.
func (s *strain) observe(now time.Time, r *Reading, m Model, rules Rules, limit int64, quiet time.Duration) {
	ownTraffic := m.Traffic && r.Available >= rules.LeaveFree
	excused := ownTraffic || r.Available > rules.LeaveFree+r.Total/ampleShare
	swapped := s.swap.excess(r.Swap, rules.SwapAllowed, leastSwap, excused)
	compressed := s.compressor.excess(r.Compressor, 0, r.Total/compressorShare, excused)
	warning := r.Pressure == Warning && (s.warned || !ownTraffic)

	held := limit
	if m.Holding > 0 {
		held = min(held, m.Holding)
	}
	cut := func(cause Cause, growth, by int64, pauses bool) {
		// Slots go first: only a cut that finds the model at its least may pause it.
		s.pauses = pauses && held <= m.Least || s.pauses && s.ceiling != 0
		s.ceiling, s.cause, s.growth, s.moved = max(held-max(by, 2*slack(held)), 1), cause, growth, now
	}
	switch {
	case r.Pressure == Critical:
		cut(Pressed, 0, held/2, true)
	case swapped > 0:
		cut(Swapping, swapped, swapped, true)
		s.swapped = now
	case compressed > 0:
		cut(Compressing, compressed, 2*compressed, false) // pages compress to about half
	case warning && !s.warned:
		cut(Pressed, 0, held/4, false) // once, for a Mac can stay at this level for days
	case s.ceiling == 0 || now.Sub(s.moved) < quiet:
	case s.pauses:
		s.pauses, s.moved = false, now
	case !warning:
		if s.ceiling, s.moved = s.most(m)/2*3, now; s.ceiling >= min(rules.Budget, rules.Room(r)) {
			s.ceiling = 0
		}
	}
	s.warned = warning || r.Pressure == Critical
}

// most returns the ceiling.
func (s *strain) most(m Model) int64 {
	switch {
	case s.ceiling == 0:
		return math.MaxInt64
	case s.pauses:
		return s.ceiling
	}
	return max(s.ceiling, m.Least)
}

// swapping reports whether swap is still growing beyond what is allowed.
func (s *strain) swapping(now time.Time) bool { return now.Sub(s.swapped) < patience/2 }
