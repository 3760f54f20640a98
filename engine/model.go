// Package engine runs a pack: a loaded [Model], and its [Session]s.
//
// A session is handed the whole token sequence each time, and works out what it can reuse. New tokens go through the
// model in passes, layer by layer; a decoded token is a pass of one.
//
// Memory. Before anything grows (the KV, or the scratch of a long pass) the expert slots shrink to make room, so the
// budget holds at every moment. What does not fit with the fewest slots is refused with a [BudgetError].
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

	"sluice/engine/generate"
	"sluice/engine/internal/chat"
	"sluice/engine/internal/sampler"
	"sluice/engine/tensor"
	"sluice/experts"
	"sluice/storage"
)

// Options say how to load a model.
type Options struct {
	Backend tensor.Opener
	Budget  int64 // bytes
	Slots   int   // for each layer; 0 for as many as the budget holds
	Policy  experts.Policy

	// Footprint measures what the processes under the budget hold. It is called once, with the tokenizer loaded and
	// no weights. If it is nil, the budget covers the model alone.
	Footprint func() int64
	// Progress follows the loading, in bytes. It may be nil.
	Progress func(generate.Progress)
	// Divided follows the division of the budget, from loading on. It may be nil.
	Divided func(Division)

	source experts.Source // the pack, unless a test stands in
}

// Model is a loaded pack.
type Model struct {
	*layout
	backend  tensor.Backend
	codec    *chat.Codec
	defaults generate.Sampling
	cache    *experts.Cache
	routed   []*routedLayer // by block; nil for a dense one
	memory   planner
	divided  func(Division)
	sessions map[*Session]struct{}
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
	if err := m.load(ctx, options); err != nil {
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
	m := &Model{sessions: map[*Session]struct{}{}, divided: options.Divided}
	if m.layout, err = readLayout(pack); err != nil {
		return nil, err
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
	m.cache = experts.New(cmp.Or[experts.Source](options.source, pack), policy)
	m.routed = make([]*routedLayer, len(m.decoder.Blocks))
	for _, stored := range pack.Experts {
		pool := m.backend.NewPool(stored.Expert, m.decoder.Blocks[stored.Layer].MoE.Gating, len(stored.Checksums))
		m.routed[stored.Layer] = &routedLayer{pool: pool, slots: m.cache.NewLayer(stored.Layer, len(stored.Checksums), pool)}
	}
	return m, nil
}

func (m *Model) load(ctx context.Context, options Options) error {
	m.memory = newPlanner(m.layout, m.backend, options)
	slots, err := m.memory.slotsFor(m.memory.fresh(leastContext, 0))
	if err != nil {
		return err
	}
	progress := generate.Progress{Stage: "loading", Total: m.memory.dense + m.memory.slotBytes(slots)}
	report := func(bytes int64) {
		if progress.Done += bytes; options.Progress != nil {
			options.Progress(progress)
		}
		m.reportDivision(min(progress.Done, m.memory.dense))
	}
	for _, weights := range m.decoder.AllWeights() {
		if err := errors.Join(ctx.Err(), weights.Load(m.backend, m.pack, m.dense)); err != nil {
			return err
		}
		report(m.weightBytes(m.backend, weights))
	}
	for i, stored := range m.pack.Experts {
		if err := m.routed[stored.Layer].slots.Resize(ctx, slots[i]); err != nil {
			return err
		}
		report(int64(slots[i]) * m.backend.SlotBytes(stored.Expert))
	}
	m.backend.ReleaseScratch()
	return nil
}

// Backend returns the name of the backend that the model runs on.
func (m *Model) Backend() string { return m.backend.Name() }

// ContextTokens returns the most tokens that a session can hold.
func (m *Model) ContextTokens() int { return m.decoder.Context }

// Slots returns how many experts have a slot, and how many there are, over all the layers.
func (m *Model) Slots() (slots, all int) {
	for _, stored := range m.pack.Experts {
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
	for _, weights := range m.decoder.AllWeights() {
		weights.Free()
	}
	m.backend.Close()
	m.codec.Close()
	runtime.UnlockOSThread()
}
