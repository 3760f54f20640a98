//go:build cgo

package metal

import (
	"math"
	"slices"
	"testing"

	"sluice/engine/tensor"
)

// waits returns how often body waits for the device.
func (h *harness) waits(body func()) int64 {
	before := h.Counts().Waits
	body()
	return h.Counts().Waits - before
}

func TestRunAtGivesTheResidentBits(t *testing.T) {
	eachExpert(t, func(h *harness, name string, expert tensor.Expert) {
		const experts = 12
		l := h.newLayer(expert, experts, tensor.Router{TopK: 8})
		p := l.newPass(1)
		want := l.resident(p)
		for range 3 {
			var slots []uint32
			for expert, slot := range h.random.Perm(experts) {
				l.place(expert, slot)
				slots = append(slots, uint32(slot))
			}
			var costs [2]int64
			for i := range costs {
				before := h.Counts().Operations
				h.Scope(func() {
					if !slices.Equal(h.read(h.RunAt(l.pool, p.inputs[0], h.Route(p.logits[0], l.router), slots)), want) {
						h.Errorf("%s: the slots %v change the result", name, slots)
					}
				})
				costs[i] = h.Counts().Operations - before
			}
			if costs[1] >= costs[0] {
				h.Errorf("%s: a new table took %d operations, and the same one %d", name, costs[0], costs[1])
			}
		}
	})
}

func TestNotedRoutingsCostOneWait(t *testing.T) {
	const experts, topK = 300, 10
	for _, options := range []Options{{}, {NoCompile: true}} {
		h := open(t, options)
		var want, got []int32
		waits := h.waits(func() {
			for layer := range 9 {
				logits := make([]float64, experts)
				for rank := range topK {
					expert := (experts - 1 + layer + 5*rank) % experts
					logits[expert], want = float64(topK-rank), append(want, int32(expert))
				}
				h.Scope(func() { h.Note(h.Route(h.upload(table{logits}), tensor.Router{TopK: topK})) })
			}
			var err error
			got, err = h.Noted()
			h.must(err)
		})
		if !slices.Equal(got, want) || waits != 1 {
			t.Errorf("%+v: %d waits gave %v, want one and %v", options, waits, got, want)
		}
		if again, err := h.Noted(); len(again) > 0 || err != nil {
			t.Errorf("a second call gave %v, %v", again, err)
		}
	}
}

func TestWhatWasQueuedBeforeDemandIsReadWithNoOtherWait(t *testing.T) {
	h := open(t, Options{})
	l := h.newLayer(expertShapes["4-bit"], 4, tensor.Router{TopK: 2})
	x, values := h.input(1, hidden)
	mixture := l.pool.Begin(1)
	defer mixture.Free()
	waits := h.waits(func() {
		h.Scope(func() {
			mixture.Add(x, h.Route(h.upload(table{{3, 0, 1, 0}}), l.router))
			h.Note(h.Route(h.upload(table{{0, 1, 0, 3}}), l.router))
		})
		demand, err := mixture.Demand()
		h.must(err)
		noted, err := h.Noted()
		if h.must(err); !slices.Equal(demand, []int{1, 0, 1, 0}) || !slices.Equal(noted, []int32{3, 1}) {
			t.Errorf("the demand is %v, and %v were noted", demand, noted)
		}
		h.expect("a kept tensor", x, values)
	})
	if waits != 1 {
		t.Errorf("that took %d waits", waits)
	}
}

func TestPickFindsTheFirstHighestLogit(t *testing.T) {
	bothTypes(t, func(h *harness) {
		const vocab = 5000
		embedding, rows := h.load(1, affine(vocab, 64, 4))
		for _, odd := range []float64{-1, math.Inf(1), math.Inf(-1), math.NaN()} {
			logits := h.values(1, vocab, 1)
			logits[0][77], logits[0][1234], logits[0][4321] = odd, 2, 2
			var p tensor.Picked
			if h.Scope(func() { p = h.Pick(h.upload(logits)) }); len(h.queue.pending) > 0 {
				h.Error("a pick was not submitted")
			}
			var next tensor.Tensor
			h.Scope(func() { next = h.Keep(p.Embed(embedding)) })
			token, finite, err := p.Wait()
			p.Free()
			if h.must(err); finite != (odd == -1) || finite && token != 1234 || token < 0 || token >= vocab {
				h.Errorf("with a logit of %v, the token is %d and finite is %t", odd, token, finite)
			}
			h.expect("the token's embedding", next, rows[0][token:token+1])
			h.Free(next)
		}
	})
}

// Each token is preceded by a wrong one that is undone, for long enough that windows slide and bounds are passed.
func TestAMarkUndoesOneToken(t *testing.T) {
	const tokens = 100
	h := open(t, Options{})
	for _, m := range h.mixers(tokens + 1) {
		plain, marked := m.newState(), m.newState()
		h.must(plain.Reserve(tokens + 1))
		h.must(marked.Reserve(tokens + 1))
		draw := func() (inputs []tensor.Tensor) {
			for _, cols := range m.widths {
				inputs = append(inputs, h.upload(h.values(1, cols, 1)))
			}
			return inputs
		}
		for position := range tokens {
			var mark tensor.Snapshot
			if h.waits(func() { mark = h.Mark(marked) }) > 0 {
				t.Errorf("%s: a mark waits", m.name)
			}
			if b := m.work.Attention.Bound; (mark == nil) != (b.Window > 0 && position >= span(b)) {
				t.Fatalf("%s: the mark at %d is %v", m.name, position, mark)
			} else if mark == nil {
				break
			}
			var wrong tensor.Tensor
			h.Scope(func() { wrong = h.Keep(m.step(draw(), marked)) })
			h.Free(wrong)
			marked.Restore(mark)
			mark.Free()
			h.Scope(func() {
				if inputs := draw(); !slices.Equal(h.read(m.step(inputs, marked)), h.read(m.step(inputs, plain))) {
					t.Fatalf("%s: an undone token changes the one at %d", m.name, position)
				}
			})
		}
		plain.Free()
		marked.Free()
	}
}
