package engine

import "context"

const (
	// roomStep is how many tokens of KV are reserved at a time.
	roomStep = 256
	// Slots grow back only by at least one part in growthShare, because resizing a pool on MLX empties it.
	growthShare = 16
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

// makeRoom divides the budget anew, for a context and passes of these many tokens. Whatever shrinks does so before
// anything grows.
func (s *Session) makeRoom(ctx context.Context, tokens, pass int) error {
	m, n := s.model, s.need(tokens, pass)
	wanted, err := m.memory.slotsFor(n)
	if err != nil {
		return err
	}
	defer m.reportDivision(m.memory.dense)
	resize := func(when func(now, wanted int) bool) error {
		for i, stored := range m.pack.Experts {
			if layer := m.routed[stored.Layer].slots; when(layer.Slots(), wanted[i]) {
				if err := layer.Resize(ctx, wanted[i]); err != nil {
					return err
				}
			}
		}
		return nil
	}
	m.backend.ReleaseScratch()
	if err := resize(func(now, wanted int) bool { return wanted < now }); err != nil {
		return err
	}
	s.room = max(s.room, n.context) // some states may hold either, if one fails
	for _, state := range s.states {
		if err := state.Reserve(n.context); err != nil {
			s.reset()
			return err
		}
	}
	s.room = n.context

	slots, all := m.Slots()
	total := 0
	for _, count := range wanted {
		total += count
	}
	worthGrowing := total == all || (total-slots)*growthShare >= slots
	return resize(func(now, _ int) bool { return worthGrowing || now == 0 })
}
