package engine

import (
	"context"
	"errors"
	"time"

	"sluice/engine/generate"
)

// savingDelay lets a request that follows a reply at once find the processor free.
const savingDelay = 200 * time.Millisecond

func (m *Model) takeOrders() {
	var errands []func(*Model)
	m.allowance, errands = m.control.take(m.memory.budget)
	m.memory.budget, m.memory.most = m.allowance.Budget, m.allowance.most()
	for _, errand := range errands {
		errand(m)
	}
}

// obeying takes the model's orders and runs work, again and again while new ones cut it short.
func (m *Model) obeying(work func() error) error {
	for {
		m.takeOrders()
		if err := work(); !errors.Is(err, errOrders) {
			return err
		}
	}
}

func (m *Model) mayRun(n need) bool {
	return !m.allowance.Unload && m.memory.least(n).sum() <= m.memory.most
}

// giveWay frees all that the model can do without while it waits to run a need. Told to unload, it frees the rest too,
// the weights first: they cost nothing to drop, while the sessions must be saved.
func (m *Model) giveWay(ctx context.Context, n need) error {
	defer m.report()
	m.need, m.divided, m.status.Most = n, Allowance{}, m.memory.most
	m.shedSaved(ctx, 0, true)
	if s := m.active; s != nil && s.room > n.context {
		if err := s.reserve(n.context); err != nil {
			return err
		}
	}
	if err := m.resize(ctx, m.memory.evenSlots(0), func(now, _ int) bool { return now > 0 }); err != nil {
		return err
	}
	if m.backend.ReleaseScratch(); m.status.Phase == Running {
		m.status.Phase = Paused
	}
	if !m.allowance.Unload {
		return nil
	}
	for s := range m.sessions {
		s.abandon()
	}
	m.freeDense()
	m.backend.ReleaseScratch()
	if err := m.saveAll(ctx); ctx.Err() != nil { // what could not be saved is read again
		return err
	}
	m.saved.SetRoom(ctx, 0)
	for s := range m.sessions {
		s.reset()
		if err := s.reserve(0); err != nil {
			return err
		}
	}
	m.backend.ReleaseScratch()
	m.status.Phase = Unloaded
	return nil
}

// pause gives way, and returns errOrders once there are new ones.
func (s *Session) pause(ctx context.Context, n need) error {
	m := s.model
	s.show(generate.Progress{Stage: "paused", Done: m.memory.most, Total: m.memory.least(n).sum()})
	if err := m.giveWay(ctx, n); err != nil {
		return err
	}
	return m.control.untilOrders(ctx, func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	})
}

// Idle obeys the model's [Control] and saves its sessions, until the context ends. Saving is left to this time so that
// it never slows a reply.
func (m *Model) Idle(ctx context.Context) error {
	err := m.obeying(func() error {
		if m.divided != m.allowance {
			if err := m.divideIdle(ctx); err != nil {
				return err
			}
		}
		m.report()
		return m.control.untilOrders(ctx, func(ctx context.Context) error {
			select {
			case <-time.After(savingDelay):
			case <-ctx.Done():
			}
			if err := m.saveIdle(ctx); err != nil {
				return err
			}
			<-ctx.Done()
			return ctx.Err()
		})
	})
	if errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

// divideIdle keeps what the last request needed, as far as the allowance holds it. An unloaded model waits for the next.
func (m *Model) divideIdle(ctx context.Context) error {
	n, held := m.need, leastContext
	for s := range m.sessions {
		held = max(held, s.room)
	}
	n.context = min(n.context, held) // a request that was cancelled in a pause never took its room
	if m.memory.least(n).sum() > m.memory.most {
		for s := range m.sessions {
			s.abandon()
		}
		n.pass = 1
	}
	if m.memory.least(n).sum() > m.memory.budget {
		for s := range m.sessions {
			s.putAway(ctx)
			if err := s.reserve(0); err != nil {
				return err
			}
		}
		n = m.memory.fresh(leastContext, 0)
	}
	if !m.mayRun(n) || m.status.Phase == Unloaded {
		return m.giveWay(ctx, n)
	}
	return m.divide(ctx, n)
}

func (m *Model) saveIdle(ctx context.Context) error {
	defer m.report()
	if m.status.Phase == Paused { // with no room to pass through
		return m.saveAll(ctx)
	}
	for s := range m.sessions {
		if !s.unsaved {
			continue
		}
		if err := s.save(ctx, saving{copies: true}); err != nil {
			return err
		}
		s.unsaved = false
	}
	return m.saved.Flush(ctx)
}
