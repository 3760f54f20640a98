package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sluice/engine/generate"
	"sluice/engine/internal/ring"
	"sluice/engine/tensor"
)

// Split is a machine's place among several that each run a range of one model's layers, under a budget and a [Control]
// of their own. The first has the embedding, the head and the sessions, and its model is used like any other. Each of the
// others loads its model and then calls [Model.Follow].
//
// Every machine keeps and caches the states of its own layers. So before a reading they agree on a position from which all
// can go on, and agree again whenever one has lost its states. The bits are those of one machine.
type Split struct {
	ring  *ring.Ring
	hosts []string
	rank  int

	progress func(generate.Progress) // of the loading; may be nil

	plan         plan
	budgetTokens int   // the least of the other machines'
	requests     int64 // new prompts so far
	agreed       bool  // the other machines are where the active session is
	faulty       bool  // one of them has failed in a way that only loading again may mend, as with a damaged pack
}

// Range is the layers that a machine runs, counted from 0.
type Range struct {
	Host       string
	First, End int
}

// Join waits for the machines that are this one's neighbours among the hosts. They must all load the same pack.
func Join(ctx context.Context, connect tensor.Connector, hosts []string, rank int) (*Split, error) {
	return join(ctx, connect, hosts, rank, ring.Usual)
}

func join(ctx context.Context, connect tensor.Connector, hosts []string, rank int, pace ring.Pace) (*Split, error) {
	r, err := ring.Join(ctx, connect, rank == 0, pace)
	if err != nil && ctx.Err() == nil {
		err = fmt.Errorf("the machines of the split did not connect (%w): check that %s can reach each other's ports",
			err, strings.Join(hosts, ", "))
	}
	if err != nil {
		return nil, err
	}
	return &Split{ring: r, hosts: hosts, rank: rank}, nil
}

// Close leaves the split, which ends it for the other machines too.
func (s *Split) Close() { s.ring.Close() }

// Err says that the split has lost a machine, after which its model cannot answer again. Otherwise it returns nil.
func (s *Split) Err() error {
	cause := s.ring.Err()
	if cause == nil {
		return nil
	}
	others := slices.Delete(slices.Clone(s.hosts), s.rank, s.rank+1)
	return fmt.Errorf("the split has lost %s (%w): check that machine, its network and its `sluice split`, and ask again",
		strings.Join(others, " or "), cause)
}

// Lost is closed once Err is not nil.
func (s *Split) Lost() <-chan struct{} { return s.ring.Broken() }

// Ranges returns each machine's layers, once the model is loaded.
func (s *Split) Ranges() (ranges []Range) {
	for rank, host := range s.hosts {
		first, end := s.plan.rangeOf(rank)
		ranges = append(ranges, Range{host, first, end})
	}
	return ranges
}

// leads reports whether the model is the first part of a split, and follows whether it is another.
func (m *Model) leads() bool   { return m.split != nil && m.split.rank == 0 }
func (m *Model) follows() bool { return m.split != nil && m.split.rank > 0 }

// fullElsewhere is another machine's refusal of a context.
type fullElsewhere struct{ *generate.FullError }

func (e fullElsewhere) Unwrap() error { return e.FullError }

// call sends a message round, and returns the answer. If a machine wants all to resume anew, the error is errOrders.
func (s *Split) call(ctx context.Context, message []byte, reported func(ring.Report)) (*call, []float32, error) {
	if reported == nil {
		reported = func(ring.Report) {}
	}
	message, err := s.ring.Call(ctx, message, reported)
	if err != nil {
		return nil, nil, s.Err()
	}
	answer, values, err := decodeCall(message)
	if err != nil {
		return nil, nil, err
	}
	f := answer.Failure
	if f == nil {
		if answer.BudgetTokens > 0 {
			s.budgetTokens = answer.BudgetTokens
		}
		return answer, values, nil
	}
	s.agreed = false
	switch message := fmt.Sprintf("on %s, %s", s.hosts[f.Rank], f.Message); {
	case ctx.Err() != nil:
		return nil, nil, ctx.Err()
	case f.Again:
		return nil, nil, errOrders
	case f.Full != nil: // with no least budget, since raising this machine's would not help
		return nil, nil, fullElsewhere{&generate.FullError{Tokens: f.Full.Tokens, Limit: f.Full.Limit, Message: message}}
	default:
		s.faulty = true
		return nil, nil, errors.New(message)
	}
}

// tellOthers sends a call round that has no answer, if the model leads a split. Its loss shows at the next reading.
func (m *Model) tellOthers(ctx context.Context, c call) {
	if m.leads() && m.split.ring.Err() == nil {
		_, _, _ = m.split.call(ctx, c.message(), nil)
	}
}

// Connected reports whether every other machine of the model's split answers now, and has not failed. A whole model has none.
func (m *Model) Connected(ctx context.Context) bool {
	m.tellOthers(ctx, call{})
	return m.split == nil || m.split.Err() == nil && !m.split.faulty
}

// untilLost runs work that the loss of a machine ends, with that as its error unless it was cancelled.
func (m *Model) untilLost(ctx context.Context, work func(context.Context) error) error {
	if m.split == nil {
		return work(ctx)
	}
	inner, cancel := m.split.ring.UntilBroken(ctx)
	defer cancel()
	err := work(inner)
	if lost := m.split.Err(); err != nil && lost != nil {
		return cmp.Or(ctx.Err(), lost)
	}
	return err
}
