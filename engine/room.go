package engine

import (
	"context"
	"time"
)

const (
	// roomStep is how many tokens of KV are reserved at a time.
	roomStep = 256
	// Slots grow back only by at least one part in growthShare, because resizing a pool on MLX empties it.
	growthShare = 16
	// sheddingPatience is how long the guard's limit waits for saved states to be written, before they are lost.
	sheddingPatience = 250 * time.Millisecond
)

// need describes a context and a pass of this session, beside what the model's other sessions hold.
func (s *Session) need(tokens, pass int) need {
	n := need{context: (tokens + roomStep - 1) / roomStep * roomStep, pass: pass, other: s.textBytes}
	for other := range s.model.sessions {
		if other == s {
			continue
		}
		n.other += s.model.memory.stateBytes(other.room)
		if other.pending != nil {
			n.other += s.model.memory.scratchBytes(need{context: other.room, pass: len(other.pending.tokens)})
		}
	}
	return n
}

// checkBudget refuses a context that the budget could not read from its start, as it must if the guard takes it away.
// So what is refused does not depend on what is cached.
func (s *Session) checkBudget(tokens int) error {
	memory := &s.model.memory
	if least := memory.least(s.need(tokens, min(tokens, memory.chunkTokens))); least.sum() > memory.budget {
		return least
	}
	return nil
}

// makeRoom divides the memory anew, for a context and passes of these many tokens. If the guard's limit does not hold
// them it waits for new orders.
func (s *Session) makeRoom(ctx context.Context, tokens, pass int) error {
	m, n := s.model, s.need(tokens, pass)
	if s.pendingTokens() > pass {
		if longer := s.need(tokens, s.pendingTokens()); m.memory.least(longer).sum() <= m.memory.most {
			n = longer
		} else {
			s.abandon()
		}
	}
	if err := s.checkBudget(tokens); err != nil {
		return err
	}
	if m.active = s; !m.mayRun(n) {
		return s.pause(ctx, n)
	}
	return m.divide(ctx, n)
}

func (s *Session) reserve(tokens int) error {
	s.room = max(s.room, tokens) // some states may hold either, if one fails
	for _, state := range s.states {
		if err := state.Reserve(tokens); err != nil {
			s.reset()
			return err
		}
	}
	s.room = tokens
	return nil
}

// divide gives each part its share, for a need that the model may run. Whatever shrinks does so before anything grows:
// saved states first, then slots. The KV is the active session's, if there is one.
func (m *Model) divide(ctx context.Context, n need) error {
	defer m.report()
	squeezed := m.memory.most < m.status.Most
	m.need, m.divided, m.status.Most, m.status.Phase = n, Allowance{}, m.memory.most, Running
	s, wanted := m.active, m.memory.slotsFor(n)
	tokens, savedRoom := n.context, m.memory.savedRoom(n, wanted)
	if s != nil && s.room > tokens {
		// KV that nothing else wants is kept, since restoring into new memory takes many times as long.
		least, _ := m.memory.shapes.least(tokens)
		if left := savedRoom - m.memory.stateBytes(s.room) + m.memory.stateBytes(tokens); left >= least+m.saved.Stats().Held {
			tokens, savedRoom = s.room, left
		}
	}
	return m.control.untilShrunk(ctx, func(ctx context.Context) error {
		m.shedSaved(ctx, savedRoom, squeezed)
		m.backend.ReleaseScratch()
		if err := m.resize(ctx, wanted, func(now, wanted int) bool { return wanted < now }); err != nil {
			return err
		}
		if err := m.loadDense(ctx); err != nil {
			return err
		}
		if s != nil {
			if err := s.reserve(tokens); err != nil {
				return err
			}
		}
		slots, all := m.Slots()
		total := 0
		for _, count := range wanted {
			total += count
		}
		worthGrowing := total == all || (total-slots)*growthShare >= slots
		if err := m.resize(ctx, wanted, func(now, _ int) bool { return worthGrowing || now == 0 }); err != nil {
			return err
		}
		m.backend.ReleaseScratch()
		m.divided = m.allowance
		return nil
	})
}

// shedSaved sets the room of the saved states. Others need the memory if it is urgent.
func (m *Model) shedSaved(ctx context.Context, room int64, urgent bool) {
	if urgent {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, sheddingPatience)
		defer cancel()
	}
	m.saved.SetRoom(ctx, room)
}

// resize gives the layers that pass a test their slots, which are in the order of the pack's expert layers.
func (m *Model) resize(ctx context.Context, slots []int, when func(now, wanted int) bool) error {
	for i, stored := range m.expertLayers {
		if layer := m.routed[stored.Layer].slots; when(layer.Slots(), slots[i]) {
			if err := layer.Resize(ctx, slots[i]); err != nil {
				return err
			}
			if m.status.loading != nil {
				m.report()
			}
		}
	}
	return nil
}
