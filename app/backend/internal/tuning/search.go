package tuning

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// Phase is a kind of work to sample.
type Phase string

// The phases. A cold one starts with empty slots, and so reads each expert that it uses.
const (
	Decode      Phase = "decode"
	Prefill     Phase = "prefill"
	ColdDecode  Phase = "cold decode"
	ColdPrefill Phase = "cold prefill"
	Whole       Phase = "whole model" // which is only compared
)

// Sample is one run of a phase.
type Sample struct {
	Took     time.Duration
	Outputs  []float32 // valid until the next run
	Numerics string    // the backend's name for all that decides its bits
}

// Sampler runs a phase with some values in place.
type Sampler func(context.Context, Tuned, Phase) (Sample, error)

// ErrNoRoom marks a sampler's refusal of values that the budget does not hold.
var ErrNoRoom = errors.New("no room")

// Offer is a choice to be tried.
type Offer struct {
	Name   string
	Phases []Phase // that it can affect
	Values []Value // the default first
	Absent string  // why there is no such choice here, if there are fewer than two values
}

// Value is one way to make a choice.
type Value struct {
	Name string
	Set  func(*Tuned)
	Skip string // why it cannot be timed, if so
}

// Search tries every value of every offer.
type Search struct {
	Sample   Sampler
	Inexact  bool                  // keep even a value that changes the last bits
	Progress func(done, total int) // may be nil

	kept        Tuned
	whole       *Sample // with those; nil until it is needed
	done, total int
}

// Run returns the values to keep, and the record of each choice.
func (s *Search) Run(ctx context.Context, offers []Offer) (Tuned, []Choice, error) {
	for _, offer := range offers {
		s.total += max(len(offer.Values)-1, 0) * len(offer.Phases) * rounds
	}
	s.advance(0)
	var choices []Choice
	for _, offer := range offers {
		choice, err := s.choose(ctx, offer)
		if err != nil {
			return Tuned{}, nil, err
		}
		choices = append(choices, choice)
	}
	return s.kept, choices, nil
}

func (s *Search) advance(steps int) {
	if s.done += steps; s.Progress != nil {
		s.Progress(s.done, s.total)
	}
}

// choose keeps the fastest value of an offer that passes, on the whole model too.
func (s *Search) choose(ctx context.Context, offer Offer) (Choice, error) {
	choice := Choice{Name: offer.Name, Trials: []Trial{}}
	if len(offer.Values) < 2 {
		choice.Absent = offer.Absent
		return choice, nil
	}
	choice.Default, choice.Kept = offer.Values[0].Name, offer.Values[0].Name
	var trials []*trial
	for _, value := range offer.Values[1:] {
		t, end := s.newTrial(value), s.done+len(offer.Phases)*rounds
		if err := t.judgeAfter(ctx, t.time(ctx, offer.Phases)); err != nil {
			return choice, err
		}
		trials = append(trials, t)
		s.advance(end - s.done)
	}
	for _, t := range slices.SortedStableFunc(slices.Values(trials), func(a, b *trial) int { return cmp.Compare(b.gain(), a.gain()) }) {
		if t.Verdict != Faster {
			continue
		}
		if err := t.judgeAfter(ctx, t.confirm(ctx)); err != nil {
			return choice, err
		}
		if t.Verdict == Faster {
			t.Verdict, choice.Kept, s.kept, s.whole = Kept, t.Value, t.tuned, nil
			break
		}
	}
	for _, t := range trials {
		choice.Trials = append(choice.Trials, t.Trial)
	}
	return choice, nil
}
