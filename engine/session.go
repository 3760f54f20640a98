package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"sluice/engine/internal/layers"
)

// replyLead is more tokens than any template puts after the last message to open a reply. The next turn's prompt may
// spell those differently, so the mark that it returns to lies before them.
const replyLead = 16

// Session is one timeline of tokens, and what the layers remember of it.
type Session struct {
	model  *Model
	states []layers.States // by block
	tokens []int32         // that every state has seen; those of the pending pass's finished layers have seen more
	room   int             // tokens that the states have room for
	logits []float32

	empty   mark  // of no tokens
	prompt  *mark // near the end of the last prompt, if the states cannot always be trimmed
	pending *pass // cancelled part of the way

	textBytes int64 // what the current request's text takes of the budget, with outside
	outside   int64 // as last expected
}

// mark is a point that a session can return to, even if its states cannot be trimmed.
type mark struct {
	tokens    int
	snapshots []layers.Snapshots // by block
}

// NewSession starts an empty session. The model's sessions share its budget.
func (m *Model) NewSession() *Session {
	s := &Session{model: m, logits: make([]float32, m.decoder.Vocab)}
	for _, block := range m.decoder.Blocks {
		s.states = append(s.states, block.NewStates(m.backend))
	}
	s.empty = s.mark()
	m.sessions[s] = struct{}{}
	return s
}

// Close frees the session.
func (s *Session) Close() {
	s.reset()
	s.empty.free()
	for _, state := range s.states {
		state.Free()
	}
	delete(s.model.sessions, s)
}

// Logits returns the scores of the token that follows a sequence. They are valid until the session's next call.
// After a cancel, the same sequence resumes at the layer where it stopped.
func (s *Session) Logits(ctx context.Context, tokens []int32) ([]float32, error) {
	if err := s.model.checkTokens(tokens); err != nil {
		return nil, err
	}
	s.reuse(tokens)
	return s.logits, s.prefill(ctx, tokens, func(int) {})
}

func (s *Session) mark() mark {
	m := mark{tokens: len(s.tokens)}
	for _, state := range s.states {
		m.snapshots = append(m.snapshots, state.Snapshot())
	}
	return m
}

func (m mark) free() {
	for _, snapshot := range m.snapshots {
		snapshot.Free()
	}
}

func (s *Session) restore(m mark) {
	for i, state := range s.states {
		state.Restore(m.snapshots[i])
	}
	s.tokens = s.tokens[:m.tokens]
}

func (s *Session) forgetPrompt() {
	if s.prompt != nil {
		s.prompt.free()
		s.prompt = nil
	}
}

// reset forgets everything, which is the only safe thing to do with states that a failed pass has written.
func (s *Session) reset() {
	s.abandon()
	s.forgetPrompt()
	s.restore(s.empty)
}

// abandon undoes the pending pass.
func (s *Session) abandon() {
	if s.pending != nil {
		s.restore(s.pending.before)
		s.pending.free(s.model.backend)
		s.pending = nil
	}
}

// reuse goes back to the longest prefix of the sequence that the session can continue from.
func (s *Session) reuse(sequence []int32) {
	shared := 0
	for shared < min(len(s.tokens), len(sequence)-1) && s.tokens[shared] == sequence[shared] {
		shared++ // the last token is always read again, for its logits
	}
	if shared == len(s.tokens) && s.pending != nil && hasPrefix(sequence[shared:], s.pending.tokens) {
		return
	}
	s.abandon()
	if s.prompt != nil && s.prompt.tokens > shared {
		s.forgetPrompt()
	}
	switch {
	case shared == len(s.tokens):
	case !slices.ContainsFunc(s.states, func(states layers.States) bool { return !states.Trim(shared) }):
		s.tokens = s.tokens[:shared]
	case s.prompt != nil:
		s.restore(*s.prompt)
	default:
		s.restore(s.empty)
	}
}

func hasPrefix(tokens, prefix []int32) bool {
	return len(tokens) >= len(prefix) && slices.Equal(tokens[:len(prefix)], prefix)
}

// prefill reads the rest of a sequence that starts with the session's tokens, and leaves its logits. It reports how
// many of the sequence's tokens are done, counting a pass's in proportion to its layers.
func (s *Session) prefill(ctx context.Context, sequence []int32, report func(done int)) error {
	m, chunk := s.model, s.model.backend.ChunkTokens()
	longest := m.memory.passTokens(s.need(len(sequence), 0), len(sequence)-len(s.tokens))
	if s.pending != nil {
		longest = max(longest, len(s.pending.tokens))
	}
	if err := s.makeRoom(ctx, len(sequence), longest); err != nil {
		return err
	}
	markAt := noMark
	if !m.decoder.Trims() {
		markAt = max(len(s.tokens), len(sequence)-replyLead)
	}
	for len(s.tokens) < len(sequence) {
		start := len(s.tokens)
		if s.pending == nil {
			// A pass ends where a chunk does, so that the chunks are the same whatever the budget.
			end := len(sequence)
			if end-start > longest {
				end = (start + longest) / chunk * chunk
			}
			if s.pending = s.newPass(sequence[start:end], markAt); s.pending.prompt != nil {
				s.forgetPrompt() // with before, that would be more than layers.HeldSnapshots
			}
			s.pending.before = s.mark()
		}
		p := s.pending
		for p.layer < len(s.states) {
			if err := s.settleLayer(ctx, p); err != nil {
				return err
			}
			report(start + len(p.tokens)*p.layer/len(s.states))
		}
		s.pending = nil
		if err := s.finishPass(p, start+len(p.tokens) == len(sequence)); err != nil {
			return err
		}
		if len(p.tokens) > 1 {
			m.backend.ReleaseScratch() // the next pass's chunks may be of other sizes
		}
	}
	return nil
}

// settleLayer takes a prompt's pass through one more layer. A cancel undoes only that layer.
func (s *Session) settleLayer(ctx context.Context, p *pass) error {
	err := s.runLayer(ctx, p)
	if err == nil {
		err = s.model.backend.Settle(p.hidden...)
	}
	switch {
	case err == nil:
	case errors.Is(err, ctx.Err()):
		s.states[p.layer].Restore(p.before.snapshots[p.layer])
	default:
		s.reset()
	}
	return err
}

// step reads one more token and leaves the next one's logits. It is too short to be worth cancelling.
func (s *Session) step(token int32) error {
	ctx := context.Background()
	if len(s.tokens) == s.room {
		if err := s.makeRoom(ctx, len(s.tokens)+1, 1); err != nil {
			return err
		}
	}
	p := s.newPass([]int32{token}, noMark)
	for p.layer < len(s.states) {
		if err := s.runLayer(ctx, p); err != nil {
			p.free(s.model.backend)
			s.reset()
			return err
		}
	}
	return s.finishPass(p, true)
}

// finishPass ends a pass that has been through every layer.
func (s *Session) finishPass(p *pass, wantLogits bool) (err error) {
	m := s.model
	defer p.free(m.backend)
	if s.tokens = append(s.tokens, p.tokens...); p.prompt != nil {
		s.prompt, p.prompt = p.prompt, nil
	}
	if !wantLogits {
		return nil
	}
	m.backend.Scope(func() { err = m.backend.Read(m.decoder.Logits(m.backend, p.hidden[len(p.hidden)-1]), s.logits) })
	if err == nil && slices.ContainsFunc(s.logits, notFinite) {
		err = fmt.Errorf("model %s computed a value that is not a number, so its weights or config are wrong: "+
			"import it again from a good copy", m.pack.Name)
	}
	if err != nil {
		s.reset()
	}
	return err
}

func notFinite(value float32) bool { return math.Float32bits(value)&0x7f800000 == 0x7f800000 }
