package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"sluice/engine/internal/prefix"
)

// PrefixStore keeps cached prefixes between runs. history/prefixes has one.
type PrefixStore = prefix.Store

// Allowance is the memory that a model may hold. The sizes are bytes.
type Allowance struct {
	// Budget is the user's: what does not fit in it is refused. 0 leaves it as it is.
	Budget int64
	// Limit is what the machine can spare now, or 0 for the whole budget. To keep within it the model gives up its saved
	// states, then its slots, and then pauses until the limit rises.
	Limit int64
	// Unload has the model save its sessions and free them with all its weights. A reply waits, and goes on afterwards.
	Unload bool
}

// Control lets other goroutines direct a model, from its loading on. No method waits. The model acts between two tokens,
// within a layer of a prompt, or in [Model.Idle]. The zero value is ready.
type Control struct {
	waiting atomic.Bool // there are orders that the model has not taken

	lock      sync.Mutex // guards the fields below
	allowance Allowance
	errands   []func(*Model)
	wake      context.CancelCauseFunc // ends the model's wait
	interrupt context.CancelCauseFunc // ends its work, if it must shrink
}

// errOrders ends work or a wait because there are new orders. What was finished is kept, and the model plans again.
var errOrders = errors.New("the model has new orders")

// Allow replaces the allowance.
func (c *Control) Allow(a Allowance) {
	c.lock.Lock()
	defer c.lock.Unlock()
	was := c.allowance
	if a.Budget == 0 {
		a.Budget = was.Budget
	}
	if a == was {
		return
	}
	c.allowance = a
	if c.announce(); c.interrupt != nil && (a.Unload || a.most() < was.most()) {
		c.interrupt(errOrders)
	}
}

// most returns the lower of the budget and the limit.
func (a Allowance) most() int64 {
	if a.Limit > 0 {
		return min(a.Budget, a.Limit)
	}
	return a.Budget
}

// UseStore sets where prefixes are kept between runs; nil keeps them in memory alone.
func (c *Control) UseStore(store PrefixStore) { c.send(func(m *Model) { m.saved.UseStore(store) }) }

// Forget deletes the states that only this conversation used, in memory and in the store.
func (c *Control) Forget(conversation string) { c.send(func(m *Model) { m.forget(conversation) }) }

// ForgetAll deletes every state, in memory and in the store.
func (c *Control) ForgetAll() { c.send((*Model).forgetAll) }

func (c *Control) send(errand func(*Model)) {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.errands = append(c.errands, errand)
	c.announce()
}

func (c *Control) announce() {
	if c.waiting.Store(true); c.wake != nil {
		c.wake(errOrders)
	}
}

// take returns the orders. budget stands in if none has been set.
func (c *Control) take(budget int64) (Allowance, []func(*Model)) {
	c.lock.Lock()
	defer c.lock.Unlock()
	if c.allowance.Budget == 0 {
		c.allowance.Budget = budget
	}
	errands := c.errands
	c.errands = nil
	c.waiting.Store(false)
	return c.allowance, errands
}

// during runs work with a context that the hook may cancel, and then returns errOrders. So it does at once if orders wait.
func (c *Control) during(ctx context.Context, hook *context.CancelCauseFunc, work func(context.Context) error) error {
	inner, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	set := func(to context.CancelCauseFunc) {
		c.lock.Lock()
		defer c.lock.Unlock()
		*hook = to
	}
	set(cancel)
	defer set(nil)
	if c.waiting.Load() {
		return errOrders
	}
	err := work(inner)
	if inner.Err() != nil && errors.Is(err, inner.Err()) {
		return cmp.Or(ctx.Err(), errOrders)
	}
	return err
}

// untilShrunk runs work that a smaller allowance cuts short.
func (c *Control) untilShrunk(ctx context.Context, work func(context.Context) error) error {
	return c.during(ctx, &c.interrupt, work)
}

// untilOrders runs work that any order cuts short.
func (c *Control) untilOrders(ctx context.Context, work func(context.Context) error) error {
	return c.during(ctx, &c.wake, work)
}
