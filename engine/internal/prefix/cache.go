package prefix

import (
	"context"
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"sluice/engine/tensor"
)

// maxHeld bounds the bookkeeping, which the room does not count.
const maxHeld = 2048

// Cache is the entries in memory, which are also the queue of what is yet to be written to the store.
//
// One goroutine calls its methods, and only that one maps or frees a part. The writer only reads parts and changes flags.
type Cache struct {
	turn       int64
	unreadable map[string]bool // ids that failed in this turn, in case the store cannot drop them

	lock    sync.Mutex // guards the fields below
	changed *sync.Cond
	store   Store
	groups  map[string]map[string]*held // by group and id
	count   int
	room    int64
	bytes   int64
	writer
}

// held is an entry that has some of its parts in memory.
type held struct {
	id     string
	rank   int64
	owners map[string]bool
	parts  []part
	added  int  // parts that have been put
	stored bool // each part has gone to the store or is queued for it, so that it can be evicted alone
}

type part struct {
	data   []byte // nil if it is not in memory
	queued bool
}

func (h *held) whole() bool {
	return !slices.ContainsFunc(h.parts, func(p part) bool { return p.data == nil })
}

func (h *held) empty() bool {
	return !slices.ContainsFunc(h.parts, func(p part) bool { return p.data != nil })
}

func (h *held) unwritten() bool {
	return slices.ContainsFunc(h.parts, func(p part) bool { return p.queued })
}

// worth is the rank with checkpoints above spans: a session still has its own spans, but not its earlier checkpoints.
func (h *held) worth() int64 { return h.rank ^ spanBit }

// Stats counts what a cache holds, and has written since it was made.
type Stats struct {
	Held, Written int64         // bytes
	Time          time.Duration // of copying and writing
	Problem       string        // the store's last failure
}

// New starts a cache with no room and no store. It must be closed.
func New() *Cache {
	c := &Cache{groups: map[string]map[string]*held{}, unreadable: map[string]bool{}}
	c.changed, c.ended = sync.NewCond(&c.lock), make(chan struct{})
	go c.write()
	return c
}

// Stats returns the counts so far.
func (c *Cache) Stats() Stats {
	c.lock.Lock()
	defer c.lock.Unlock()
	stats := c.stats
	stats.Held = c.bytes
	return stats
}

// NextTurn ranks what is put or used from now on above everything so far.
func (c *Cache) NextTurn() {
	if store := c.currentStore(); store != nil {
		top, err := store.TopRank()
		c.turn = max(c.turn, top>>turnShift)
		c.note(err)
	}
	c.turn++
	clear(c.unreadable)

	c.lock.Lock()
	defer c.lock.Unlock()
	c.each(func(h *held) {
		if h.empty() && h.rank>>turnShift < c.turn-1 { // begun by a pass that was never resumed
			c.drop(h)
		}
	})
}

// PartBytes returns the room that a part of this size takes.
func PartBytes(size int) int64 {
	return int64(max(size, 1)+tensor.Alignment-1) / tensor.Alignment * tensor.Alignment
}

// allocate maps memory of its own, so that freeing it gives it back to the system at once.
func allocate(size int) ([]byte, error) {
	data, err := unix.Mmap(-1, 0, int(PartBytes(size)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, err
	}
	return data[:size], nil
}

func release(data []byte) { _ = unix.Munmap(data[:cap(data)]) } // which fails only for memory that is not a mapping

// Spare returns the room that is not in use.
func (c *Cache) Spare() int64 {
	c.lock.Lock()
	defer c.lock.Unlock()
	return c.room - c.bytes
}

// SetRoom evicts down to this many bytes. What is yet to be written is waited for until the context ends, and then lost.
func (c *Cache) SetRoom(ctx context.Context, bytes int64) {
	c.lock.Lock()
	defer c.lock.Unlock()
	for c.room = bytes; c.bytes > c.room; {
		if victim := c.victim(); c.evict(ctx, victim) != nil {
			c.drop(victim)
		}
	}
}

// victim returns the entry of least worth that has anything in memory, or nil.
func (c *Cache) victim() (victim *held) {
	for _, group := range c.groups {
		for _, h := range group {
			if (victim == nil || h.worth() < victim.worth()) && !h.empty() {
				victim = h
			}
		}
	}
	return victim
}

// evict frees some of an entry, or waits for the writer to make that possible.
func (c *Cache) evict(ctx context.Context, h *held) error {
	if !h.stored || h.added == len(h.parts) && !h.unwritten() {
		c.drop(h)
		return nil
	}
	before := c.bytes
	for i := range h.parts {
		if !h.parts[i].queued {
			c.free(&h.parts[i])
		}
	}
	if c.bytes < before {
		return nil
	}
	return c.awaitWriter(ctx)
}

func (c *Cache) free(p *part) {
	if c.dequeue(p); p.data != nil {
		c.bytes -= PartBytes(len(p.data))
		release(p.data)
		p.data = nil
	}
}

func (c *Cache) drop(h *held) {
	for c.writing == h {
		c.changed.Wait()
	}
	for i := range h.parts {
		c.free(&h.parts[i])
	}
	group := h.id[:sha256.Size]
	if delete(c.groups[group], h.id); len(c.groups[group]) == 0 {
		delete(c.groups, group)
	}
	c.count--
}

func (c *Cache) lookUp(id string) *held { return c.groups[id[:sha256.Size]][id] }

// Piece is one part of an entry.
type Piece struct {
	Entry
	Part, Parts int
	Bytes       int
}

// Put adds an entry's next part, which fill writes, and queues it for the store unless that has the entry. It reports
// false if there is no room, and then keeps nothing of the entry. A part that was put before is left as it is.
func (c *Cache) Put(ctx context.Context, piece Piece, owner string, fill func([]byte) error) (kept bool, err error) {
	c.lock.Lock()
	defer c.lock.Unlock()
	h := c.lookUp(piece.id)
	if piece.Part == 0 && (h == nil || h.added == len(h.parts)) {
		h = c.begin(piece, h)
	}
	if h == nil || piece.Part != h.added {
		return h != nil && piece.Part < h.added, nil
	}
	h.rank, h.owners[owner] = piece.rank(c.turn), true
	forStore := h.stored && !piece.Stored
	for c.bytes+PartBytes(piece.Bytes) > c.room || c.count > maxHeld {
		victim := c.victim()
		// On its way to the store, a part may displace any that can be read back from there.
		displaces := victim != nil && (victim.worth() < h.worth() || forStore && h.stored && victim.stored)
		if !displaces {
			c.drop(h)
			return false, nil
		}
		if err := c.evict(ctx, victim); err != nil {
			return false, err
		}
	}

	c.lock.Unlock()
	began := time.Now()
	data, err := allocate(piece.Bytes)
	if err == nil {
		if err = fill(data); err != nil {
			release(data)
		}
	}
	c.lock.Lock()
	if err != nil {
		c.drop(h)
		return false, err
	}
	h.parts[piece.Part].data, h.added, c.bytes = data, h.added+1, c.bytes+PartBytes(len(data))
	if forStore && h.stored { // a write may have failed meanwhile
		c.stats.Time += time.Since(began)
		c.enqueue(h, piece.Part, owner)
	}
	return true, nil
}

// begin makes an entry with no parts yet, in place of an earlier copy if there is one.
func (c *Cache) begin(piece Piece, earlier *held) *held {
	h := &held{id: piece.id, owners: map[string]bool{}, parts: make([]part, piece.Parts), stored: c.store != nil}
	if earlier != nil {
		h.owners = earlier.owners
		c.drop(earlier)
	}
	group := h.id[:sha256.Size]
	if c.groups[group] == nil {
		c.groups[group] = map[string]*held{}
	}
	c.groups[group][h.id] = h
	c.count++
	return h
}

// Use records that an owner used these entries in this turn. One that it shares only in part stays another's.
func (c *Cache) Use(owner string, entries []Entry) {
	c.lock.Lock()
	defer c.lock.Unlock()
	ranks := map[string]int64{}
	for _, e := range entries {
		if e.Shared < e.End {
			continue
		}
		if h := c.lookUp(e.id); h != nil {
			h.rank, h.owners[owner] = e.rank(c.turn), true
		}
		if e.Stored {
			ranks[e.id] = e.rank(c.turn)
		}
	}
	if len(ranks) > 0 {
		c.later(func(store Store) error { return store.Touch(owner, ranks) })
	}
}

// Forget takes an owner from every entry, and deletes those that have no other.
func (c *Cache) Forget(owner string) {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.each(func(h *held) {
		if delete(h.owners, owner); len(h.owners) == 0 {
			c.drop(h)
		}
	})
	c.later(func(store Store) error { return store.Forget(owner) })
}

// Clear deletes every entry.
func (c *Cache) Clear() {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.each(c.drop)
	c.later(Store.Clear)
}

func (c *Cache) each(visit func(*held)) {
	for _, group := range c.groups {
		for _, h := range group {
			visit(h)
		}
	}
}

// Close drops everything in memory, written or not, and ends the writer.
func (c *Cache) Close() {
	c.lock.Lock()
	c.each(c.drop)
	c.closed = true
	c.changed.Broadcast()
	c.lock.Unlock()
	<-c.ended
}
