// Package backend is what a user can do with Sluice, once, for the window and the command alike.
//
// Whatever runs native code (a model, an import's trial, a look at the GPU) runs in a worker process: the sluice
// executable, started with a hidden argument. A crash there is an error here, and unloading returns every byte. This
// package itself links no model code.
//
// A [Backend] may be used from many goroutines. Loading, generating and unloading take turns; everything else,
// importing included, goes on beside them.
package backend

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"sluice/app/backend/internal/wire"
	"sluice/engine/generate"
)

// The engine's descriptions of a reply are the backend's too.
type (
	// Request asks for a reply.
	Request = generate.Request
	// Message is one turn of a chat.
	Message = generate.Message
	// Observer follows a reply.
	Observer = generate.Observer
	// Progress says how far a long step has come.
	Progress = generate.Progress
	// Result is a reply and its measurements.
	Result = generate.Result
	// FullError refuses a prompt that does not fit the context or the budget.
	FullError = generate.FullError
	// Loaded describes the model that is in memory.
	Loaded = wire.Loaded
)

// Config says where a backend's things are. The zero value is right for the window.
type Config struct {
	Home   string // the data folder; by default SLUICE_HOME, or else the platform's
	Worker string // the sluice executable; by default the one beside this program

	// InBudget puts this process under the budget together with its worker. A window's web view is kept apart.
	InBudget bool
}

// Backend holds at most one model.
type Backend struct {
	config Config
	fits   sync.Map // a Fit for each loadRequest that has been measured

	chats lazyHistory

	closing context.Context // ends with Close, and cancels everything with it
	close   context.CancelFunc

	turn  chan struct{} // holds a value while someone uses the fields below
	model *process
	asked loadRequest // what model was loaded with

	statusLock sync.Mutex // guards the fields below
	status     Status
	notices    []string
	workerID   int // of the model's process, from the start of its loading; else 0
	division   wire.Division
}

// Status is what the backend is doing.
type Status struct {
	Activity string  `json:"activity"` // "idle", "loading" or "generating"
	Loaded   *Loaded `json:"loaded"`
}

// Open starts a backend with no model loaded.
func Open(config Config) (*Backend, error) {
	home, err := cmp.Or(config.Home, os.Getenv("SLUICE_HOME")), error(nil)
	if home == "" {
		home, err = defaultHome()
	}
	if err == nil {
		config.Home, err = filepath.Abs(home)
	}
	if err == nil {
		err = os.MkdirAll(config.Home, 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("there is no data folder (%w): set SLUICE_HOME to a folder that you can write to", err)
	}
	if config.Worker == "" {
		self, err := os.Executable()
		if err == nil {
			self, err = filepath.EvalSymlinks(self)
		}
		if err != nil {
			return nil, fmt.Errorf("finding this program: %w", err)
		}
		config.Worker = filepath.Join(filepath.Dir(self), "sluice")
	}
	b := &Backend{config: config, turn: make(chan struct{}, 1), status: Status{Activity: "idle"}}
	b.closing, b.close = context.WithCancel(context.Background())
	return b, nil
}

func (b *Backend) libraryDir() string { return filepath.Join(b.config.Home, "models") }
func (b *Backend) lockFile() string   { return filepath.Join(b.config.Home, "model.lock") }

// Home returns the data folder.
func (b *Backend) Home() string { return b.config.Home }

// Notices returns what the user should know of, such as a damaged file that was kept aside, oldest first.
func (b *Backend) Notices() []string {
	b.statusLock.Lock()
	defer b.statusLock.Unlock()
	return append([]string{}, b.notices...)
}

// notify adds a notice, unless it is there already.
func (b *Backend) notify(sentence string) {
	b.statusLock.Lock()
	defer b.statusLock.Unlock()
	if !slices.Contains(b.notices, sentence) {
		b.notices = append(b.notices, sentence)
	}
}

// Close cancels whatever is running and unloads the model.
func (b *Backend) Close() {
	b.close()
	b.closeHistory()
	b.turn <- struct{}{}
	b.unload()
	<-b.turn
}

// Status answers at once, whatever else is going on.
func (b *Backend) Status() Status {
	b.statusLock.Lock()
	defer b.statusLock.Unlock()
	return b.status
}

func (b *Backend) changeStatus(change func(*Status)) {
	b.statusLock.Lock()
	defer b.statusLock.Unlock()
	change(&b.status)
}

// untilClosed returns a context that Close cancels too.
func (b *Backend) untilClosed(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if b.closing.Err() != nil {
		cancel()
	}
	stop := context.AfterFunc(b.closing, cancel)
	return ctx, func() { stop(); cancel() }
}

// inTurn runs work when the model is free, under that activity.
func (b *Backend) inTurn(ctx context.Context, activity string, work func(context.Context) error) error {
	ctx, cancel := b.untilClosed(ctx)
	defer cancel()
	select {
	case b.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-b.turn }()
	if err := ctx.Err(); err != nil {
		return err
	}
	b.changeStatus(func(s *Status) { s.Activity = activity })
	defer b.changeStatus(func(s *Status) { s.Activity = "idle" })
	return work(ctx)
}
