package engine

import (
	"context"
	"errors"
	"time"

	"sluice/engine/tensor"
	"sluice/experts"
)

// stallGrace is how long a cancelled token may still wait for remote experts.
const stallGrace = 500 * time.Millisecond

// step reads one more token, for which there is room, and leaves the next one's logits. A cancel would cost the states that
// cannot be trimmed, so it ends only a wait that may be long: for a network, or for another machine.
func (s *Session) step(ctx context.Context, token int32) error {
	return s.stepThen(ctx, token, func(p *pass) (err error) {
		if s.model.leads() {
			err = s.stepRound(ctx, p)
		}
		return s.finishAfter(p, true, err)
	})
}

// stepThen takes one token through this machine's layers, and leaves its pass to finish.
func (s *Session) stepThen(ctx context.Context, token int32, finish func(*pass) error) error {
	m, p := s.model, s.newPass([]int32{token}, nil)
	began, misses := time.Now(), m.cache.Stats().Misses

	// A token either runs ahead, since it expects its experts to be there, or guesses which are not.
	lazy, isLazy := m.backend.(tensor.Lazy)
	reach, streams := 0, m.nextStreamed(-1) >= 0
	if isLazy && streams {
		reach = s.reach(lazy)
	}
	if p.guessing = streams && reach == 0 && m.ahead.guessing(); p.guessing {
		m.spent.guessedTokens++
	}

	stalled, release := m.afterGrace(ctx)
	defer release()

	var err error
	for err == nil && p.layer < len(s.states) {
		stopped := true
		if reach > 0 {
			stopped, err = s.runAhead(lazy, p, reach)
		}
		if err == nil && stopped {
			err = s.runLayer(stalled, p)
		}
	}
	if err != nil {
		m.cache.EndPass()
		if p.free(m.backend); errors.Is(err, stalled.Err()) {
			s.trim(len(s.tokens))
			return ctx.Err()
		}
		s.reset()
		return err
	}
	err = finish(p)
	stop := clock(&m.spent.layers)
	stopServing := clock(&m.spent.serving)
	m.cache.EndPass() // after the head, which the last wrong guesses overlap
	stopServing()
	stop()
	if streams && reach == 0 && m.ahead.predictor == experts.Auto {
		m.ahead.race.Record(time.Since(began))
	}
	m.countStep(m.cache.Stats().Misses - misses)
	return err
}

// afterGrace returns a context that ends a while after this one if the pack is remote, and otherwise never.
func (m *Model) afterGrace(ctx context.Context) (later context.Context, release func()) {
	if m.pack.Remote == nil {
		return context.Background(), func() {}
	}
	later, cancel := context.WithCancel(context.Background())
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(stallGrace, cancel) })
	return later, func() { stop(); cancel() }
}

func (m *Model) countStep(misses int64) {
	m.status.Choices += int64(m.choices())
	m.status.Misses += misses
	m.reportIfDue()
}
