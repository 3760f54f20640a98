package main

import (
	"context"
	"errors"
	"reflect"
	"testing"
	"testing/synctest"

	"sluice/app/backend"
)

// fakeService blocks in Load and Generate until the test tells it what happens next.
type fakeService struct {
	loadEnds chan error
	deltas   chan string
	ends     chan error // of Generate
	loads    []backend.Loaded
	requests []backend.Request
	loaded   *backend.Loaded
	closed   bool
}

func (f *fakeService) Models() ([]backend.Model, error) { return nil, nil }
func (f *fakeService) Status() backend.Status           { return backend.Status{Loaded: f.loaded} }
func (f *fakeService) Close()                           { f.closed = true }

func (f *fakeService) Load(ctx context.Context, name string, o backend.LoadOptions, progress func(backend.Progress)) (*backend.Loaded, error) {
	loaded := backend.Loaded{Name: name, Budget: o.Budget}
	f.loads = append(f.loads, loaded)
	progress(*halfLoaded)
	select {
	case err := <-f.loadEnds:
		if err != nil {
			return nil, err
		}
		f.loaded = &loaded
		return &loaded, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (f *fakeService) Generate(ctx context.Context, r backend.Request, observe backend.Observer) (*backend.Result, error) {
	f.requests = append(f.requests, r)
	for {
		select {
		case delta := <-f.deltas:
			observe.Text(delta)
		case err := <-f.ends:
			if err != nil {
				f.loaded = nil
				return nil, err
			}
			return finished, nil
		case <-ctx.Done():
			return cancelled, nil
		}
	}
}

var (
	question   = []backend.Message{{Role: "user", Content: "Why?"}}
	halfLoaded = &backend.Progress{Done: 1, Total: 2}
	tiny       = &backend.Loaded{Name: "tiny", Budget: 400}
	finished   = &backend.Result{FinishReason: "stop"}
	cancelled  = &backend.Result{FinishReason: "cancelled"}
)

// withWindow runs a test on a window over a fake. synctest fails it if a goroutine outlives the window.
func withWindow(t *testing.T, test func(*testing.T, *Window, *fakeService, *page)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeService{loadEnds: make(chan error), deltas: make(chan string), ends: make(chan error)}
		p := &page{}
		chosen := settings{load: backend.LoadOptions{Budget: tiny.Budget}}
		w := newWindow(chosen, func() (service, error) { return f, nil }, p.emit)
		defer w.close()
		test(t, w, f, p)
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSendLoadsThenStreams(t *testing.T) {
	withWindow(t, func(t *testing.T, w *Window, f *fakeService, p *page) {
		must(t, w.Send("r", "tiny", question))
		p.expect(t, Update{ID: "r", Progress: halfLoaded})
		f.loadEnds <- nil
		f.deltas <- "Be"
		f.deltas <- "cause"
		p.expect(t, Update{ID: "r", Seq: 1, Loaded: tiny, Text: "Because"})
		f.ends <- nil
		p.expect(t, Update{ID: "r", Seq: 2, Loaded: tiny, Done: true, Result: finished})
		if !reflect.DeepEqual(f.requests, []backend.Request{{Messages: question}}) {
			t.Errorf("the backend was asked %+v", f.requests)
		}
	})
}

func TestStopKeepsTheTextSoFar(t *testing.T) {
	withWindow(t, func(t *testing.T, w *Window, f *fakeService, p *page) {
		must(t, w.Send("r", "tiny", question))
		f.loadEnds <- nil
		w.Stop("another")
		f.deltas <- "Be"
		w.Stop("r")
		p.expect(t, Update{ID: "r", Loaded: tiny, Text: "Be", Done: true, Result: cancelled})
		w.Stop("r")
		p.expect(t)
	})
}

func TestRequestsWaitTheirTurnAndStopWithoutError(t *testing.T) {
	withWindow(t, func(t *testing.T, w *Window, f *fakeService, p *page) {
		must(t, w.Load("a", "large"))
		must(t, w.Send("b", "large", question))
		must(t, w.Load("c", "tiny"))
		p.expect(t, Update{ID: "a", Progress: halfLoaded})
		w.Stop("b")
		w.Stop("a")
		synctest.Wait()
		f.loadEnds <- nil
		p.expect(t, Update{ID: "a", Seq: 1, Done: true}, Update{ID: "b", Done: true}, Update{ID: "c", Loaded: tiny, Done: true})
		if len(f.loads) != 2 || len(f.requests) != 0 {
			t.Errorf("a request stopped in the queue ran: loads %+v, replies %+v", f.loads, f.requests)
		}
	})
}

func TestFailuresEndTheirRequestOnly(t *testing.T) {
	withWindow(t, func(t *testing.T, w *Window, f *fakeService, p *page) {
		must(t, w.Send("a", "tiny", question))
		f.loadEnds <- errors.New("budget too small")
		p.expect(t, Update{ID: "a", Progress: halfLoaded, Done: true, Error: "budget too small"})

		must(t, w.Send("b", "tiny", question))
		f.loadEnds <- nil
		f.deltas <- "Be"
		f.ends <- errors.New("worker crashed")
		p.expect(t, Update{ID: "b", Text: "Be", Done: true, Error: "worker crashed"})

		must(t, w.Send("c", "tiny", question))
		f.loadEnds <- nil
		f.ends <- nil
		p.expect(t, Update{ID: "c", Loaded: tiny, Done: true, Result: finished})

		// The backend keeps tiny here, but the page must not show its figures under another name.
		must(t, w.Load("d", "mistyped"))
		f.loadEnds <- errors.New("no such model")
		p.expect(t, Update{ID: "d", Progress: halfLoaded, Done: true, Error: "no such model"})
	})
}

func TestCloseInMidReplySendsNothingMoreAndClosesTheBackend(t *testing.T) {
	withWindow(t, func(t *testing.T, w *Window, f *fakeService, p *page) {
		must(t, w.Send("a", "tiny", question))
		must(t, w.Send("b", "tiny", question))
		f.loadEnds <- nil
		f.deltas <- "Be"
		w.close()
		p.expect(t)
		if !f.closed {
			t.Error("the backend is still open")
		}
		if err := w.Load("c", "tiny"); !errors.Is(err, errClosed) {
			t.Errorf("Load after close: %v", err)
		}
	})
}

func TestLibraryOpensTheBackendAgainAfterAFailure(t *testing.T) {
	failure := errors.New("data folder is read-only")
	w := newWindow(settings{model: "tiny"}, func() (service, error) { return &fakeService{}, failure }, nil)
	if _, err := w.Library(); !errors.Is(err, failure) {
		t.Fatalf("got %v, want %v", err, failure)
	}
	failure = nil
	library, err := w.Library()
	must(t, err)
	if want := (Library{Models: []backend.Model{}, Preselected: "tiny"}); !reflect.DeepEqual(library, want) {
		t.Errorf("got %#v, want %#v", library, want)
	}
}
