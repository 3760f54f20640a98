package engine

import (
	"context"
	"fmt"
	"math"
	"slices"

	"sluice/engine/generate"
	"sluice/engine/internal/chat"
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

	pending  *pass     // cut short part of the way
	incoming []float32 // the activations that another machine has sent for the next pass
	// The states that do not append could not be trimmed to the tokens. They are empty until a checkpoint is restored.
	lacking bool

	owner     string // of what is saved
	unsaved   bool
	forgotten bool // the owner was deleted during a reply, so nothing more is saved

	replying bool
	progress func(generate.Progress) // may be nil

	textBytes int64 // what the current request's text takes of the budget, with outside and guideBytes
	outside   int64 // as last expected

	guide      *chat.Guide // nil unless the last request had constraints
	guideBytes int64       // its room, with that of a reply's constraint
}

// reading is a sequence whose last token's logits are wanted.
type reading struct {
	tokens []int32
	prompt int // this many are read in chunks, and the others one by one
	owner  string
	again  int // tokens before the last that must be read whatever is cached, since another machine lacks them

	uncached bool
	resumed  func(reused int) // called once, before any token is read; may be nil
}

// noFurtherThan returns the reading, to be resumed at a position or before it.
func (r reading) noFurtherThan(position int) reading {
	r.again = len(r.tokens) - 1 - position
	return r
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
	s.dropGuide()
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

// finishPass ends a pass that has been through every layer.
func (s *Session) finishPass(p *pass, wantLogits bool) (err error) {
	m := s.model
	defer p.free(m.backend)
	s.tokens, s.unsaved = append(s.tokens, p.tokens...), true
	if m.spent.passes++; !wantLogits {
		return nil
	}
	defer clock(&m.spent.logits)()
	m.backend.Scope(func() {
		logits := p.logits
		if logits == nil {
			logits = m.decoder.Logits(m.backend, p.hidden[len(p.hidden)-1])
		}
		err = m.backend.Read(logits, s.logits)
	})
	if err == nil && slices.ContainsFunc(s.logits, notFinite) {
		err = m.notANumber()
	}
	if err != nil {
		s.reset()
	}
	return err
}

func (m *Model) notANumber() error {
	return fmt.Errorf("model %s computed a value that is not a number. If it does on every backend, its weights or config "+
		"are wrong: import it again from a good copy. Otherwise this backend has a fault: choose another (--backend)", m.pack.Name)
}

func notFinite(value float32) bool { return math.Float32bits(value)&0x7f800000 == 0x7f800000 }
