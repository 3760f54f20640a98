package engine

import (
	"context"
	"errors"

	"sluice/engine/generate"
	"sluice/engine/internal/prefix"
)

// decodeLast is read for a sequence that is the session's and one more token.
func (s *Session) decodeLast(ctx context.Context, r reading) error {
	if s.mayStep(len(r.tokens)) {
		if err := s.step(ctx, r.tokens[len(r.tokens)-1]); !errors.Is(err, errOrders) {
			return err
		}
	}
	return s.read(ctx, r)
}

// mayStep reports whether the memory, as it is divided, suits decoding up to this many tokens. After a prompt it does
// not, since the prompt's working memory must go back to the slots.
func (s *Session) mayStep(tokens int) bool {
	m := s.model
	return !m.control.waiting.Load() && m.divided == m.allowance && m.active == s && m.need.pass <= 1 && tokens <= m.need.context &&
		s.pending == nil && !s.lacking && (!m.leads() || m.split.agreed)
}

// read leaves a sequence's logits. It reuses what the session or the cache holds, and starts over from whatever is left
// each time the model has new orders.
func (s *Session) read(ctx context.Context, r reading) error {
	m, isNew := s.model, r.prompt == len(r.tokens)
	return m.obeying(func() error {
		longest, err := s.resumeAll(ctx, r, isNew)
		if isNew = false; err != nil {
			return err
		}
		return m.control.untilShrunk(ctx, func(ctx context.Context) error {
			if r.resumed != nil {
				r.resumed(len(s.tokens))
				r.resumed = nil
			}
			if err := s.prefill(ctx, r, longest); err != nil {
				return err
			}
			return s.catchUp(ctx, r)
		})
	})
}

// resume takes the session as far into a reading as it can go without reading, and makes room for the rest: in passes of
// this many tokens, or with 0 of as many as is best. It returns that number.
func (s *Session) resume(ctx context.Context, r reading, isNew bool, longest int) (int, error) {
	m := s.model
	if isNew && r.uncached {
		s.putAway(ctx)
	}
	if s.rewind(ctx, r); isNew {
		s.owner, s.forgotten = r.owner, false
		m.saved.NextTurn()
	}
	route := s.planRoute(r)
	if unread := s.chunked(r) - route.end; longest == 0 && unread > 1 {
		longest = m.memory.passTokens(s.need(len(r.tokens), 0), unread)
	}
	longest = max(longest, 1)
	if err := s.makeRoom(ctx, len(r.tokens), longest); err != nil {
		return 0, err
	}
	return longest, m.control.untilShrunk(ctx, func(ctx context.Context) error { return s.follow(ctx, r, route) })
}

// chunked returns how many of a reading's tokens go through in chunks. Where that changes no bit, a reply that must be
// read again does too.
func (s *Session) chunked(r reading) int {
	if s.model.backend.ResumeTokens() == 1 {
		return max(r.prompt, len(r.tokens)-1)
	}
	return r.prompt
}

// prefill reads the rest of the chunked tokens, in passes of at most this length. Its progress counts a pass's tokens in
// proportion to its layers.
func (s *Session) prefill(ctx context.Context, r reading, longest int) error {
	m, chunk, first, last := s.model, s.model.backend.ChunkTokens(), len(s.tokens), s.chunked(r)
	if first >= last {
		return nil
	}
	checkpoints := s.planCheckpoints(r)
	for len(s.tokens) < last {
		// A pass ends where a chunk does, so that the chunks are the same whatever the budget.
		start, end := len(s.tokens), last
		if s.pending != nil {
			end = start + len(s.pending.tokens)
		} else if end-start > longest {
			end = (start + longest) / chunk * chunk
		}
		show := func(layers int) {
			s.show(generate.Progress{Stage: "reading", Done: int64(start - first + (end-start)*layers/m.layers), Total: int64(last - first)})
		}
		err := s.runPending(ctx, r.tokens[start:end], checkpoints, show)
		p, wantLogits := s.pending, end == len(r.tokens)
		if err == nil && m.leads() {
			err = s.prefillRound(ctx, p, wantLogits, show)
		}
		if err != nil {
			return err
		}
		s.pending = nil
		if err := s.finishPass(p, wantLogits); err != nil {
			return err
		}
		if len(p.tokens) > 1 {
			m.backend.ReleaseScratch() // the next pass's chunks may be of other sizes
		}
	}
	return nil
}

// runPending takes the pending pass, or else a new one of these tokens, through the rest of this machine's layers.
func (s *Session) runPending(ctx context.Context, tokens []int32, checkpoints []prefix.Entry, finished func(layers int)) error {
	if s.pending == nil {
		s.pending = s.newPass(tokens, checkpoints)
		for _, states := range s.states {
			s.pending.before = append(s.pending.before, states.Snapshot())
		}
	}
	for p := s.pending; p.layer < len(s.states); finished(p.layer) {
		if err := s.settleLayer(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

func (s *Session) show(progress generate.Progress) {
	if s.model.reportIfDue(); s.progress != nil {
		s.progress(progress)
	}
}

// settleLayer takes a prompt's pass through one more layer. A cancel undoes only that layer.
func (s *Session) settleLayer(ctx context.Context, p *pass) error {
	if s.model.control.waiting.Load() {
		return errOrders
	}
	err := s.runLayer(ctx, p)
	if err == nil {
		err = s.model.backend.Settle(p.hidden...)
	}
	switch {
	case err == nil:
	case errors.Is(err, ctx.Err()):
		s.states[p.layer].Restore(p.before[p.layer])
	default:
		s.reset()
	}
	return err
}

// catchUp reads the rest of a sequence one token at a time.
func (s *Session) catchUp(ctx context.Context, r reading) error {
	for _, token := range r.tokens[len(s.tokens):] {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := s.step(ctx, token); err != nil {
			return err
		}
	}
	return nil
}
