package api

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"sluice/app/api/internal/exchange"
)

// maxWaiting is several times the requests that an agent and its helpers make at once.
const maxWaiting = 64

// queue gives requests the one seat at the model, in the order they came.
type queue struct {
	seat   *semaphore.Weighted
	inside atomic.Int32        // seated or waiting
	bodies *semaphore.Weighted // the bytes that may be read before their requests are seated
}

func newQueue(bodyBytes int64) *queue {
	return &queue{seat: semaphore.NewWeighted(1), bodies: semaphore.NewWeighted(bodyBytes)}
}

// enter waits for the seat. Unless it fails, leave must follow.
func (q *queue) enter(ctx context.Context) (err error) {
	if q.inside.Add(1) > 1+maxWaiting {
		err = &exchange.Error{Status: http.StatusTooManyRequests, Code: "queue_full", Message: fmt.Sprintf(
			"%d requests are waiting for the model already: try again when some have finished", maxWaiting)}
	} else if q.seat.Acquire(ctx, 1) != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		q.inside.Add(-1)
	}
	return err
}

func (q *queue) leave() {
	q.inside.Add(-1)
	q.seat.Release(1)
}

func (q *queue) waiting() int { return max(int(q.inside.Load())-1, 0) }
