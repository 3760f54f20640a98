package cpu

import (
	"math/rand/v2"
	"slices"
	"testing"

	"sluice/engine/tensor"
)

// checkScratch runs a scope whose tensors are work.Scope wide, and compares the stack's growth with its cost. The steps
// in which the stack grows are taken off, since they would hide what an operation's own memory lacks.
func checkScratch(t *testing.T, work tensor.Work, body func(b *backend, zeros func(cols int) tensor.Tensor)) {
	t.Helper()
	b := openFastest(t)
	b.Scope(func() {
		body(b, func(cols int) tensor.Tensor { return b.Upload(make([]float32, work.Tokens*cols), work.Tokens) })
	})
	if used, cost := int64(len(b.stack.region.bytes)), b.ScratchBytes(work)-3*arenaStep; used > cost {
		t.Errorf("%+v took %d bytes, but costs %d", work, used, cost)
	}
}

func TestScratchStaysWithinItsCost(t *testing.T) {
	random := rand.New(rand.NewPCG(14, 14))
	indexer := tensor.Indexer{Heads: 1, Dim: 16, Block: 4, Blocks: 512}
	for _, c := range []struct {
		tokens, context int
		shape           tensor.Attention
	}{
		{1, 40000, tensor.Attention{Heads: 1, KVHeads: 1, HeadDim: 16}},
		{70, 12000, tensor.Attention{Heads: 1, KVHeads: 1, HeadDim: 16}},
		{1, 8000, tensor.Attention{Heads: 1, KVHeads: 1, HeadDim: 32, Latent: 16}},
		{chunkTokens, 2400, tensor.Attention{Heads: 1, KVHeads: 1, HeadDim: 16, Indexer: indexer}},
	} {
		c.shape.Rotary = rotary(8)
		dim := c.shape.HeadDim
		work := tensor.Work{Tokens: c.tokens, Context: c.context, Scope: 2 * dim, Operations: 2, Attention: c.shape}
		checkScratch(t, work, func(b *backend, zeros func(int) tensor.Tensor) {
			kv, x := b.NewKV(c.shape).(*kvState), zeros(dim)
			defer kv.Free()
			check(t, kv.Reserve(c.context))
			kv.length = c.context - c.tokens // of zeros
			b.Attend(x, x, x, kv, tensor.AttendExtras{IndexQueries: x, IndexKeys: x, IndexGain: randomVector(random, 16, tensor.F32).load(t, b)})
		})
	}

	delta := tensor.Delta{KeyHeads: 8, ValueHeads: 8, KeyDim: 128, ValueDim: 1}
	const qkv = 2*8*128 + 8
	checkScratch(t, tensor.Work{Tokens: chunkTokens, Scope: qkv + 2*8, Operations: 3, Delta: delta}, func(b *backend, zeros func(int) tensor.Tensor) {
		state, rates, w := b.NewDelta(delta), zeros(8), randomVector(random, 8, tensor.F32).load(t, b)
		defer state.Free()
		b.Recur(tensor.DeltaStep{QKV: zeros(qkv), Strength: rates, Time: rates, LogRate: w, TimeBias: w}, state)
	})

	m := tensor.Matrix{Rows: 32, Cols: 8192, Format: mxfp8}
	checkScratch(t, tensor.Work{Tokens: 1, Scope: m.Cols + m.Rows, Operations: 2, Widest: m.Cols}, func(b *backend, zeros func(int) tensor.Tensor) {
		b.Project(zeros(m.Cols), randomMatrix(random, m).load(t, b))
	})
}

// Each layer replaces every chunk's tensor, and freed tensors are used again only by others of their size.
func TestKeptTensorsStayWithinTheirCostHoweverAPassIsCut(t *testing.T) {
	const hidden = 512
	random := rand.New(rand.NewPCG(19, 19))
	b := openFastest(t)
	for range 50 {
		start, tokens := random.IntN(chunkTokens), 1+random.IntN(9*chunkTokens)
		edges := []int{start, start + tokens}
		for range tensor.MaxCuts {
			edges = append(edges, start+random.IntN(tokens))
		}
		for edge := chunkTokens; edge < start+tokens; edge += chunkTokens {
			edges = append(edges, edge)
		}
		slices.Sort(edges)
		edges = slices.Compact(edges)
		var chunks []tensor.Tensor
		for i, end := range edges[1:] {
			b.Scope(func() { chunks = append(chunks, b.Keep(b.newActivation(end-edges[i], hidden))) })
		}
		for i, old := range chunks {
			chunks[i] = b.Keep(old)
			b.Free(old)
		}
		for _, chunk := range chunks {
			b.Free(chunk)
		}
		held := 0
		for size, regions := range b.spare {
			held += size * len(regions)
		}
		if cost := keptBytes(tensor.Work{Tokens: tokens, Hidden: hidden, Kept: hidden}, chunkTokens); held > cost {
			t.Errorf("chunks that end at %v took %d bytes, but cost %d", edges, held, cost)
		}
		b.ReleaseScratch()
	}
}

func TestAnEmptyStateHoldsNothing(t *testing.T) {
	b := openFastest(t)
	state := b.NewDelta(tensor.Delta{KeyHeads: 1, ValueHeads: 1, KeyDim: 8, ValueDim: 8}).(*deltaState)
	check(t, state.Reserve(5))
	if state.Snapshot().(*summary).memory != nil {
		t.Error("its snapshot has memory")
	}
	if check(t, state.Reserve(0)); state.memory != nil {
		t.Error("it has memory after Reserve(0)")
	}
}
