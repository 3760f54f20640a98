package experts

import (
	"cmp"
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
	claimed                // is being read into, or holds an expert that has yet to run
	running                // may be overwritten after Runner.Wait
)

// serving is the state of one call to Serve.
type serving struct {
	*Layer
	runner  Runner
	use     []slotUse
	ready   []Placement // in their slots, and not yet run
	missing []ID        // not yet being read
}

// Serve runs each expert e that demand[e] of the step's tokens chose, in waves. Experts that are in a slot run while
// the missing ones are read, each once. Nothing may be computing on the slots when it starts.
func (l *Layer) Serve(ctx context.Context, demand []int, tokens int, runner Runner) error {
	l.cache.policy.rescore(l.scores, demand, tokens)
	s := serving{Layer: l, runner: runner, use: make([]slotUse, l.Slots())}
	for expert, uses := range demand {
		switch slot := l.slotOf[expert]; {
		case uses == 0:
		case slot == noSlot:
			s.missing = append(s.missing, ID(expert))
		default:
			s.use[slot] = claimed
			s.ready = append(s.ready, Placement{ID(expert), slot})
		}
	}
	slices.SortStableFunc(s.missing, l.byScore) // the most valuable are read last, and so stay

	defer l.drain()
	if err := s.startReads(); err != nil {
		return err
	}
	runner.Meanwhile(ctx)
	for len(s.ready) > 0 || len(s.missing) > 0 || l.reading > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := s.startReads(); err != nil {
			return err
		}
		if err := s.collectReads(); err != nil {
			return err
		}
		s.runWave()
	}
	return nil
}

func (l *Layer) byScore(a, b ID) int { return cmp.Compare(l.scores[a], l.scores[b]) }

func (s *serving) startReads() error {
	for len(s.missing) > 0 && s.reading < s.cache.depth {
		slot := s.victim()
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
		s.use[slot] = claimed
		s.startRead(Placement{s.missing[0], slot})
		s.missing = s.missing[1:]
	}
	return nil
}

// victim returns an empty slot, or else the unclaimed one whose expert scores lowest, or else noSlot.
func (s *serving) victim() Slot {
	best := noSlot
	for slot, expert := range s.expertIn {
		switch {
		case s.use[slot] == claimed:
		case expert == noExpert:
			return Slot(slot)
		case best == noSlot || s.byScore(expert, s.expertIn[best]) < 0:
			best = Slot(slot)
		}
	}
	return best
}

// collectReads takes the reads that have ended, and waits for one if there is nothing else to run.
func (s *serving) collectReads() error {
	for len(s.ready) == 0 || len(s.cache.ended) > 0 {
		placement, err := s.endRead()
		if err != nil {
			return err
		}
		s.ready = append(s.ready, placement)
	}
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
