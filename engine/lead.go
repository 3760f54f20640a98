package engine

import (
	"cmp"
	"context"
	"errors"

	"sluice/engine/generate"
	"sluice/engine/internal/ring"
	"sluice/engine/tensor"
)

// resumeAll is resume for every machine of a split. One that cannot get as far as the others has them all go back.
func (s *Session) resumeAll(ctx context.Context, r reading, isNew bool) (longest int, err error) {
	m := s.model
	if !m.leads() {
		return s.resume(ctx, r, isNew, 0)
	}
	if m.split.agreed = false; isNew {
		m.split.requests++
	}
	for ; ; isNew = false {
		if longest, err = s.resume(ctx, r, isNew, 0); err != nil {
			return 0, err
		}
		asked := call{Resume: &resuming{
			Tokens: r.tokens, Prompt: r.prompt, Owner: s.owner, Uncached: r.uncached, Request: m.split.requests,
			At: len(s.tokens), Longest: s.orPending(longest),
		}}
		var answer *call
		err = m.control.untilShrunk(ctx, func(ctx context.Context) (err error) {
			answer, _, err = m.split.call(ctx, asked.message(), func(report ring.Report) { s.showPause(report) })
			return err
		})
		if err != nil {
			return 0, err
		}
		if at := answer.Resume.At; at < len(s.tokens) {
			r = r.noFurtherThan(at)
			continue
		}
		if longest = answer.Resume.Longest; s.pendingTokens() > longest {
			s.abandon()
		}
		m.split.agreed = true
		return longest, nil
	}
}

// orPending returns the longest pass that a resumed session has room for. One that it has begun is kept while it fits.
func (s *Session) orPending(longest int) int { return max(longest, s.pendingTokens()) }

// showPause reports whether another machine is waiting for memory.
func (s *Session) showPause(report ring.Report) bool {
	if report.Paused > 0 {
		s.show(generate.Progress{Stage: "waiting for memory on " + s.model.split.hosts[report.Paused]})
	}
	return report.Paused > 0
}

// sendRound takes a pass that has been through this machine's layers through the others'. If logits are wanted, the pass is
// left with their last row. After an error it is as it was.
func (s *Session) sendRound(ctx context.Context, p *pass, how passing, reported func(ring.Report)) error {
	m, ops := s.model, s.model.backend
	defer clock(&m.spent.layers)()
	defer m.releaseMessages(len(p.tokens))
	how.Start, how.Tokens = len(s.tokens), p.tokens
	message, values := (&call{Pass: &how}).encode(len(p.tokens) * m.decoder.Width())
	if err := readRows(ops, values, p.hidden...); err != nil {
		return &ownFailure{err}
	}
	_, last, err := m.split.call(ctx, message, reported)
	if err != nil || !how.Logits {
		return err
	}
	if len(last) != m.decoder.Width() {
		return errGarbled
	}
	freeAll(ops, p.hidden...)
	ops.Scope(func() { p.hidden = []tensor.Tensor{ops.Keep(ops.Upload(last, 1))} })
	return nil
}

// ownFailure is this machine's backend's, whose states are then not to be trusted.
type ownFailure struct{ error }

func (e *ownFailure) Unwrap() error { return e.error }

// readRows copies tensors into values, one after another.
func readRows(ops tensor.Ops, values []float32, tensors ...tensor.Tensor) (err error) {
	for _, x := range tensors {
		rows, cols := x.Shape()
		if ops.Scope(func() { err = ops.Read(x, values[:rows*cols]) }); err != nil {
			return err
		}
		values = values[rows*cols:]
	}
	return nil
}

// prefillRound is sendRound for the pending pass, which waits to be sent again if the others do not finish it.
func (s *Session) prefillRound(ctx context.Context, p *pass, wantLogits bool, finished func(layers int)) error {
	err := s.sendRound(ctx, p, passing{Logits: wantLogits}, func(report ring.Report) {
		if !s.showPause(report) && report.Layers > 0 {
			finished(int(report.Layers))
		}
	})
	if _, own := errors.AsType[*ownFailure](err); own {
		s.reset()
	}
	return err
}

// finishAfter is finishPass once a pass has been handed to another machine. If that failed elsewhere, this machine's
// states are sound, and keep the pass.
func (s *Session) finishAfter(p *pass, wantLogits bool, failed error) error {
	err := s.finishPass(p, wantLogits && failed == nil)
	if _, own := errors.AsType[*ownFailure](failed); own {
		s.reset()
	}
	return cmp.Or(failed, err)
}

// stepRound is sendRound for a reply's token. Stopping part of the way would leave the machines in different places, so
// it heeds a cancel only once it has taken long, and this machine's orders only while another waits for memory.
func (s *Session) stepRound(ctx context.Context, p *pass) error {
	waiting, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	err := s.sendRound(waiting, p, passing{Step: true, Logits: true}, func(report ring.Report) {
		if s.showPause(report) && s.model.control.waiting.Load() || ctx.Err() != nil {
			giveUp()
		}
	})
	if err != nil && errors.Is(err, waiting.Err()) {
		return cmp.Or(ctx.Err(), errOrders)
	}
	return err
}
