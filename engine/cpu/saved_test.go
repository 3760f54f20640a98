package cpu

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"sluice/engine/tensor"
)

func save(t *testing.T, state tensor.State, first, end int) []byte {
	t.Helper()
	saved := bytes.Repeat([]byte{0xff}, state.SavedBytes(first, end)) // NaNs, wherever Save writes nothing
	check(t, state.Save(first, end, saved))
	return saved
}

// move brings a state up to a longer one of the same tokens.
func move(t *testing.T, from, to tensor.State) {
	t.Helper()
	check(t, to.Reserve(from.Len()))
	pieces := []span{{0, from.Len()}}
	if _, appends := from.(*kvState); appends {
		pieces = nil
		for first := to.Len(); first < from.Len(); first = pieces[len(pieces)-1].end {
			pieces = append(pieces, span{first, min(from.Len(), roundUp(first+1, tensor.SaveTokens))})
		}
	}
	for _, piece := range pieces {
		check(t, to.Load(piece.first, piece.end, save(t, from, piece.first, piece.end)))
	}
}

func savedShapes() map[string]tensor.Attention {
	indexer := func(block int) tensor.Indexer {
		return tensor.Indexer{Heads: 2, Dim: 12, Block: block, Blocks: 64 / block, Epsilon: 0.01}
	}
	shapes := map[string]tensor.Attention{
		"plain": {}, "latent": {Latent: 8}, "window": {Window: 70}, "bound": {Bound: tensor.Bound{Sink: 3, Window: 70}},
		"blocks of 2": {Indexer: indexer(2)}, "blocks of 4": {Indexer: indexer(4)}, "blocks of 32": {Indexer: indexer(32)},
	}
	for name, shape := range shapes {
		shape.Heads, shape.KVHeads, shape.HeadDim, shape.Scale, shape.Rotary = 2, 2, 16, 0.25, rotary(8)
		shapes[name] = shape
	}
	return shapes
}

func TestPiecesOfAnySizeLoadTheSameState(t *testing.T) {
	random := rand.New(rand.NewPCG(15, 15))
	b := openFastest(t)
	for name, shape := range savedShapes() {
		if !shape.Appends() {
			continue
		}
		p := randomPrompt(random, shape, 2*pageTokens+40, false)
		whole := p.stepper(t, b)
		want := whole.run(t, whole.tokens, chunkTokens)
		for _, longest := range []int{5, 150, 1 << 20} {
			s, loaded := p.stepper(t, b), whole.tokens-9
			check(t, s.state.Reserve(loaded))
			for first := 0; first < loaded; first = s.state.Len() {
				end := min(loaded, first+1+random.IntN(longest), roundUp(first+1, tensor.SaveTokens))
				piece := save(t, whole.state, first, end)
				if most := (end-first)*(2*2*16+12)*2 + (end-first+1)/2*12*floatBytes; len(piece) > most {
					t.Errorf("%s: %d tokens take %d bytes", name, end-first, len(piece))
				}
				check(t, s.state.Load(first, end, piece))
			}
			(&firstResult{want[loaded*shape.Heads*shape.ValueDim():]}).check(t, s.run(t, s.tokens, chunkTokens))
			s.state.Free()
		}
		whole.state.Free()
	}
}

func TestWhatIsSavedHoldsNothingOfOtherTokens(t *testing.T) {
	const kept = 45
	random := rand.New(rand.NewPCG(16, 16))
	b := openFastest(t)
	for name, shape := range savedShapes() {
		p := randomPrompt(random, shape, 200, false)
		clean, used := p.stepper(t, b), p.stepper(t, b)
		clean.run(t, kept, chunkTokens)
		used.run(t, used.tokens, chunkTokens)
		if !used.state.Trim(kept) || !bytes.Equal(save(t, used.state, 0, kept), save(t, clean.state, 0, kept)) {
			t.Errorf("%s: trimmed tokens are saved", name)
		}
		clean.state.Free()
		used.state.Free()
	}
}

func TestTheWrongNumberOfBytesIsRefused(t *testing.T) {
	b := openFastest(t)
	states := []tensor.State{
		b.NewDelta(tensor.Delta{KeyHeads: 1, ValueHeads: 1, KeyDim: 8, ValueDim: 8}),
		b.NewConvolution(tensor.Convolution{Channels: 8, Taps: 4, Dilation: 1}),
	}
	for _, shape := range savedShapes() {
		states = append(states, b.NewKV(shape))
	}
	for _, state := range states {
		check(t, state.Reserve(5))
		if err := state.Load(0, 5, make([]byte, state.SavedBytes(0, 5)-1)); err == nil || state.Len() != 0 {
			t.Errorf("%T loaded %d tokens from too few bytes: %v", state, state.Len(), err)
		}
		state.Free()
	}
}
