// Package api serves the library's models over HTTP, in the manner of OpenAI's and Anthropic's APIs.
//
//	gate (Host, Origin, key) -> an API's handler -> the queue -> a guest of the backend
//	                         -> a shared pack's file
//
// One request at a time has the model, and the others wait in the order they came. What the person at the window asks
// for goes before them all: see [backend.Guest]. No prompt, reply or key is logged.
package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"sluice/app/api/internal/anthropic"
	"sluice/app/api/internal/exchange"
	"sluice/app/api/internal/openai"
	"sluice/app/backend"
)

const (
	maxHeaderBytes = 64 << 10
	maxConnections = 512
	idlePatience   = 2 * time.Minute
	// closePatience is for the requests that are cut short to tell their clients so.
	closePatience = time.Second
)

// patience is how long the server waits for each thing.
type patience struct{ header, body, silence, reader time.Duration }

var usualPatience = patience{header: 10 * time.Second, body: 30 * time.Second, silence: 5 * time.Second, reader: 30 * time.Second}

var (
	errClosing     = errors.New("the server is stopping: start it, and try again")
	errInterrupted = &exchange.Error{Status: http.StatusServiceUnavailable, Code: "model_unavailable", Final: true,
		Message: "the request was stopped in Sluice's window: send it again if it is still wanted"}
)

// Server is a listening API. It must be closed before its backend.
type Server struct {
	backend  *backend.Backend
	options  Options
	patience patience
	address  netip.AddrPort

	http   *http.Server
	cancel context.CancelCauseFunc // of every request

	openai, anthropic *dialect
	queue             *queue
	shares            *shares
	metrics           *metrics
	visits            sync.Map // a context.CancelCauseFunc for each *visit that is under way
}

// dialect is one API's routes, and its manner of answering.
type dialect struct {
	exchange.Responder
	routes *http.ServeMux
}

// Start listens, and serves until [Server.Close].
func Start(b *backend.Backend, options Options) (*Server, error) {
	return start(b, options, usualPatience)
}

func start(b *backend.Backend, options Options, patience patience) (*Server, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	shares, err := openShares(b, options.Share)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", options.address())
	if err != nil {
		shares.close()
		return nil, fmt.Errorf("the API cannot listen (%w): stop whatever uses that port, or choose another address (--listen)", err)
	}
	s := &Server{backend: b, options: options, patience: patience, address: netip.MustParseAddrPort(listener.Addr().String()),
		queue: newQueue(shares.bodyBytes()), shares: shares}
	s.metrics = newMetrics(b, s.queue)
	s.openai, s.anthropic = s.newDialect(openai.Routes, openai.Shape), s.newDialect(anthropic.Routes, anthropic.Shape)
	s.openai.routes.HandleFunc("GET /health", s.health)
	s.openai.routes.Handle("GET /metrics", s.metrics.handler())
	s.openai.routes.HandleFunc(packsRoute, s.sendFile)

	var requests context.Context
	requests, s.cancel = context.WithCancelCause(context.Background())
	s.http = s.newHTTP(requests)
	go func() { _ = s.http.Serve(netutil.LimitListener(listener, maxConnections)) }() // which fails once it is closed
	return s, nil
}

func (s *Server) newHTTP(requests context.Context) *http.Server {
	return &http.Server{
		Handler: http.HandlerFunc(s.route), BaseContext: func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: s.patience.header, ReadTimeout: s.patience.body, IdleTimeout: idlePatience, MaxHeaderBytes: maxHeaderBytes,
	}
}

// Close frees the port and cancels every request. The model stays loaded.
func (s *Server) Close() {
	s.cancel(errClosing)
	ctx, cancel := context.WithTimeout(context.Background(), closePatience)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		s.http.Close()
	}
	s.shares.close()
}

// Interrupt cancels every request that is running or waiting. The server goes on, and takes new ones.
func (s *Server) Interrupt() {
	for _, cancel := range s.visits.Range {
		cancel.(context.CancelCauseFunc)(errInterrupted)
	}
}

func (s *Server) newDialect(routes []exchange.Route, shape func(*exchange.Error) any) *dialect {
	d := &dialect{Responder: exchange.Responder{Shape: shape, Silence: s.patience.silence}, routes: http.NewServeMux()}
	for _, route := range routes {
		d.routes.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithCancelCause(r.Context())
			defer cancel(nil)
			v := &visit{Server: s, w: w, r: r.WithContext(ctx), began: time.Now()}
			s.visits.Store(v, cancel)
			defer s.visits.Delete(v)
			failure, spoilt := d.Respond(w, v.r, v, func(call *exchange.Call) error {
				defer v.leave() // before the last bytes go out, which a client may be slow to take
				return route.Handle(call)
			})
			if s.record(v, route.Pattern, failure); spoilt {
				panic(http.ErrAbortHandler)
			}
		})
	}
	return d
}

func (d *dialect) takes(r *http.Request) bool {
	_, pattern := d.routes.Handler(r)
	return pattern != ""
}

// route tells the APIs apart by their paths, and where they share one by the header that Anthropic's clients send.
func (s *Server) route(w http.ResponseWriter, r *http.Request) {
	d := s.openai
	if strings.HasPrefix(r.URL.Path, "/v1/messages") || r.Header.Get("Anthropic-Version") != "" && (s.anthropic.takes(r) || !d.takes(r)) {
		d = s.anthropic
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	refusal := s.options.checkSource(w, r)
	if refusal == nil && answerPreflight(w, r) {
		return
	}
	if refusal == nil && r.URL.Path != "/health" {
		refusal = s.options.checkKey(w, r)
	}
	if refusal == nil && !d.takes(r) {
		refusal = d.noRoute(w, r)
	}
	if refusal == nil {
		d.routes.ServeHTTP(w, r)
		return
	}
	d.Refuse(w, refusal)
	s.record(&visit{r: r, began: time.Now()}, "other", refusal)
}

func (d *dialect) noRoute(w http.ResponseWriter, r *http.Request) *exchange.Error {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		if d.takes(&http.Request{Method: method, URL: r.URL}) {
			w.Header().Set("Allow", method)
			return &exchange.Error{Status: http.StatusMethodNotAllowed, Code: "method_not_allowed", Message: "this path takes only " + method}
		}
	}
	return &exchange.Error{Status: http.StatusNotFound, Code: "unknown_url", Message: fmt.Sprintf(
		"Sluice has nothing at %.100q. It serves /v1/models, /v1/chat/completions, /v1/completions, /v1/responses and /v1/messages: "+
			"end the base URL with /v1 for OpenAI's clients, and leave that out for Anthropic's", r.URL.Path)}
}

// health needs no key, so it says nothing of the models.
func (s *Server) health(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintln(w, `{"status":"ok"}`)
}

// statusClientGone is what nginx records for a request whose client left.
const statusClientGone = 499

// record counts a request and logs it, with nothing that its client wrote.
func (s *Server) record(v *visit, route string, failure *exchange.Error) {
	status, detail := http.StatusOK, v.summary
	switch {
	case failure == nil:
	case errors.Is(context.Cause(v.r.Context()), context.Canceled):
		status, detail = statusClientGone, "the client left"
	case failure.Status >= http.StatusInternalServerError:
		status, detail = failure.Status, failure.Message
	default:
		status, detail = failure.Status, cmp.Or(failure.Code, "invalid_request")
	}
	s.metrics.countRequest(route, status)
	s.log(strings.TrimSpace(fmt.Sprintf("%s %d %.1fs %s", route, status, time.Since(v.began).Seconds(), detail)))
}

func (s *Server) log(line string) {
	if s.options.Logged != nil {
		s.options.Logged(line)
	}
}
