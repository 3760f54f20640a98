package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"sluice/engine/tensor"
)

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

var formulas = map[tensor.Function]func(float64) float64{
	tensor.SiLU:    func(x float64) float64 { return x * sigmoid(x) },
	tensor.Sigmoid: sigmoid,
	tensor.GELU:    func(x float64) float64 { return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) },
	tensor.Tanh:    math.Tanh,
	tensor.SignedRoot: func(x float64) float64 {
		if x == 0 {
			return 0
		}
		return math.Copysign(math.Sqrt(max(math.Abs(x), 1e-6)), x)
	},
}

func gated(gating tensor.Gating, gate, up float64) float64 {
	if limit := float64(gating.Limit); limit > 0 {
		gate = min(gate, limit)
		return gate * sigmoid(float64(gating.Slope)*gate) * (min(max(up, -limit), limit) + 1)
	}
	return formulas[gating.Function](gate) * up
}

func TestRowOperations(t *testing.T) {
	const rows, cols, head = 100, 120, 40
	random := rand.New(rand.NewPCG(5, 5))
	xs, ys := randomFloats(random, rows*cols), randomFloats(random, rows*cols)
	copy(xs, []float32{200, -200, 0, -1e-9})
	gain, wide, one := randomVector(random, head, tensor.BF16), randomVector(random, cols, tensor.F16), randomVector(random, 1, tensor.F32)
	normal := func(i int, value float64) float64 {
		var power float64
		for _, v := range xs[i-i%head:][:head] {
			power += float64(v) * float64(v)
		}
		return value / math.Sqrt(power/head+0.5)
	}
	results := map[int]*firstResult{}
	eachBackend(t, quantized, func(t *testing.T, b *backend) {
		x, y, index := b.Upload(xs, rows), b.Upload(ys, rows), 0
		expect := func(got tensor.Tensor, formula func(i int, x, y float64) float64) {
			t.Helper()
			want := make([]float64, len(xs))
			for i := range want {
				want[i] = formula(i, float64(xs[i]), float64(ys[i]))
			}
			checkClose(t, valuesOf(got), want, 1e-6)
			if index++; results[index] == nil {
				results[index] = &firstResult{}
			}
			results[index].check(t, valuesOf(got))
		}
		expect(b.AddScaled(x, y, 0.25), func(_ int, x, y float64) float64 { return x + 0.25*y })
		expect(b.Scale(x, 3), func(_ int, x, _ float64) float64 { return 3 * x })
		expect(b.AddBias(x, wide.load(t, b)), func(i int, x, _ float64) float64 { return x + wide.weights[i%cols] })
		expect(b.ScaleBy(x, wide.load(t, b)), func(i int, x, _ float64) float64 { return x * wide.weights[i%cols] })
		expect(b.ScaleBy(x, one.load(t, b)), func(_ int, x, _ float64) float64 { return x * one.weights[0] })
		expect(b.RMSNorm(x, gain.load(t, b), 0.5), func(i int, x, _ float64) float64 { return normal(i, x) * gain.weights[i%head] })
		expect(b.Normalize(x, head, 0.5), func(i int, x, _ float64) float64 { return normal(i, x) })
		expect(b.Multiply(x, y), func(_ int, x, y float64) float64 { return x * y })
		expect(b.Multiply(x, b.Upload(ys[:rows*cols/head], rows)), func(i int, x, _ float64) float64 { return x * float64(ys[i/head]) })
		for f := range tensor.Function(len(formulas)) {
			expect(b.Apply(x, f), func(_ int, x, _ float64) float64 { return formulas[f](x) })
			expect(b.Gate(x, y, tensor.Gating{Function: f}), func(_ int, x, y float64) float64 { return formulas[f](x) * y })
			if got := valuesOf(b.Apply(b.Upload([]float32{float32(math.NaN())}, 1), f))[0]; !math.IsNaN(float64(got)) {
				t.Errorf("function %d turns a NaN into %v", f, got)
			}
		}
		clamped := tensor.Gating{Limit: 1.5, Slope: 1.702}
		expect(b.Gate(x, y, clamped), func(_ int, x, y float64) float64 { return gated(clamped, x, y) })
	})
}

func TestRunsAreCutJoinedAndSummed(t *testing.T) {
	b := openFastest(t)
	x, y := b.Upload([]float32{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, 2), b.Upload([]float32{-1, -2, -3, -4}, 2)
	for name, c := range map[string]struct {
		got  tensor.Tensor
		rows int
		want []float32
	}{
		"LastRow":    {b.LastRow(x), 1, []float32{7, 8, 9, 10, 11, 12}},
		"Columns":    {b.Columns(x, 2, 1, 1), 2, []float32{2, 5, 8, 11}},
		"Join":       {b.Join(2, y, x), 2, []float32{-1, 1, 2, 3, -2, 4, 5, 6, -3, 7, 8, 9, -4, 10, 11, 12}},
		"AddRuns":    {b.AddRuns(x, 2), 2, []float32{5, 7, 9, 17, 19, 21}},
		"SumEachRun": {b.SumEachRun(x, 2), 2, []float32{6, 15, 24, 33}},
	} {
		if rows, cols := c.got.Shape(); rows != c.rows || rows*cols != len(c.want) || !slices.Equal(valuesOf(c.got), c.want) {
			t.Errorf("%s gives %d rows of %v, want %d of %v", name, rows, valuesOf(c.got), c.rows, c.want)
		}
	}
}
