//go:build cgo

package metal

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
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
	afterChunk                        func() // of attention
}

func (h *harness) newModel(layers, slots int, expert tensor.Expert) *model {
	const experts, vocab = 8, 512
	a := newAttention(2, 1, 64)
	m := &model{layer: h.newLayer(expert, experts, tensor.Router{TopK: 2}), slots: slots, afterChunk: func() {}}
	m.work = tensor.Work{
		Hidden: hidden, Widest: hidden, Vocab: vocab, Attention: a, Expert: expert, TopK: 2, Reads: 1,
		Kept: 2 * hidden, Scope: 9*hidden + experts, Operations: 12,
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
func (m *model) forward(tokens int) (logits []float32) {
	var chunks []tensor.Tensor
	for ids := range slices.Chunk(make([]int32, tokens), m.ChunkTokens()) {
		for i := range ids {
			ids[i] = m.random.Int32N(int32(m.work.Vocab))
		}
		m.Scope(func() { chunks = append(chunks, m.Keep(m.Embed(m.embedding, ids))) })
	}
	advance := func(after func(), step func(chunk int, x tensor.Tensor) tensor.Tensor) {
		for i, x := range chunks {
			m.Scope(func() { chunks[i] = m.Keep(step(i, x)) })
			m.Free(x)
			after()
		}
	}
	for _, state := range m.states {
		streams, mixture := m.slots < len(m.records), m.pool.Begin(tokens)
		advance(m.afterChunk, func(_ int, x tensor.Tensor) tensor.Tensor {
			qkv := m.Project(m.RMSNorm(x, m.norm, 1e-5), m.qkv)
			x = m.AddScaled(x, m.Project(m.Attend(qkv[0], qkv[1], qkv[2], state, tensor.AttendExtras{}), m.output)[0], 0.5)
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
			advance(func() {}, func(chunk int, x tensor.Tensor) tensor.Tensor { return m.AddScaled(x, mixture.Result(chunk), 0.5) })
		}
		mixture.Free()
		if tokens > 1 {
			m.must(m.Settle(chunks...))
		}
	}
	m.Scope(func() {
		scaled := m.Scale(m.Project(m.LastRow(chunks[len(chunks)-1]), m.embedding)[0], 0.5)
		logits = m.read(m.Scale(m.Apply(m.Scale(scaled, 0.125), tensor.Tanh), 8))
	})
	for _, x := range chunks {
		m.Free(x)
	}
	return logits
}

func TestTheCountOfArraysStaysFlat(t *testing.T) {
	bothFills(t, func(h *harness) {
		for _, slots := range []int{8, 1} {
			m := h.newModel(5, slots, expertShapes["4-bit"])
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
			for _, c := range []struct{ layers, tokens int }{{2, 5*h.ChunkTokens() + 1}, {2, 7}, {60, 1}, {1, h.ChunkTokens()}} {
				expert := expertShapes["4-bit"]
				if c.layers == 1 {
					expert = expertShapes["biased mxfp4"]
				}
				m := h.newModel(c.layers, slots, expert)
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
		for name, a := range attentionShapes() {
			state := h.NewKV(a)
			held, _ := h.growth(func() { h.must(state.Reserve(1000)) })
			h.within(name+" state", held, h.KVBytes(a, 1000))
			if freed, _ := h.growth(func() { h.must(state.Reserve(0)) }); freed != -held {
				h.Errorf("an empty %s state gave back %d of %d bytes", name, -freed, held)
			}
			state.Free()
		}
	})
}

func TestAVectorsCostCoversItsExactCopy(t *testing.T) {
	bothTypes(t, func(h *harness) {
		m := tensor.Matrix{Rows: 1, Cols: 40000, Format: tensor.Format{DType: tensor.F32}}
		held, _ := h.growth(func() { h.load(1, m) })
		h.within("a vector", held, h.WeightBytes(m))
	})
}

// mixer is a kind of state, and the operation that advances it over inputs of some widths.
type mixer struct {
	name     string
	work     tensor.Work
	newState func() tensor.State
	bytes    int64 // the state's cost
	widths   []int
	step     func(inputs []tensor.Tensor, state tensor.State) tensor.Tensor
}

func (h *harness) attentionMixer(name string, a tensor.Attention, tokens int) mixer {
	var extras tensor.AttendExtras
	widths := []int{a.Heads * a.HeadDim, a.KVHeads * a.HeadDim, a.KVHeads * a.HeadDim, 1, 1}
	if x := a.Indexer; x.Heads > 0 {
		widths[3], widths[4], extras.IndexGain = x.Heads*x.Dim, x.Dim, h.vector(h.values(1, x.Dim, 1)[0]...)
	}
	if strings.Contains(name, "sinks") {
		extras.Sinks = h.vector(h.values(1, a.Heads, 1)[0]...)
	}
	return mixer{
		name: name, work: tensor.Work{Attention: a}, bytes: h.KVBytes(a, tokens), widths: widths,
		newState: func() tensor.State { return h.NewKV(a) },
		step: func(in []tensor.Tensor, state tensor.State) tensor.Tensor {
			extras.IndexQueries, extras.IndexKeys = in[3], in[4]
			return h.Attend(in[0], in[1], in[2], state, extras)
		},
	}
}

func (h *harness) mixers(tokens int) (all []mixer) {
	shapes := attentionShapes()
	for _, name := range slices.Sorted(maps.Keys(shapes)) {
		all = append(all, h.attentionMixer(name, shapes[name], tokens))
	}
	c := tensor.Convolution{Channels: 2048, Taps: 4, Dilation: 3}
	d := tensor.Delta{KeyHeads: 1, ValueHeads: 2, KeyDim: 128, ValueDim: 128}
	taps, rates := h.vector(h.values(1, c.Channels*c.Taps, 1)[0]...), h.vector(0, 1)
	return append(all, mixer{
		name: "convolution", work: tensor.Work{Convolution: c}, bytes: h.ConvolutionBytes(c), widths: []int{c.Channels},
		newState: func() tensor.State { return h.NewConvolution(c) },
		step:     func(in []tensor.Tensor, state tensor.State) tensor.Tensor { return h.Convolve(in[0], taps, state) },
	}, mixer{
		name: "delta", work: tensor.Work{Delta: d}, bytes: h.DeltaBytes(d), widths: []int{4 * 128, 2},
		newState: func() tensor.State { return h.NewDelta(d) },
		step: func(in []tensor.Tensor, state tensor.State) tensor.Tensor {
			return h.Recur(tensor.DeltaStep{QKV: in[0], Strength: in[1], Time: in[1], LogRate: rates, TimeBias: rates}, state)
		},
	})
}

func TestCostsBoundEachKindOfState(t *testing.T) {
	h := open(t, Options{})
	h.slabScores = 1 << 18
	chunk := h.ChunkTokens()
	steps := []int{chunk, chunk, chunk, chunk, 7, 1, 1, chunk}
	tokens := 5*chunk + 9
	for _, m := range h.mixers(tokens) {
		m.work.Context, m.work.Operations = tokens, 1+len(m.widths)
		state := m.newState()
		held, _ := h.growth(func() { h.must(state.Reserve(tokens)) })
		for i, rows := range steps {
			var output tensor.Tensor
			grew, peak := h.growth(func() {
				h.Scope(func() {
					var inputs []tensor.Tensor
					for _, cols := range m.widths {
						inputs = append(inputs, h.upload(h.values(rows, cols, 1)))
					}
					output = h.Keep(m.step(inputs, state))
				})
				h.must(h.Settle(output))
				h.Free(output)
			})
			if _, m.work.Scope = output.Shape(); i == 0 {
				held -= min(grew, 4096) // the constants of a rotation
			}
			for _, cols := range m.widths {
				m.work.Scope += cols
			}
			held += grew
			h.within(fmt.Sprintf("%s, step %d", m.name, i), peak, h.scopeBytes(m.work, rows)+h.workspaceBytes())
			h.within(m.name+" state", held, m.bytes)
		}
		var snapshot tensor.Snapshot
		if saved, _ := h.growth(func() { snapshot = state.Snapshot() }); saved > m.bytes {
			t.Errorf("a snapshot of the %s state takes %d bytes, and the state %d", m.name, saved, m.bytes)
		}
		snapshot.Free()
		size := state.SavedBytes(0, min(tokens, tensor.SaveTokens))
		if !m.appends() {
			size = state.SavedBytes(0, tokens)
		}
		if _, peak := h.growth(func() { h.save(m, state) }); peak > int64(size)+4*bufferSlack {
			t.Errorf("saving %d bytes of the %s state at a time took %d", size, m.name, peak)
		}
		state.Free()
	}
}

// The heads are many and narrow, so that the scores outweigh all else.
func TestScoresAreHeldASlabAtATime(t *testing.T) {
	for _, indexer := range []tensor.Indexer{{}, {Heads: 4, Dim: 4, Block: 1, Blocks: 8, Epsilon: 0.1}} {
		h := open(t, Options{})
		h.slabScores = 1 << 18
		a, rows := newAttention(16, 1, 4), h.ChunkTokens()
		a.Indexer = indexer
		state, extras := h.NewKV(a), tensor.AttendExtras{Sinks: h.vector(h.values(1, 16, 1)[0]...), IndexGain: h.vector(1, 1, 1, 1)}
		q, _ := h.input(rows, 64)
		k, _ := h.input(rows, 4)
		extras.IndexQueries, _ = h.input(rows, 16)
		extras.IndexKeys = k
		work := tensor.Work{Attention: a, Context: 12 * rows, Scope: 64, Operations: 1}
		h.must(state.Reserve(work.Context))
		_, peak := h.growth(func() {
			for state.Len() < work.Context {
				h.Scope(func() { h.must(h.Settle(h.Attend(q, k, k, state, extras))) })
			}
		})
		h.within("attention", peak, h.scopeBytes(work, rows)+h.workspaceBytes())
		state.Free()
	}
}

func TestLongContextsCostNoMoreWindowOrScores(t *testing.T) {
	for _, device := range []mlx.Device{mlx.Metal, mlx.CUDA, mlx.CPU} {
		p := newProfile(device, formats[0], Options{})
		a := newAttention(16, 2, 512)
		if near, far := p.attentionBytes(a, p.chunkTokens, 1<<15), p.attentionBytes(a, p.chunkTokens, 1<<18); far > near+8<<20 {
			t.Errorf("%s: attention takes %d bytes at one context and %d at a longer", device, near, far)
		}
		a.Window = 1024
		if got, most := p.KVBytes(a, 1<<18), p.size(2, a.KVHeads, a.Window+p.chunkTokens, a.HeadDim); got > most {
			t.Errorf("%s: a window takes %d bytes, and its tokens and a chunk %d", device, got, most)
		}
	}
}

func TestStatesAndSlotsAreUpdatedInPlace(t *testing.T) {
	bothFills(t, func(h *harness) {
		m := h.newModel(3, 8, expertShapes["4-bit"])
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

// The guard does this in mid-reply, and counts on the memory at once.
func TestWhatIsFreedGoesBackToTheSystem(t *testing.T) {
	bothFills(t, func(h *harness) {
		m := h.newModel(2, 3, expertShapes["4-bit"])
		m.reserve(kvStep)
		m.forward(9)
		m.forward(1)
		for _, step := range []struct {
			name string
			free func()
		}{{"a pool", func() { m.resize(0) }}, {"a state", m.states[0].Free}, {"a weight", m.qkv.Free}} {
			h.queue.drain()
			before, _ := h.g.Memory()
			h.Scope(func() { h.Free(h.Keep(h.Embed(m.embedding, count(9)))) }) // leaves work in flight
			step.free()
			if after, _ := h.g.Memory(); after >= before || h.g.Cached() > 0 || len(h.staging.idle) > 0 {
				h.Errorf("freeing %s took MLX from %d bytes to %d, with %d more in its cache and %d staging buffers",
					step.name, before, after, h.g.Cached(), len(h.staging.idle))
			}
		}
	})
}
