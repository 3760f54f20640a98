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

// compareKernels checks each operation whose kernel a GPU compiles on this machine, except SwiGLU, which the model has.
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
	for _, part := range parts {
		for i := 0; i < len(part); i += 2 {
			binary.LittleEndian.PutUint16(part[i:], uint16(math.Float32bits(k.number(size))>>16))
		}
	}
}

func (k *kernels) vector(cols int) tensor.Weight {
	w, err := k.Load([]tensor.Matrix{{Rows: 1, Cols: cols, Format: bfloat16}}, func(_ int, parts [][]byte) error {
		k.fill(parts, 1)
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

func (k *kernels) biasedExpert() {
	m := tensor.Matrix{Rows: kernelWidth, Cols: kernelWidth, Format: bfloat16}
	pool := k.NewPool(tensor.Expert{Gate: m, Up: m, Down: m, Bias: tensor.BF16}, tensor.Gating{Limit: 1, Slope: 1.702}, 1)
	k.owned = append(k.owned, pool)
	_, err := pool.Resize(1)
	if k.err = cmp.Or(k.err, err); k.err != nil {
		return
	}
	parts := pool.Parts(0)
	k.fill(parts[:3], 1.0/8)
	k.fill(parts[3:], 1)
	pool.Install(0)
	k.try("clamped expert with biases", func(rows int) tensor.Tensor {
		return pool.Run(k.input(rows, kernelWidth), k.Route(k.input(rows, 1), tensor.Router{TopK: 1}))
	})
}
