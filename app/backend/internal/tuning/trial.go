package tuning

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// trial is a [Trial] under way.
type trial struct {
	Trial
	search *Search
	tuned  Tuned
	skip   string

	difference *difference // nil until something is compared
	declared   bool        // the backend says that the value may change bits
	failure    error       // of a run with the value
}

func (s *Search) newTrial(value Value) *trial {
	t := &trial{Trial: Trial{Value: value.Name, Phases: []Timing{}}, search: s, tuned: s.kept, skip: value.Skip}
	value.Set(&t.tuned)
	return t
}

// standard runs a phase with the default, and keeps its outputs.
func (t *trial) standard(ctx context.Context, phase Phase) (*Sample, error) {
	sample, err := t.search.Sample(ctx, t.search.kept, phase)
	sample.Outputs = slices.Clone(sample.Outputs)
	return &sample, err
}

// check runs a phase with the value, and compares its outputs.
func (t *trial) check(ctx context.Context, phase Phase, want *Sample) (time.Duration, error) {
	got, err := t.search.Sample(ctx, t.tuned, phase)
	if err != nil {
		t.failure = err
		return 0, err
	}
	d := compare(got.Outputs, want.Outputs)
	if t.difference != nil {
		d = d.worst(*t.difference)
	}
	t.difference, t.declared = &d, got.Numerics != want.Numerics
	return got.Took, nil
}

// time runs each phase until it is decided, and to the end if the value is faster in any.
func (t *trial) time(ctx context.Context, phases []Phase) error {
	if t.skip != "" {
		return nil
	}
	for _, phase := range phases {
		timing := Timing{Name: phase}
		err := t.addRounds(ctx, &timing, (*Timing).decided)
		if timing.rounds() > 0 {
			t.Phases = append(t.Phases, timing)
		}
		if err != nil || timing.hopeless() {
			return err
		}
	}
	for i := range t.Phases {
		if t.fastest() != nil && !t.Phases[i].complete() {
			if err := t.addRounds(ctx, &t.Phases[i], (*Timing).complete); err != nil {
				return err
			}
		}
	}
	return nil
}

// addRounds warms each side up once, and then times them, with the first of each round alternating.
func (t *trial) addRounds(ctx context.Context, timing *Timing, enough func(*Timing) bool) error {
	want, err := t.standard(ctx, timing.Name)
	if err == nil {
		_, err = t.check(ctx, timing.Name, want)
	}
	for err == nil && !enough(timing) && !timing.hopeless() {
		var value time.Duration
		var standard Sample
		for side := 0; side < 2 && err == nil; side++ {
			if side == timing.rounds()%2 {
				standard, err = t.search.Sample(ctx, t.search.kept, timing.Name)
			} else {
				value, err = t.check(ctx, timing.Name, want)
			}
		}
		if err == nil {
			timing.add(value, standard.Took)
			t.search.advance(1)
		}
	}
	return err
}

// confirm compares the logits of the whole model, which has layers that no timed sample runs.
func (t *trial) confirm(ctx context.Context) (err error) {
	s := t.search
	if s.whole == nil {
		want, err := t.standard(ctx, Whole)
		if err != nil {
			return err
		}
		s.whole = want
	}
	_, err = t.check(ctx, Whole, s.whole)
	return err
}

// fastest returns the phase in which the value is faster by most, or nil.
func (t *trial) fastest() (best *Timing) {
	for i := range t.Phases {
		if timing := &t.Phases[i]; timing.faster() && (best == nil || timing.Speedup > best.Speedup) {
			best = timing
		}
	}
	return best
}

// gain ranks the values of one choice, and weighs the phases alike.
func (t *trial) gain() float64 {
	product := 1.0
	for _, timing := range t.Phases {
		product *= timing.Speedup
	}
	return product
}

// judgeAfter gives the verdict on some runs, or returns their error if the value is not to blame for it.
func (t *trial) judgeAfter(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, ErrNoRoom):
		t.skip = "The budget does not hold it."
	case err != nil && t.failure == nil:
		return err
	}
	if d := t.difference; d != nil {
		t.MaxAbs, t.RelativeRMSE, t.EqualFraction = finite(d.maxAbs), finite(d.relativeRMSE), new(d.equalFraction)
	}
	t.Verdict, t.Reason = t.verdict()
	return nil
}

func (t *trial) verdict() (Verdict, string) {
	switch {
	case t.skip != "":
		return Skipped, t.skip
	case t.failure != nil:
		return Wrong, fmt.Sprintf("It failed: %v.", t.failure)
	case t.difference.gross():
		return Wrong, "Its outputs differ by far more than rounding would explain."
	case !t.difference.exact() && !t.declared: // cached prefixes would pass for its own
		return Wrong, "Its outputs differ, where the backend promises the same bits."
	}
	for _, timing := range t.Phases {
		if timing.slower() {
			return Slower, fmt.Sprintf("It lost %d of %d rounds of %s.", timing.losses(1), timing.rounds(), timing.Name)
		}
	}
	best := t.fastest()
	if best == nil {
		return NoClearGain, "It is not faster beyond the noise."
	}
	won := fmt.Sprintf("It won %d of %d rounds of %s", rounds-best.losses(1), rounds, best.Name)
	switch {
	case !t.declared:
		return Faster, won + ", with the same bits."
	case t.search.Inexact:
		return Faster, won + ", and can change the last bits."
	}
	return NotExact, won + ", but can change the last bits."
}
