//go:build cgo

package metal

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"sluice/engine/tensor"
)

func newRotary(pairs int) *tensor.Rotary {
	rotary := &tensor.Rotary{Amplitude: 1.25}
	for i := range pairs {
		rotary.Frequencies = append(rotary.Frequencies, float32(math.Pow(1e4, -float64(i)/float64(pairs))))
	}
	return rotary
}

func newAttention(heads, kvHeads, dim int) tensor.Attention {
	scale := float32(2 / math.Sqrt(float64(dim)))
	return tensor.Attention{Heads: heads, KVHeads: kvHeads, HeadDim: dim, Scale: scale, Rotary: newRotary(dim / 2)}
}

// attentionShapes returns every kind of attention. Those with "sinks" in their name are to be given some.
func attentionShapes() map[string]tensor.Attention {
	with := func(a tensor.Attention, change func(a *tensor.Attention)) tensor.Attention {
		change(&a)
		return a
	}
	indexed := func(a *tensor.Attention) {
		a.Rotary, a.Indexer = newRotary(4), tensor.Indexer{Heads: 2, Dim: 16, Block: 4, Blocks: 5, Epsilon: 0.1}
	}
	shapes := map[string]tensor.Attention{
		"plain":         newAttention(4, 2, 64),
		"narrow, sinks": newAttention(2, 2, 16),
		"partial":       with(newAttention(4, 2, 256), func(a *tensor.Attention) { a.Rotary = newRotary(32) }),
		"still pairs":   with(newAttention(2, 1, 512), func(a *tensor.Attention) { clear(a.Rotary.Frequencies[64:]) }),
		"window, sinks": with(newAttention(4, 2, 64), func(a *tensor.Attention) { a.Window = 24 }),
		"wide window":   with(newAttention(4, 2, 256), func(a *tensor.Attention) { a.Window = 150 }),
		"latent": with(newAttention(3, 1, 160), func(a *tensor.Attention) {
			a.Rotary, a.Latent = newRotary(16), 128
			a.Rotary.Adjacent = true
		}),
		"indexer":      with(newAttention(4, 2, 64), indexed),
		"wide indexer": with(newAttention(2, 1, 256), indexed),
	}
	for name, bound := range map[string]tensor.Bound{
		"plain": {Sink: 4, Window: 40}, "narrow, sinks": {Sink: 3, Window: 1}, "partial": {Window: 150},
		"still pairs": {Window: 1}, "latent": {Sink: 130, Window: 9}, "indexer": {Sink: 1, Window: 19},
	} {
		shapes[name+", bounded"] = with(shapes[name], func(a *tensor.Attention) { a.Bound = bound })
	}
	return shapes
}

// rotate turns each head of one token.
func rotate(r *tensor.Rotary, x []float64, dim, position int) []float64 {
	turned := slices.Clone(x)
	for head := range slices.Chunk(turned, dim) {
		for pair, frequency := range r.Frequencies {
			i, j := pair, pair+len(r.Frequencies)
			if r.Adjacent {
				i, j = 2*pair, 2*pair+1
			}
			sin, cos := math.Sincos(float64(position) * float64(frequency))
			sin, cos = sin*float64(r.Amplitude), cos*float64(r.Amplitude)
			head[i], head[j] = head[i]*cos-head[j]*sin, head[j]*cos+head[i]*sin
		}
	}
	return turned
}

// attender feeds a state, and keeps every token for the reference.
type attender struct {
	*harness
	a                   tensor.Attention
	state               tensor.State
	extras              tensor.AttendExtras
	sinks, gain         []float64
	unchecked           bool  // results are not compared
	skipped             int   // tokens that the state has seen beyond those here
	keys, mixed, labels table // keys that are not rotated, values and index keys
}

func (h *harness) newAttender(name string, a tensor.Attention) *attender {
	f := &attender{harness: h, a: a, state: h.NewKV(a)}
	h.Cleanup(f.state.Free)
	if strings.Contains(name, "sinks") {
		f.sinks = h.values(1, a.Heads, 4)[0]
		f.extras.Sinks = h.vector(f.sinks...)
	}
	if a.Indexer.Heads > 0 {
		f.gain = h.values(1, a.Indexer.Dim, 1)[0]
		f.extras.IndexGain = h.vector(f.gain...)
	}
	return f
}

// seen returns the positions that the last token attends to.
func (f *attender) seen(indexQueries []float64) []int32 {
	all, x := count(len(f.keys)), f.a.Indexer
	if f.a.Window > 0 {
		return all[max(0, len(all)-f.a.Window):]
	}
	if b := f.a.Bound; b.Window > 0 && len(all) > span(b) {
		return slices.Delete(all, b.Sink, len(all)-b.Window)
	}
	if x.Heads == 0 {
		return all
	}
	scores := make([]float64, len(all)/x.Block)
	for block := range scores {
		mean := make([]float64, x.Dim)
		for i := range x.Block * x.Dim {
			mean[i%x.Dim] += f.labels[block*x.Block+i/x.Dim][i%x.Dim] / float64(x.Block)
		}
		key := normalized(mean, float64(x.Epsilon))
		for i := range key {
			key[i] *= f.gain[i]
		}
		for query := range slices.Chunk(rotate(f.a.Rotary, indexQueries, x.Dim, len(all)-1), x.Dim) {
			scores[block] += max(0, dot(query, rotate(f.a.Rotary, key, x.Dim, block*x.Block)))
		}
	}
	best := count(len(scores))
	slices.SortStableFunc(best, func(a, b int32) int { return cmp.Compare(scores[b], scores[a]) })
	return slices.DeleteFunc(all, func(token int32) bool { return slices.Index(best, token/int32(x.Block)) >= x.Blocks })
}

// attend returns what the last token reads.
func (f *attender) attend(q, indexQueries []float64) (result []float64) {
	a, seen := f.a, f.seen(indexQueries)
	positions, last := seen, len(f.keys)-1
	if a.Bound.Window > 0 {
		positions, last = count(len(seen)), len(seen)-1
	}
	q = rotate(a.Rotary, q, a.HeadDim, last)
	keys := make(table, len(seen))
	for i, token := range seen {
		keys[i] = rotate(a.Rotary, f.keys[token], a.HeadDim, int(positions[i]))
	}
	for head := range a.Heads {
		shared := head / (a.Heads / a.KVHeads)
		var scores []float64
		for _, key := range keys {
			scores = append(scores, float64(a.Scale)*dot(q[head*a.HeadDim:][:a.HeadDim], key[shared*a.HeadDim:]))
		}
		if f.sinks != nil {
			scores = append(scores, f.sinks[head])
		}
		sum := make([]float64, a.ValueDim())
		for i, weight := range softmax(scores)[:len(seen)] {
			for d, v := range f.mixed[seen[i]][shared*len(sum):][:len(sum)] {
				sum[d] += weight * v
			}
		}
		result = append(result, sum...)
	}
	return result
}

func (f *attender) feed(rows int) {
	f.Helper()
	a, x, first := f.a, f.a.Indexer, len(f.keys)
	f.must(f.state.Reserve(f.state.Len() + rows))
	q, k, v := f.values(rows, a.Heads*a.HeadDim, 1), f.values(rows, a.KVHeads*a.HeadDim, 1), f.values(rows, a.KVHeads*a.HeadDim, 1)
	indexQueries, indexKeys := f.values(rows, x.Heads*x.Dim, 1), f.values(rows, x.Dim, 1)
	var want table
	for row := range rows {
		value := v[row]
		if a.Latent > 0 {
			value = k[row][a.HeadDim-a.Latent:]
		}
		f.keys, f.mixed = append(f.keys, k[row]), append(f.mixed, value)
		f.labels = append(f.labels, indexKeys[row])
		want = append(want, f.attend(q[row], indexQueries[row]))
	}
	f.Scope(func() {
		var values tensor.Tensor
		if a.Latent == 0 {
			values = f.upload(v)
		}
		if x.Heads > 0 {
			f.extras.IndexQueries, f.extras.IndexKeys = f.upload(indexQueries), f.upload(indexKeys)
		}
		if got := f.Attend(f.upload(q), f.upload(k), values, f.state, f.extras); !f.unchecked {
			f.expect(fmt.Sprintf("%d tokens after %d", rows, first), got, want)
		}
	})
	if want := f.skipped + len(f.keys); f.state.Len() != want {
		f.Fatalf("the state has %d tokens, want %d", f.state.Len(), want)
	}
}

// wentBack cuts the reference to the state's length, which must be this.
func (f *attender) wentBack(tokens int) {
	f.Helper()
	if f.state.Len() != tokens {
		f.Fatalf("the state has %d tokens, want %d", f.state.Len(), tokens)
	}
	f.keys, f.mixed, f.labels = f.keys[:tokens], f.mixed[:tokens], f.labels[:tokens]
}

func eachAttention(t *testing.T, test func(f *attender)) {
	for name, a := range attentionShapes() {
		t.Run(name, func(t *testing.T) { bothTypes(t, func(h *harness) { test(h.newAttender(name, a)) }) })
	}
}

func TestAttendFollowsAStateThatGrowsRewindsAndShrinks(t *testing.T) {
	eachAttention(t, func(f *attender) {
		empty := f.state.Snapshot()
		defer empty.Free()
		f.feed(1)
		f.feed(127)
		snapshot := f.state.Snapshot()
		defer snapshot.Free()
		f.feed(128) // fills the room exactly
		f.feed(1)
		f.feed(3)

		if f.state.Trim(kvStep - 2) { // into a block
			f.wentBack(kvStep - 2)
		} else if f.a.Bound.Window == 0 {
			f.Fatal("the state cannot be trimmed")
		}
		f.must(f.state.Reserve(0))
		for range 3 {
			f.feed(1)
		}
		for range 2 {
			f.state.Restore(snapshot)
			f.wentBack(128)
			f.feed(2)
		}
		f.state.Restore(empty)
		f.wentBack(0)
		f.feed(2)
	})
}

func TestSlabsOfQueriesGiveTheSameAttention(t *testing.T) {
	eachAttention(t, func(f *attender) {
		f.slabScores = 7 * 50 * scoredHeads(f.a) // seven rows and then three, with one left over each time
		f.feed(50)
		f.feed(49)
	})
}

// A slide that was left unevaluated would keep the whole chunk's keys alive.
func TestAWindowIsBackToItsSizeAfterSlabs(t *testing.T) {
	h := open(t, Options{})
	a := newAttention(2, 2, 512)
	a.Window, h.slabScores = 8, 1<<14
	state := h.NewKV(a)
	defer state.Free()
	x, _ := h.input(h.ChunkTokens(), 1024)
	held, _ := h.growth(func() {
		h.must(state.Reserve(h.ChunkTokens()))
		h.Scope(func() { h.Attend(x, x, x, state, tensor.AttendExtras{}) })
	})
	h.within("the window", held, h.KVBytes(a, h.ChunkTokens()))
}

func TestAWindowSlidesAndIsTrimmedWhileItCanBe(t *testing.T) {
	h := open(t, Options{})
	f := h.newAttender("sinks", attentionShapes()["window, sinks"])
	f.feed(60)
	snapshot := f.state.Snapshot()
	defer snapshot.Free()
	if !f.state.Trim(60) {
		t.Error("a window cannot be trimmed to its own length")
	}
	for range 2*windowSlack + 10 {
		f.feed(1)
	}
	length := f.state.Len()
	if f.state.Trim(60) || f.state.Len() != length {
		t.Fatal("a window was trimmed to tokens that it has forgotten")
	}
	for f.state.Trim(length - 1) {
		length--
	}
	f.wentBack(length)
	f.feed(1)
	f.state.Restore(snapshot)
	f.wentBack(60)
	f.feed(5)
	f.state.Trim(3)
	f.wentBack(3)
	f.feed(1)
}
