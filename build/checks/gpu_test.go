//go:build gpu

package checks

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"sluice/engine"
	"sluice/engine/cpu"
	"sluice/engine/tensor"
	"sluice/metal"
	"sluice/storage"
)

// The most that a log-probability may differ: in float32, and where something is rounded to 16 bits or fewer.
// Transformers in bfloat16 is itself 0.26 from float32 at the median step of the tiny qwen3_next.
const closely, roughly = 0.002, 0.5

var testdata = filepath.Join("..", "..", "engine", "testdata")

// lengths are those of the prefixes that are scored: a prompt past the windows, decoded tokens, a continuation past a
// chunk's end, and more decoded tokens.
var lengths = []int{70, 71, 72, 73, 74, 75, 76, 77, 540, 541, 542, 543, 544, 545, 546, 547}

// eachPack imports each checkpoint in a folder of the engine's test data. It needs MLX on a GPU.
func eachPack(t *testing.T, kind string, test func(t *testing.T, name string, pack *storage.Pack)) {
	t.Setenv("MLX_ENABLE_TF32", "0")
	if info, err := metal.Probe(); err != nil || info.Device == "cpu" {
		t.Fatalf("MLX has no GPU: %+v, %v", info, err)
	}
	folders, err := os.ReadDir(filepath.Join(testdata, kind))
	must(t, err)
	for _, folder := range folders {
		t.Run(folder.Name(), func(t *testing.T) {
			quantize := "none"
			if kind == "converted" && folder.Name() != "fp8" {
				quantize = "" // MLX's formats are copied as they are
			}
			library := storage.NewLibrary(t.TempDir())
			_, err := library.Import(t.Context(), filepath.Join(testdata, kind, folder.Name()),
				storage.ImportOptions{Name: "tiny", Quantize: quantize, Describe: engine.Describe})
			must(t, err)
			pack, err := library.Open("tiny")
			must(t, err)
			defer pack.Close()
			test(t, folder.Name(), pack)
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// gpu opens MLX with activations of a type.
func gpu(dtype tensor.DType, options metal.Options) tensor.Opener {
	return func(embedding tensor.Format) (tensor.Backend, error) {
		embedding.DType = dtype
		return metal.Opener(options)(embedding)
	}
}

// Float32 and plain weights must agree closely at every step. Sixteen bits, or the CPU's rounding of a quantized matrix's
// inputs, may tip a router's near tie, so then only the median step is judged.
func TestEachTinyModelAgreesWithTheCPU(t *testing.T) {
	eachPack(t, "models", func(t *testing.T, _ string, pack *storage.Pack) {
		random, tokens := rand.New(rand.NewPCG(1, 2)), make([]int32, slices.Max(lengths))
		for i := range tokens {
			tokens[i] = random.Int32N(290)
		}
		var prefixes [][]int32
		for _, length := range lengths {
			prefixes = append(prefixes, tokens[:length])
		}
		want := logprobs(t, pack, cpu.Opener(1), 0, prefixes)
		plain := !slices.ContainsFunc(pack.Experts, func(l storage.ExpertLayer) bool { return l.Gate.Quantized() })
		compare(t, "f32", pack, gpu(tensor.F32, metal.Options{}), prefixes, want, plain)
		compare(t, "uncompiled", pack, gpu(tensor.F32, metal.Options{NoCompile: true}), prefixes, want, plain)
		compare(t, "bf16", pack, gpu(tensor.BF16, metal.Options{}), prefixes, want, false)
	})
}

// The quantized copies are too sensitive to rounding for the CPU backend to judge them, so their references do.
func TestEachQuantizedCopyMatchesItsReference(t *testing.T) {
	eachPack(t, "converted", func(t *testing.T, name string, pack *storage.Pack) {
		text, err := os.ReadFile(filepath.Join(testdata, "reference", "converted", name+".json"))
		must(t, err)
		var reference struct {
			Cases []struct {
				Tokens   []int32
				Logprobs []float64
			}
		}
		must(t, json.Unmarshal(text, &reference))
		var prefixes [][]int32
		var want [][]float64
		for _, c := range reference.Cases {
			prefixes, want = append(prefixes, c.Tokens), append(want, c.Logprobs)
		}
		dtype := tensor.F32
		if name == "qwen3_5" { // in float32, its groups of 128 need more shared memory than MLX's CUDA kernel asks for
			dtype = tensor.F16
		}
		compare(t, string(dtype), pack, gpu(dtype, metal.Options{}), prefixes, want, dtype == tensor.F32 && name != "fp8") // which import rounds
	})
}

// compare checks a backend's scores with every expert resident, and that streaming changes no bit of them.
func compare(t *testing.T, what string, pack *storage.Pack, open tensor.Opener, prefixes [][]int32, want [][]float64, exact bool) {
	t.Run(what, func(t *testing.T) {
		resident, errors := logprobs(t, pack, open, 0, prefixes), make([]float64, len(want))
		for step := range want {
			for token, v := range resident[step] {
				errors[step] = max(errors[step], math.Abs(want[step][token]-v))
			}
		}
		median, worst := slices.Sorted(slices.Values(errors))[len(errors)/2], slices.Max(errors)
		t.Logf("a step is off by %.5f in the median, and %.5f at most", median, worst)
		if !(median <= roughly) || exact && !(worst <= closely) {
			t.Error("that is too far")
		}
		if !slices.EqualFunc(logprobs(t, pack, open, 2, prefixes), resident, slices.Equal) {
			t.Error("streaming changes the scores")
		}
	})
}

func logprobs(t *testing.T, pack *storage.Pack, backend tensor.Opener, slots int, prefixes [][]int32) (steps [][]float64) {
	model, err := engine.Load(t.Context(), pack, engine.Options{Backend: backend, Budget: 1 << 40, Slots: slots})
	must(t, err)
	defer model.Close()
	session := model.NewSession()
	for _, tokens := range prefixes {
		logits, err := session.Logits(t.Context(), tokens)
		must(t, err)
		var total float64
		for _, logit := range logits {
			total += math.Exp(float64(logit))
		}
		step := make([]float64, len(logits))
		for token, logit := range logits {
			step[token] = float64(logit) - math.Log(total)
		}
		steps = append(steps, step)
	}
	return steps
}
