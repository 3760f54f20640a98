//go:build cgo

package metal

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"sluice/engine/tensor"
)

func (m mixer) appends() bool { return m.work.Attention.Heads > 0 && m.work.Attention.Appends() }

// savedPiece is what one call to Save wrote.
type savedPiece struct {
	first, end int
	data       []byte
}

// save returns a state in as many pieces as the engine would, and one more that ends inside an indexer's block.
func (h *harness) save(m mixer, state tensor.State) (pieces []savedPiece) {
	for first, end := 0, 0; end < state.Len(); first = end {
		switch end = state.Len(); {
		case m.appends() && first == 0:
			end = min(end, 6)
		case m.appends():
			end = min(end, (first/tensor.SaveTokens+1)*tensor.SaveTokens)
		}
		data := make([]byte, state.SavedBytes(first, end))
		h.must(state.Save(first, end, data))
		pieces = append(pieces, savedPiece{first, end, data})
	}
	return pieces
}

func (h *harness) loadPieces(state tensor.State, pieces []savedPiece) {
	for _, p := range pieces {
		lent := slices.Clone(p.data)
		h.must(state.Load(p.first, p.end, lent))
		clear(lent)
	}
}

func samePieces(a, b []savedPiece) bool {
	return slices.EqualFunc(a, b, func(a, b savedPiece) bool { return bytes.Equal(a.data, b.data) })
}

// advance takes a state through chunks of inputs that depend on the text and their position alone, and returns the outputs.
func (h *harness) advance(m mixer, state tensor.State, text uint64, chunks ...int) (outputs []float32) {
	for _, rows := range chunks {
		h.random = rand.New(rand.NewPCG(text, uint64(state.Len())))
		h.Scope(func() {
			var inputs []tensor.Tensor
			for _, cols := range m.widths {
				inputs = append(inputs, h.upload(h.values(rows, cols, 1)))
			}
			outputs = append(outputs, h.read(m.step(inputs, state))...)
		})
	}
	return outputs
}

// stateOf returns an empty state with some room, which lasts as long as the test.
func (h *harness) stateOf(m mixer, room int) tensor.State {
	state := m.newState()
	h.Cleanup(state.Free)
	h.must(state.Reserve(room))
	return state
}

func TestALoadedStateGivesTheSameBitsInAnyRoom(t *testing.T) {
	bothTypes(t, func(h *harness) {
		for _, m := range h.mixers(0) {
			for _, history := range [][]int{{2}, {128, 128, 9, 1, 1}} {
				saved, loaded := h.stateOf(m, 400), h.stateOf(m, 2000)
				want := h.advance(m, saved, 1, history...)
				if !slices.Equal(h.advance(m, loaded, 1, history...), want) {
					h.Errorf("%s: the room changes the bits", m.name)
				}
				pieces := h.save(m, saved)

				h.advance(m, loaded, 2, 100, 1) // which leaves other tokens, and moves a window's base
				if m.appends() {
					loaded.Trim(0)
				}
				h.loadPieces(loaded, pieces)
				if !samePieces(h.save(m, loaded), pieces) {
					h.Errorf("%s: what was loaded after %v is saved differently", m.name, history)
				}
				for _, rows := range []int{1, 70, 1, 3} {
					if !slices.Equal(h.advance(m, loaded, 1, rows), h.advance(m, saved, 1, rows)) {
						h.Errorf("%s: after %v, a loaded state gives other bits for %d tokens", m.name, history, rows)
					}
				}
			}
		}
	})
}

func TestASavedStateHoldsNothingOfTokensThatWereTakenBack(t *testing.T) {
	h := open(t, Options{})
	for _, m := range h.mixers(0) {
		clean, used := h.stateOf(m, 100), h.stateOf(m, 100)
		h.advance(m, used, 2, 40, 1)
		used.Trim(0)
		h.advance(m, clean, 1, 2)
		h.advance(m, used, 1, 2)
		snapshot := used.Snapshot()
		h.advance(m, used, 2, 9)
		used.Restore(snapshot)
		snapshot.Free()
		if !samePieces(h.save(m, used), h.save(m, clean)) {
			t.Errorf("%s: what is saved depends on other tokens", m.name)
		}
	}
}

func TestASavedStateOfTheWrongSizeIsRefused(t *testing.T) {
	h := open(t, Options{})
	for _, m := range h.mixers(0) {
		state := h.stateOf(m, 10)
		if err := state.Load(0, 10, make([]byte, state.SavedBytes(0, 10)-1)); err == nil || state.Len() != 0 {
			t.Errorf("%s: a short state gave %d tokens and the error %v", m.name, state.Len(), err)
		}
	}
}

func TestLoadingPiecesCopiesNoCache(t *testing.T) {
	h := open(t, Options{})
	const tokens = 200 * tensor.SaveTokens
	m := h.attentionMixer("plain", newAttention(4, 4, 64), tokens)
	states := []tensor.State{h.stateOf(m, tokens), h.stateOf(m, tokens)}
	data := make([]byte, states[0].SavedBytes(0, tensor.SaveTokens))
	held, peak := h.growth(func() {
		for first := 0; first < tokens; first += tensor.SaveTokens {
			for _, state := range states {
				h.must(state.Load(first, first+tensor.SaveTokens, data))
			}
		}
	})
	if h.within("loading", peak, uploadBytes); held != 0 {
		t.Errorf("loading left %d bytes", held)
	}
}

func TestSavingBetweenChunksLeavesAMixtureAlone(t *testing.T) {
	h := open(t, Options{})
	m := h.newModel(1, 3, expertShapes["4-bit"])
	run := func() []float32 {
		m.states[0].Trim(0)
		h.random = rand.New(rand.NewPCG(1, 2))
		return m.forward(h.ChunkTokens() + 9)
	}
	m.reserve(h.ChunkTokens() + 9)
	want := run()
	pieces := h.save(mixer{work: m.work}, m.states[0])
	var early []savedPiece
	m.afterChunk = func() { early = append(early, h.save(mixer{work: m.work}, m.states[0])[0]) }
	if !slices.Equal(run(), want) {
		t.Error("saving changes the logits")
	}
	if !samePieces(early, []savedPiece{pieces[0], pieces[0]}) {
		t.Error("a state is saved differently in the middle of a layer")
	}
}

func TestNumericsNamesWhatChangesBits(t *testing.T) {
	h := open(t, Options{})
	seen := []string{h.Numerics()}
	if same := open(t, Options{CopySlots: true}).Numerics(); same != seen[0] || !strings.Contains(same, h.g.Chip()) {
		t.Errorf("one backend has %q and another %q", seen[0], same)
	}
	h.dtype = tensor.F16
	seen = append(seen, h.Numerics())
	h.compiles = !h.compiles
	seen = append(seen, h.Numerics())
	t.Setenv("MLX_ENABLE_TF32", "1")
	seen = append(seen, open(t, Options{}).Numerics())
	if slices.Sort(seen); len(slices.Compact(slices.Clone(seen))) != len(seen) {
		t.Errorf("some of these are alike: %q", seen)
	}
}
