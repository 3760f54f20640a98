package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"sluice/engine/generate"
	"sluice/engine/internal/layers"
)

// Session is one timeline of tokens, and what the layers remember of it.
type Session struct {
	model  *Model
	states []layers.States // by block
	tokens []int32         // that every state has seen; those of the pending pass's finished layers have seen more
	prompt int             // where the last reading's prompt ended; any tokens after it were read one by one
	room   int             // tokens that the states have room for
	logits []float32

	pending *pass // cut short part of the way
	// The states that do not append could not be trimmed to the tokens. They are empty until a checkpoint is restored.
	lacking bool

	owner     string // of what is saved
	unsaved   bool
	forgotten bool // the owner was deleted during a reply, so nothing more is saved

	replying bool
	progress func(generate.Progress) // may be nil

	textBytes int64 // what the current request's text takes of the budget, with outside
	outside   int64 // as last expected
}

// reading is a sequence whose last token's logits are wanted.
type reading struct {
	tokens []int32
	prompt int // this many are read in chunks, and the others one by one
	owner  string

	uncached bool
	resumed  func(reused int) // called once, before any token is read; may be nil
}

// NewSession starts an empty session. The model's sessions share its budget.
func (m *Model) NewSession() *Session {
	s := &Session{model: m, logits: make([]float32, m.decoder.Vocab)}
	for _, block := range m.decoder.Blocks {
		s.states = append(s.states, block.NewStates(m.backend))
	}
	m.sessions[s] = struct{}{}
	return s
}

// Close frees the session.
func (s *Session) Close() {
	s.reset()
	for _, state := range s.states {
		state.Free()
	}
	if delete(s.model.sessions, s); s.model.active == s {
		s.model.active = nil
	}
}

// Logits returns the scores of the token that follows a sequence. They are valid until the session's next call.
// The session's last sequence and one more token is read as a reply is, and any other as a prompt.
// After a cancel, the same sequence resumes at the layer where it stopped.
func (s *Session) Logits(ctx context.Context, tokens []int32) ([]float32, error) {
	if err := s.model.checkTokens(tokens); err != nil {
		return nil, err
	}
	if known := len(tokens) - 1; known > 0 && known >= s.prompt && slices.Equal(s.tokens, tokens[:known]) {
		return s.logits, s.decodeLast(ctx, reading{tokens: tokens, prompt: s.prompt})
	}
	return s.logits, s.read(ctx, reading{tokens: tokens, prompt: len(tokens)})
}

// reset forgets everything, which is the only safe thing to do with states that a failed pass has written.
func (s *Session) reset() {
	s.abandon()
	for _, states := range s.states {
		for _, state := range states {
			state.Trim(0)
		}
	}
	s.tokens, s.lacking, s.unsaved = s.tokens[:0], false, false
}

func (s *Session) pendingTokens() int {
	if s.pending == nil {
		return 0
	}
	return len(s.pending.tokens)
}

// abandon undoes the pending pass.
func (s *Session) abandon() {
	if s.pending == nil {
		return
	}
	for i, states := range s.states {
		states.Restore(s.pending.before[i])
	}
	s.pending.free(s.model.backend)
	s.pending = nil
}

// decodeLast is read for a sequence that is the session's and one more token.
func (s *Session) decodeLast(ctx context.Context, r reading) error {
	m := s.model
	// After a prompt, its working memory goes back to the slots.
	if m.control.waiting.Load() || m.divided != m.allowance || m.active != s || m.need.pass > 1 || len(r.tokens) > m.need.context ||
		s.pending != nil || s.lacking {
		return s.read(ctx, r)
	}
	return s.step(r.tokens[len(r.tokens)-1])
}

// read leaves a sequence's logits. It reuses what the session or the cache holds, and starts over from whatever is left
// each time the model has new orders.
func (s *Session) read(ctx context.Context, r reading) error {
	m, isNew := s.model, r.prompt == len(r.tokens)
	return m.obeying(func() error {
		if isNew && r.uncached {
			s.putAway(ctx)
		}
		if s.rewind(ctx, r); isNew {
			s.owner, s.forgotten, isNew = r.owner, false, false
			m.saved.NextTurn()
		}
		route := s.planRoute(r)
		longest := 1
		if unread := s.chunked(r) - route.end; unread > 1 {
			longest = m.memory.passTokens(s.need(len(r.tokens), 0), unread)
		}
		if err := s.makeRoom(ctx, len(r.tokens), longest); err != nil {
			return err
		}
		return m.control.untilShrunk(ctx, func(ctx context.Context) error {
			if err := s.follow(ctx, r, route); err != nil {
				return err
			}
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
		start := len(s.tokens)
		if s.pending == nil {
			// A pass ends where a chunk does, so that the chunks are the same whatever the budget.
			end := last
			if end-start > longest {
				end = (start + longest) / chunk * chunk
			}
			s.pending = s.newPass(r.tokens[start:end], checkpoints)
			for _, states := range s.states {
				s.pending.before = append(s.pending.before, states.Snapshot())
			}
		}
		p := s.pending
		for p.layer < len(s.states) {
			if err := s.settleLayer(ctx, p); err != nil {
				return err
			}
			s.show(generate.Progress{
				Stage: "reading", Done: int64(start - first + len(p.tokens)*p.layer/len(s.states)), Total: int64(last - first),
			})
		}
		s.pending = nil
		if err := s.finishPass(p, start+len(p.tokens) == len(r.tokens)); err != nil {
			return err
		}
		if len(p.tokens) > 1 {
			m.backend.ReleaseScratch() // the next pass's chunks may be of other sizes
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
		if err := s.step(token); err != nil {
			return err
		}
	}
	return nil
}

// step reads one more token, for which there is room, and leaves the next one's logits. It is too short to be worth cancelling.
func (s *Session) step(token int32) error {
	m, p := s.model, s.newPass([]int32{token}, nil)
	reads := m.cache.Stats().Reads
	for p.layer < len(s.states) {
		if err := s.runLayer(context.Background(), p); err != nil {
			p.free(m.backend)
			s.reset()
			return err
		}
	}
	m.status.Choices += int64(m.choices())
	m.status.Misses += m.cache.Stats().Reads - reads
	m.reportIfDue()
	return s.finishPass(p, true)
}

// finishPass ends a pass that has been through every layer.
func (s *Session) finishPass(p *pass, wantLogits bool) (err error) {
	m := s.model
	defer p.free(m.backend)
	s.tokens, s.unsaved = append(s.tokens, p.tokens...), true
	if m.spent.passes++; !wantLogits {
		return nil
	}
	defer clock(&m.spent.logits)()
	m.backend.Scope(func() { err = m.backend.Read(m.decoder.Logits(m.backend, p.hidden[len(p.hidden)-1]), s.logits) })
	if err == nil && slices.ContainsFunc(s.logits, notFinite) {
		err = fmt.Errorf("model %s computed a value that is not a number. If it does on every backend, its weights or config "+
			"are wrong: import it again from a good copy. Otherwise this backend has a fault: choose another (--backend)", m.pack.Name)
	}
	if err != nil {
		s.reset()
	}
	return err
}

func notFinite(value float32) bool { return math.Float32bits(value)&0x7f800000 == 0x7f800000 }
