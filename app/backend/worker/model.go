package worker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"time"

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
	// storeRoom is what the prefix store takes once it is used: SQLite's code, and a transaction's pages. It is allowed for
	// even when the store is off, since it may be turned on at any time.
	storeRoom = 6 << 20
)

// model is the one model of a worker, which lives until the process ends.
type model struct {
	*engine.Model
	session *engine.Session
	request *wire.Load
	pack    *storage.Pack
	lock    *flock.Flock
	split   *engine.Split // nil if the model is whole

	parentRoom int64 // what the baseline allows the parent
	remoteRoom int64 // and a remote pack's connections and disk cache

	runtime int64 // the worker's part of the baseline

	most         int64 // that budgetTokens was worked out at
	budgetTokens int

	saved    int64 // at the last save
	saveTime time.Duration
}

func (w *worker) load(ctx context.Context, request *wire.Load) (m *model, err error) {
	m = &model{request: request}
	if m.lock, err = wire.TakeLock(ctx, request.Lock, request.Holder); err != nil {
		return nil, err
	}
	if m.pack, err = storage.NewLibrary(request.Library).Open(request.Name); err != nil {
		return nil, err
	}
	if err := m.join(ctx); err != nil {
		return nil, err
	}
	if err := m.connect(ctx); err != nil {
		return nil, err
	}
	var source experts.Source // nil for the pack's own
	if request.Stacked != "" {
		stacked, err := m.pack.OpenStacked(request.Stacked)
		if err != nil {
			return nil, err
		}
		source = stacked
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + experts.MaxReads*(stacked.Parts()-1)) // a processor for each read, as the pack's have
	}
	m.Model, err = engine.Load(ctx, m.pack, engine.Options{
		Backend: w.wrap(m.opener()), Budget: request.Allowance.Budget, Slots: request.Slots,
		Policy: experts.Policy(request.Policy), Predictor: experts.Predictor(request.Predictor),
		Control: &w.orders.control, Sink: request.Sink, Window: request.Window, Build: request.Build,
		Source: source, Split: m.split, Tuning: m.tuning(), Footprint: m.baseline, Progress: w.report,
		Changed: func(status engine.Status) { w.send(wire.Event{Standing: m.standing(status)}) },
	})
	if refusal, tooSmall := errors.AsType[*engine.BudgetError](err); tooSmall {
		if refusal.Budget < request.Allowance.Budget {
			err = explainLimit(refusal, request)
		}
		if m.tuning() != (engine.Tuning{}) {
			err = fmt.Errorf("%w. It is tuned (%s), which can take more memory: `sluice tune %s --forget` undoes that", err, request.Tuned, request.Title)
		}
		return nil, wire.NoRoomError(err.Error())
	}
	if err != nil {
		return nil, err
	}
	m.session = m.NewSession()
	w.send(wire.Event{Standing: m.standing(m.Status())})
	return m, nil
}

// connect comes before the baseline is measured, so that this covers what the first connections take, such as certificates.
func (m *model) connect(ctx context.Context) error {
	if m.pack.Remote == nil {
		return nil
	}
	if err := m.pack.Connect(m.request.Remote); err != nil {
		return err
	}
	m.pack.Greet(ctx)
	m.remoteRoom = m.pack.RemoteMemory(m.request.Remote)
	return nil
}

// explainLimit rewords a refusal that the guard's limit caused, unless the budget would have too.
func explainLimit(refusal *engine.BudgetError, request *wire.Load) error {
	limit := refusal.Budget
	if refusal.Budget = request.Allowance.Budget; refusal.Least() > refusal.Budget {
		return refusal
	}
	return fmt.Errorf("%s needs %s, but the machine can spare %d MiB: %s", request.Title, refusal.Arithmetic(), limit>>20, request.Scarcity)
}

func (m *model) standing(s engine.Status) *wire.Standing {
	if m.Model != nil && s.Most != m.most {
		m.most, m.budgetTokens = s.Most, m.BudgetTokens()
	}
	standing := &wire.Standing{
		Paused: s.Phase == engine.Paused, Unloaded: s.Phase == engine.Unloaded, Most: s.Most, Least: s.Least,
		Dense: s.Dense, Experts: s.Experts, KV: s.KV, States: s.States, Runtime: m.runtime, BudgetTokens: m.budgetTokens,
		Slots: s.Slots, AllSlots: s.AllSlots, Resident: s.Resident, LayerExperts: s.LayerExperts,
		Choices: s.Choices, Misses: s.Misses, Saved: s.Saved, SaveProblem: s.SaveProblem,
		Tiers: m.pack.Tiers(), Sources: m.pack.Sources(),
	}
	if problem := m.pack.CacheProblem(); problem != nil {
		standing.CacheProblem = problem.Error()
	}
	return standing
}

func (m *model) opener() tensor.Opener {
	if m.request.MLX != nil {
		return mlxOpener(*m.request.MLX)
	}
	return cpu.Opener(m.request.Threads)
}

func (m *model) tuning() engine.Tuning {
	if m.request.Tuned == nil {
		return engine.Tuning{}
	}
	return engineTuning(*m.request.Tuned)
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
		m.runtime = own.Now
	}
	footprint, err := m.footprint()
	if err != nil {
		return unmeasured + m.remoteRoom
	}
	if m.request.CountParent {
		m.parentRoom = footprint.Now - m.runtime + parentHeadroom
		return footprint.Now + parentHeadroom + m.request.ParentSpare + storeRoom + m.remoteRoom
	}
	return footprint.Now + storeRoom + m.remoteRoom
}

// expect makes room for a text, and for what the parent has grown by, as it does with a long conversation.
func (m *model) expect(ctx context.Context, text *wire.Expect) error {
	debug.FreeOSMemory() // what the last text left, before its room goes back to the slots
	var outside int64
	if m.request.CountParent {
		parent, _ := guard.ReadFootprint(os.Getppid()) // the baseline allows for one that cannot be measured
		if outside = max(parent.Now-m.parentRoom, 0) + text.Outside; text.Storing {
			outside += int64(text.TextBytes) * bytesPerStoredByte
		}
	}
	return m.session.Expect(ctx, text.TextBytes, outside>>20<<20) // whole MiB, so that a little noise moves no slot
}

// ping describes the model as its latest orders leave it, or returns nil if it cannot read its pack or has lost its split.
func (m *model) ping(ctx context.Context) (*wire.Loaded, error) {
	if !m.pack.Reachable() || !m.Connected(ctx) {
		return nil, nil
	}
	ended, end := context.WithCancel(ctx)
	end()
	err := m.Idle(ended)
	return m.describe(), err
}

// describe leaves the budget to the parent, which knows it first.
func (m *model) describe() *wire.Loaded {
	m.budgetTokens = m.BudgetTokens()
	loaded := &wire.Loaded{
		Name: m.request.Title, Backend: m.Backend(), Sink: m.request.Sink, Window: m.request.Window, Lossy: m.request.Window > 0,
		ContextTokens: m.ContextTokens(), BudgetTokens: m.budgetTokens, Thinking: m.ThinkingChoices(), Tuned: m.request.Tuned,
		Split: m.ranges(),
	}
	if threads := m.Choices().Threads; len(threads) > 0 {
		loaded.Threads = threads[0]
	}
	if slots, all := m.Slots(); all > 0 {
		loaded.ResidentShare = new(float64(slots) / float64(all))
	}
	return loaded
}

func (m *model) generate(ctx context.Context, request *generate.Request, observer generate.Observer) (*wire.Generated, error) {
	before := m.pack.Tiers()
	result, err := m.watched(request.Timed, func() (*generate.Result, error) { return m.session.Generate(ctx, request, observer) })
	if err != nil {
		return nil, err
	}
	result.PeakMemoryBytes, result.Tiers = m.peak(), m.pack.Tiers().Since(before)
	result.SSDBytes -= result.Tiers.Network.Bytes // the engine counts every read
	return &wire.Generated{Result: result, Loaded: m.describe()}, nil
}

// watched gives a timed reply the peak of its activations.
func (m *model) watched(timed bool, reply func() (*generate.Result, error)) (*generate.Result, error) {
	if !timed {
		return reply()
	}
	stop := m.WatchActivations()
	result, err := reply()
	if peak, unmeasured := stop(); err == nil && unmeasured == nil {
		result.Timing.PeakActivationBytes = &peak
	}
	return result, err
}

func (m *model) peak() *int64 {
	footprint, err := m.footprint()
	if err != nil {
		return nil
	}
	return &footprint.Peak
}

func (m *model) save(ctx context.Context) (*wire.Saved, error) {
	m.pack.FlushCache() // the process may end next
	if err := m.Save(ctx); err != nil {
		return nil, err
	}
	status := m.Status()
	saved := &wire.Saved{Bytes: status.Saved - m.saved, Time: status.SaveTime - m.saveTime, PeakMemoryBytes: m.peak()}
	m.saved, m.saveTime = status.Saved, status.SaveTime
	return saved, nil
}
