package cpu

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"sluice/engine/tensor"
)

// streaming is StreamingLLM in float64: a cache of unrotated keys, which each token rotates to their places in it.
func (p *prompt) streaming() (out []float64) {
	var cache []int
	sink, size := p.Bound.Sink, p.Bound.Sink+windowOf(p.Attention)
	for token := range len(p.q) / p.Heads / p.HeadDim {
		if cache = append(cache, token); len(cache) > size {
			cache = slices.Delete(cache, sink, sink+1)
		}
		out = append(out, p.answer(token, len(cache)-1, cache, func(entry, head int) []float64 {
			return rotated(p.Rotary, p.k[(cache[entry]*p.KVHeads+head)*p.HeadDim:][:p.HeadDim], entry)
		})...)
	}
	return out
}

func TestABoundIsStreamingLLMAndChangesNoBitUntilItIsPassed(t *testing.T) {
	random := rand.New(rand.NewPCG(17, 17))
	adjacent := rotary(4)
	adjacent.Adjacent = true
	plain := tensor.Attention{Heads: 2, KVHeads: 1, HeadDim: 16, Rotary: rotary(4)}
	latent := tensor.Attention{Heads: 3, KVHeads: 1, HeadDim: 20, Rotary: adjacent, Latent: 16}
	indexed := plain
	indexed.Indexer = tensor.Indexer{Heads: 1, Dim: 12, Block: 4, Blocks: 10, Epsilon: 0.01}
	for i, c := range []struct {
		shape                tensor.Attention
		sink, window, tokens int
	}{
		{plain, 4, 36, 3*pageTokens + 9}, {plain, 0, 20, pageTokens + 40}, {plain, 0, 1, pageTokens + 9},
		{plain, 64, 1, 140}, {plain, pageTokens + 3, 9, 2 * pageTokens}, {plain, 1, pageTokens - 1, pageTokens + 70},
		{latent, 5, 30, 2*pageTokens + 50}, {latent, 0, 30, pageTokens + 50}, {latent, 70, 1, 140},
		{indexed, 4, 36, 140}, {tensor.Attention{Heads: 2, KVHeads: 2, HeadDim: 6, Rotary: rotary(6)}, 2, 3, 70},
	} {
		format, tolerance := quantized, 0.02
		if i%2 == 1 {
			format, tolerance = tensor.Format{DType: tensor.F32}, 0.001
		}
		c.shape.Scale = 0.25
		free := randomPrompt(random, c.shape, c.tokens, i%3 == 0)
		bounded := *free
		bounded.Bound = tensor.Bound{Sink: c.sink, Window: c.window}
		t.Run(fmt.Sprint(i, bounded.Bound), func(t *testing.T) {
			got := checkState(t, format, bounded.stepper)
			checkClose(t, got, bounded.streaming(), tolerance)

			b, err := Opener(2)(format)
			check(t, err)
			defer b.Close()
			s := free.stepper(t, b.(*backend))
			defer s.state.Free()
			(&firstResult{s.run(t, c.sink+c.window, chunkTokens)}).check(t, got)
		})
	}
}

// A window that is said to be far along is filled with a prompt's tokens, and then answers as it does at the start.
func TestWindowsAreAsExactAfterAThousandMillionTokens(t *testing.T) {
	const tokens, window, sink = 400, 40, 4
	random := rand.New(rand.NewPCG(18, 18))
	for _, shape := range []tensor.Attention{
		{Window: window}, {Bound: tensor.Bound{Window: window}}, {Bound: tensor.Bound{Sink: sink, Window: window}},
	} {
		shape.Heads, shape.KVHeads, shape.HeadDim, shape.Scale, shape.Rotary = 1, 1, 16, 0.25, rotary(16)
		p := randomPrompt(random, shape, tokens, true)
		want, settled := p.streaming(), (sink+2*window)*shape.HeadDim
		if shape.Window > 0 {
			want = p.textbook()
		}
		for _, skipped := range []int{300_000_007, 1<<30 - tokens} {
			var first firstResult
			eachBackend(t, tensor.Format{DType: tensor.F32}, func(t *testing.T, b *backend) {
				s := p.stepper(t, b)
				defer s.state.Free()
				got := s.run(t, sink+window, chunkTokens)
				check(t, s.state.Load(0, skipped+sink+window, save(t, s.state, 0, sink+window)))
				s.skipped = skipped
				got = append(got, s.run(t, tokens, 1+random.IntN(100))...)
				first.check(t, got)
				checkClose(t, got[settled:], want[settled:], 1e-4)
			})
		}
	}
}

func TestABoundsCostsStopGrowing(t *testing.T) {
	b := openFastest(t)
	for _, shape := range savedShapes() {
		shape.Window, shape.Bound = 0, tensor.Bound{Sink: 4, Window: 60}
		cost := func(context int) [2]int64 {
			return [2]int64{b.KVBytes(shape, context), b.ScratchBytes(tensor.Work{Tokens: 64, Context: context, Attention: shape})}
		}
		if early, late := cost(1000), cost(1<<30); early != late {
			t.Errorf("%+v: state and scratch grow from %d to %d bytes", shape, early, late)
		}
	}
}
