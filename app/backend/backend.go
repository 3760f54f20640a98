// Package backend is what a user can do with Sluice, once, for the window and the command alike.
//
// Whatever runs native code (a model, an import's trial, a look at the GPU) runs in a worker process: the sluice
// executable, started with a hidden argument. A crash there is an error here, and unloading returns every byte. This
// package itself links no model code.
//
// A [Backend] may be used from many goroutines. Loading, generating and unloading take turns; everything else,
// importing and the guard included, goes on beside them. A [Guest] gives way to every other user of the model.
// Its locks are taken in the order turn, guarding, statusLock.
package backend

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"sluice/app/backend/internal/wire"
	"sluice/engine/generate"
	"sluice/engine/guard"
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
	// Reading is the machine's memory, and Sluice's part of it.
	Reading = guard.Reading
)

// Config says where a backend's things are. The zero value is right for the window.
type Config struct {
	Home   string // the data folder; by default SLUICE_HOME, or else the platform's
	Worker string // the sluice executable; by default the one beside this program

	// InBudget puts this process under the budget together with its worker. A window's web view is kept apart.
	InBudget bool
	// Spare is how many bytes of the budget this process may then take between two requests, as a server does.
	Spare int64
	// FlagsOnly leaves the stored budget, guard and KV window aside, so that only [LoadOptions] choose them.
	FlagsOnly bool

	// Changed is called soon after the status, the guard's log or the notices change, and Logged with each entry of that
	// log. Either may be nil. They run on a goroutine of the backend's, and may call anything but Close.
	Changed func()
	Logged  func(LogEntry)

	// Probe measures the machine and these processes; by default it is [guard.Read].
	Probe func(pids ...int) (Reading, error)

	clock <-chan time.Time // the guard's seconds, if a test stands in
}

// Backend holds at most one model.
type Backend struct {
	config Config
	fits   sync.Map // a Fit for each loadRequest that has been measured

	chats   lazyHistory
	imports atomic.Int32 // under way
	fetches atomic.Int32 // calls of Keep that have succeeded

	closing context.Context // ends with Close, and cancels everything with it
	close   context.CancelFunc

	background sync.WaitGroup // the guard and the announcer
	changes    chan struct{}  // holds a value while there is something to announce

	precedence precedence

	turn  chan struct{} // holds a value while someone uses the fields below
	model *process
	asked loadRequest // what model was loaded with, or the resting one
	reach *reach      // likewise, if it is remote

	workerLock string // in place of the usual one, while a measurement holds that

	guarding sync.Mutex // guards the fields below, and keeps the orders in order
	followed followed
	ward     *ward // nil without a model

	statusLock sync.Mutex // guards the fields below
	status     Status
	notices    []string
	workerID   int // of the model's process, from the start of its loading; else 0
	standing   wire.Standing
	uses       int // counts the turns that were taken
	story      story
	samples    []Sample
}

// Status is what the backend is doing.
type Status struct {
	Activity string      `json:"activity"` // "idle", "loading", "generating" or "measuring"
	Loaded   *Loaded     `json:"loaded"`
	Resting  string      `json:"resting"` // the model that was unloaded unasked, and that the next request loads again
	Guard    GuardStatus `json:"guard"`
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
	if config.Probe == nil {
		config.Probe = guard.Read
	}
	if config.clock == nil {
		config.clock = time.Tick(time.Second)
	}
	b := &Backend{config: config, turn: make(chan struct{}, 1), changes: make(chan struct{}, 1)}
	b.status = Status{Activity: "idle", Guard: b.story.status(&b.standing)}
	b.followed = followed{deleted: map[string]bool{}, now: time.Now()}
	b.closing, b.close = context.WithCancel(context.Background())
	b.background.Go(b.keepGuard)
	b.background.Go(b.keepAnnouncing)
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
		b.announce()
	}
}

// Close cancels whatever is running, finishes saving prefixes, and unloads the model.
func (b *Backend) Close() {
	b.close()
	b.closeHistory()
	b.turn <- struct{}{}
	b.unload()
	<-b.turn
	b.background.Wait()
	b.passOnLog()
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
	before, entries := b.status, b.story.entries
	change(&b.status)
	if b.status.Guard = b.story.status(&b.standing); b.status != before || b.story.entries != entries {
		b.announce()
	}
}

func (b *Backend) announce() {
	select {
	case b.changes <- struct{}{}:
	default:
	}
}

func (b *Backend) keepAnnouncing() {
	for {
		select {
		case <-b.closing.Done():
			return
		case <-b.changes:
		}
		if b.passOnLog(); b.config.Changed != nil {
			b.config.Changed()
		}
	}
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
	defer b.changeStatus(func(s *Status) { s.Activity, b.uses = "idle", b.uses+1 })
	return work(ctx)
}
