// Package experts decides which expert sits in which slot, and reads the missing ones. It does no tensor maths.
//
// Each layer has its own slots. One goroutine drives a [Cache] and its layers; only the reads run on others, and each
// writes to one slot that nothing else touches until it has ended. Only a read that follows a guess outlives the call
// that started it, and [Cache.EndPass] waits for those.
//
// Placement never changes an answer: every demanded expert is handed to the runner exactly once, whatever the number
// of slots, the policy, the guesses, or the order in which reads end.
package experts

import (
	"context"
	"fmt"
	"time"
)

// MaxReads is the most reads in flight at once: about the queue depth at which an SSD stops getting faster.
const MaxReads = 12

// unwantedPatience is how long a read that nobody needs may go on. Cutting one short costs its connection, so a
// server that works is given the time to finish, and only one that has stalled is not.
const unwantedPatience = 500 * time.Millisecond

// ID numbers an expert within its layer.
type ID int

// Slot numbers a place for an expert within a layer.
type Slot int

// Source reads experts' records. It is called from many goroutines.
type Source interface {
	ReadExpert(layer, expert int, parts [][]byte) error
}

// interruptible is a Source whose reads may wait for a network, and can be cut short.
type interruptible interface {
	ReadExpertContext(ctx context.Context, layer, expert int, parts [][]byte) error
}

// tiered is a Source with several places to read from, which counts how many of the tokens' choices each has served.
type tiered interface {
	// CountChosen follows the read of an expert for a single token that chose it, whether a miss or a guess began it.
	CountChosen(layer, expert int)
}

// Stats counts what a cache has done since it was made.
type Stats struct {
	Reads  int64         // of experts
	Misses int64         // the reads that no guess had started
	Bytes  int64         // of all the reads
	Stall  time.Duration // spent waiting for a read with nothing to compute

	Judged, Foreseen int64 // choices in layers that had a guess, and those that were in it
	GuessedBytes     int64 // read on a guess
	UsedBytes        int64 // of those, for experts that the token then chose
}

// Cache serves the experts of one model.
type Cache struct {
	policy  Policy
	depth   int // most reads in flight
	reading int // reads in flight, those in the queue included
	queue   *queue
	ended   chan read
	stats   Stats
	tiers   tiered // may be nil

	reads     context.Context // of those that start now
	interrupt context.CancelFunc

	guessing *Layer // whose guess has reads yet to start; may be nil
	trust    trust
}

// New starts a cache, which must be closed.
func New(source Source, policy Policy) *Cache {
	c := &Cache{policy: policy, depth: MaxReads, queue: newQueue(), ended: make(chan read, MaxReads)}
	c.reads, c.interrupt = context.WithCancel(context.Background())
	readExpert := func(_ context.Context, layer, expert int, parts [][]byte) error {
		return source.ReadExpert(layer, expert, parts)
	}
	if source, ok := source.(interruptible); ok {
		readExpert = source.ReadExpertContext
	}
	c.tiers, _ = source.(tiered)
	for range MaxReads {
		go func() {
			for r, open := c.queue.take(); open; r, open = c.queue.take() {
				r.err = readExpert(r.ctx, r.layer.index, int(r.placement.Expert), r.parts)
				c.queue.done(r)
				c.ended <- r
			}
		}()
	}
	return c
}

// SetDepth sets the most reads in flight, from 1 to MaxReads, which is the default.
func (c *Cache) SetDepth(reads int) error {
	if reads < 1 || reads > MaxReads {
		return fmt.Errorf("the read depth is %d: give from 1 to %d", reads, MaxReads)
	}
	c.depth = reads
	return nil
}

// Depth returns the most reads in flight.
func (c *Cache) Depth() int { return c.depth }

// Stats returns the counts so far.
func (c *Cache) Stats() Stats { return c.stats }

// EndPass follows every pass that made a guess, however it ended, before any layer is resized, emptied or freed.
// It waits for the reads in flight, or cuts them short. Whoever next needs a failed one will meet its error.
func (c *Cache) EndPass() {
	c.guessing = nil
	c.serve(nil, func(read) bool { return true })
	if c.reading == 0 {
		return
	}
	overdue := time.AfterFunc(unwantedPatience, c.interrupt)
	for c.reading > 0 {
		_, _ = c.endRead(context.Background())
	}
	if !overdue.Stop() {
		c.reads, c.interrupt = context.WithCancel(context.Background())
	}
}

// Close ends the readers. The layers' memory is the caller's to free.
func (c *Cache) Close() { c.queue.close() }

func (c *Cache) startRead(l *Layer, p Placement, guessed bool) {
	evicted := l.expertIn[p.Slot]
	l.vacate(p.Slot)
	l.arriving[p.Slot] = p.Expert
	c.reading++
	c.queue.add(read{ctx: c.reads, layer: l, placement: p, parts: l.memory.Parts(int(p.Slot)), guessed: guessed, evicted: evicted})
}

// serve gives a layer's reads their turn, and takes back the unwanted ones that have not begun, with their evictions.
func (c *Cache) serve(l *Layer, unwanted func(read) bool) {
	for _, r := range c.queue.serve(l, unwanted) {
		owner, slot := r.layer, r.placement.Slot
		c.reading--
		owner.memory.Abandon(int(slot))
		if owner.arriving[slot] = noExpert; r.evicted != noExpert {
			owner.expertIn[slot], owner.slotOf[r.evicted] = r.evicted, slot
		}
	}
}

// endRead waits for any layer's read to end, and installs its expert. A failed read leaves its slot empty.
// The error is the context's, and then no read has ended.
func (c *Cache) endRead(ctx context.Context) (r read, err error) {
	began := time.Now()
	select {
	case r = <-c.ended:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if c.stats.Stall += time.Since(began); err != nil {
		return r, err
	}
	l, p := r.layer, r.placement
	c.reading--
	l.memory.Install(int(p.Slot))
	if l.arriving[p.Slot] = noExpert; r.err != nil {
		return r, nil
	}
	l.expertIn[p.Slot], l.slotOf[p.Expert] = p.Expert, p.Slot
	l.recordBytes = 0
	for _, part := range r.parts {
		l.recordBytes += int64(len(part))
	}
	c.stats.Reads, c.stats.Bytes = c.stats.Reads+1, c.stats.Bytes+l.recordBytes
	if r.guessed {
		c.stats.GuessedBytes += l.recordBytes
	}
	return r, nil
}
