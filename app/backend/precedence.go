package backend

import (
	"context"
	"errors"
	"sync"

	"sluice/engine/generate"
)

// precedence lets the person at the machine go before guests. The zero value has neither.
type precedence struct {
	lock   sync.Mutex
	first  int                // callers that go first, waiting or at work
	gone   context.Context    // ends when they have all finished
	leave  context.CancelFunc // ends gone
	guests map[context.Context]context.CancelCauseFunc
}

// goFirst suspends the guests, and holds them back until its result is called.
func (p *precedence) goFirst() (done func()) {
	p.lock.Lock()
	defer p.lock.Unlock()
	if p.first++; p.first == 1 {
		p.gone, p.leave = context.WithCancel(context.Background())
	}
	for _, suspend := range p.guests {
		suspend(generate.ErrSuspended)
	}
	return func() {
		p.lock.Lock()
		defer p.lock.Unlock()
		if p.first--; p.first == 0 {
			p.leave()
		}
	}
}

// asGuest runs work when nobody goes first, and again each time that it was cancelled for one who does.
func (p *precedence) asGuest(ctx context.Context, work func(context.Context) error) error {
	for {
		stay, suspend := context.WithCancelCause(ctx)
		err := p.admit(stay, suspend)
		if err == nil {
			err = work(stay)
		}
		p.lock.Lock()
		delete(p.guests, stay)
		p.lock.Unlock()
		suspended := errors.Is(context.Cause(stay), generate.ErrSuspended)
		if suspend(nil); !suspended || !errors.Is(err, context.Canceled) {
			return err
		}
	}
}

func (p *precedence) admit(stay context.Context, suspend context.CancelCauseFunc) error {
	p.lock.Lock()
	for p.first > 0 {
		gone := p.gone
		p.lock.Unlock()
		select {
		case <-gone.Done():
		case <-stay.Done():
			return stay.Err()
		}
		p.lock.Lock()
	}
	defer p.lock.Unlock()
	if p.guests == nil {
		p.guests = map[context.Context]context.CancelCauseFunc{}
	}
	p.guests[stay] = suspend
	return nil
}
