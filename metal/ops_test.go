//go:build cgo

package metal

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
	"sluice/storage"
)

var formats = []tensor.Format{
	{DType: tensor.BF16}, {DType: tensor.F16}, {DType: tensor.F32},
	{DType: tensor.BF16, Bits: 2, Group: 64}, {DType: tensor.F16, Bits: 3, Group: 32},
	{DType: tensor.BF16, Bits: 4, Group: 64}, {DType: tensor.F16, Bits: 4, Group: 64},
	{DType: tensor.F32, Bits: 5, Group: 128}, {DType: tensor.BF16, Bits: 6, Group: 64},
	{DType: tensor.BF16, Bits: 8, Group: 32},
	{DType: tensor.BF16, Bits: 4, Group: 32, Mode: storage.MXFP4}, {DType: tensor.BF16, Bits: 8, Group: 32, Mode: storage.MXFP8},
	{DType: tensor.F16, Bits: 4, Group: 16, Mode: storage.NVFP4},
}

func TestProbeNamesTheLibrary(t *testing.T) {
	info, err := Probe()
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("%+v", info)
	if info.Version == "" || !slices.Contains([]string{"metal", "cuda", "cpu"}, info.Device) ||
		!slices.Contains([]string{"system", "bridge"}, info.Binding) {
		t.Errorf("Probe() = %+v", info)
	}
}

func TestEmbedLooksUpEveryFormat(t *testing.T) {
	bothFills(t, func(h *harness) {
		for _, format := range formats {
			w, values := h.load(1, tensor.Matrix{Rows: 9, Cols: 128, Format: format})
			h.Scope(func() {
				h.expect(format.String(), h.Embed(w, []int32{8, 0, 8}), table{values[0][8], values[0][0], values[0][8]})
			})
		}
	})
}

func TestProjectFusesAnyMixOfFormats(t *testing.T) {
	bothFills(t, func(h *harness) {
		var matrices []tensor.Matrix
		for i, format := range slices.Concat(formats, formats[3:6]) {
			matrices = append(matrices, tensor.Matrix{Rows: 32 * (1 + i%3), Cols: 128, Format: format})
		}
		w, weights := h.load(1, matrices...)
		for _, rows := range []int{1, 40} {
			x, values := h.input(rows, 128)
			h.Scope(func() {
				for i, y := range h.Project(x, w) {
					h.expect(fmt.Sprintf("%d rows by %v", rows, matrices[i].Format), y, product(values, weights[i]))
				}
			})
		}
	})
}

func TestEveryAffineWidthAndGroup(t *testing.T) {
	for _, bits := range []int{2, 3, 4, 5, 6, 8} {
		t.Run(fmt.Sprint(bits), func(t *testing.T) {
			h := open(t, Options{})
			for _, group := range []int{32, 64, 128} {
				m := affine(32, 256, bits)
				m.Group = group
				w, weights := h.load(1, m)
				x := h.values(1, 256, 1)
				h.Scope(func() {
					h.expect(m.String(), h.Project(h.upload(x), w)[0], product(x, weights[0]))
					h.expect("rows of "+m.String(), h.Embed(w, count(32)), weights[0])
				})
			}
		})
	}
}

func TestProjectTakesAMatrixOfOneRow(t *testing.T) {
	h := open(t, Options{})
	for _, format := range []tensor.Format{formats[0], formats[2], formats[9]} {
		w, weights := h.load(1, tensor.Matrix{Rows: 1, Cols: 128, Format: format})
		for _, rows := range []int{1, 40} {
			x := build(rows, 128, func(row, col int) float64 { return math.Round(weights[0][0][col]*float64(8+row%8)) / 8 })
			h.Scope(func() { h.expect(format.String(), h.Project(h.upload(x), w)[0], product(x, weights[0])) })
		}
	}
}

func TestProjectTakesRowsOfOneGroup(t *testing.T) {
	bothTypes(t, func(h *harness) {
		for _, m := range []tensor.Matrix{affine(256, 64, 8), affine(8, 64, 4)} {
			w, weights := h.load(1, m)
			x := h.values(5, 2*64, 1)
			h.Scope(func() {
				h.expect(m.String(), h.Project(h.Columns(h.upload(x), 1, 0, 64), w)[0],
					build(5, m.Rows, func(row, col int) float64 { return dot(weights[0][col], x[row]) }))
				h.expect("heads of "+m.String(), h.ProjectHeads(h.upload(x), w, 2),
					build(5, m.Rows, func(row, col int) float64 { return dot(weights[0][col], x[row][2*col/m.Rows*64:]) }))
			})
		}
	})
}

func TestProjectHeadsGivesEachHeadItsOwnRows(t *testing.T) {
	h := open(t, Options{})
	const heads, in, out = 3, 128, 32
	for _, format := range []tensor.Format{formats[0], formats[5], formats[10]} {
		w, weights := h.load(1, tensor.Matrix{Rows: heads * out, Cols: in, Format: format})
		for _, rows := range []int{1, 40} {
			x := h.values(rows, heads*in, 1)
			h.Scope(func() {
				h.expect(fmt.Sprintf("%d rows by %v", rows, format), h.ProjectHeads(h.upload(x), w, heads),
					build(rows, heads*out, func(row, col int) float64 { return dot(weights[0][col], x[row][col/out*in:]) }))
			})
		}
	}
}

func TestAMatrixLargerThanOneUploadArrivesWhole(t *testing.T) {
	h := open(t, Options{CopySlots: true})
	const rows, cols = 4200, 1024
	w, values := h.load(1, plain(rows, cols))
	h.Scope(func() {
		tokens := []int32{0, 2047, 2048, 4095, 4096, rows - 1}
		h.expect("rows", h.Embed(w, tokens), build(len(tokens), cols, func(i, col int) float64 { return values[0][tokens[i]][col] }))
	})
}

// The inputs are columns of a fused product, so they are strided views.
func TestRowwiseOperations(t *testing.T) { bothTypes(t, rowwiseOperations) }

func rowwiseOperations(h *harness) {
	const cols, head, epsilon = 64, 16, 1e-2
	w, weights := h.load(0.25, plain(cols, 32), plain(cols, 32))
	wide, wideValues := h.load(1, plain(1, cols))
	narrow, narrowValues := h.load(1, tensor.Matrix{Rows: 1, Cols: head, Format: tensor.Format{DType: tensor.F32}})
	single := h.vector(0.3)
	for _, rows := range []int{1, 5} {
		input, values := h.input(rows, 32)
		x, y := product(values, weights[0]), product(values, weights[1])
		each := func(at func(row, col int) float64) table { return build(rows, cols, at) }
		normed := func(gain []float64) table {
			return each(func(row, col int) float64 {
				run := x[row][col/len(gain)*len(gain):][:len(gain)]
				return x[row][col] / math.Sqrt(dot(run, run)/float64(len(gain))+epsilon) * gain[col%len(gain)]
			})
		}
		var kept tensor.Tensor
		h.Scope(func() {
			both := h.Project(input, w)
			a, b := both[0], both[1]
			h.expect("AddBias", h.AddBias(a, wide), each(func(r, c int) float64 { return x[r][c] + wideValues[0][0][c] }))
			h.expect("RMSNorm", h.RMSNorm(a, wide, epsilon), normed(wideValues[0][0]))
			h.expect("RMSNorm by head", h.RMSNorm(a, narrow, epsilon), normed(narrowValues[0][0]))
			h.expect("Scale", h.Scale(a, 12), each(func(r, c int) float64 { return 12 * x[r][c] }))
			for _, factor := range []float64{1, 0.22} {
				h.expect("AddScaled", h.AddScaled(a, b, float32(factor)),
					each(func(r, c int) float64 { return x[r][c] + factor*y[r][c] }))
			}
			h.expect("Gate", h.Gate(a, b, tensor.Gating{}), gated(tensor.Gating{}, x, y))
			h.expect("Normalize", h.Normalize(a, head, epsilon), normed(slices.Repeat([]float64{1}, head)))
			h.expect("ScaleBy", h.ScaleBy(a, wide), each(func(r, c int) float64 { return x[r][c] * wideValues[0][0][c] }))
			h.expect("ScaleBy one value", h.ScaleBy(a, single), each(func(r, c int) float64 { return x[r][c] * 0.3 }))
			for _, runs := range []int{1, 4, cols} {
				run := cols / runs
				h.expect("Multiply", h.Multiply(a, h.Columns(b, 1, 0, runs)), each(func(r, c int) float64 { return x[r][c] * y[r][c/run] }))
				h.expect("Join", h.Join(runs, a, b), build(rows, 2*cols, func(r, c int) float64 {
					return []table{x, y}[c/run%2][r][c/run/2*run+c%run]
				}))
				h.expect("AddRuns", h.AddRuns(a, runs), build(rows, run, func(r, c int) (sum float64) {
					for ; c < cols; c += run {
						sum += x[r][c]
					}
					return sum
				}))
				h.expect("SumEachRun", h.SumEachRun(a, runs), build(rows, runs, func(r, c int) float64 {
					return dot(slices.Repeat([]float64{1}, run), x[r][c*run:])
				}))
			}
			h.expect("Columns", h.Columns(b, 4, 3, 5), build(rows, 20, func(r, c int) float64 { return y[r][c/5*head+3+c%5] }))
			h.expect("LastRow", h.LastRow(b), y[rows-1:])
			kept = h.Keep(b)
		})
		h.expect("a kept tensor", kept, y)
		h.Free(kept)
	}
}

func TestFormulasAreRightCompiledOrNot(t *testing.T) {
	bothTypes(t, func(h *harness) {
		for _, compiles := range []bool{false, true} {
			for _, rows := range []int{3, 1} { // a compiled function takes any shape
				gate, up := h.values(rows, 64, 4), h.values(rows, 64, 4)
				gate[0][0] = 0
				h.compiles = compiles && h.device != mlx.CPU // where each formula takes a C++ compiler seconds, so only one is tried
				h.Scope(func() {
					for f, want := range functions {
						h.expect(fmt.Sprintf("function %d, compiled %t", f, compiles), h.Apply(h.upload(gate), f),
							build(rows, 64, func(row, col int) float64 { return want(gate[row][col]) }))
					}
					for _, gating := range []tensor.Gating{{}, {Function: tensor.Sigmoid}, {Function: tensor.GELU}, clamped} {
						h.compiles = h.compiles || compiles && gating == clamped
						h.expect(fmt.Sprintf("%+v, compiled %t", gating, compiles),
							h.Gate(h.upload(gate), h.upload(up), gating), gated(gating, gate, up))
					}
				})
			}
		}
	})
}

func TestTheFirstFailureIsReportedOnce(t *testing.T) {
	h := open(t, Options{})
	x, values := h.input(2, 32)
	w, _ := h.load(1, plain(8, 64))
	h.Scope(func() {
		misfit := h.Project(x, w)[0]
		err := h.Read(h.Scale(misfit, 2), make([]float32, 16))
		if err == nil || !strings.Contains(err.Error(), "matmul") {
			t.Errorf("Read after a product of the wrong shape returned %v", err)
		}
	})
	h.expect("a tensor after the failure", x, values)
}

func TestAFailedLoadLeavesNothing(t *testing.T) {
	bothFills(t, func(h *harness) {
		short := errors.New("short read")
		_, err := h.Load([]tensor.Matrix{affine(64, 64, 4), plain(64, 64)}, func(i int, _ [][]byte) error {
			if i == 1 {
				return short
			}
			return nil
		})
		if !errors.Is(err, short) || h.g.Live() != 0 {
			h.Errorf("Load returned %v and left %d arrays", err, h.g.Live())
		}
	})
}

func TestConvertWorksInPlaceAndRoundsToEven(t *testing.T) {
	dtypes := []tensor.DType{tensor.BF16, tensor.F16, tensor.F32}
	encode := func(dtype tensor.DType, values ...float64) (data []byte) {
		for _, v := range values {
			data = appendValue(data, dtype, v)
		}
		return data
	}
	check := func(from, to tensor.DType, values, want []float64) {
		memory := make([]byte, 4*len(values))
		copy(memory, encode(from, values...))
		convert(memory, len(values), from, to)
		if got := memory[:len(values)*to.Size()]; !slices.Equal(got, encode(to, want...)) {
			t.Errorf("%v from %s to %s is % x", values, from, to, got)
		}
	}
	exact := []float64{1, -0.375, 96, 0, 1.0 / 1024}
	for _, from := range dtypes {
		for _, to := range dtypes {
			check(from, to, exact, exact)
		}
	}
	const step = 1.0 / 128 // of bfloat16, above 1
	check(tensor.F32, tensor.BF16, []float64{1 + 0.5*step, 1 + 0.75*step, 1 + 1.5*step}, []float64{1, 1 + step, 1 + 2*step})
}
