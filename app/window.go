package main

import (
	"context"
	"errors"
	"sync"

	"sluice/app/backend"
)

// service is the part of backend.Backend that the window uses.
type service interface {
	Models() ([]backend.Model, error)
	Load(context.Context, string, backend.LoadOptions, func(backend.Progress)) (*backend.Loaded, error)
	Generate(context.Context, backend.Request, backend.Observer) (*backend.Result, error)
	Status() backend.Status
	Close()
}

var errClosed = errors.New("the window is closing")

// Window's exported methods are the page's bindings. Requests run one at a time, in the order they were made, so a
// reply always comes from the model that was loaded for it.
type Window struct {
	settings settings
	open     func() (service, error)
	emit     func(Update)

	mu       sync.Mutex // guards the fields below, and is held across emit so that none follows detach
	service  service    // nil until first needed
	cancels  map[string]context.CancelFunc
	idle     chan struct{} // closed when the newest request has ended
	detached bool
}

func newWindow(chosen settings, open func() (service, error), emit func(Update)) *Window {
	idle := make(chan struct{})
	close(idle)
	return &Window{settings: chosen, open: open, emit: emit, cancels: map[string]context.CancelFunc{}, idle: idle}
}

// Library is what the page can choose from.
type Library struct {
	Models      []backend.Model `json:"models"`
	Preselected string          `json:"preselected"` // from --model; it may name no model
}

// Library lists the imported models.
func (w *Window) Library() (Library, error) {
	w.mu.Lock()
	s, err := w.connect()
	w.mu.Unlock()
	if err != nil {
		return Library{}, err
	}
	models, err := s.Models()
	// The page expects a list, never null.
	return Library{Models: append([]backend.Model{}, models...), Preselected: w.settings.model}, err
}

// Load queues a request that loads a model.
func (w *Window) Load(id, model string) error {
	return w.enqueue(id, model, func(ctx context.Context, s service, out *stream) (*backend.Result, error) {
		return nil, w.load(ctx, s, model, out)
	})
}

// Send queues a request that answers the last of the messages. It loads the model first, which costs nothing if the
// model is loaded and replaces a worker that crashed.
func (w *Window) Send(id, model string, messages []backend.Message) error {
	return w.enqueue(id, model, func(ctx context.Context, s service, out *stream) (*backend.Result, error) {
		if err := w.load(ctx, s, model, out); err != nil {
			return nil, err
		}
		return s.Generate(ctx, backend.Request{Messages: messages}, backend.Observer{Text: out.text, Progress: out.progress})
	})
}

// Stop cancels a request, running or queued. Its last update still arrives, and carries no error.
func (w *Window) Stop(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if cancel, ok := w.cancels[id]; ok {
		cancel()
	}
}

func (w *Window) load(ctx context.Context, s service, model string, out *stream) error {
	loaded, err := s.Load(ctx, model, w.settings.load, out.progress)
	if err == nil {
		out.loaded(loaded)
	}
	return err
}

func (w *Window) enqueue(id, model string, work func(context.Context, service, *stream) (*backend.Result, error)) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	s, err := w.connect()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	earlier, ended := w.idle, make(chan struct{})
	w.cancels[id], w.idle = cancel, ended

	go func() {
		defer close(ended)
		defer cancel()
		<-earlier
		out := newStream(id, w.emitIfAttached)
		var result *backend.Result
		var err error
		if ctx.Err() == nil {
			result, err = work(ctx, s, out)
		}
		if ctx.Err() != nil {
			err = nil // whatever a stop interrupted is no failure
		}
		// A reply can shrink the resident share, and a failure may or may not have cost the worker.
		loaded := s.Status().Loaded
		if loaded != nil && loaded.Name != model {
			loaded = nil
		}
		out.finish(loaded, result, err)

		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.cancels, id)
	}()
	return nil
}

// connect opens the backend on first use, and again after a failure so that the page can offer a retry. The caller
// holds mu.
func (w *Window) connect() (service, error) {
	if w.detached {
		return nil, errClosed
	}
	if w.service == nil {
		opened, err := w.open()
		if err != nil {
			return nil, err
		}
		w.service = opened
	}
	return w.service, nil
}

func (w *Window) emitIfAttached(update Update) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.detached {
		w.emit(update)
	}
}

// detach stops every request and all events. It must come before Wails frees the webview.
func (w *Window) detach() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.detached = true
	for _, cancel := range w.cancels {
		cancel()
	}
}

// close waits for the requests to end, then ends the worker.
func (w *Window) close() {
	w.detach()
	// Once detached, nothing writes idle or service.
	<-w.idle
	if w.service != nil {
		w.service.Close()
	}
}
