package prefix

import (
	"context"
	"time"
)

// writer is the state of the goroutine that writes to the store. It leaves the processor to the model unless someone
// waits for it, or the parts that it has yet to write take half of the room.
type writer struct {
	jobs    []job // in order, so that an entry is written before it is touched or forgotten
	backlog int64 // bytes of the queued parts
	waiters int
	working bool
	writing *held // whose part the store is reading
	tired   bool  // the store has been used since it last rested
	closed  bool
	ended   chan struct{}
	stats   Stats
}

// job is a part to write, or else another change.
type job struct {
	entry  *held
	part   int
	owner  string
	change func(Store) error
}

// UseStore sets the store, which may be nil. What was queued for another is not written.
func (c *Cache) UseStore(store Store) {
	c.lock.Lock()
	defer c.lock.Unlock()
	if store == c.store {
		return
	}
	for c.jobs = nil; c.working; {
		c.changed.Wait()
	}
	c.store, c.jobs, c.tired = store, nil, false
	c.each(c.unstore)
}

// HasStore reports whether entries outlive the cache.
func (c *Cache) HasStore() bool { return c.currentStore() != nil }

func (c *Cache) currentStore() Store {
	c.lock.Lock()
	defer c.lock.Unlock()
	return c.store
}

func (c *Cache) note(err error) {
	if err != nil {
		c.lock.Lock()
		defer c.lock.Unlock()
		c.stats.Problem = err.Error()
	}
}

func (c *Cache) enqueue(h *held, part int, owner string) {
	h.parts[part].queued, c.backlog = true, c.backlog+PartBytes(len(h.parts[part].data))
	c.jobs = append(c.jobs, job{entry: h, part: part, owner: owner})
	c.changed.Broadcast()
}

func (c *Cache) dequeue(p *part) {
	if p.queued {
		p.queued, c.backlog = false, c.backlog-PartBytes(len(p.data))
	}
}

// unstore leaves an entry to memory alone.
func (c *Cache) unstore(h *held) {
	h.stored = false
	for i := range h.parts {
		c.dequeue(&h.parts[i])
	}
}

func (c *Cache) later(change func(Store) error) {
	if c.store != nil {
		c.jobs = append(c.jobs, job{change: change})
	}
}

// awaitWriter has the writer work, and returns once anything has changed.
func (c *Cache) awaitWriter(ctx context.Context) error {
	if ctx.Err() == nil {
		defer context.AfterFunc(ctx, func() {
			c.lock.Lock()
			defer c.lock.Unlock()
			c.changed.Broadcast()
		})()
		c.waiters++
		c.changed.Broadcast()
		c.changed.Wait()
		c.waiters--
	}
	return ctx.Err()
}

// Flush returns once everything is written, or has failed to be.
func (c *Cache) Flush(ctx context.Context) error {
	c.lock.Lock()
	defer c.lock.Unlock()
	for len(c.jobs) > 0 || c.working || c.tired {
		if len(c.jobs) == 0 && !c.working {
			c.later(nil)
		}
		if err := c.awaitWriter(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cache) write() {
	defer close(c.ended)
	c.lock.Lock()
	defer c.lock.Unlock()
	for !c.closed {
		if len(c.jobs) == 0 || c.waiters == 0 && c.backlog <= c.room/2 {
			c.changed.Wait()
			continue
		}
		next := c.jobs[0]
		c.jobs[0], c.jobs = job{}, c.jobs[1:]
		switch {
		case next.entry != nil:
			c.writePart(next)
		case next.change != nil:
			c.unlocked(next.change)
			c.tired = true
		default:
			c.unlocked(Store.Rest)
			c.tired = false
		}
		c.changed.Broadcast()
	}
}

func (c *Cache) writePart(j job) {
	h, p := j.entry, &j.entry.parts[j.part]
	if !p.queued {
		return
	}
	stored, rank := false, h.rank
	c.writing, c.tired = h, true
	c.unlocked(func(store Store) (err error) {
		if stored, err = store.Write(h.id, j.part, len(h.parts), rank, j.owner, p.data); err != nil || !stored {
			stored, _ = false, store.Drop(h.id) // its other parts are of no use
		}
		return err
	})
	if c.writing = nil; stored {
		c.stats.Written += int64(len(p.data))
		c.dequeue(p)
	} else {
		c.unstore(h)
	}
}

func (c *Cache) unlocked(work func(Store) error) {
	store, began := c.store, time.Now()
	c.working = true
	c.lock.Unlock()
	c.note(work(store))
	c.lock.Lock()
	c.working = false
	c.stats.Time += time.Since(began)
}
