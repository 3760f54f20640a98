package cpu

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"sluice/engine/tensor"
)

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

func (b *backend) projectInBatches(x []float32, cols int, w tensor.Weight, batch int) (products []float32) {
	for some := range slices.Chunk(x, batch*cols) {
		products = append(products, valuesOf(b.Project(b.fromValues(cols, some), w)[0])...)
	}
	return products
}

func TestProductsAreRightAndTheSameInAnyBatch(t *testing.T) {
	const tokens = 11
	random := rand.New(rand.NewPCG(1, 1))
	for _, format := range allFormats() {
		for _, size := range [][2]int{{1, 3}, {5, 7}, {99, 3 + random.IntN(8)}, {32, 18}, {33, 35}} {
			rows, cols, tolerance := size[0], 11*size[1], 1e-5
			if format.Quantized() {
				cols, tolerance = format.Group*size[1], 0.05
			}
			s := randomMatrix(random, tensor.Matrix{Rows: rows, Cols: cols, Format: format})
			x := randomFloats(random, tokens*cols)
			var first firstResult
			t.Run(fmt.Sprintf("%s,%s,%dx%d", format, format.DType, rows, cols), func(t *testing.T) {
				eachBackend(t, format, func(t *testing.T, b *backend) {
					w := s.load(t, b)
					for _, batch := range []int{tokens, 1, 3, 4} {
						first.check(t, b.projectInBatches(x, cols, w, batch))
					}
					checkClose(t, first.values, s.times(x), tolerance)
				})
			})
		}
	}
}

// A few tokens are streamed, more take a long row in several panels, and many take it in one.
func TestLongRowsAreTheSameInAnyBatch(t *testing.T) {
	const tokens, cols = 43, 1024 + 128
	random := rand.New(rand.NewPCG(20, 20))
	for _, format := range []tensor.Format{{DType: tensor.F16, Bits: 4, Group: 64}, {DType: tensor.F32, Bits: 3, Group: 128}, quantized, mxfp4, nvfp4} {
		s := randomMatrix(random, tensor.Matrix{Rows: 32, Cols: cols, Format: format})
		x := randomFloats(random, tokens*cols)
		var first firstResult
		eachBackend(t, format, func(t *testing.T, b *backend) {
			w := s.load(t, b)
			for _, batch := range []int{tokens, 7, 2} {
				first.check(t, b.projectInBatches(x, cols, w, batch))
			}
		})
		checkClose(t, first.values, s.times(x), 0.05)
	}
}

func TestTheLargestCodesDoNotOverflow(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for _, c := range []struct {
		format    tensor.Format
		code      int
		tolerance float64
	}{
		{tensor.Format{DType: tensor.F32, Bits: 4, Group: 128}, 15, 1e-5}, {tensor.Format{DType: tensor.F32, Bits: 6, Group: 128}, 63, 1e-5},
		{tensor.Format{DType: tensor.F32, Bits: 8, Group: 128}, 255, 0.01}, // equal neighbours are 63.5 each, and round up
		{mxfp4, 7, 1e-5}, {mxfp4, 15, 1e-5}, {nvfp4, 7, 1e-5},
	} {
		m := tensor.Matrix{Rows: 32, Cols: 256, Format: c.format}
		s := makeMatrix(random, m, func() int { return c.code })
		x := append(slices.Repeat([]float32{1}, m.Cols), slices.Repeat([]float32{-1}, 4*m.Cols)...)
		eachBackend(t, m.Format, func(t *testing.T, b *backend) {
			for _, some := range [][]float32{x, x[:2*m.Cols]} {
				got := valuesOf(b.Project(b.fromValues(m.Cols, some), s.load(t, b))[0])
				checkClose(t, got, s.times(some), c.tolerance)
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

func TestFormatsAreReadAsMLXReadsThem(t *testing.T) {
	var cases []struct {
		Matrix tensor.Matrix
		Parts  [][]byte
		Values []byte
	}
	text, err := os.ReadFile("testdata/formats.json")
	check(t, err)
	if check(t, json.Unmarshal(text, &cases)); len(cases) == 0 {
		t.Fatal("there are no cases")
	}
	for _, c := range cases {
		const copies = 16 // of the two rows, so that the tuned kernels take them
		want := make([]float32, 2*c.Matrix.Cols)
		_, err := binary.Decode(c.Values, binary.LittleEndian, want)
		check(t, err)
		s := sample{Matrix: c.Matrix}
		s.Rows *= copies
		for _, part := range c.Parts {
			s.parts = append(s.parts, slices.Repeat(part, copies))
		}
		t.Run(fmt.Sprint(s.Format), func(t *testing.T) {
			eachBackend(t, s.Format, func(t *testing.T, b *backend) {
				w := s.load(t, b)
				(&firstResult{want}).check(t, valuesOf(b.Embed(w, []int32{0, 1})))
				for col := range s.Cols {
					unit := make([]float32, s.Cols)
					unit[col] = 1
					got := valuesOf(b.Project(b.Upload(unit, 1), w)[0])
					checkClose(t, got[:1], []float64{float64(want[col])}, 1e-3)
					checkClose(t, got[1:2], []float64{float64(want[s.Cols+col])}, 1e-3)
				}
			})
		})
	}
}

func TestEachHeadIsProjectedByItsOwnRows(t *testing.T) {
	const heads, tokens = 3, 5
	random := rand.New(rand.NewPCG(9, 9))
	for _, format := range []tensor.Format{{DType: tensor.F16}, quantized, mxfp4, mxfp8, nvfp4} {
		for _, each := range []int{1, 40} {
			s := randomMatrix(random, tensor.Matrix{Rows: heads * each, Cols: 192, Format: format})
			x := randomFloats(random, tokens*heads*s.Cols)
			var want []float64
			for i := range tokens * heads {
				want = append(want, s.times(x[i*s.Cols:][:s.Cols])[i%heads*each:][:each]...)
			}
			var first firstResult
			eachBackend(t, format, func(t *testing.T, b *backend) {
				w := s.load(t, b)
				first.check(t, valuesOf(b.ProjectHeads(b.Upload(x, tokens), w, heads)))
				(&firstResult{first.values[:heads*each]}).check(t, valuesOf(b.ProjectHeads(b.Upload(x[:heads*s.Cols], 1), w, heads)))
				checkClose(t, first.values, want, 0.05)
			})
		}
	}
}
