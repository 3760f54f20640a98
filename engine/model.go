// Package engine runs a pack: a loaded [Model], and its [Session]s.
//
// A session is handed the whole token sequence each time, and works out what it can reuse. New tokens go through the
// model in passes, layer by layer; a decoded token is a pass of one.
//
// Memory. Before anything grows (the KV, or the scratch of a long pass) the expert slots shrink to make room, so the
// budget holds at every moment. What does not fit with the fewest slots is refused with a [BudgetError].
//
// Under a [Control] the same division follows the guard's limit, in mid-reply too. Whatever the model gives up for it,
// it can make again with the same bits.
//
// Prefixes. A session saves its states before it leaves them and when it is idle, and looks for the longest saved
// prefix of each sequence. It resumes only where a fresh reading would have left the same bits.
//
// Several machines. With a [Split], the model has a range of the layers, and a pass goes on through the other machines'.
//
// Threads. MLX ties its work to a thread, so [Load] locks the calling goroutine to its own until [Model.Close]. That
// goroutine makes every call to the model and its sessions. Contexts may be cancelled from any other.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"sync"

	"sluice/engine/generate"
	"sluice/engine/internal/chat"
	"sluice/engine/internal/prefix"
	"sluice/engine/internal/sampler"
	"sluice/engine/tensor"
	"sluice/experts"
	"sluice/storage"
)

// Options say how to load a model.
type Options struct {
	Backend   tensor.Opener
	Budget    int64 // bytes
	Slots     int   // for each layer; 0 for as many as the budget holds
	Policy    experts.Policy
	Predictor experts.Predictor
	Tuning    Tuning

	// With a Window, attention keeps only that many of the latest tokens and the first Sink, and the context has no end.
	// This is lossy once the text is longer.
	Sink, Window int

	// Footprint measures what the processes under the budget hold. It is called once, with the tokenizer loaded and
	// no weights. If it is nil, the budget covers the model alone.
	Footprint func() int64
	// Progress follows the loading, in bytes. It may be nil.
	Progress func(generate.Progress)
	// Changed follows the model's status: at each change of its memory, and twice a second while it works. It may be nil.
	Changed func(Status)
	// Control may be nil.
	Control *Control
	// Build identifies this program, since another may compute other bits and must not find its prefixes.
	Build string

	// Source reads the experts in place of the pack. It may be nil.
	Source experts.Source
	// Split has the model run only some of its layers, and other machines the rest. It may be nil.
	Split *Split
}

// Model is a loaded pack.
type Model struct {
	*layout
	backend  tensor.Backend
	tuning   Tuning // that it was loaded with
	codec    *chat.Codec
	defaults generate.Sampling
	cache    *experts.Cache
	routed   []*routedLayer // by block; nil for a dense one
	ahead    foresight
	memory   planner
	sessions map[*Session]struct{}

	denseLoaded int // groups of weights

	saved *prefix.Cache
	key   string // all that the states' bits depend on, apart from the tokens

	split     *Split // nil if the model is whole
	control   *Control
	allowance Allowance // as last taken
	divided   Allowance // that the present division was made for,
	need      need      // with this,
	active    *Session  // which is this session's; nil until one has had a need
	status    reporter
	spent     spent
}

// routedLayer is one block's experts: where they are, and which are there.
type routedLayer struct {
	pool  tensor.Pool
	slots *experts.Layer
}

// Load reads a pack's dense weights, and all of its experts in the layers where they fit. The pack must stay open
// until the model is closed.
func Load(ctx context.Context, pack *storage.Pack, options Options) (*Model, error) {
	m, err := open(pack, options)
	if err != nil {
		return nil, err
	}
	if err := m.untilLost(ctx, func(ctx context.Context) error { return m.loadPart(ctx, options) }); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// open prepares a model that holds no weights yet.
func open(pack *storage.Pack, options Options) (*Model, error) {
	policy, err := experts.ParsePolicy(string(options.Policy))
	if err != nil {
		return nil, err
	}
	predictor, err := experts.ParsePredictor(string(options.Predictor))
	if err != nil {
		return nil, err
	}
	m := &Model{sessions: map[*Session]struct{}{}, control: cmp.Or(options.Control, new(Control)), split: options.Split}
	m.status.changed, m.status.Phase = options.Changed, Running
	if m.layout, err = readLayout(pack); err != nil {
		return nil, err
	}
	if bound := (tensor.Bound{Sink: options.Sink, Window: options.Window}); bound != (tensor.Bound{}) {
		if err := m.decoder.Bound(bound); err != nil {
			return nil, err
		}
	}
	if config, err := pack.ReadFile("generation_config.json"); err == nil {
		if m.defaults, err = sampler.Defaults(config); err != nil {
			return nil, err
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if m.codec, err = chat.Open(pack.ReadFile); err != nil {
		return nil, err
	}
	runtime.LockOSThread()
	if m.backend, err = options.Backend(m.dense[m.decoder.EmbeddingName()].Format); err != nil {
		runtime.UnlockOSThread()
		m.codec.Close()
		return nil, err
	}
	m.saved, m.cache = prefix.New(), experts.New(cmp.Or[experts.Source](options.Source, pack), policy)
	if err := m.tune(options.Tuning); err != nil {
		m.Close()
		return nil, err
	}
	m.tuning, m.key = options.Tuning, m.prefixKey(options)
	widest, _ := m.widestLayer()
	m.ahead = foresight{predictor: predictor, learner: predictor.NewLearner(widest)}
	if m.split == nil {
		m.makePools()
	}
	return m, nil
}

func (m *Model) makePools() {
	m.routed = make([]*routedLayer, len(m.decoder.Blocks))
	for _, stored := range m.expertLayers {
		count := len(stored.Checksums)
		pool := m.backend.NewPool(stored.Expert, m.decoder.Blocks[stored.Layer].MoE.Gating, count)
		m.routed[stored.Layer] = &routedLayer{pool: pool, slots: m.cache.NewLayer(m.firstLayer+stored.Layer, count, pool)}
	}
}

// loadPart loads this machine's layers, and waits for any others to load theirs.
func (m *Model) loadPart(ctx context.Context, options Options) error {
	if m.split == nil {
		return m.load(ctx, options)
	}
	if options.Footprint != nil {
		options.Footprint = sync.OnceValue(options.Footprint)
	}
	if err := m.takeRange(ctx, options); err != nil {
		return err
	}
	m.makePools()
	return m.meet(ctx, m.load(ctx, options))
}

func (m *Model) load(ctx context.Context, options Options) error {
	m.memory = newPlanner(m.layout, m.backend, options)
	n := m.memory.fresh(leastContext, 0)
	m.takeOrders()
	if least := m.memory.least(n); least.sum() > m.memory.most {
		least.Budget = m.memory.most
		return least
	}
	total := m.memory.dense + m.memory.slotBytes(m.memory.slotsFor(n))
	m.status.loading = func() {
		if options.Progress != nil {
			options.Progress(generate.Progress{Stage: "loading", Done: min(m.status.Dense+m.expertBytes(), total), Total: total})
		}
	}
	defer func() { m.status.loading = nil }()
	return m.obeying(func() error {
		if m.need = n; !m.mayRun(n) {
			return m.giveWay(ctx, n) // the first request waits instead
		}
		return m.divide(ctx, n)
	})
}

// loadDense reads the dense weights that are not in memory.
func (m *Model) loadDense(ctx context.Context) error {
	for _, weights := range m.decoder.AllWeights()[m.denseLoaded:] {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := weights.Load(m.backend, m.pack, m.dense); err != nil {
			weights.Free()
			return err
		}
		m.denseLoaded++
		m.status.Dense += m.weightBytes(m.backend, weights)
		m.report()
	}
	return nil
}

func (m *Model) freeDense() {
	for _, weights := range m.decoder.AllWeights() {
		weights.Free()
	}
	m.denseLoaded, m.status.Dense = 0, 0
}

// Backend returns the name of the backend that the model runs on.
func (m *Model) Backend() string { return m.backend.Name() }

// ContextTokens returns the most tokens that a session can hold.
func (m *Model) ContextTokens() int { return m.decoder.Context }

// Slots returns how many experts have a slot, and how many there are, over all the layers.
func (m *Model) Slots() (slots, all int) {
	for _, stored := range m.expertLayers {
		slots += m.routed[stored.Layer].slots.Slots()
		all += len(stored.Checksums)
	}
	return slots, all
}

// Tokenize returns the tokens that the model would read for a request.
func (m *Model) Tokenize(request *generate.Request) ([]int32, error) { return encode(m.codec, request) }

// checkTokens refuses a sequence that the model cannot read.
func (m *Model) checkTokens(tokens []int32) error {
	if len(tokens) == 0 {
		return errors.New("the prompt has no tokens: give some text")
	}
	if len(tokens) > m.decoder.Context {
		return m.overContext(len(tokens), "")
	}
	for _, token := range tokens {
		if token < 0 || int(token) >= m.decoder.Vocab {
			return fmt.Errorf("the prompt has token %d, but %s has only %d: import it again with its own tokenizer.json",
				token, m.pack.Name, m.decoder.Vocab)
		}
	}
	return nil
}

// Close frees the model and its sessions.
func (m *Model) Close() {
	for session := range m.sessions {
		session.Close()
	}
	m.cache.Close()
	for _, layer := range m.routed {
		if layer != nil {
			layer.pool.Free()
		}
	}
	m.freeDense()
	m.saved.Close()
	m.backend.Close()
	m.codec.Close()
	runtime.UnlockOSThread()
}
