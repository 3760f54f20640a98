// Package window joins the page (package frontend) to app/backend. It knows no GUI library: a [Desktop] stands for one,
// so the same code runs under Wails and under the browser tests.
//
// The page calls the exported methods of [Shell], [Chats], [Models], [Memory], [Benchmarks] and [API], and hears four
// events, each percent-encoded JSON:
//
//	state   a State, whenever it changes
//	reply   an Update of a reply that is streaming
//	open    a View that the menu asked for
//	drop    the Dropped files
//
// Slow work (a load, a reply, an import, a fetch, a measurement) runs in the background and reports through events. The
// page's first call is Shell.State, and if that fails it makes no other that needs the backend.
package window

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"sync"

	"sluice/app/api"
	"sluice/app/backend"
)

// Options are what the command line chooses.
type Options struct {
	Model   string // to load at once
	Budget  int64  // in place of the saved one, until the user sets another
	Threads int
	Backend backend.Config
}

// App is the window's side of one run of the program.
type App struct {
	options Options
	desktop Desktop
	open    func() (*backend.Backend, error)

	ctx      context.Context // ends with Detach
	detach   context.CancelFunc
	emitting sync.Mutex // held across Emit, so that none follows Detach
	working  sync.WaitGroup

	refreshing sync.Mutex // so that an older listing never replaces a newer one
	server     server

	mu         sync.Mutex // guards the fields below
	state      State
	summary    *Summary // the last one sent
	cancelLoad context.CancelFunc
	loads      int                           // counts them, so that an overtaken one leaves the state alone
	loading    int                           // those that have not returned, overtaken or not
	cancels    map[string]context.CancelFunc // of replies by id, of imports and fetches by name, and of the measurement

	measurements int // counts them
}

// New prepares an app. It touches nothing, because the generator of the bindings runs main too.
func New(options Options, desktop Desktop) *App {
	a := &App{options: options, desktop: desktop, cancels: map[string]context.CancelFunc{}}
	a.state = State{Models: []backend.Model{}, Imports: []Import{}, Fetches: []Fetch{}, Replies: []Reply{}, Notices: []string{}}
	a.state.Splits = map[string][]string{}
	a.state.API.DefaultListen = api.DefaultListen
	a.ctx, a.detach = context.WithCancel(context.Background())
	options.Backend.Changed = func() { a.change(func(*State) {}) }
	a.open = sync.OnceValues(func() (*backend.Backend, error) { return backend.Open(options.Backend) })
	return a
}

// Bindings returns the values whose methods the page may call.
func (a *App) Bindings() []any {
	return []any{&Shell{a}, &Chats{a}, &Models{a}, &Memory{a}, &Benchmarks{a}, &API{a}}
}

// backend is for calls that follow a successful open.
func (a *App) backend() *backend.Backend {
	b, _ := a.open()
	return b
}

// Start applies the saved settings, and keeps the menu-bar item up to date from then on.
func (a *App) Start() {
	b, err := a.open()
	if err != nil { // the page shows it
		a.desktop.Summarize(Summary{})
		return
	}
	settings := b.Settings()
	a.desktop.SetAppearance(settings.Appearance)
	a.desktop.SetExpanded(settings.Expanded)
	a.noteHotkey(a.desktop.SetHotkey(settings.Hotkey))
	a.refresh()
	if a.options.Model != "" {
		a.Load(a.options.Model)
	}
	a.serve()
	a.spawn(a.watch)
}

// Open tells the page to go to a view.
func (a *App) Open(view View) { a.emit("open", view) }

// Detach stops all work and all events.
func (a *App) Detach() {
	a.emitting.Lock()
	defer a.emitting.Unlock()
	a.detach()
}

// Close returns when the API has closed, every reply has been saved as far as it got, and the workers have ended.
func (a *App) Close() {
	a.Detach()
	a.serve() // which now closes the server
	a.working.Wait()
	if b, err := a.open(); err == nil {
		b.Close()
	}
}

// spawn runs work that Close waits for. After Detach it runs nothing.
func (a *App) spawn(work func()) {
	a.emitting.Lock()
	defer a.emitting.Unlock()
	if a.ctx.Err() == nil {
		a.working.Go(work)
	}
}

// emit percent-encodes its JSON. Wails quotes events with template.JSEscapeString, which garbles unprintable
// characters above U+FFFF: the tags in a flag emoji, or any emoji newer than Go's tables.
func (a *App) emit(event string, value any) {
	data, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("window: event %s: %v", event, err))
	}
	a.emitting.Lock()
	defer a.emitting.Unlock()
	if a.ctx.Err() == nil {
		a.desktop.Emit(event, url.PathEscape(string(data)))
	}
}

// cancellable returns a context that cancel(key) ends, and a function that forgets it.
func (a *App) cancellable(key string) (context.Context, func()) {
	ctx, cancel := context.WithCancel(a.ctx)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.cancels[key] = cancel
	return ctx, func() {
		cancel()
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.cancels, key)
	}
}

func (a *App) cancel(key string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if cancel, running := a.cancels[key]; running {
		cancel()
	}
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
