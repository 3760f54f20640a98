// Package exchange is one HTTP request and its response, as every API's handlers see them.
//
// A handler decodes the body, turns it into a [backend.Request], asks for the reply, and writes JSON or events. It never
// touches the connection: what it writes is buffered, so a slow client cannot hold up the model. The status goes out with
// the first bytes, or once a prompt has been accepted and keeps the client waiting. So a handler writes nothing before
// [generate.Observer.Start], and an error that it returns until then gets its own status.
package exchange

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"time"

	"sluice/app/backend"
	"sluice/engine/generate"
)

// Model is one that requests may name.
type Model struct {
	Name          string
	Imported      time.Time
	ContextTokens int // 0 if it is not known
}

// Host is the server, on behalf of one request. Its first use of a model waits in the queue, and the place is kept until
// the handler returns.
type Host interface {
	Body(ctx context.Context) ([]byte, error)
	// MakeRoom lets the request take the memory of a body of this size, in all. It may wait in the queue.
	MakeRoom(ctx context.Context, bodyBytes int64) error
	Models() ([]Model, error)
	// Reply takes the thinking choice of the model's that is nearest to the request's. A cancel is an error.
	Reply(ctx context.Context, model string, request backend.Request, observer backend.Observer) (*backend.Result, error)
	Count(ctx context.Context, model string, request backend.Request) (int, error)
}

// Route is one of an API's methods and paths.
type Route struct {
	Pattern string // as for [http.ServeMux]
	Handle  func(*Call) error
}

// Call is a request that has passed the server's checks.
type Call struct {
	*http.Request
	// Fields gives this API's names for those of a [backend.Request], where they differ, for errors.
	Fields map[string]string

	host Host
	out  *outbox

	bodyBytes, responseBytes int64 // that have room
}

// Models lists the models that can be used.
func (c *Call) Models() ([]Model, error) { return c.host.Models() }

// Reply waits for its turn, loads the model and returns its reply, which is never a cancelled one. The observer's
// functions run on the caller's goroutine. The messages may have any roles in any order: see [prepare].
func (c *Call) Reply(model string, request backend.Request, observer backend.Observer) (*backend.Result, error) {
	prepare(&request)
	started := observer.Start
	observer.Start = func(start generate.Start) {
		if c.out.accept(); started != nil {
			started(start)
		}
	}
	result, err := c.host.Reply(c.Context(), model, request, observer)
	return result, c.inOwnTerms(&request, err)
}

// Count returns the number of tokens in the prompt that [Call.Reply] would read.
func (c *Call) Count(model string, request backend.Request) (int, error) {
	prepare(&request)
	tokens, err := c.host.Count(c.Context(), model, request)
	return tokens, c.inOwnTerms(&request, err)
}

// MakeRoomToWrite takes from the model the memory for building this much more JSON, which a field has asked for.
func (c *Call) MakeRoomToWrite(field string, bytes int64) error {
	const small = 256 << 10 // which the server's own share covers
	if c.responseBytes += bytes; c.responseBytes <= small {
		return nil
	}
	err := c.host.MakeRoom(c.Context(), c.bodyBytes+c.responseBytes)
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.Status == http.StatusRequestEntityTooLarge {
		return Invalid(cmp.Or(c.Fields[field], field),
			"the memory budget has no room for a response of %d MiB: ask for less, or raise the budget", c.responseBytes>>20+1)
	}
	return err
}

// inOwnTerms turns the engine's refusals into errors that name this API's fields.
func (c *Call) inOwnTerms(request *backend.Request, err error) error {
	named := func(field string) string { return cmp.Or(c.Fields[field], field) }
	if full, ok := errors.AsType[*generate.FullError](err); ok {
		refusal := Invalid(named(request.TextField()), "%s", full.Message)
		refusal.Code, refusal.Full = "context_length_exceeded", full
		return refusal
	}
	if bad, ok := errors.AsType[*generate.FieldError](err); ok {
		return Invalid(named(bad.Field), "%s", bad.Message)
	}
	return err
}

// NewID returns a random identifier that starts with a prefix such as "call_".
func NewID(prefix string) string { return prefix + rand.Text() }
