package cpu

import (
	"cmp"
	"fmt"
	"math"
	"math/cmplx"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"

	"sluice/engine/tensor"
)

func rotary(dim int) *tensor.Rotary {
	r := &tensor.Rotary{Amplitude: 1.125}
	for i := range dim / 2 {
		r.Frequencies = append(r.Frequencies, float32(math.Pow(1e4, -2*float64(i)/float64(dim))))
	}
	return r
}

// rotated turns one head to a position, in float64.
func rotated[F float32 | float64](r *tensor.Rotary, head []F, position int) []float64 {
	out := make([]float64, len(head))
	for i, value := range head {
		out[i] = float64(value)
	}
	for i, frequency := range r.Frequencies {
		first, second := i, i+len(r.Frequencies)
		if r.Adjacent {
			first, second = 2*i, 2*i+1
		}
		turned := complex(out[first], out[second]) * cmplx.Rect(float64(r.Amplitude), float64(position)*float64(frequency))
		out[first], out[second] = real(turned), imag(turned)
	}
	return out
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

// prompt is random input for one attention layer.
type prompt struct {
	tensor.Attention
	q, k, v, indexQ, indexK []float32
	sinks, indexGain        sample // without weights if there are none
}

func randomPrompt(random *rand.Rand, shape tensor.Attention, tokens int, sinks bool) *prompt {
	some := func(cols int) []float32 { return randomFloats(random, tokens*cols) }
	p := &prompt{Attention: shape, q: some(shape.Heads * shape.HeadDim), k: some(shape.KVHeads * shape.HeadDim)}
	if shape.Latent == 0 {
		p.v = some(shape.KVHeads * shape.HeadDim)
	}
	if x := shape.Indexer; x.Heads > 0 {
		p.indexQ, p.indexK, p.indexGain = some(x.Heads*x.Dim), some(x.Dim), randomVector(random, x.Dim, tensor.BF16)
		for i, value := range p.indexK {
			p.indexK[i] = float16.Fromfloat32(value).Float32() // or rounding would change which blocks are picked
		}
	}
	if sinks {
		p.sinks = randomVector(random, shape.Heads, tensor.BF16)
	}
	return p
}

func (p *prompt) blockKey(block int) []float64 {
	x := p.Indexer
	key := make([]float64, x.Dim)
	for i, value := range p.indexK[block*x.Block*x.Dim:][:x.Block*x.Dim] {
		key[i%x.Dim] += float64(value) / float64(x.Block)
	}
	size := math.Sqrt(dot(key, key)/float64(x.Dim) + float64(x.Epsilon))
	for i := range key {
		key[i] *= p.indexGain.weights[i] / size
	}
	return rotated(p.Rotary, key, block*x.Block)
}

// seen lists the positions that a token attends to.
func (p *prompt) seen(token int, blockKeys [][]float64) (positions []int) {
	x := p.Indexer
	scores, best := make([]float64, len(blockKeys)), make([]int, len(blockKeys))
	for head := range x.Heads {
		query := rotated(p.Rotary, p.indexQ[(token*x.Heads+head)*x.Dim:][:x.Dim], token)
		for block, key := range blockKeys {
			scores[block], best[block] = scores[block]+max(0, dot(query, key)), block
		}
	}
	slices.SortStableFunc(best, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	for position := range token + 1 {
		passed := p.Window > 0 && position <= token-p.Window
		if dropped := x.Heads > 0 && slices.Index(best, position/x.Block) >= x.Blocks; !passed && !dropped {
			positions = append(positions, position)
		}
	}
	return positions
}

// answer is one token's output, given the position that it has and the keys of the tokens that it sees.
func (p *prompt) answer(token, position int, seen []int, key func(entry, kvHead int) []float64) (out []float64) {
	dim, values := p.HeadDim, p.v
	if p.Latent > 0 {
		values = p.k[dim-p.Latent:]
	}
	for head := range p.Heads {
		query, kvHead := rotated(p.Rotary, p.q[(token*p.Heads+head)*dim:][:dim], position), head/(p.Heads/p.KVHeads)
		total, mixed := 0.0, make([]float64, p.ValueDim())
		if p.sinks.weights != nil {
			total = math.Exp(p.sinks.weights[head])
		}
		for entry, other := range seen {
			weight := math.Exp(dot(query, key(entry, kvHead)) * float64(p.Scale))
			total += weight
			for i := range mixed {
				mixed[i] += weight * float64(values[(other*p.KVHeads+kvHead)*dim+i])
			}
		}
		for _, value := range mixed {
			out = append(out, value/total)
		}
	}
	return out
}

// textbook is the plain formula, in float64.
func (p *prompt) textbook() (out []float64) {
	var keys, blockKeys [][]float64
	for key := range slices.Chunk(p.k, p.HeadDim) {
		keys = append(keys, rotated(p.Rotary, key, len(keys)/p.KVHeads))
	}
	for token := range len(keys) / p.KVHeads {
		if p.Indexer.Heads > 0 && (token+1)%p.Indexer.Block == 0 {
			blockKeys = append(blockKeys, p.blockKey(len(blockKeys)))
		}
		seen := p.seen(token, blockKeys)
		out = append(out, p.answer(token, token, seen, func(entry, head int) []float64 { return keys[seen[entry]*p.KVHeads+head] })...)
	}
	return out
}

func (p *prompt) stepper(t *testing.T, b *backend) stepper {
	var extras tensor.AttendExtras
	if p.sinks.weights != nil {
		extras.Sinks = p.sinks.load(t, b)
	}
	if p.Indexer.Heads > 0 {
		extras.IndexGain = p.indexGain.load(t, b)
	}
	tokens := len(p.q) / p.Heads / p.HeadDim
	return stepper{b, tokens, b.NewKV(p.Attention), func(state tensor.State, rows func([]float32) tensor.Tensor) tensor.Tensor {
		extras.IndexQueries, extras.IndexKeys = rows(p.indexQ), rows(p.indexK)
		return b.Attend(rows(p.q), rows(p.k), rows(p.v), state, extras)
	}, 0}
}

func TestAttentionIsRightAndTheSameInAnyBatch(t *testing.T) {
	random := rand.New(rand.NewPCG(6, 6))
	adjacent, proportional := rotary(8), rotary(16)
	adjacent.Adjacent = true
	clear(proportional.Frequencies[2:])
	indexer := func(heads, block, blocks int) tensor.Indexer {
		return tensor.Indexer{Heads: heads, Dim: 12, Block: block, Blocks: blocks, Epsilon: 0.01}
	}
	const long = pageTokens + 9
	for _, c := range []struct {
		name   string
		tokens int
		shape  tensor.Attention
	}{
		{"grouped", long, tensor.Attention{Heads: 4, KVHeads: 2, HeadDim: 16, Rotary: proportional}},
		{"eight to a head", long, tensor.Attention{Heads: 8, KVHeads: 1, HeadDim: 64, Rotary: rotary(64)}},
		{"seven in a window", long, tensor.Attention{Heads: 7, KVHeads: 1, HeadDim: 128, Rotary: rotary(32), Window: 70}},
		{"partial", 70, tensor.Attention{Heads: 3, KVHeads: 1, HeadDim: 80, Rotary: rotary(20)}},
		{"odd", 70, tensor.Attention{Heads: 1, KVHeads: 1, HeadDim: 6, Rotary: rotary(6)}},
		{"wide", 9, tensor.Attention{Heads: 1, KVHeads: 1, HeadDim: 1088, Rotary: adjacent}},
		{"window of 1", long, tensor.Attention{Heads: 1, KVHeads: 1, HeadDim: 16, Rotary: adjacent, Window: 1}},
		{"short window", 2 * long, tensor.Attention{Heads: 2, KVHeads: 2, HeadDim: 16, Rotary: rotary(16), Window: 37}},
		{"long window", 3 * long, tensor.Attention{Heads: 1, KVHeads: 1, HeadDim: 16, Rotary: rotary(16), Window: 258}},
		{"latent", long, tensor.Attention{Heads: 3, KVHeads: 1, HeadDim: 24, Rotary: adjacent, Latent: 16}},
		{"latent of many heads", 70, tensor.Attention{Heads: 20, KVHeads: 1, HeadDim: 90, Rotary: adjacent, Latent: 80}},
		{"wide latent", 9, tensor.Attention{Heads: 2, KVHeads: 1, HeadDim: 1088, Rotary: rotary(64), Latent: 1024}},
		{"indexer", long, tensor.Attention{Heads: 6, KVHeads: 2, HeadDim: 16, Rotary: rotary(8), Indexer: indexer(3, 4, 20)}},
		{"indexer with ties", long, tensor.Attention{Heads: 1, KVHeads: 1, HeadDim: 80, Rotary: rotary(8), Indexer: indexer(1, 2, 50)}},
		{"large blocks", long + 64, tensor.Attention{Heads: 1, KVHeads: 1, HeadDim: 16, Rotary: adjacent, Indexer: indexer(2, 32, 2)}},
	} {
		c.shape.Scale = float32(1 / math.Sqrt(float64(c.shape.HeadDim)))
		for _, format := range []tensor.Format{quantized, {DType: tensor.F32}} {
			p, tolerance := randomPrompt(random, c.shape, c.tokens, format.Quantized()), 0.001
			if format.Quantized() {
				tolerance = 0.02
			}
			t.Run(fmt.Sprint(c.name, ",", format), func(t *testing.T) {
				checkClose(t, checkState(t, format, p.stepper), p.textbook(), tolerance)
			})
		}
	}
}

// One page's scores lie far above or below another's, and a sink's may outweigh them all.
func TestPagesOfVeryUnequalScoresAreMerged(t *testing.T) {
	const tokens, dim = 2*pageTokens + 9, 16
	random := rand.New(rand.NewPCG(20, 20))
	for _, heights := range [][]float32{{-150, 150, 0}, {150, -150, 149}, {-150, -150, -150}} {
		p := randomPrompt(random, tensor.Attention{Heads: 1, KVHeads: 1, HeadDim: dim, Scale: 1, Rotary: rotary(4)}, tokens, heights[2] < 0)
		for token := range tokens {
			p.q[(token+1)*dim-1], p.k[(token+1)*dim-1] = 1, heights[token/pageTokens]
		}
		want := p.textbook()
		for i, got := range checkState(t, tensor.Format{DType: tensor.F32}, p.stepper) {
			if !(math.Abs(float64(got)-want[i]) < 1e-3) {
				t.Fatalf("with heights %v value %d is %v, want %v", heights, i, got, want[i])
			}
		}
	}
}

func TestAWindowKeepsToItsCostAndTrimsWhileItCan(t *testing.T) {
	random := rand.New(rand.NewPCG(11, 11))
	for _, shape := range []tensor.Attention{
		{Window: 1}, {Window: 128}, {Window: 257}, {Window: 258},
		{Bound: tensor.Bound{Sink: 4, Window: 1}}, {Bound: tensor.Bound{Sink: 260, Window: 258}},
	} {
		shape.Heads, shape.KVHeads, shape.HeadDim, shape.Scale, shape.Rotary = 1, 1, 16, 1, rotary(16)
		window := windowOf(shape)
		p := randomPrompt(random, shape, 6*pageTokens, false)
		b := openFastest(t)
		s := p.stepper(t, b)
		want, state := s.run(t, s.tokens, chunkTokens), s.state.(*windowState)
		if !state.Trim(s.tokens - 1) {
			t.Errorf("a window of %d cannot forget its last token", window)
		}
		if state.Trim(2*pageTokens) || state.Len() != s.tokens-1 {
			t.Errorf("a window of %d went back to tokens that it should have dropped", window)
		}
		for range 60 {
			if back := max(0, state.Len()-random.IntN(300)); !state.Trim(back) && random.IntN(8) == 0 {
				state.Trim(random.IntN(shape.Bound.Sink + 1))
			}
			if random.IntN(3) == 0 {
				check(t, state.Load(0, state.Len(), save(t, state, 0, state.Len())))
			}
			from := state.Len()
			got := s.run(t, min(s.tokens, from+random.IntN(400)), 1+random.IntN(chunkTokens))
			(&firstResult{got}).check(t, want[from*shape.HeadDim:])
			if held := int64(len(state.pages) * pageBytes(state.layout)); held > b.KVBytes(shape, state.Len()) {
				t.Fatalf("a window of %d holds %d bytes at %d tokens", window, held, state.Len())
			}
		}
		state.Free()
	}
}

func TestALatentIsCachedOnce(t *testing.T) {
	shape := tensor.Attention{Heads: 20, KVHeads: 1, HeadDim: 576, Latent: 512}
	if got := openFastest(t).KVBytes(shape, 1024); got != 1024*576*2 {
		t.Errorf("1,024 tokens take %d bytes", got)
	}
}

// A first token attends only to itself, so its output is its stored value.
func TestValuesAreRoundedToTheNearestHalf(t *testing.T) {
	const dim = 4096
	random := rand.New(rand.NewPCG(7, 7))
	v, want := make([]float32, dim), make([]float32, dim)
	for i := range v {
		v[i] = float32(math.Ldexp(float64(random.IntN(8192)-4096), random.IntN(44)-38)) // many ties, and subnormals
		want[i] = float16.Fromfloat32(min(max(v[i], -65504), 65504)).Float32()
	}
	eachBackend(t, quantized, func(t *testing.T, b *backend) {
		kv := b.NewKV(tensor.Attention{Heads: 1, KVHeads: 1, HeadDim: dim, Scale: 1, Rotary: rotary(dim)})
		defer kv.Free()
		if err := kv.Reserve(1); err != nil {
			t.Fatal(err)
		}
		zero := b.fromValues(dim, make([]float32, dim))
		(&firstResult{want}).check(t, b.Attend(zero, zero, b.fromValues(dim, v), kv, tensor.AttendExtras{}).(*activation).values)
	})
}
