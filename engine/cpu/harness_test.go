package cpu

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"

	"sluice/engine/tensor"
	"sluice/storage"
)

var quantized = tensor.Format{DType: tensor.BF16, Bits: 8, Group: 64}

func init() { arenaSpan = 16 << 20 }

// eachBackend calls run on the plain kernels with one thread, then on every tuned set with one and with three.
func eachBackend(t *testing.T, format tensor.Format, run func(t *testing.T, b *backend)) {
	sets := usableKernels()
	slices.Reverse(sets)
	for i, kernels := range sets {
		for _, threads := range []int{1, 3}[:min(i+1, 2)] {
			t.Run(fmt.Sprintf("%s,threads=%d", kernelsName(kernels), threads), func(t *testing.T) {
				b, err := open(kernels, threads, format)
				if err != nil {
					t.Fatal(err)
				}
				defer b.Close()
				b.Scope(func() { run(t, b.(*backend)) })
			})
		}
	}
}

// firstResult holds every later result to the bits of the first.
type firstResult struct{ values []float32 }

func (f *firstResult) check(t *testing.T, values []float32) {
	t.Helper()
	if f.values == nil {
		f.values = slices.Clone(values)
	}
	for i, want := range f.values {
		if values[i] != want {
			t.Fatalf("value %d is %v, but the plain kernels gave %v", i, values[i], want)
		}
	}
}

func checkClose(t *testing.T, got []float32, want []float64, tolerance float64) {
	t.Helper()
	var power float64
	for _, value := range want {
		power += value * value
	}
	typical := math.Sqrt(power / float64(len(want)))
	for i, value := range want {
		if limit := tolerance * (typical + math.Abs(value)); !(math.Abs(float64(got[i])-value) <= limit) {
			t.Fatalf("value %d is %v, want %v within %v", i, got[i], value, limit)
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func valuesOf(x tensor.Tensor) []float32 { return x.(*activation).values }

func randomFloats(random *rand.Rand, count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

func (b *backend) fromValues(cols int, values []float32) *activation {
	a := b.newActivation(len(values)/cols, cols)
	copy(a.values, values)
	return a
}

// appendFloat stores a value and returns what it was rounded to.
func appendFloat(part []byte, dtype tensor.DType, value float64) ([]byte, float64) {
	bits := math.Float32bits(float32(value))
	switch dtype {
	case tensor.BF16:
		return binary.LittleEndian.AppendUint16(part, uint16(bits>>16)), float64(math.Float32frombits(bits &^ 0xffff))
	case tensor.F16:
		half := float16.Fromfloat32(float32(value))
		return binary.LittleEndian.AppendUint16(part, half.Bits()), float64(half.Float32())
	}
	return binary.LittleEndian.AppendUint32(part, bits), float64(float32(value))
}

// sample is a matrix in the pack's layout beside the weights that it stands for.
type sample struct {
	tensor.Matrix
	parts   [][]byte
	weights []float64
}

// minifloat decodes a sign, an exponent and a fraction of these many bits.
func minifloat(code, exponentBits, fractionBits int) float64 {
	exponent, fraction := code>>fractionBits%(1<<exponentBits), code%(1<<fractionBits)
	if exponent > 0 {
		fraction += 1 << fractionBits
	}
	sign := 1 - 2*(code>>(exponentBits+fractionBits))
	return math.Ldexp(float64(sign*fraction), max(exponent, 1)-(1<<(exponentBits-1)-1)-fractionBits)
}

func randomVector(random *rand.Rand, size int, dtype tensor.DType) sample {
	return randomMatrix(random, tensor.Matrix{Rows: 1, Cols: size, Format: tensor.Format{DType: dtype}})
}

func randomMatrix(random *rand.Rand, m tensor.Matrix) sample {
	return makeMatrix(random, m, func() int { return random.IntN(1 << m.Bits) })
}

func makeMatrix(random *rand.Rand, m tensor.Matrix, nextCode func() int) sample {
	s := sample{Matrix: m, parts: make([][]byte, len(m.PartSizes())), weights: make([]float64, m.Rows*m.Cols)}
	if !m.Quantized() {
		for i := range s.weights {
			s.parts[0], s.weights[i] = appendFloat(s.parts[0], m.DType, random.NormFloat64()/8)
		}
		return s
	}
	s.parts[0] = make([]byte, m.PartSizes()[0])
	var scale, bias float64
	for i := range s.weights {
		switch {
		case i%m.Group != 0:
		case m.Mode == storage.Affine:
			reach := random.NormFloat64() / 8 // MLX stores negative scales too
			s.parts[1], scale = appendFloat(s.parts[1], m.DType, 2*reach/float64(int(1)<<m.Bits))
			s.parts[2], bias = appendFloat(s.parts[2], m.DType, -reach)
		case m.Mode == storage.NVFP4:
			code := random.IntN(32)
			s.parts[1], scale = append(s.parts[1], byte(code)), minifloat(code, 4, 3)
		default:
			exponent := random.IntN(3) - 2*m.Bits + 2
			s.parts[1], scale = append(s.parts[1], byte(127+exponent)), math.Ldexp(1, exponent)
		}
		code := nextCode()
		value := float64(code)
		if m.Mode != storage.Affine {
			value = minifloat(code, m.Bits/2, m.Bits/2-1)
		}
		for bit := range m.Bits {
			at := i*m.Bits + bit
			s.parts[0][at/8] |= byte(code>>bit&1) << (at % 8)
		}
		s.weights[i] = scale*value + bias
	}
	return s
}

func (s sample) load(t testing.TB, b *backend) tensor.Weight {
	w, err := b.Load([]tensor.Matrix{s.Matrix}, func(_ int, parts [][]byte) error {
		for i, part := range parts {
			copy(part, s.parts[i])
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Free)
	return w
}

func (s sample) times(x []float32) []float64 {
	var out []float64
	for token := range slices.Chunk(x, s.Cols) {
		for row := range slices.Chunk(s.weights, s.Cols) {
			var sum float64
			for i, weight := range row {
				sum += weight * float64(token[i])
			}
			out = append(out, sum)
		}
	}
	return out
}

var (
	mxfp4 = tensor.Format{DType: tensor.BF16, Bits: 4, Group: 32, Mode: storage.MXFP4}
	mxfp8 = tensor.Format{DType: tensor.BF16, Bits: 8, Group: 32, Mode: storage.MXFP8}
	nvfp4 = tensor.Format{DType: tensor.BF16, Bits: 4, Group: 16, Mode: storage.NVFP4}
)

// allFormats has every affine width with every group size, and with every type of scale.
func allFormats() []tensor.Format {
	dtypes := []tensor.DType{tensor.BF16, tensor.F16, tensor.F32}
	formats := []tensor.Format{mxfp4, mxfp8, nvfp4}
	for d, dtype := range dtypes {
		formats = append(formats, tensor.Format{DType: dtype})
		for i, bits := range []int{2, 3, 4, 5, 6, 8} {
			formats = append(formats, tensor.Format{DType: dtype, Bits: bits, Group: 32 << ((d + i) % 3)})
		}
	}
	return formats
}

func openFastest(t testing.TB) *backend {
	b, err := Opener(2)(quantized)
	check(t, err)
	t.Cleanup(b.Close)
	return b.(*backend)
}

// stepper feeds a sequence to a state. step gets a function that makes the next rows of an input a tensor, and nil nil.
type stepper struct {
	backend *backend
	tokens  int
	state   tensor.State
	step    func(state tensor.State, rows func([]float32) tensor.Tensor) tensor.Tensor
	skipped int // tokens that the state counts, but the sequence lacks
}

// run takes the state on to end tokens, and returns the outputs.
func (s stepper) run(t *testing.T, end, batch int) (outputs []float32) {
	for from := s.state.Len() - s.skipped; from < end; from += batch {
		to := min(from+batch, end)
		check(t, s.state.Reserve(to))
		s.backend.Scope(func() {
			outputs = append(outputs, valuesOf(s.step(s.state, func(all []float32) tensor.Tensor {
				if cols := len(all) / s.tokens; cols > 0 {
					return s.backend.Upload(all[from*cols:to*cols], to-from)
				}
				return nil
			}))...)
		})
	}
	return outputs
}

// checkState returns a sequence's outputs, once it has found them the same on every backend, in any batch, and after
// going back to a snapshot, trimming, or moving to another state.
func checkState(t *testing.T, format tensor.Format, start func(*testing.T, *backend) stepper) []float32 {
	var first firstResult
	eachBackend(t, format, func(t *testing.T, b *backend) {
		s := start(t, b)
		defer s.state.Free()
		empty := s.state.Snapshot()
		defer empty.Free()
		first.check(t, s.run(t, s.tokens, chunkTokens))
		if kernelsName(b.kernels) == "plain" && len(usableKernels()) > 1 {
			return // it is slow, and the others are held to its bits
		}
		s.state.Restore(empty)
		check(t, s.state.Reserve(0))
		early := s.run(t, s.tokens/3, 1)
		middle := s.state.Snapshot()
		defer middle.Free()
		for _, batch := range []int{1, 7} {
			first.check(t, slices.Concat(early, s.run(t, s.tokens, batch)))
			s.state.Restore(middle)
		}
		other := start(t, b)
		defer other.state.Free()
		move(t, s.state, other.state)
		later := other.run(t, s.tokens-5, chunkTokens)
		move(t, other.state, s.state)
		first.check(t, slices.Concat(early, later, s.run(t, s.tokens, chunkTokens)))
		for _, length := range []int{s.tokens - 2, 0} {
			if s.state.Trim(length) {
				cols := len(first.values) / s.tokens
				(&firstResult{first.values[length*cols:]}).check(t, s.run(t, s.tokens, chunkTokens-3))
			} else if _, always := s.state.(*kvState); always || length == 0 || s.state.Len() != s.tokens {
				t.Errorf("refusing to trim to %d tokens left %d", length, s.state.Len())
			}
		}
	})
	return first.values
}
