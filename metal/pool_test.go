//go:build cgo

package metal

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"testing"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

const hidden, width = 128, 64

func expertOf(gate, up, down tensor.Format) tensor.Expert {
	return tensor.Expert{
		Gate: tensor.Matrix{Rows: width, Cols: hidden, Format: gate},
		Up:   tensor.Matrix{Rows: width, Cols: hidden, Format: up},
		Down: tensor.Matrix{Rows: hidden, Cols: width, Format: down},
	}
}

var expertShapes = map[string]tensor.Expert{
	"4-bit":           expertOf(formats[5], formats[5], formats[5]),
	"plain":           expertOf(formats[0], formats[0], formats[0]),
	"mixed":           expertOf(formats[7], formats[2], formats[4]),
	"mxfp8 and nvfp4": expertOf(formats[11], formats[12], formats[12]),
	"biased mxfp4":    withBias(expertOf(formats[10], formats[10], formats[10])),
}

func withBias(e tensor.Expert) tensor.Expert {
	e.Bias = tensor.F32
	return e
}

// layer is one layer's experts, as a pack would hold them.
type layer struct {
	*harness
	pool    tensor.Pool
	router  tensor.Router
	records [][][]byte
	values  [][]table // in the order of Expert.Matrices
	gating  tensor.Gating

	meanwhile func(tensor.Mixture) // runs before the first expert; optional
}

func (h *harness) newLayer(expert tensor.Expert, count int, router tensor.Router) *layer {
	l := &layer{harness: h, router: router}
	if expert.Bias != "" {
		l.gating = clamped
	}
	l.pool = h.NewPool(expert, l.gating, count)
	h.Cleanup(l.pool.Free)
	for range count {
		var record [][]byte
		var values []table
		for _, m := range expert.Matrices() {
			parts, v := h.invent(m, 0.25)
			record, values = append(record, parts...), append(values, v)
		}
		l.records, l.values = append(l.records, record), append(l.values, values)
	}
	return l
}

func (l *layer) resize(slots int) {
	_, err := l.pool.Resize(slots)
	l.must(err)
}

func (l *layer) place(expert, slot int) {
	l.fill(l.pool.Parts(slot), l.records[expert])
	l.pool.Install(slot)
}

func (l *layer) placeAll() {
	l.resize(len(l.records))
	for expert := range l.records {
		l.place(expert, expert)
	}
}

// reference returns what the layer should make of x.
func (l *layer) reference(x, logits table) table {
	result := build(len(x), len(x[0]), func(int, int) float64 { return 0 })
	for row := range x {
		weights, chosen := softmax(logits[row]), count(len(l.values))
		slices.SortStableFunc(chosen, func(a, b int32) int { return cmp.Compare(weights[b], weights[a]) })
		total := 1.0
		if l.router.Renormalize {
			for _, unchosen := range chosen[l.router.TopK:] {
				total -= weights[unchosen]
			}
		}
		for _, expert := range chosen[:l.router.TopK] {
			w, input := l.values[expert], x[row:row+1]
			linear := func(x table, matrix int) table {
				y := product(x, w[matrix])
				for col := 0; len(w) > 3 && col < len(y[0]); col++ {
					y[0][col] += w[3+matrix][0][col]
				}
				return y
			}
			for col, y := range linear(gated(l.gating, linear(input, 0), linear(input, 1)), 2)[0] {
				result[row][col] += y * weights[expert] / total
			}
		}
	}
	return result
}

// stream runs a mixture's experts through the slots in random waves, some of which overlap the next wave's reads.
func (l *layer) stream(mixture tensor.Mixture, slots int) {
	demand, err := mixture.Demand()
	l.must(err)
	if l.meanwhile != nil {
		l.meanwhile(mixture)
	}
	var free []int
	var wave []tensor.Placement
	for _, expert := range l.random.Perm(len(demand)) {
		if demand[expert] == 0 {
			continue
		}
		if len(free) == 0 {
			mixture.Run(wave)
			l.must(mixture.Wait())
			free, wave = l.random.Perm(slots), nil
		}
		l.place(expert, free[0])
		wave, free = append(wave, tensor.Placement{Expert: expert, Slot: free[0]}), free[1:]
		if l.random.IntN(3) == 0 {
			mixture.Run(wave)
			wave = nil
		}
	}
	mixture.Run(wave)
}

// pass is the input of a layer, in chunks.
type pass struct{ inputs, logits []tensor.Tensor }

func (l *layer) newPass(chunks ...int) (p pass) {
	for _, rows := range chunks {
		x, _ := l.input(rows, len(l.values[0][2]))
		logits, _ := l.input(rows, len(l.records))
		p.inputs, p.logits = append(p.inputs, x), append(p.logits, logits)
	}
	return p
}

func (l *layer) resident(p pass) (results []float32) {
	l.placeAll()
	for i, x := range p.inputs {
		l.Scope(func() { results = append(results, l.read(l.pool.Run(x, l.Route(p.logits[i], l.router)))...) })
	}
	return results
}

func (l *layer) streamed(p pass, slots int) (results []float32) {
	l.resize(slots)
	mixture := l.pool.Begin(0)
	defer mixture.Free()
	for i, x := range p.inputs {
		l.Scope(func() { mixture.Add(x, l.Route(p.logits[i], l.router)) })
	}
	l.stream(mixture, slots)
	for i := range p.inputs {
		l.Scope(func() { results = append(results, l.read(mixture.Result(i))...) })
	}
	return results
}

func eachExpert(t *testing.T, test func(h *harness, name string, expert tensor.Expert)) {
	for name, expert := range expertShapes {
		t.Run(name, func(t *testing.T) { bothFills(t, func(h *harness) { test(h, name, expert) }) })
	}
}

func TestRunSumsTheChosenExperts(t *testing.T) {
	eachExpert(t, func(h *harness, name string, expert tensor.Expert) {
		l := h.newLayer(expert, 6, tensor.Router{TopK: 3, Renormalize: name != "plain"})
		l.placeAll()
		for _, rows := range []int{1, 4, 20} {
			x, xValues := h.input(rows, hidden)
			logits, logitValues := h.input(rows, 6)
			h.Scope(func() {
				h.expect(fmt.Sprintf("%s, %d rows", name, rows), l.pool.Run(x, h.Route(logits, l.router)),
					l.reference(xValues, logitValues))
			})
		}
	})
}

func TestPlacementNeverChangesABit(t *testing.T) {
	eachExpert(t, func(h *harness, name string, expert tensor.Expert) {
		for _, topK := range []int{2, 8} {
			l := h.newLayer(expert, 12, tensor.Router{TopK: topK})
			for _, p := range []pass{l.newPass(1), l.newPass(3, 32, 1)} {
				want := l.resident(p)
				for _, slots := range []int{1, 5, 12} {
					if !slices.Equal(l.streamed(p, slots), want) {
						h.Errorf("%s, top-%d, %d chunks: %d slots change the result", name, topK, len(p.inputs), slots)
					}
				}
			}
		}
	})
}

// Neither GPU is needed: the rules are those of MLX's GatherQMM::eval_gpu, applied to the batches that are made for it.
func TestEveryBatchOfAChunkGetsTheSameKernel(t *testing.T) {
	// Each returns the height of the kernel's tiles, or 0 for the vector kernel.
	bySlot := func(batch gather, slots int) bool { return batch.sorted && batch.pairs >= 16 && batch.pairs/slots >= 4 }
	metal := func(batch gather, slots int) int {
		if bySlot(batch, slots) {
			return 16
		}
		return 0
	}
	cuda := func(batch gather, _ int) int { return min(batch.pairs/8, 1) }
	cudaNotAffine := func(batch gather, slots int) int {
		if bySlot(batch, slots) {
			return min(64, 1<<bits.Len(uint(batch.pairs-1)))
		}
		return cuda(batch, slots)
	}
	for _, c := range []struct {
		device mlx.Device
		expert string
		tiled  func(batch gather, slots int) int
	}{{mlx.Metal, "4-bit", metal}, {mlx.CUDA, "4-bit", cuda}, {mlx.CUDA, "biased mxfp4", cudaNotAffine}} {
		h, device, tiled := open(t, Options{NoCompile: true}), c.device, c.tiled
		h.device = device
		seen := map[int]bool{}
		for _, shape := range []struct{ experts, topK int }{{3, 1}, {12, 2}, {12, 8}} {
			l := h.newLayer(expertShapes[c.expert], shape.experts, tensor.Router{TopK: shape.topK})
			for _, rows := range []int{1, 4, 6, 15, 16, 24} {
				kernels := map[int]bool{}
				h.onGather = func(batch gather) {
					kernels[tiled(batch, l.pool.(*pool).slots)] = true
					seen[tiled(batch, l.pool.(*pool).slots)] = true
					if batch.pairs > rows*shape.topK {
						t.Errorf("a batch is padded to %d pairs, beyond its chunk's %d", batch.pairs, rows*shape.topK)
					}
					if slots := h.g.Bytes(h.g.Contiguous(batch.slots), 4*batch.pairs); batch.sorted {
						for i := 4; i < len(slots); i += 4 {
							if slots[i] < slots[i-4] {
								t.Fatalf("a sorted batch has slot %d after %d", slots[i], slots[i-4])
							}
						}
					}
				}
				p := l.newPass(rows)
				l.resident(p)
				for _, slots := range []int{1, 2, shape.experts - 1} {
					l.streamed(p, slots)
				}
				if len(kernels) != 1 {
					t.Errorf("%s, %+v, %d rows: the kernel depends on placement", device, shape, rows)
				}
			}
		}
		if len(seen) < 2 {
			t.Errorf("%s: the cases reach only one kernel", device)
		}
	}
}

func TestRunWithNoExpertsStartsOtherWork(t *testing.T) {
	h := open(t, Options{})
	l := h.newLayer(expertShapes["4-bit"], 6, tensor.Router{TopK: 3})
	p := l.newPass(1)
	want := l.resident(p)
	l.meanwhile = func(mixture tensor.Mixture) {
		var shared tensor.Tensor
		h.Scope(func() { shared = h.Keep(h.Scale(p.inputs[0], 2)) })
		defer h.Free(shared)
		waiting := len(h.queue.pending)
		if mixture.Run(nil); waiting == 0 || len(h.queue.pending) != 0 {
			t.Errorf("%d arrays were waiting, and %d still are", waiting, len(h.queue.pending))
		}
	}
	if !slices.Equal(l.streamed(p, 2), want) {
		t.Error("a scope between a mixture's calls changes its result")
	}
}

func TestSlotsOfAlignedSizesAreReadDirectly(t *testing.T) {
	bothFills(t, func(h *harness) {
		m := affine(512, 1024, 4)
		p := h.NewPool(tensor.Expert{Gate: m, Up: m, Down: affine(1024, 512, 4)}, tensor.Gating{}, 8)
		defer p.Free()
		_, err := p.Resize(3)
		h.must(err)
		for slot := range 3 {
			for i, part := range p.Parts(slot) {
				if misalignment(part) != 0 {
					h.Errorf("part %d of slot %d is at %p", i, slot, part)
				}
			}
			p.Install(slot)
		}
	})
}

func TestAPoolThatKernelsCannotAddressIsRefused(t *testing.T) {
	h := open(t, Options{})
	m := affine(4096, 8192, 4)
	for _, device := range []mlx.Device{mlx.CUDA, mlx.CPU} {
		h.device = device
		if _, err := h.NewPool(tensor.Expert{Gate: m, Up: m, Down: m}, tensor.Gating{}, 512).Resize(512); err == nil ||
			!strings.Contains(err.Error(), "fewer slots") {
			t.Errorf("%s: Resize returned %v", device, err)
		}
	}
}
