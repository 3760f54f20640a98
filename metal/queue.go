//go:build cgo

package metal

import (
	"slices"

	"sluice/metal/internal/mlx"
)

const (
	// scopesPerBatch is how many single-token scopes are submitted together: few, so that the GPU starts while later
	// layers are being built, but more than one, because every submission has a fixed cost.
	scopesPerBatch = 2
	// batchesInFlight is how many of those batches may be unfinished. With two, the GPU has one to go on with while
	// the host waits for the other.
	batchesInFlight = 2
	// leastShare limits how many small pieces of prefill are in flight, since each rounds its buffers up to pages.
	leastShare = 1.0 / 8
)

// queue decides when work goes to MLX. MLX allocates every intermediate of a graph on submission and frees it on
// completion, so bounding the work in flight is what makes ScratchBytes true: at most one chunk's worth of prefill, and
// a few single-token scopes.
type queue struct {
	g *mlx.Graph

	pending []*mlx.Array // held arrays that are not yet submitted; one that is dropped meanwhile is skipped
	rows    int          // most rows of any of them
	scopes  int          // scopes that have added to pending
	added   bool         // pending has grown since a scope last ended

	share   float64     // chunks' worth of prefill in flight
	batches []mlx.Array // a result of each single-token batch in flight, oldest first
	newest  *mlx.Array  // the last kept tensor in pending

	loading int // bytes of saved states on their way in
	drains  int // so far
}

// add notes a held array, of a chunk of this many rows, that is to be computed soon.
func (q *queue) add(held *mlx.Array, rows int) {
	q.pending = append(q.pending, held)
	q.rows = max(q.rows, rows)
	q.added = true
}

// beginLoad makes way for updates from this many bytes of saved state. They wait in pending, a few megabytes at a time,
// and no other work is in flight meanwhile: an update would copy an array that any unfinished submission reads or writes.
func (q *queue) beginLoad(bytes int) {
	if q.loading == 0 || q.loading+bytes > uploadBytes {
		q.drain()
	}
	q.loading += bytes
}

// finishLoads computes any such updates.
func (q *queue) finishLoads() {
	if q.loading > 0 {
		q.drain()
	}
}

// addResult is add for an array that is never updated in place, so that the queue may keep a reference to wait on.
func (q *queue) addResult(held *mlx.Array, rows int) {
	q.add(held, rows)
	q.newest = held
}

// hurry has the open scope submitted as soon as it ends.
func (q *queue) hurry() { q.scopes = scopesPerBatch }

// scopeEnded submits what is due. Earlier, the scope's references would have kept every intermediate alive.
func (q *queue) scopeEnded() {
	if !q.added {
		return
	}
	q.added = false
	q.scopes++
	switch {
	case q.rows > 1:
		q.submitShare(1)
	case q.scopes >= scopesPerBatch:
		q.submitBatch()
	}
}

// submitShare submits work that takes this share of the memory of a whole chunk, once there is room for it.
func (q *queue) submitShare(share float64) {
	share = max(share, leastShare)
	if q.share+share > 1 {
		q.wait()
	}
	q.share += share
	q.submit()
}

func (q *queue) submitBatch() {
	if len(q.batches) == batchesInFlight {
		q.g.Pace(q.batches[0])
		q.g.Drop(&q.batches[0])
		q.batches = slices.Delete(q.batches, 0, 1)
	}
	if q.newest != nil && q.newest.Valid() {
		q.batches = append(q.batches, q.g.Hold(*q.newest))
	}
	q.submit()
}

// submit hands everything pending to MLX, with any other arrays.
func (q *queue) submit(arrays ...mlx.Array) {
	for _, held := range q.pending {
		if held.Valid() {
			arrays = append(arrays, *held)
		}
	}
	clear(q.pending)
	q.pending, q.rows, q.scopes, q.added, q.newest = q.pending[:0], 0, 0, false, nil
	q.g.Submit(arrays...)
}

// wait returns once the submitted work has finished.
func (q *queue) wait() {
	q.g.Synchronize()
	for i := range q.batches {
		q.g.Drop(&q.batches[i])
	}
	q.share, q.batches, q.loading = 0, q.batches[:0], 0
}

// flush is submit for arrays of this many rows that the caller is about to wait for.
func (q *queue) flush(rows int, arrays ...mlx.Array) {
	if q.share > 0 && max(rows, q.rows) > 1 {
		q.wait()
	}
	q.submit(arrays...)
}

// drain computes everything pending, after which no work refers to any weight, slot or state.
func (q *queue) drain() {
	q.flush(0)
	q.wait()
	q.drains++
}
