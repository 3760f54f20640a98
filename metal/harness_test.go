//go:build cgo

package metal

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/x448/float16"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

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
		if m.Quantized() {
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
		} else {
			parts[0] = appendValue(parts[0], m.DType, v)
		}
		values[i/m.Cols] = append(values[i/m.Cols], v)
	}
	return parts, values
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
	if h.device != mlx.CPU {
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

func swiglu(gate, up table) table {
	return build(len(up), len(up[0]), func(row, col int) float64 {
		return gate[row][col] / (1 + math.Exp(-gate[row][col])) * up[row][col]
	})
}

func softmax(scores []float64) []float64 {
	var sum float64
	for _, score := range scores {
		sum += math.Exp(score)
	}
	return build(1, len(scores), func(_, i int) float64 { return math.Exp(scores[i]) / sum })[0]
}
