// Package apitest runs an API's handlers against a scripted model.
package apitest

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"sluice/app/api/internal/exchange"
	"sluice/app/backend"
	"sluice/engine/generate"
)

// Host stands in for the server and its model.
type Host struct {
	Library []exchange.Model
	// Script plays the model, Observer.Start included, for a request that is valid.
	Script func(model string, request backend.Request, observer backend.Observer) (*backend.Result, error)
	Tokens int   // of every prompt that is counted
	Room   int64 // the most that a request can have; 0 for any amount

	Requests []backend.Request // those that were made, in order
}

type visit struct {
	*Host
	body io.Reader
}

func (v visit) Body(context.Context) ([]byte, error) { return io.ReadAll(v.body) }
func (h *Host) Models() ([]exchange.Model, error)    { return h.Library, nil }

func (h *Host) MakeRoom(_ context.Context, bytes int64) error {
	if h.Room > 0 && bytes > h.Room {
		return &exchange.Error{Status: http.StatusRequestEntityTooLarge}
	}
	return nil
}

func (h *Host) Reply(_ context.Context, model string, request backend.Request, observer backend.Observer) (*backend.Result, error) {
	h.Requests = append(h.Requests, request)
	if err := request.Validate(); err != nil {
		return nil, err
	}
	return h.Script(model, request, observer)
}

func (h *Host) Count(_ context.Context, _ string, request backend.Request) (int, error) {
	h.Requests = append(h.Requests, request)
	return h.Tokens, request.Validate()
}

// Playing returns a script that streams a result, as its reasoning, its text in two pieces and its calls.
func Playing(result backend.Result) func(string, backend.Request, backend.Observer) (*backend.Result, error) {
	return func(_ string, _ backend.Request, observer backend.Observer) (*backend.Result, error) {
		observer.Start(generate.Start{PromptTokens: result.PromptTokens, ReusedPrefixTokens: result.ReusedPrefixTokens})
		if result.Reasoning != "" && observer.Reasoning != nil {
			observer.Reasoning(result.Reasoning)
		}
		text := []rune(result.Text)
		for _, piece := range [][]rune{text[:len(text)/2], text[len(text)/2:]} {
			if len(piece) > 0 && observer.Text != nil {
				observer.Text(string(piece))
			}
		}
		for _, call := range result.ToolCalls {
			if observer.ToolCall != nil {
				observer.ToolCall(call)
			}
		}
		return new(result), nil
	}
}

// Serve starts a server on loopback for as long as the test lasts, and returns its URL.
func Serve(t *testing.T, routes []exchange.Route, shape func(*exchange.Error) any, host *Host) string {
	mux, responder := http.NewServeMux(), exchange.Responder{Shape: shape, Silence: time.Minute}
	for _, route := range routes {
		mux.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) {
			_, _ = responder.Respond(w, r, visit{host, r.Body}, route.Handle) // the response tells of a failure
		})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}
