package prefix

import (
	"context"
	"errors"
	"sync"
)

// Readers is how many parts are read from the store at once, each into a buffer that the room does not count.
const Readers = 4

// ErrMiss reports an entry that has gone or is damaged. It is not found again.
var ErrMiss = errors.New("a cached prefix could not be read")

// Read hands pieces to load, in order, from memory or else from the store. load must not keep the data.
func (c *Cache) Read(ctx context.Context, pieces []Piece, load func(Piece, []byte) error) error {
	inMemory := make([][]byte, len(pieces))
	var absent []Piece
	c.lock.Lock()
	for i, piece := range pieces {
		if h := c.lookUp(piece.id); h != nil {
			inMemory[i] = h.parts[piece.Part].data
		}
		if inMemory[i] == nil {
			absent = append(absent, piece)
		}
	}
	c.tired = c.tired || len(absent) > 0 && c.store != nil
	c.lock.Unlock()

	next, stop := readAhead(c.currentStore(), absent)
	defer stop()
	for i, piece := range pieces {
		if err := ctx.Err(); err != nil {
			return err
		}
		data := inMemory[i]
		if data == nil {
			if data = next(); data == nil {
				c.reject(piece.id)
				return ErrMiss
			}
		}
		if err := load(piece, data); err != nil {
			return err
		}
	}
	return nil
}

// readAhead reads pieces in parallel. Each call of next gives one, in order, until the next call; or nil if it failed.
func readAhead(store Store, pieces []Piece) (next func() []byte, stop func()) {
	if store == nil {
		return func() []byte { return nil }, func() {}
	}
	largest := 0
	for _, piece := range pieces {
		largest = max(largest, piece.Bytes)
	}
	var ready [Readers]chan []byte
	var taken [Readers]chan struct{}
	var readers sync.WaitGroup
	for lane := range min(Readers, len(pieces)) {
		ready[lane], taken[lane] = make(chan []byte, 1), make(chan struct{})
		readers.Go(func() {
			buffer, err := allocate(largest)
			if err == nil {
				defer release(buffer)
			}
			for i, open := lane, true; i < len(pieces) && open; i += Readers {
				if p := pieces[i]; err == nil && store.Read(p.id, p.Part, buffer[:p.Bytes]) == nil {
					ready[lane] <- buffer[:p.Bytes]
				} else {
					ready[lane] <- nil
				}
				_, open = <-taken[lane]
			}
		})
	}
	given := 0
	next = func() []byte {
		if given > 0 {
			taken[(given-1)%Readers] <- struct{}{}
		}
		given++
		return <-ready[(given-1)%Readers]
	}
	return next, func() {
		for _, lane := range taken[:min(Readers, len(pieces))] {
			close(lane)
		}
		readers.Wait()
	}
}

func (c *Cache) reject(id string) {
	c.unreadable[id] = true
	c.lock.Lock()
	defer c.lock.Unlock()
	if h := c.lookUp(id); h != nil {
		c.drop(h)
	}
	c.later(func(store Store) error { return store.Drop(id) })
}
