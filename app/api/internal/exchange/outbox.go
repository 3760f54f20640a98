package exchange

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
	"sync"
	"time"
)

const (
	// writePatience is how long a client may leave bytes unread before it counts as gone.
	writePatience = 30 * time.Second
	// queuedBeats is how many keep-alives a request goes without while it may still be refused, so that it can have its own
	// status. Clients wait five minutes or more for one.
	queuedBeats = 24
)

// Event is a server-sent event.
type Event struct {
	Name string // "" for none
	Data any    // written as JSON, but a string as it is; with nil the event is only a comment
}

// Stream says how an API's events tell of waiting and of failing.
type Stream struct {
	KeepAlive func() Event // may run on any goroutine; nil for a comment
	Failure   func(*Error) []Event
}

// outbox holds what a handler has written until the connection takes it.
type outbox struct {
	written chan struct{} // holds a value while there may be something to send

	lock     sync.Mutex // guards the fields below
	pending  []byte
	stream   *Stream // nil for a JSON response
	accepted bool
	begun    bool // the status is 200, whatever follows
}

// Stream makes the response one of events. It sends nothing yet.
func (c *Call) Stream(stream Stream) {
	c.out.lock.Lock()
	defer c.out.lock.Unlock()
	c.out.stream = &stream
}

// Send adds an event to the stream.
func (c *Call) Send(event Event) { c.out.add(event.encode()) }

// JSON writes the whole of a response that is no stream.
func (c *Call) JSON(body any) { c.out.add(encode(body)) }

func encode(value any) []byte {
	data, err := json.Marshal(value, jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
	if err != nil {
		panic(err) // responses are of our own types
	}
	return append(data, '\n')
}

func (e Event) encode() (data []byte) {
	if e.Name != "" {
		data = append(data, "event: "+e.Name+"\n"...)
	}
	switch value := e.Data.(type) {
	case nil:
		return []byte(": keep-alive\n\n")
	case string:
		return append(data, "data: "+value+"\n\n"...)
	default:
		return append(append(append(data, "data: "...), encode(value)...), '\n')
	}
}

func (o *outbox) add(data []byte) {
	o.lock.Lock()
	defer o.lock.Unlock()
	o.pending, o.begun = append(o.pending, data...), true
	select {
	case o.written <- struct{}{}:
	default:
	}
}

func (o *outbox) accept() {
	o.lock.Lock()
	defer o.lock.Unlock()
	o.accepted = true
}

// keepAlive adds an event, or the white space that JSON may start with.
func (o *outbox) keepAlive(beats int) {
	o.lock.Lock()
	stream, due := o.stream, o.accepted || o.stream != nil && beats > queuedBeats
	o.lock.Unlock()
	switch {
	case !due:
	case stream == nil:
		o.add([]byte{' '})
	case stream.KeepAlive == nil:
		o.add(Event{}.encode())
	default:
		o.add(stream.KeepAlive().encode())
	}
}

// flush sends what is pending.
func (o *outbox) flush(w http.ResponseWriter) error {
	o.lock.Lock()
	data, kind := o.pending, "application/json"
	if o.pending = nil; o.stream != nil {
		kind = "text/event-stream"
	}
	o.lock.Unlock()
	if len(data) == 0 {
		return nil
	}
	w.Header().Set("Content-Type", kind)
	connection := http.NewResponseController(w)
	_ = connection.SetWriteDeadline(time.Now().Add(writePatience)) // a broken connection shows in the write
	_, err := w.Write(data)
	return cmp.Or(err, connection.Flush())
}

// pump sends until done is closed, with a keep-alive after each silence.
func (o *outbox) pump(w http.ResponseWriter, silence time.Duration, done <-chan struct{}) error {
	for beats := 1; ; {
		select {
		case <-done:
			return nil
		case <-o.written:
		case <-time.After(silence):
			o.keepAlive(beats)
			beats++
		}
		if err := o.flush(w); err != nil {
			return err
		}
	}
}

// Responder answers requests in one API's manner.
type Responder struct {
	Shape   func(*Error) any // gives the body of an error
	Silence time.Duration    // before a keep-alive
}

// Refuse writes an error as the whole response.
func (r Responder) Refuse(w http.ResponseWriter, failure *Error) {
	w.Header().Set("Content-Type", "application/json")
	if failure.Status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	if failure.Final { // both APIs' SDKs obey this
		w.Header().Set("X-Should-Retry", "false")
	}
	w.WriteHeader(failure.Status)
	_, _ = w.Write(encode(r.Shape(failure))) // nobody is left to tell
}

// Respond runs a handler, and returns its failure if it had one. If it reports that the response is spoilt, the caller
// must break the connection, for that is then the only way left to tell the client.
func (r Responder) Respond(w http.ResponseWriter, request *http.Request, host Host, handle func(*Call) error) (failure *Error, spoilt bool) {
	ctx, cancel := context.WithCancel(request.Context())
	defer cancel()
	out := &outbox{written: make(chan struct{}, 1)}
	err := func() error {
		var pumping sync.WaitGroup
		done := make(chan struct{})
		pumping.Go(func() {
			if out.pump(w, r.Silence, done) != nil {
				cancel()
			}
		})
		defer pumping.Wait()
		defer close(done)
		return handle(&Call{Request: request.WithContext(ctx), host: host, out: out})
	}()
	if err != nil {
		switch failure = asError(err); {
		case !out.begun:
			r.Refuse(w, failure)
		case out.stream == nil:
			out.add(encode(r.Shape(failure)))
			spoilt = true
		default:
			for _, event := range out.stream.Failure(failure) {
				out.add(event.encode())
			}
		}
	}
	_ = out.flush(w) // nobody is left to tell
	return failure, spoilt
}
