// Package ring passes one message at a time round machines that a [tensor.Link] joins. The first machine calls; each
// of the others takes the message, works on it and passes it on; and the first gets it back as its answer.
//
// A link cannot be interrupted, tells nothing of a machine that has frozen, and spins on a core while it waits. So one
// frame goes round all the time, like a baton. The machine whose turn it is holds it until it has a message to send, or
// for a short while. The baton carries cancels and progress, has the others sleep through a long turn, and shows by
// its absence that the ring is broken.
package ring

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"sluice/engine/tensor"
)

// ErrClosed is why a ring has ended, if this machine closed it.
var ErrClosed = errors.New("the ring is closed")

// Report says how the machine whose turn it is is getting on.
type Report struct {
	Layers int32 // of the whole model, that the message has been through
	Paused int32 // the rank of a machine that waits for memory, or 0
}

// Ring is one machine's place in a ring. One goroutine at a time calls, or takes and passes on.
type Ring struct {
	first bool
	pace  Pace

	life context.Context
	end  context.CancelCauseFunc

	inbox, outbox chan []byte   // each has room for the one message that there is
	sent          chan struct{} // once for each message of the outbox
	reports       chan Report   // to the first machine's call
	report        atomic.Pointer[Report]
	cancelled     atomic.Bool // the first machine's call is

	lock       sync.Mutex // guards the fields below
	turn       context.Context
	cancelTurn context.CancelFunc
}

// Join returns once this machine's neighbours have connected. If they do not, a thread may be left waiting for them.
func Join(ctx context.Context, connect tensor.Connector, first bool, pace Pace) (*Ring, error) {
	r := &Ring{first: first, pace: pace, inbox: make(chan []byte, 1), outbox: make(chan []byte, 1), reports: make(chan Report, 1)}
	r.sent = make(chan struct{}, 1)
	r.life, r.end = context.WithCancelCause(context.Background())
	r.report.Store(&Report{})
	joined := make(chan struct{})
	go func() { r.end(r.run(connect, joined)) }()
	select {
	case <-joined:
		return r, nil
	case <-r.life.Done():
		return nil, r.Err()
	case <-ctx.Done():
		r.Close()
		return nil, ctx.Err()
	}
}

// Close breaks the ring, as the other machines soon find.
func (r *Ring) Close() { r.end(ErrClosed) }

// Err says why the ring has broken, or returns nil.
func (r *Ring) Err() error { return context.Cause(r.life) }

// Broken is closed once it has.
func (r *Ring) Broken() <-chan struct{} { return r.life.Done() }

// UntilBroken returns a context that also ends with the ring.
func (r *Ring) UntilBroken(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(r.life, cancel)
	return ctx, func() { stop(); cancel() }
}

// Call sends a message from the first machine, and returns it as the last one left it. The context's end is passed on to
// the others, whose answer is still awaited. A long wait has reports, on the caller's goroutine.
func (r *Ring) Call(ctx context.Context, message []byte, reported func(Report)) ([]byte, error) {
	r.cancelled.Store(false)
	select {
	case <-r.reports: // of the last call
	default:
	}
	r.Pass(message)
	for cancelled := ctx.Done(); ; {
		select {
		case answer := <-r.inbox:
			return answer, nil
		case <-r.life.Done():
			return nil, r.Err()
		case report := <-r.reports:
			reported(report)
		case <-cancelled:
			cancelled = nil
			r.cancelled.Store(true)
		}
	}
}

// Messages delivers each call to a machine that is not the first. It must then [Ring.Pass] one on.
func (r *Ring) Messages() <-chan []byte { return r.inbox }

// Turn returns the context of the latest message, which ends with that of its call, or with the ring.
func (r *Ring) Turn() context.Context {
	r.lock.Lock()
	defer r.lock.Unlock()
	return r.turn
}

// Report tells the first machine how this one's turn is going.
func (r *Ring) Report(report Report) { r.report.Store(&report) }

// Pass ends this machine's turn with a message, which is not empty. It returns once that has left and can be collected.
func (r *Ring) Pass(message []byte) {
	select {
	case r.outbox <- message:
	case <-r.life.Done():
	}
	select {
	case <-r.sent:
	case <-r.life.Done():
	}
}

// beginTurn hands over a message that has come in whole.
func (r *Ring) beginTurn(message []byte) {
	r.stopTurn()
	r.lock.Lock()
	r.turn, r.cancelTurn = context.WithCancel(r.life)
	r.lock.Unlock()
	r.Report(Report{})
	r.inbox <- message
}

func (r *Ring) stopTurn() {
	r.lock.Lock()
	defer r.lock.Unlock()
	if r.cancelTurn != nil {
		r.cancelTurn()
	}
}
