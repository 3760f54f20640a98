//go:build cgo

package metal

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"testing"

	"github.com/x448/float16"

	"sluice/engine/tensor"
	"sluice/storage"
)

func TestMain(m *testing.M) {
	os.Setenv("MLX_ENABLE_TF32", "0") // so that float32 gives a tight check on a GPU too
	os.Exit(m.Run())
}

// table is a matrix of reference values, by rows.
type table [][]float64

// harness is a backend on the test's own thread. Its expected values are plain float64 arithmetic.
type harness struct {
	*testing.T
	*backend
	random *rand.Rand
}

// bothFills runs a test with weights written through the data pointer, and uploaded.
func bothFills(t *testing.T, test func(h *harness)) {
	t.Run("pointer", func(t *testing.T) { test(open(t, Options{})) })
	t.Run("upload", func(t *testing.T) { test(open(t, Options{CopySlots: true})) })
}

// bothTypes runs a test with activations of float32, which shows small mistakes, and of bfloat16, which cannot be read
// if anything has promoted them.
func bothTypes(t *testing.T, test func(h *harness)) {
	for _, dtype := range []tensor.DType{tensor.F32, tensor.BF16} {
		t.Run(string(dtype), func(t *testing.T) {
			h := open(t, Options{})
			h.dtype = dtype
			test(h)
		})
	}
}

// open starts a backend, and checks at the end of the test that closing it leaves no array.
func open(t *testing.T, options Options) *harness {
	runtime.LockOSThread()
	opened, err := Opener(options)(tensor.Format{DType: tensor.BF16})
	if err != nil {
		t.Fatal(err)
	}
	b := opened.(*backend)
	t.Cleanup(func() {
		defer runtime.UnlockOSThread()
		b.Close()
		if err := b.g.Err(); err != nil {
			t.Errorf("a failure that nothing reported: %v", err)
		}
		if live := b.g.Live(); live != 0 {
			t.Errorf("%d arrays are alive after Close", live)
		}
	})
	return &harness{T: t, backend: b, random: rand.New(rand.NewPCG(1, 2))}
}

func (h *harness) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

// appendValue stores v, which every type can hold exactly.
func appendValue(data []byte, dtype tensor.DType, v float64) []byte {
	switch dtype {
	case tensor.BF16:
		return binary.LittleEndian.AppendUint16(data, uint16(math.Float32bits(float32(v))>>16))
	case tensor.F16:
		return binary.LittleEndian.AppendUint16(data, float16.Fromfloat32(float32(v)).Bits())
	default:
		return binary.LittleEndian.AppendUint32(data, math.Float32bits(float32(v)))
	}
}

// invent returns the parts of a random matrix whose weights are within size of zero, a power of two, and its values.
func (h *harness) invent(m tensor.Matrix, size float64) (parts [][]byte, values table) {
	parts, values = make([][]byte, len(m.PartSizes())), make(table, m.Rows)
	if m.Quantized() {
		parts[0] = make([]byte, m.PartSizes()[0])
	}
	var scale, bias float64
	for i := range m.Rows * m.Cols {
		v := size * float64(h.random.IntN(255)-127) / 128
		switch {
		case m.Mode != storage.Affine:
			if i%m.Group == 0 {
				var stored byte
				stored, scale = h.inventScale(m.Mode, size)
				parts[1] = append(parts[1], stored)
			}
			code := h.random.IntN(1 << m.Bits)
			if v = scale * minifloat(code, 2, 1); m.Bits == 8 {
				code &^= 0x40 // below 2, and so never NaN
				v = scale * minifloat(code, 4, 3)
			}
			parts[0][i*m.Bits/8] |= byte(code) << (i * m.Bits % 8)
		case m.Quantized():
			if i%m.Group == 0 {
				scale = size * float64(32+h.random.IntN(32)) / float64(int(32)<<m.Bits)
				bias = -size * float64(40+h.random.IntN(8)) / 64
				parts[1], parts[2] = appendValue(parts[1], m.DType, scale), appendValue(parts[2], m.DType, bias)
			}
			code := h.random.IntN(1 << m.Bits)
			for bit := range m.Bits {
				at := i*m.Bits + bit
				parts[0][at/8] |= byte(code>>bit&1) << (at % 8)
			}
			v = scale*float64(code) + bias
		default:
			parts[0] = appendValue(parts[0], m.DType, v)
		}
		values[i/m.Cols] = append(values[i/m.Cols], v)
	}
	return parts, values
}

// minifloat decodes a sign, an exponent and a mantissa of these widths, as the OCP's microscaling formats define them.
func minifloat(code, exponentBits, mantissaBits int) float64 {
	exponent, mantissa := code>>mantissaBits&(1<<exponentBits-1), code&(1<<mantissaBits-1)
	if exponent > 0 {
		mantissa += 1 << mantissaBits
	}
	sign := 1 - 2*(code>>(exponentBits+mantissaBits))
	return math.Ldexp(float64(sign*mantissa), max(exponent, 1)-(1<<(exponentBits-1)-1)-mantissaBits)
}

// inventScale returns a one-byte scale that keeps a group's weights near size, and its value.
func (h *harness) inventScale(mode storage.Mode, size float64) (byte, float64) {
	exponent := math.Ilogb(size) - 2 - h.random.IntN(2)
	if mode == storage.NVFP4 {
		code := (exponent+7)<<3 | h.random.IntN(8)
		return byte(code), minifloat(code, 4, 3)
	}
	return byte(exponent + 127), math.Ldexp(1, exponent)
}

// vector returns a weight of these float32 values that lasts as long as the test.
func (h *harness) vector(values ...float64) tensor.Weight {
	m := tensor.Matrix{Rows: 1, Cols: len(values), Format: tensor.Format{DType: tensor.F32}}
	w, err := h.Load([]tensor.Matrix{m}, func(_ int, parts [][]byte) error {
		for i, v := range values {
			binary.LittleEndian.PutUint32(parts[0][4*i:], math.Float32bits(float32(v)))
		}
		return nil
	})
	h.must(err)
	h.Cleanup(w.Free)
	return w
}

// upload makes a tensor in the open scope.
func (h *harness) upload(x table) tensor.Tensor {
	var values []float32
	for _, row := range x {
		for _, v := range row {
			values = append(values, float32(v))
		}
	}
	return h.Upload(values, len(x))
}

// values returns random values within size of zero, a power of two, which every type can hold exactly.
func (h *harness) values(rows, cols int, size float64) table {
	return build(rows, cols, func(int, int) float64 { return size * float64(h.random.IntN(255)-127) / 128 })
}

func (h *harness) fill(parts, data [][]byte) {
	for i := range data {
		if len(parts[i]) != len(data[i]) {
			h.Fatalf("part %d has %d bytes, want %d", i, len(parts[i]), len(data[i]))
		}
		spare := parts[i][len(parts[i]):cap(parts[i])]
		for j := range spare { // as a read may
			spare[j] = 0xff
		}
		copy(parts[i], data[i])
	}
}

// load returns random weights that last as long as the test, and their values.
func (h *harness) load(size float64, matrices ...tensor.Matrix) (tensor.Weight, []table) {
	h.Helper()
	var values []table
	w, err := h.Load(matrices, func(i int, parts [][]byte) error {
		data, v := h.invent(matrices[i], size)
		h.fill(parts, data)
		values = append(values, v)
		return nil
	})
	h.must(err)
	h.Cleanup(w.Free)
	return w, values
}

// input returns a random tensor that lasts as long as the test, and its values.
func (h *harness) input(rows, cols int) (x tensor.Tensor, values table) {
	w, loaded := h.load(1, plain(rows, cols))
	h.Scope(func() { x = h.Keep(h.Embed(w, count(rows))) })
	h.Cleanup(func() { h.Free(x) })
	return x, loaded[0]
}

func (h *harness) read(x tensor.Tensor) []float32 {
	h.Helper()
	rows, cols := x.Shape()
	values := make([]float32, rows*cols)
	h.must(h.Read(x, values))
	return values
}

// expect compares a tensor with reference values, relative to the largest of them.
func (h *harness) expect(what string, x tensor.Tensor, want table) {
	h.Helper()
	if rows, cols := x.Shape(); rows != len(want) || cols != len(want[0]) {
		h.Fatalf("%s is [%d, %d], want [%d, %d]", what, rows, cols, len(want), len(want[0]))
	}
	tolerance := 1e-4
	if h.dtype != tensor.F32 {
		tolerance = 6e-2 // CUDA's vector kernels sum in bfloat16
	}
	var largest, worst float64
	for i, got := range h.read(x) {
		v := want[i/len(want[0])][i%len(want[0])]
		largest, worst = max(largest, math.Abs(v)), max(worst, math.Abs(v-float64(got)))
	}
	if !(worst <= tolerance*largest) {
		h.Errorf("%s is off by %g, in values up to %g", what, worst, largest)
	}
}

func plain(rows, cols int) tensor.Matrix {
	return tensor.Matrix{Rows: rows, Cols: cols, Format: tensor.Format{DType: tensor.BF16}}
}

func affine(rows, cols, bits int) tensor.Matrix {
	return tensor.Matrix{Rows: rows, Cols: cols, Format: tensor.Format{DType: tensor.BF16, Bits: bits, Group: 64}}
}

func count(n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(i)
	}
	return tokens
}

// build returns the table of these sizes whose values are at(row, col).
func build(rows, cols int, at func(row, col int) float64) table {
	result := make(table, rows)
	for row := range result {
		for col := range cols {
			result[row] = append(result[row], at(row, col))
		}
	}
	return result
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func product(x, w table) table {
	return build(len(x), len(w), func(row, col int) float64 { return dot(x[row], w[col]) })
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

var functions = map[tensor.Function]func(x float64) float64{
	tensor.SiLU:       func(x float64) float64 { return x * sigmoid(x) },
	tensor.Sigmoid:    sigmoid,
	tensor.GELU:       func(x float64) float64 { return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) },
	tensor.Tanh:       math.Tanh,
	tensor.SignedRoot: func(x float64) float64 { return float64(cmp.Compare(x, 0)) * math.Sqrt(max(math.Abs(x), 1e-6)) },
}

var clamped = tensor.Gating{Limit: 1.5, Slope: 1.702}

func gated(gating tensor.Gating, gate, up table) table {
	return build(len(up), len(up[0]), func(row, col int) float64 {
		g, u, limit := gate[row][col], up[row][col], float64(gating.Limit)
		if limit == 0 {
			return functions[gating.Function](g) * u
		}
		g = min(g, limit)
		return g * sigmoid(float64(gating.Slope)*g) * (max(-limit, min(u, limit)) + 1)
	})
}

// normalized returns the RMS norm of x, with no gain.
func normalized(x []float64, epsilon float64) []float64 {
	return build(1, len(x), func(_, i int) float64 { return x[i] / math.Sqrt(dot(x, x)/float64(len(x))+epsilon) })[0]
}

func softmax(scores []float64) []float64 {
	var sum float64
	for _, score := range scores {
		sum += math.Exp(score)
	}
	return build(1, len(scores), func(_, i int) float64 { return math.Exp(scores[i]) / sum })[0]
}
