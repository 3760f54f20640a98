package cpu

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/x448/float16"

	"sluice/engine/tensor"
)

var quantized = tensor.Format{DType: tensor.BF16, Bits: 8, Group: 64}

func init() { arenaSpan = 16 << 20 }

// eachBackend runs check on the plain kernels with one thread, then on every tuned set with one and with three.
func eachBackend(t *testing.T, format tensor.Format, check func(t *testing.T, b *backend)) {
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
				b.Scope(func() { check(t, b.(*backend)) })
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
		if i%m.Group == 0 {
			reach := random.NormFloat64() / 8 // MLX stores negative scales too
			s.parts[1], scale = appendFloat(s.parts[1], m.DType, 2*reach/float64(int(1)<<m.Bits))
			s.parts[2], bias = appendFloat(s.parts[2], m.DType, -reach)
		}
		code := nextCode()
		for bit := range m.Bits {
			at := i*m.Bits + bit
			s.parts[0][at/8] |= byte(code>>bit&1) << (at % 8)
		}
		s.weights[i] = scale*float64(code) + bias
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

func allFormats() []tensor.Format {
	dtypes := []tensor.DType{tensor.BF16, tensor.F16, tensor.F32}
	var formats []tensor.Format
	for d, dtype := range dtypes {
		formats = append(formats, tensor.Format{DType: dtype})
		for i, bits := range []int{2, 3, 4, 5, 6, 8} {
			formats = append(formats, tensor.Format{DType: dtype, Bits: bits, Group: 32 << ((d + i) % 3)})
		}
	}
	return formats
}

// The emulated run sets SLUICE_TEST_KERNELS, so that it cannot pass on the plain kernels alone.
func TestTheFastestKernelsAreChosen(t *testing.T) {
	sets := usableKernels()
	if last := kernelsName(sets[len(sets)-1]); last != "plain" {
		t.Errorf("the last resort is %s", last)
	}
	if want := os.Getenv("SLUICE_TEST_KERNELS"); want != "" && Kernels() != want {
		t.Errorf("the processor runs %s, want %s", Kernels(), want)
	}
}

func TestProductsAreRightAndTheSameInAnyBatch(t *testing.T) {
	const tokens = 11
	random := rand.New(rand.NewPCG(1, 1))
	for _, format := range allFormats() {
		for _, rows := range []int{5, 99} {
			cols, tolerance := 77, 1e-5
			if format.Quantized() {
				cols, tolerance = format.Group*(3+random.IntN(8)), 0.05
			}
			s := randomMatrix(random, tensor.Matrix{Rows: rows, Cols: cols, Format: format})
			x := randomFloats(random, tokens*cols)
			var first firstResult
			t.Run(fmt.Sprintf("%s,%s,%dx%d", format, format.DType, rows, cols), func(t *testing.T) {
				eachBackend(t, format, func(t *testing.T, b *backend) {
					w := s.load(t, b)
					for _, batch := range []int{tokens, 1, 2, 4} {
						var got []float32
						for some := range slices.Chunk(x, batch*cols) {
							got = append(got, b.Project(b.fromValues(cols, some), w)[0].(*activation).values...)
						}
						first.check(t, got)
					}
					checkClose(t, first.values, s.times(x), tolerance)
				})
			})
		}
	}
}

func TestTheLargestCodesDoNotOverflow(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for _, bits := range []int{4, 8} {
		m := tensor.Matrix{Rows: 32, Cols: 256, Format: tensor.Format{DType: tensor.F32, Bits: bits, Group: 128}}
		s := makeMatrix(random, m, func() int { return 1<<bits - 1 })
		x := append(slices.Repeat([]float32{1}, m.Cols), slices.Repeat([]float32{-1}, 4*m.Cols)...)
		eachBackend(t, m.Format, func(t *testing.T, b *backend) {
			for _, some := range [][]float32{x, x[:2*m.Cols]} {
				got := b.Project(b.fromValues(m.Cols, some), s.load(t, b))[0].(*activation)
				checkClose(t, got.values, s.times(some), 1e-5)
			}
		})
	}
}

func TestANaNReachesTheOutput(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	s := randomMatrix(random, tensor.Matrix{Rows: 32, Cols: 128, Format: quantized})
	x := randomFloats(random, 128)
	x[70] = float32(math.NaN())
	eachBackend(t, quantized, func(t *testing.T, b *backend) {
		if got := b.Project(b.fromValues(128, x), s.load(t, b))[0].(*activation).values[0]; !math.IsNaN(float64(got)) {
			t.Errorf("got %v", got)
		}
	})
}

func TestEmbeddingsAreTheStoredRows(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 4))
	for _, format := range allFormats() {
		s := randomMatrix(random, tensor.Matrix{Rows: 3, Cols: 128, Format: format})
		eachBackend(t, format, func(t *testing.T, b *backend) {
			checkClose(t, b.Embed(s.load(t, b), []int32{1, 2}).(*activation).values, s.weights[128:], 1e-6)
		})
	}
}

func TestRowOperations(t *testing.T) {
	const cols, head = 120, 40
	random := rand.New(rand.NewPCG(5, 5))
	x, y := randomFloats(random, 200*cols), randomFloats(random, 200*cols)
	x[0], x[1] = 200, -200
	gain := randomMatrix(random, tensor.Matrix{Rows: 1, Cols: head, Format: tensor.Format{DType: tensor.BF16}})
	bias := randomMatrix(random, tensor.Matrix{Rows: 1, Cols: cols, Format: tensor.Format{DType: tensor.F16}})
	var want []float64
	for _, formula := range []func(i int, x, y float64) float64{
		func(_ int, x, y float64) float64 { return x / (1 + math.Exp(-x)) * y },
		func(_ int, x, y float64) float64 { return x + 0.25*y },
		func(_ int, x, _ float64) float64 { return 3 * x },
		func(i int, x, _ float64) float64 { return x + bias.weights[i%cols] },
		func(i int, value, _ float64) float64 {
			var power float64
			for _, v := range x[i-i%head:][:head] {
				power += float64(v) * float64(v)
			}
			return value / math.Sqrt(power/head+0.5) * gain.weights[i%head]
		},
	} {
		for i := range x {
			want = append(want, formula(i, float64(x[i]), float64(y[i])))
		}
	}
	var first firstResult
	eachBackend(t, quantized, func(t *testing.T, b *backend) {
		x, y := b.fromValues(cols, x), b.fromValues(cols, y)
		var got []float32
		for _, result := range []tensor.Tensor{
			b.Gate(x, y, tensor.Gating{}), b.AddScaled(x, y, 0.25), b.Scale(x, 3), b.AddBias(x, bias.load(t, b)),
			b.RMSNorm(x, gain.load(t, b), 0.5),
		} {
			got = append(got, result.(*activation).values...)
		}
		first.check(t, got)
		checkClose(t, got, want, 1e-5)
	})
}
