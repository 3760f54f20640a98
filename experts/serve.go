package experts

import (
	"context"
	"slices"
)

// Runner computes with experts that are in their slots.
type Runner interface {
	// Meanwhile is called once, when the first reads have started, for work that needs no expert. A cancel may cut it short.
	Meanwhile(context.Context)
	// Run may return while the work goes on. It must not keep the slice.
	Run([]Placement)
	// Wait returns once no earlier Run reads its slots.
	Wait() error
}

// slotUse is what one call to Serve is doing with a slot.
type slotUse uint8

const (
	idle    slotUse = iota // may be overwritten
	claimed                // holds an expert that has yet to run
	running                // may be overwritten after Runner.Wait
)

// serving is the state of one call to Serve. Each demanded expert is missing, then awaited, then ready, then run.
type serving struct {
	*Layer
	runner  Runner
	demand  []int
	tokens  int
	use     []slotUse
	missing []ID
	awaited int
	ready   []Placement
}

// Serve runs each expert e that demand[e] of the step's tokens chose, in waves. Experts that are in a slot run while
// the missing ones are read, each once. The reads of a later layer's guess follow theirs.
// Nothing may be computing on the slots of either layer when it starts.
func (l *Layer) Serve(ctx context.Context, demand []int, tokens int, runner Runner) error {
	defer l.judgeGuess(demand)
	if l.cache.guessing == l {
		l.cache.guessing = nil
	}
	l.cache.serve(l, func(r read) bool { return r.layer == l && demand[r.placement.Expert] == 0 })
	l.cache.policy.rescore(l.scores, demand, tokens)
	s := serving{Layer: l, runner: runner, demand: demand, tokens: tokens, use: make([]slotUse, l.Slots())}
	for expert, uses := range demand {
		switch slot := l.slotOf[expert]; {
		case uses == 0:
		case slot != noSlot:
			s.use[slot] = claimed
			s.ready = append(s.ready, Placement{ID(expert), slot})
			if slices.Contains(l.guess, guessed{expert: ID(expert), absent: true, fetched: true}) {
				s.countChosen(ID(expert))
			}
		case slices.Contains(l.arriving, ID(expert)):
			s.awaited++
		default:
			s.missing = append(s.missing, ID(expert))
		}
	}
	slices.SortStableFunc(s.missing, l.byScore) // the most valuable are read last, and so stay

	err := s.serve(ctx)
	if err != nil {
		l.cache.EndPass()
	}
	return err
}

func (s *serving) serve(ctx context.Context) error {
	if err := s.advance(ctx, false); err != nil {
		return err
	}
	s.runner.Meanwhile(ctx)
	for len(s.missing)+s.awaited+len(s.ready) > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := s.advance(ctx, true); err != nil {
			return err
		}
		s.runWave()
	}
	return s.advance(ctx, false)
}

// advance takes the reads that have ended and starts what others it can. It may go on until an expert is ready.
func (s *serving) advance(ctx context.Context, untilReady bool) error {
	for {
		for len(s.cache.ended) > 0 {
			if err := s.take(ctx); err != nil {
				return err
			}
		}
		if err := s.startReads(); err != nil || !untilReady || len(s.ready) > 0 {
			return err
		}
		if err := s.take(ctx); err != nil {
			return err
		}
	}
}

// take waits for the end of any layer's read.
func (s *serving) take(ctx context.Context) error {
	r, err := s.cache.endRead(ctx)
	if err != nil || r.layer != s.Layer || s.demand[r.placement.Expert] == 0 {
		return err
	}
	s.awaited--
	switch {
	case r.err == nil:
		s.use[r.placement.Slot] = claimed
		s.ready = append(s.ready, r.placement)
		s.countChosen(r.placement.Expert)
	case r.guessed:
		s.missing = append(s.missing, r.placement.Expert)
	default:
		return r.err
	}
	return nil
}

// countChosen follows the read of a demanded expert.
func (s *serving) countChosen(expert ID) {
	if s.tokens == 1 && s.cache.tiers != nil {
		s.cache.tiers.CountChosen(s.index, int(expert))
	}
}

func (s *serving) startReads() error {
	c := s.cache
	for ; len(s.missing) > 0; s.missing = s.missing[1:] {
		if c.reading >= c.depth {
			return nil
		}
		slot := s.victim(func(slot Slot) bool { return s.use[slot] == claimed })
		if slot == noSlot {
			return nil
		}
		if s.use[slot] == running {
			if err := s.runner.Wait(); err != nil {
				return err
			}
			for other, use := range s.use {
				if use == running {
					s.use[other] = idle
				}
			}
		}
		c.startRead(s.Layer, Placement{s.missing[0], slot}, false)
		s.awaited++
		c.stats.Misses++
	}
	c.followGuess()
	return nil
}

func (s *serving) runWave() {
	count := len(s.ready)
	if len(s.missing) > 0 {
		// Reads are waiting to start. Run the less valuable half, so that they refill its slots during the other half.
		slices.SortStableFunc(s.ready, func(a, b Placement) int { return s.byScore(a.Expert, b.Expert) })
		count = (count + 1) / 2
	}
	s.runner.Run(s.ready[:count])
	for _, placement := range s.ready[:count] {
		s.use[placement.Slot] = running
	}
	s.ready = s.ready[count:]
}
