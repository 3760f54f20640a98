package experts

import (
	"context"
	"slices"
	"sync"
)

// read is one expert on its way into a slot.
type read struct {
	ctx       context.Context
	layer     *Layer
	placement Placement
	parts     [][]byte
	guessed   bool
	evicted   ID // the slot's expert until then, or noExpert
	err       error
}

// queue hands reads to the readers. A disk shares its time among all that it is given, so the reads of a later layer
// begin only while the layer that is being served has none. The readers see to that, since the model's goroutine is
// computing when the moment comes.
type queue struct {
	lock    sync.Mutex
	changed sync.Cond
	closed  bool

	serving *Layer
	waiting []read
	begun   []*Layer // of each read that a reader has
}

func newQueue() *queue {
	q := &queue{}
	q.changed.L = &q.lock
	return q
}

func (q *queue) add(r read) {
	q.lock.Lock()
	defer q.lock.Unlock()
	q.waiting = append(q.waiting, r)
	q.wake()
}

// serve puts a layer's reads first, or nobody's if it is nil. It returns the waiting ones that are no longer wanted.
func (q *queue) serve(l *Layer, unwanted func(read) bool) (withdrawn []read) {
	q.lock.Lock()
	defer q.lock.Unlock()
	q.serving = l
	q.waiting = slices.DeleteFunc(q.waiting, func(r read) bool {
		if !unwanted(r) {
			return false
		}
		withdrawn = append(withdrawn, r)
		return true
	})
	q.wake()
	return withdrawn
}

// due returns the place of a waiting read that may begin, or -1.
func (q *queue) due() int {
	place := slices.IndexFunc(q.waiting, func(r read) bool { return r.layer == q.serving })
	if place < 0 && len(q.waiting) > 0 && !slices.Contains(q.begun, q.serving) {
		return 0
	}
	return place
}

// wake calls one reader, which calls the next. Each call costs the caller some tens of microseconds.
func (q *queue) wake() {
	if q.due() >= 0 {
		q.changed.Signal()
	}
}

// take waits for a read to begin, and reports false once the queue is closed.
func (q *queue) take() (read, bool) {
	q.lock.Lock()
	defer q.lock.Unlock()
	for !q.closed {
		if place := q.due(); place >= 0 {
			r := q.waiting[place]
			q.waiting, q.begun = slices.Delete(q.waiting, place, place+1), append(q.begun, r.layer)
			q.wake()
			return r, true
		}
		q.changed.Wait()
	}
	return read{}, false
}

// done follows each read that was taken. Its reader then takes whatever became due.
func (q *queue) done(r read) {
	q.lock.Lock()
	defer q.lock.Unlock()
	place := slices.Index(q.begun, r.layer)
	q.begun = slices.Delete(q.begun, place, place+1)
}

func (q *queue) close() {
	q.lock.Lock()
	defer q.lock.Unlock()
	q.closed = true
	q.changed.Broadcast()
}
