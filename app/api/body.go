package api

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"sluice/app/api/internal/exchange"
	"sluice/app/backend"
)

const (
	// maxBodyBytes holds the longest text that a prompt may have, with every character beyond ASCII escaped.
	maxBodyBytes = 16 << 20
	// waitingBodyBytes is shared by the requests that wait. A body that finds none left stays unread until its turn.
	waitingBodyBytes = 2 << 20
	// bytesPerBodyByte covers a body, what is decoded from it, and the collector's lag.
	bytesPerBodyByte = 6
	// firstStepBytes is the first guess at the size of a body that states none.
	firstStepBytes = 32 << 10

	// SpareBytes is what a server takes of the budget, for its connections, waiting bodies and shared files: see [backend.Config].
	SpareBytes = waitingBodyBytes*bytesPerBodyByte + 6<<20
)

func tooLarge(format string, args ...any) *exchange.Error {
	refusal := exchange.Invalid("body", format, args...)
	refusal.Status, refusal.Code = http.StatusRequestEntityTooLarge, "request_too_large"
	return refusal
}

// Body reads the request's body, each part after making room for it.
func (v *visit) Body(ctx context.Context) ([]byte, error) {
	if encoding := v.r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		refusal := exchange.Unsupported("Content-Encoding", "a compressed body is not read: send plain JSON")
		refusal.Status = http.StatusUnsupportedMediaType
		return nil, refusal
	}
	size := v.r.ContentLength
	if size < 0 {
		size = firstStepBytes
	}
	var body bytes.Buffer
	for ; size <= maxBodyBytes; size *= 2 {
		if err := v.makeRoomToRead(ctx, size); err != nil {
			return nil, err
		}
		missing := size - int64(body.Len())
		body.Grow(int(missing) + bytes.MinRead)
		if _, err := io.CopyN(&body, v.r.Body, missing+1); errors.Is(err, io.EOF) {
			return body.Bytes(), nil
		} else if err != nil {
			refusal := exchange.Invalid("body", "it broke off, or took over %v to arrive: send it again", v.patience.body)
			refusal.Status = http.StatusRequestTimeout
			return nil, refusal
		}
	}
	return nil, tooLarge("it has more than %d MiB: send less", maxBodyBytes>>20)
}

// makeRoomToRead gives the client its time for the body again after any wait.
func (v *visit) makeRoomToRead(ctx context.Context, size int64) error {
	if v.shareRoom(size) {
		return nil
	}
	connection := http.NewResponseController(v.w)
	_ = connection.SetReadDeadline(time.Time{}) // a broken connection shows in the read
	defer func() { _ = connection.SetReadDeadline(time.Now().Add(v.patience.body)) }()
	return v.borrowRoom(ctx, size)
}

// MakeRoom finds memory for a body of this size: among the waiting bodies, or else in the request's turn, from the model.
func (v *visit) MakeRoom(ctx context.Context, size int64) error {
	if v.shareRoom(size) {
		return nil
	}
	return v.borrowRoom(ctx, size)
}

func (v *visit) shareRoom(size int64) (found bool) {
	more := max(size-v.held, 0)
	if found = !v.seated && v.queue.bodies.TryAcquire(more); found {
		v.held += more
	}
	return found
}

func (v *visit) borrowRoom(ctx context.Context, size int64) error {
	if err := v.sit(ctx); err != nil {
		return err
	}
	err := v.backend.Borrow(ctx, size*bytesPerBodyByte)
	if _, full := errors.AsType[*backend.FullError](err); full {
		return tooLarge("the memory budget lacks the %d MiB that reading it would take: send less, or raise the budget", size*bytesPerBodyByte>>20+1)
	}
	return cmp.Or(context.Cause(ctx), err)
}
