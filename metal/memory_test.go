//go:build cgo

package metal

import (
	"slices"
	"testing"

	"sluice/engine/tensor"
)

// growth returns by how much MLX's buffers exceed their present size after body, and at most during it.
func (h *harness) growth(body func()) (after, peak int64) {
	h.ReleaseScratch()
	before, _ := h.g.Memory()
	body()
	h.queue.drain()
	after, peak = h.g.Memory()
	h.must(h.g.Err())
	return after - before, peak - before
}

func (h *harness) within(what string, bytes, bound int64) {
	h.Helper()
	if bytes <= 0 || bytes > bound {
		h.Errorf("%s took %d bytes, and its bound is %d", what, bytes, bound)
	}
}

// model is identical layers of attention and experts, which it drives as the engine does.
type model struct {
	*layer
	work                              tensor.Work
	embedding, norm, qkv, output, mix tensor.Weight
	states                            []tensor.State
	slots                             int
}

func (h *harness) newModel(layers, slots int) *model {
	const experts, vocab = 8, 512
	a, expert := newAttention(2, 1, 64), expertShapes["4-bit"]
	m := &model{layer: h.newLayer(expert, experts, tensor.Router{TopK: 2}), slots: slots}
	m.work = tensor.Work{
		Hidden: hidden, Widest: hidden, Vocab: vocab, Attention: a, Expert: expert, TopK: 2, Reads: 1,
		Scope: 9*hidden + experts,
	}
	m.embedding, _ = h.load(1, affine(vocab, hidden, 8))
	m.norm, _ = h.load(1, plain(1, hidden))
	m.qkv, _ = h.load(0.125, plain(hidden, hidden), plain(64, hidden), plain(64, hidden))
	m.output, _ = h.load(0.125, plain(hidden, hidden))
	m.mix, _ = h.load(0.25, plain(experts, hidden))
	for range layers {
		m.states = append(m.states, h.NewKV(a))
		h.Cleanup(m.states[len(m.states)-1].Free)
	}
	m.placeAll()
	m.resize(slots)
	return m
}

func (m *model) reserve(tokens int) {
	for _, state := range m.states {
		m.must(state.Reserve(tokens))
	}
}

// forward takes tokens through the layers, one layer at a time, and reads the last one's logits.
func (m *model) forward(tokens int) {
	var chunks []tensor.Tensor
	for ids := range slices.Chunk(make([]int32, tokens), m.ChunkTokens()) {
		for i := range ids {
			ids[i] = m.random.Int32N(int32(m.work.Vocab))
		}
		m.Scope(func() { chunks = append(chunks, m.Keep(m.Embed(m.embedding, ids))) })
	}
	advance := func(step func(chunk int, x tensor.Tensor) tensor.Tensor) {
		for i, x := range chunks {
			m.Scope(func() { chunks[i] = m.Keep(step(i, x)) })
			m.Free(x)
		}
	}
	for _, state := range m.states {
		streams, mixture := m.slots < len(m.records), m.pool.Begin(tokens)
		advance(func(_ int, x tensor.Tensor) tensor.Tensor {
			qkv := m.Project(m.RMSNorm(x, m.norm, 1e-5), m.qkv)
			x = m.AddScaled(x, m.Project(m.Attend(qkv[0], qkv[1], qkv[2], state), m.output)[0], 0.5)
			normed := m.RMSNorm(x, m.norm, 1e-5)
			routing := m.Route(m.Project(normed, m.mix)[0], m.router)
			if streams {
				mixture.Add(normed, routing)
				return x
			}
			return m.AddScaled(x, m.pool.Run(normed, routing), 0.5)
		})
		if streams {
			m.stream(mixture, m.slots)
			advance(func(chunk int, x tensor.Tensor) tensor.Tensor { return m.AddScaled(x, mixture.Result(chunk), 0.5) })
		}
		mixture.Free()
		if tokens > 1 {
			m.must(m.Settle(chunks...))
		}
	}
	m.Scope(func() { m.read(m.Project(m.LastRow(chunks[len(chunks)-1]), m.embedding)[0]) })
	for _, x := range chunks {
		m.Free(x)
	}
}

func TestTheCountOfArraysStaysFlat(t *testing.T) {
	bothFills(t, func(h *harness) {
		for _, slots := range []int{8, 1} {
			m := h.newModel(5, slots)
			m.reserve(kvStep)
			var counts []int
			for range 4 {
				for range 10 {
					m.forward(1)
				}
				counts = append(counts, h.g.Live())
			}
			if slices.Min(counts) != slices.Max(counts) {
				h.Errorf("with %d slots the live arrays went %v", slots, counts)
			}
		}
	})
}

func TestScratchBytesBoundsAPass(t *testing.T) {
	bothFills(t, func(h *harness) {
		for _, slots := range []int{8, 3} {
			for _, c := range []struct{ layers, tokens int }{{2, 5*h.ChunkTokens() + 1}, {2, 7}, {60, 1}} {
				m := h.newModel(c.layers, slots)
				m.reserve(c.tokens)
				m.work.Tokens, m.work.Context = c.tokens, c.tokens
				_, peak := h.growth(func() { m.forward(c.tokens) })
				h.within("a pass", peak, h.passBytes(m.work)+h.workspaceBytes())
			}
		}
	})
}

func TestCostsBoundWhatIsAllocated(t *testing.T) {
	bothFills(t, func(h *harness) {
		for _, format := range formats {
			m := tensor.Matrix{Rows: 160, Cols: 256, Format: format}
			held, peak := h.growth(func() { h.load(1, m, m) })
			h.within(format.String(), held, 2*h.WeightBytes(m))
			h.within("loading "+format.String(), peak, 2*h.WeightBytes(m)+h.transferBytes(1, m))
		}
		for name, expert := range expertShapes {
			l := h.newLayer(expert, 8, tensor.Router{TopK: 1})
			for _, slots := range []int{1, 8} {
				l.resize(0)
				held, _ := h.growth(func() { l.resize(slots) })
				h.within(name+" slots", held, int64(slots)*h.SlotBytes(expert))
			}
			if _, peak := h.growth(func() { l.resize(7) }); peak > 1024 {
				h.Errorf("shrinking a pool of %s experts first grew it by %d bytes", name, peak)
			}
		}
		a := newAttention(3, 3, 24)
		state := h.NewKV(a)
		defer state.Free()
		held, _ := h.growth(func() { h.must(state.Reserve(1000)) })
		h.within("a state", held, h.KVBytes(a, 1000))
		if freed, _ := h.growth(func() { h.must(state.Reserve(0)) }); freed != -held {
			h.Errorf("an empty state gave back %d of %d bytes", -freed, held)
		}
	})
}

func TestStatesAndSlotsAreUpdatedInPlace(t *testing.T) {
	bothFills(t, func(h *harness) {
		m := h.newModel(3, 8)
		const room = 1 << 16
		m.reserve(room)
		_, peak := h.growth(func() {
			for range 5 {
				m.forward(1)
			}
		})
		h.within("decoding", peak, h.KVBytes(m.work.Attention, room)/4+h.workspaceBytes())

		const slots = 200
		l := h.newLayer(expertShapes["plain"], slots, tensor.Router{TopK: 4})
		p := l.newPass(1)
		l.resize(slots - 1)
		_, peak = h.growth(func() { l.streamed(p, slots-1) })
		h.within("streaming", peak, slots*h.SlotBytes(expertShapes["plain"])/10)
	})
}
