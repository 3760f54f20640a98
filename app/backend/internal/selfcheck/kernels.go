package selfcheck

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"

	"sluice/engine/tensor"
)

const (
	// kernelTolerance is the error allowed in one operation, as a share of its result. Sixteen bits give under a hundredth.
	kernelTolerance = 0.03
	// kernelWidth is the width of an element-wise operation's inputs.
	kernelWidth = 128
)

var bfloat16 = tensor.Format{DType: tensor.BF16}

// compareKernels checks the operations whose kernels a GPU compiles on this machine: formulas, the convolution, the delta
// rule, routers with the sum of their experts, and one token's norms and rotations. A kernel is compiled for each shape, and
// these are a sample. SwiGLU and the sum of a sorted or tiled chunk are left to the model.
func compareKernels(checked, trusted tensor.Opener) error {
	want, err := runKernels(trusted)
	if err != nil {
		return err
	}
	got, err := runKernels(checked)
	if err != nil {
		return err
	}
	for i, r := range want {
		if off := relativeError(got[i].values, r.values); !(off <= kernelTolerance) {
			return fmt.Errorf("its %s differs from the CPU's by %.0f%%", r.name, 100*off)
		}
	}
	return nil
}

type result struct {
	name   string
	values []float32
}

// kernels runs operations on seeded inputs.
type kernels struct {
	tensor.Backend
	random  *rand.Rand
	owned   []interface{ Free() }
	results []result
	err     error
}

func runKernels(open tensor.Opener) ([]result, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	backend, err := open(bfloat16)
	if err != nil {
		return nil, err
	}
	defer backend.Close()
	k := &kernels{Backend: backend, random: rand.New(rand.NewPCG(3, 4))}
	k.formulas()
	k.convolution()
	k.deltaRule()
	k.biasedExpert()
	k.sigmoidRouter()
	k.softmaxRouters()
	k.normedAttention()
	for _, thing := range k.owned {
		thing.Free()
	}
	return k.results, k.err
}

// try records an operation's results for a short prompt, and then for single tokens. It does nothing after a failure.
func (k *kernels) try(name string, operation func(rows int) tensor.Tensor) {
	for _, rows := range []int{12, 1, 1} {
		if k.err != nil {
			return
		}
		k.Scope(func() {
			x := operation(rows)
			_, cols := x.Shape()
			r := result{name, make([]float32, rows*cols)}
			k.err, k.results = k.Read(x, r.values), append(k.results, r)
		})
	}
}

// number returns a value within size of zero, a power of two, that bfloat16 holds exactly.
func (k *kernels) number(size float32) float32 { return size * float32(k.random.IntN(255)-127) / 128 }

func (k *kernels) input(rows, cols int) tensor.Tensor {
	values := make([]float32, rows*cols)
	for i := range values {
		values[i] = k.number(2)
	}
	return k.Upload(values, rows)
}

func (k *kernels) fill(parts [][]byte, size float32) {
	fillWith(parts, func() float32 { return k.number(size) })
}

func fillWith(parts [][]byte, next func() float32) {
	for _, part := range parts {
		for i := 0; i < len(part); i += 2 {
			binary.LittleEndian.PutUint16(part[i:], uint16(math.Float32bits(next())>>16))
		}
	}
}

func (k *kernels) vector(cols int) tensor.Weight {
	return k.vectorOf(cols, func() float32 { return k.number(1) })
}

func (k *kernels) vectorOf(cols int, next func() float32) tensor.Weight {
	w, err := k.Load([]tensor.Matrix{{Rows: 1, Cols: cols, Format: bfloat16}}, func(_ int, parts [][]byte) error {
		fillWith(parts, next)
		return nil
	})
	if k.err = cmp.Or(k.err, err); err == nil {
		k.owned = append(k.owned, w)
	}
	return w
}

func (k *kernels) state(s tensor.State) tensor.State {
	k.owned, k.err = append(k.owned, s), cmp.Or(k.err, s.Reserve(promptTokens))
	return s
}

func (k *kernels) formulas() {
	apply := func(name string, f tensor.Function) {
		k.try(name, func(rows int) tensor.Tensor { return k.Apply(k.input(rows, kernelWidth), f) })
	}
	gate := func(name string, f tensor.Function) {
		k.try(name, func(rows int) tensor.Tensor {
			return k.Gate(k.input(rows, kernelWidth), k.input(rows, kernelWidth), tensor.Gating{Function: f})
		})
	}
	apply("SiLU", tensor.SiLU)
	apply("signed root", tensor.SignedRoot)
	gate("sigmoid gate", tensor.Sigmoid)
	gate("GELU gate", tensor.GELU)
}

func (k *kernels) convolution() {
	shape := tensor.Convolution{Channels: 256, Taps: 4, Dilation: 1}
	taps, state := k.vector(shape.Channels*shape.Taps), k.state(k.NewConvolution(shape))
	k.try("convolution", func(rows int) tensor.Tensor { return k.Convolve(k.input(rows, shape.Channels), taps, state) })
}

// deltaRule has the head sizes of real models.
func (k *kernels) deltaRule() {
	d := tensor.Delta{KeyHeads: 4, ValueHeads: 8, KeyDim: 128, ValueDim: 128}
	rates, biases, state := k.vector(d.ValueHeads), k.vector(d.ValueHeads), k.state(k.NewDelta(d))
	k.try("delta rule", func(rows int) tensor.Tensor {
		return k.Recur(tensor.DeltaStep{
			QKV:      k.input(rows, 2*d.KeyHeads*d.KeyDim+d.ValueHeads*d.ValueDim),
			Strength: k.input(rows, d.ValueHeads), Time: k.input(rows, d.ValueHeads), LogRate: rates, TimeBias: biases,
		}, state)
	})
}

// pool returns count experts, each in its slot.
func (k *kernels) pool(expert tensor.Expert, gating tensor.Gating, count int) tensor.Pool {
	pool := k.NewPool(expert, gating, count)
	_, err := pool.Resize(count)
	k.owned, k.err = append(k.owned, pool), cmp.Or(k.err, err)
	for slot := 0; slot < count && k.err == nil; slot++ {
		parts := pool.Parts(slot)
		k.fill(parts[:3], 1.0/8)
		k.fill(parts[3:], 1)
		pool.Install(slot)
	}
	return pool
}

func (k *kernels) biasedExpert() {
	m := tensor.Matrix{Rows: kernelWidth, Cols: kernelWidth, Format: bfloat16}
	pool := k.pool(tensor.Expert{Gate: m, Up: m, Down: m, Bias: tensor.BF16}, tensor.Gating{Limit: 1, Slope: 1.702}, 1)
	k.try("clamped expert with biases", func(rows int) tensor.Tensor {
		return pool.Run(k.input(rows, kernelWidth), k.Route(k.input(rows, 1), tensor.Router{TopK: 1}))
	})
}

// routed returns a function that tries a router on some thin experts, whose sum shows its choices and their weights.
func (k *kernels) routed(count, width int) func(name string, router tensor.Router) {
	const inner = 32
	in, out := tensor.Matrix{Rows: inner, Cols: width, Format: bfloat16}, tensor.Matrix{Rows: width, Cols: inner, Format: bfloat16}
	pool := k.pool(tensor.Expert{Gate: in, Up: in, Down: out}, tensor.Gating{}, count)
	return func(name string, router tensor.Router) {
		k.try(name, func(rows int) tensor.Tensor {
			return pool.Run(k.input(rows, width), k.Route(k.separatedLogits(rows, count), router))
		})
	}
}

// separatedLogits gives each row 2, 1.75, 1.5 and so on, shuffled. Bfloat16 holds 256 of them exactly, so that rounding
// cannot change a choice.
func (k *kernels) separatedLogits(rows, count int) tensor.Tensor {
	var values []float32
	for range rows {
		for _, rank := range k.random.Perm(count) {
			values = append(values, 2-float32(rank)/4)
		}
	}
	return k.Upload(values, rows)
}

// sigmoidRouter has biases of ±1/8, which change the choices and leave no near tie. Its rows take one whole group of the
// summing kernel's threads, and part of another.
func (k *kernels) sigmoidRouter() {
	const count, width = 128, 320
	bias := k.vectorOf(count, func() float32 { return float32(2*k.random.IntN(2)-1) / 8 })
	k.routed(count, width)("sigmoid router", tensor.Router{TopK: 6, Sigmoid: true, Bias: bias, Renormalize: true, Scales: k.vector(count)})
}

func (k *kernels) softmaxRouters() {
	try := k.routed(256, 64)
	try("softmax router", tensor.Router{TopK: 8})
	try("renormalised softmax router", tensor.Router{TopK: 8, Renormalize: true})
}

// normedAttention hands each norm straight to Attend, which takes a single token's into its own kernel.
func (k *kernels) normedAttention() {
	const heads, kvHeads, epsilon = 4, 2, 1e-6
	for _, c := range []struct {
		name               string
		dim, pairs         int
		adjacent, wholeRow bool
	}{
		{name: "attention with partial rotation", dim: 128, pairs: 16},
		{name: "attention with adjacent rotation", dim: 64, pairs: 32, adjacent: true},
		{name: "attention with whole-row norms", dim: 128, pairs: 64, wholeRow: true},
	} {
		rotary := &tensor.Rotary{Amplitude: 1, Adjacent: c.adjacent}
		for pair := range c.pairs { // fast enough that every pair turns within a few tokens
			rotary.Frequencies = append(rotary.Frequencies, float32(math.Pow(16, -float64(pair)/float64(c.pairs))))
		}
		queryRun, keyRun := c.dim, c.dim
		if c.wholeRow {
			queryRun, keyRun = heads*c.dim, kvHeads*c.dim
		}
		scale := float32(3 / math.Sqrt(float64(c.dim))) // with these gains, the scores spread by about 1
		state := k.state(k.NewKV(tensor.Attention{Heads: heads, KVHeads: kvHeads, HeadDim: c.dim, Scale: scale, Rotary: rotary}))
		queryGain, keyGain := k.vector(queryRun), k.vector(keyRun)
		k.try(c.name, func(rows int) tensor.Tensor {
			queries := k.RMSNorm(k.unevenHeads(rows, heads, c.dim), queryGain, epsilon)
			keys := k.RMSNorm(k.unevenHeads(rows, kvHeads, c.dim), keyGain, epsilon)
			return k.Attend(queries, keys, k.input(rows, kvHeads*c.dim), state, tensor.AttendExtras{})
		})
	}
}

// unevenHeads makes every second head twice as large, so that a norm over the wrong run shows.
func (k *kernels) unevenHeads(rows, heads, dim int) tensor.Tensor {
	values := make([]float32, rows*heads*dim)
	for i := range values {
		values[i] = k.number(float32(2 + i/dim%2*2))
	}
	return k.Upload(values, rows)
}
