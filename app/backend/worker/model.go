package worker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/dustin/go-humanize"
	"github.com/gofrs/flock"

	"sluice/app/backend/internal/wire"
	"sluice/engine"
	"sluice/engine/cpu"
	"sluice/engine/generate"
	"sluice/engine/guard"
	"sluice/engine/tensor"
	"sluice/experts"
	"sluice/storage"
)

const (
	// parentHeadroom is what the parent grows by once it streams replies: garbage, and code not yet paged in.
	parentHeadroom = 6 << 20
	// bytesPerStoredByte is what the history takes to store and index a text at worst, when no word comes twice.
	bytesPerStoredByte = 100
)

// model is the one model of a worker, which lives until the process ends.
type model struct {
	*engine.Model
	session *engine.Session
	request *wire.Load
	pack    *storage.Pack
	budget  int64
	lock    *flock.Flock

	parentRoom int64 // what the baseline allows the parent

	division wire.Division // as it was last sent
}

func (w *worker) load(ctx context.Context, request *wire.Load) (m *model, err error) {
	m = &model{request: request, budget: request.Budget}
	if m.lock, err = wire.TakeLock(ctx, request.Lock, request.Holder); err != nil {
		return nil, err
	}
	var memory guard.Memory
	if request.Budget == 0 {
		if memory, err = guard.ReadMemory(); err != nil {
			return nil, fmt.Errorf("the available memory cannot be measured (%w): set a budget (--budget)", err)
		}
		m.budget = memory.DefaultBudget()
	}
	if m.pack, err = storage.NewLibrary(request.Library).Open(request.Name); err != nil {
		return nil, err
	}
	m.Model, err = engine.Load(ctx, m.pack, engine.Options{
		Backend: m.opener(), Budget: m.budget, Slots: request.Slots, Policy: experts.Policy(request.Policy),
		Footprint: m.baseline, Progress: w.report,
		Divided: func(d engine.Division) {
			if now := (wire.Division{Dense: d.Dense, Experts: d.Experts, KV: d.KV, Runtime: m.division.Runtime}); now != m.division {
				m.division = now
				w.send(wire.Event{Division: &now})
			}
		},
	})
	if _, tooSmall := errors.AsType[*engine.BudgetError](err); tooSmall && request.Budget == 0 {
		err = fmt.Errorf("%s of memory is available now, of which Sluice takes up to three quarters, and %w, "+
			"or close other programs", humanize.IBytes(uint64(memory.Available)), err)
	}
	if err != nil {
		return nil, err
	}
	m.session = m.NewSession()
	return m, nil
}

func (m *model) opener() tensor.Opener {
	if m.request.MLX != nil {
		return mlxOpener(*m.request.MLX)
	}
	return cpu.Opener(m.request.Threads)
}

// footprint adds up the processes that the budget covers.
func (m *model) footprint() (guard.Footprint, error) {
	total, err := guard.ReadFootprint(os.Getpid())
	if err != nil || !m.request.CountParent {
		return total, err
	}
	parent, err := guard.ReadFootprint(os.Getppid())
	return guard.Footprint{Now: total.Now + parent.Now, Peak: total.Peak + parent.Peak}, err
}

// baseline is what the processes take before any weight is loaded.
func (m *model) baseline() int64 {
	const unmeasured = 256 << 20 // more than the largest tokenizer needs

	debug.FreeOSMemory()
	if own, err := guard.ReadFootprint(os.Getpid()); err == nil {
		m.division.Runtime = own.Now
	}
	footprint, err := m.footprint()
	if err != nil {
		return unmeasured
	}
	if m.request.CountParent {
		m.parentRoom = footprint.Now - m.division.Runtime + parentHeadroom
		return footprint.Now + parentHeadroom
	}
	return footprint.Now
}

// expect makes room for a text, and for what the parent has grown by, as it does with a long conversation.
func (m *model) expect(ctx context.Context, text *wire.Expect) error {
	debug.FreeOSMemory() // what the last text left, before its room goes back to the slots
	var outside int64
	if m.request.CountParent {
		parent, _ := guard.ReadFootprint(os.Getppid()) // the baseline allows for one that cannot be measured
		if outside = max(parent.Now-m.parentRoom, 0); text.Storing {
			outside += int64(text.TextBytes) * bytesPerStoredByte
		}
	}
	return m.session.Expect(ctx, text.TextBytes, outside>>20<<20) // whole MiB, so that a little noise moves no slot
}

func (m *model) describe() *wire.Loaded {
	loaded := &wire.Loaded{
		Name: m.request.Title, Backend: m.Backend(), Budget: m.budget,
		ContextTokens: m.ContextTokens(), BudgetTokens: m.BudgetTokens(), Thinking: m.ThinkingChoices(),
	}
	if slots, all := m.Slots(); all > 0 {
		loaded.ResidentShare = new(float64(slots) / float64(all))
	}
	return loaded
}

func (m *model) generate(ctx context.Context, request *generate.Request, observer generate.Observer) (*wire.Generated, error) {
	result, err := m.session.Generate(ctx, request, observer)
	if err != nil {
		return nil, err
	}
	if footprint, err := m.footprint(); err == nil {
		result.PeakMemoryBytes = &footprint.Peak
	}
	return &wire.Generated{Result: result, Loaded: m.describe()}, nil
}
