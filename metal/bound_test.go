//go:build cgo

package metal

import (
	"math/rand/v2"
	"slices"
	"testing"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

func eachBound(t *testing.T, test func(h *harness, name string, a tensor.Attention)) {
	for name, a := range attentionShapes() {
		if a.Bound.Window > 0 {
			t.Run(name, func(t *testing.T) { bothTypes(t, func(h *harness) { test(h, name, a) }) })
		}
	}
}

func TestABoundChangesNoBitWhileTheTextFits(t *testing.T) {
	eachBound(t, func(h *harness, name string, a tensor.Attention) {
		var chunks []int
		for left := span(a.Bound); left > 0; left -= chunks[len(chunks)-1] {
			chunks = append(chunks, max(1, left*2/3))
		}
		run := func(a tensor.Attention) []float32 {
			h.random = rand.New(rand.NewPCG(1, 2))
			m := h.attentionMixer(name, a, 0)
			return h.advance(m, h.stateOf(m, 1000), 1, chunks...)
		}
		bounded := run(a)
		if a.Bound = (tensor.Bound{}); !slices.Equal(bounded, run(a)) {
			h.Error("the bound changes the bits")
		}
	})
}

func TestABoundIsPassedByATokenOrInsideAChunk(t *testing.T) {
	eachBound(t, func(h *harness, name string, a tensor.Attention) {
		f, fits := h.newAttender(name, a), span(a.Bound)
		for fits-f.state.Len() > 1 {
			f.feed(min(h.ChunkTokens(), fits-1-f.state.Len()))
		}
		for _, chunks := range [][]int{{1, 1, 1}, {1, 5}, {2, 1}, {30, 1, 2}} {
			snapshot := f.state.Snapshot()
			for _, rows := range chunks {
				f.feed(rows)
			}
			if f.state.Trim(fits) || !f.state.Trim(f.state.Len()) {
				h.Error("past its bound, a state may be trimmed to its own length, and no less")
			}
			f.state.Restore(snapshot)
			snapshot.Free()
			f.wentBack(fits - 1)
		}
		if f.feed(1); !f.state.Trim(fits / 2) {
			h.Fatal("a state cannot be trimmed while the text fits")
		}
		f.wentBack(fits / 2)
		f.feed(fits - fits/2 + 2)
		f.feed(1)
	})
}

// Saving and loading at another position leaves a ring of keys that are rotated wrongly, which the next tokens replace.
func TestABoundIsAsPreciseAfterABillionTokens(t *testing.T) {
	eachBound(t, func(h *harness, name string, a tensor.Attention) {
		f := h.newAttender(name, a)
		for f.state.Len() <= span(a.Bound) {
			f.feed(40)
		}
		const far = 1<<30 - 1000
		saved := make([]byte, f.state.SavedBytes(0, f.state.Len()))
		h.must(f.state.Save(0, f.state.Len(), saved))
		h.must(f.state.Load(0, far, saved))
		f.skipped = far - len(f.keys)
		f.unchecked = true
		for f.state.Len() < far+a.Bound.Window {
			f.feed(50)
		}
		f.unchecked = false
		for _, rows := range []int{1, 1, 37, 1} {
			f.feed(rows)
		}
	})
}

func TestABoundsCostsAreConstant(t *testing.T) {
	for _, device := range []mlx.Device{mlx.Metal, mlx.CUDA, mlx.CPU} {
		p := newProfile(device, formats[0], Options{})
		a := newAttention(16, 2, 128)
		a.Bound = tensor.Bound{Sink: 4, Window: 1020}
		if got, tokens := p.KVBytes(a, 1<<30), p.size(2, a.KVHeads, span(a.Bound), a.HeadDim); got > tokens*5/4 {
			t.Errorf("%s: a bounded state takes %d bytes, and its tokens %d", device, got, tokens)
		}
		scratch := func(context int) int64 {
			return p.ScratchBytes(tensor.Work{Tokens: p.chunkTokens, Context: context, Attention: a, Hidden: hidden, Expert: expertShapes["plain"]})
		}
		if near, far := scratch(2000), scratch(1<<30); near != far {
			t.Errorf("%s: a pass takes %d bytes at one context and %d at a longer", device, near, far)
		}
	}
}

func TestDecodingPastABoundCopiesNoCache(t *testing.T) {
	h := open(t, Options{})
	a := newAttention(4, 4, 64)
	a.Bound = tensor.Bound{Sink: 4, Window: 1 << 13}
	m := h.attentionMixer("plain", a, 1<<20)
	state := h.stateOf(m, 1<<20)
	h.must(state.Load(0, 1<<19, make([]byte, state.SavedBytes(0, 1<<19))))
	for range 3 {
		_, peak := h.growth(func() { h.advance(m, state, 1, 1) })
		h.within("decoding", peak, m.bytes/4)
	}
}
