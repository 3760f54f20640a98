// Package experts decides which expert sits in which slot, and reads the missing ones. It does no tensor maths.
//
// Each layer has its own slots. One goroutine drives a [Cache] and its layers; only the reads run on others, and each
// writes to one slot that nothing else touches until it has ended. No read outlives the call that started it.
//
// Placement never changes an answer: every demanded expert is handed to the runner exactly once, whatever the number
// of slots, the policy, or the order in which reads end.
package experts

import (
	"fmt"
	"time"
)

// MaxReads is the most reads in flight at once: about the queue depth at which an SSD stops getting faster.
const MaxReads = 12

// ID numbers an expert within its layer.
type ID int

// Slot numbers a place for an expert within a layer.
type Slot int

// Source reads experts' records. It is called from many goroutines.
type Source interface {
	ReadExpert(layer, expert int, parts [][]byte) error
}

// Stats counts what a cache has done since it was made.
type Stats struct {
	Reads int64         // experts read
	Bytes int64         // of those experts
	Stall time.Duration // spent waiting for a read with nothing to compute
}

// Cache serves the experts of one model.
type Cache struct {
	policy   Policy
	depth    int // most reads in flight
	requests chan read
	ended    chan read
	stats    Stats
}

type read struct {
	layer     int
	placement Placement
	parts     [][]byte
	err       error
}

// New starts a cache, which must be closed.
func New(source Source, policy Policy) *Cache {
	c := &Cache{policy: policy, depth: MaxReads, requests: make(chan read, MaxReads), ended: make(chan read, MaxReads)}
	for range MaxReads {
		go func() {
			for r := range c.requests {
				r.err = source.ReadExpert(r.layer, int(r.placement.Expert), r.parts)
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

// Close ends the readers. The layers' memory is the caller's to free.
func (c *Cache) Close() { close(c.requests) }
