//go:build gpu

package checks

import (
	"cmp"
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"sluice/engine"
	"sluice/engine/cpu"
	"sluice/engine/generate"
	"sluice/engine/tensor"
	"sluice/history/prefixes"
	"sluice/metal"
	"sluice/storage"
)

// The most that a log-probability may differ: in float32, and where something is rounded to 16 bits or fewer.
// Transformers in bfloat16 is itself 0.26 from float32 at the median step of the tiny qwen3_next.
const closely, roughly = 0.002, 0.5

// With a bound, fewer keys share the rounding. Given the same mask, transformers' median on the tiny qwen3_5_moe is 0.22 to
// 0.94, by the text.
const roughlyWithABound = 1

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

func randomTokens(seed uint64, count int) []int32 {
	random, tokens := rand.New(rand.NewPCG(seed, 2)), make([]int32, count)
	for i := range tokens {
		tokens[i] = random.Int32N(290)
	}
	return tokens
}

func randomPrefixes() (sequences [][]int32) {
	tokens := randomTokens(1, slices.Max(lengths))
	for _, length := range lengths {
		sequences = append(sequences, tokens[:length])
	}
	return sequences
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
		sequences := randomPrefixes()
		want := logprobs(t, pack, engine.Options{Backend: cpu.Opener(1)}, sequences)
		plain := hasPlainExperts(pack)
		compare(t, "f32", pack, engine.Options{Backend: gpu(tensor.F32, metal.Options{})}, sequences, want, plain)
		compare(t, "uncompiled", pack, engine.Options{Backend: gpu(tensor.F32, metal.Options{NoCompile: true})}, sequences, want, plain)
		compare(t, "bf16", pack, engine.Options{Backend: gpu(tensor.BF16, metal.Options{})}, sequences, want, false)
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
		var sequences [][]int32
		var want [][]float64
		for _, c := range reference.Cases {
			sequences, want = append(sequences, c.Tokens), append(want, c.Logprobs)
		}
		dtype := tensor.F32
		if name == "qwen3_5" { // in float32, its groups of 128 need more shared memory than MLX's CUDA kernel asks for
			dtype = tensor.F16
		}
		exact := dtype == tensor.F32 && name != "fp8" // which import rounds
		compare(t, string(dtype), pack, engine.Options{Backend: gpu(dtype, metal.Options{})}, sequences, want, exact)
	})
}

// With 16-bit activations CUDA has kernels of their own for mxfp4, mxfp8 and nvfp4, and picks their tiles by the batch.
func TestStreamingQuantizedExpertsChangesNoBit(t *testing.T) {
	eachPack(t, "converted", func(t *testing.T, _ string, pack *storage.Pack) {
		options, sequences := engine.Options{Backend: gpu(tensor.BF16, metal.Options{})}, randomPrefixes()
		resident := logprobs(t, pack, options, sequences)
		for _, slots := range []int{1, 3} {
			if options.Slots = slots; !slices.EqualFunc(logprobs(t, pack, options, sequences), resident, slices.Equal) {
				t.Errorf("%d slots change the scores", slots)
			}
		}
	})
}

func TestBoundedAttentionAgreesWithTheCPU(t *testing.T) {
	eachPack(t, "models", func(t *testing.T, _ string, pack *storage.Pack) {
		sequences, options := randomPrefixes(), bounded(engine.Options{Backend: cpu.Opener(1)})
		want := logprobs(t, pack, options, sequences)
		options.Backend = gpu(tensor.F32, metal.Options{})
		compare(t, "f32", pack, options, sequences, want, hasPlainExperts(pack))
		options.Backend = gpu(tensor.BF16, metal.Options{})
		compare(t, "bf16", pack, options, sequences, want, false)
	})
}

// bounded sets a bound that every tiny model takes, and that every prompt here passes.
func bounded(options engine.Options) engine.Options {
	options.Sink, options.Window = 3, 13
	return options
}

func hasPlainExperts(pack *storage.Pack) bool {
	return !slices.ContainsFunc(pack.Experts, func(l storage.ExpertLayer) bool { return l.Gate.Quantized() })
}

// eachAttention runs a test on each tiny model in bfloat16, with full attention and with a bound.
func eachAttention(t *testing.T, test func(t *testing.T, pack *storage.Pack, options engine.Options)) {
	eachPack(t, "models", func(t *testing.T, _ string, pack *storage.Pack) {
		options := engine.Options{Backend: gpu(tensor.BF16, metal.Options{})}
		t.Run("full", func(t *testing.T) { test(t, pack, options) })
		t.Run("bounded", func(t *testing.T) { test(t, pack, bounded(options)) })
	})
}

func TestCachedPrefixesChangeNoBit(t *testing.T) {
	document := randomText(1, 1800)
	asked, prompt := document+randomText(2, 40), document+randomText(3, 700) // the second needs more room
	eachAttention(t, func(t *testing.T, pack *storage.Pack, options engine.Options) {
		want := replies(t, pack, options, nil, prompt)[0]
		store := newStore(t)
		replies(t, pack, options, store, asked)
		for from, got := range map[string]*generate.Result{
			"the session": replies(t, pack, options, nil, asked, prompt)[1],
			"memory":      replies(t, pack, options, nil, asked, randomText(4, 600), prompt)[2],
			"the store":   replies(t, pack, options, store, prompt)[0],
		} {
			if got.ReusedPrefixTokens < 1024 {
				t.Errorf("%s gave only %d of %d tokens", from, got.ReusedPrefixTokens, got.PromptTokens)
			}
			if !reflect.DeepEqual(got.TopLogprobs, want.TopLogprobs) {
				t.Errorf("a prefix from %s changes the scores", from)
			}
		}
	})
}

// reading calls a function whenever logits are read.
type reading struct {
	tensor.Backend
	read func()
}

func (r reading) Read(x tensor.Tensor, values []float32) error {
	r.read()
	return r.Backend.Read(x, values)
}

// Without a store, the prompt and the reply so far are read again.
func TestUnloadingInMidReplyChangesNoBit(t *testing.T) {
	prompt := randomText(1, 1200)
	eachAttention(t, func(t *testing.T, pack *storage.Pack, options engine.Options) {
		want := replies(t, pack, options, nil, prompt)[0]
		for _, store := range []engine.PrefixStore{newStore(t), nil} {
			unloading, control, reads, unloads := options, new(engine.Control), 0, 0
			unloading.Control = control
			unloading.Backend = func(embedding tensor.Format) (tensor.Backend, error) {
				backend, err := options.Backend(embedding)
				return reading{backend, func() {
					if reads++; reads == replyTokens/2 {
						control.Allow(engine.Allowance{Unload: true})
					}
				}}, err
			}
			unloading.Changed = func(status engine.Status) {
				if status.Phase == engine.Unloaded && reads > 0 {
					unloads++
					control.Allow(engine.Allowance{})
				}
			}
			if got := replies(t, pack, unloading, store, prompt)[0]; !reflect.DeepEqual(got.TopLogprobs, want.TopLogprobs) {
				t.Errorf("with a store: %t; unloading changes the scores", store != nil)
			}
			if again := reads > replyTokens; unloads == 0 || again != (store == nil) {
				t.Errorf("with a store: %t; it unloaded %d times, and scored %d tokens", store != nil, unloads, reads)
			}
		}
	})
}

// randomText returns about a token a letter.
func randomText(seed uint64, letters int) string {
	text := make([]byte, letters)
	for i, token := range randomTokens(seed, letters) {
		text[i] = 'A' + byte(token%26)
	}
	return string(text)
}

func newStore(t *testing.T) *prefixes.Store {
	store := prefixes.New(t.TempDir(), 1<<30)
	t.Cleanup(store.Close)
	return store
}

const replyTokens = 24

// replies loads a model, continues each prompt in one session, and saves. The store may be nil.
func replies(t *testing.T, pack *storage.Pack, options engine.Options, store engine.PrefixStore, prompts ...string) (results []*generate.Result) {
	options.Budget, options.Control = 1<<40, cmp.Or(options.Control, new(engine.Control))
	options.Control.UseStore(store)
	model, err := engine.Load(t.Context(), pack, options)
	must(t, err)
	defer model.Close()
	session := model.NewSession()
	for _, prompt := range prompts {
		result, err := session.Generate(t.Context(), &generate.Request{
			Prompt: prompt, Sampling: generate.Sampling{Temperature: new(0.0)},
			MaxTokens: replyTokens, IgnoreEOS: true, TopLogprobs: generate.MaxTopLogprobs,
		}, generate.Observer{})
		must(t, err)
		if results = append(results, result); len(result.TopLogprobs) != replyTokens {
			t.Fatalf("a reply has %d tokens: %s", len(result.TopLogprobs), result.Notice)
		}
	}
	must(t, model.Save(t.Context()))
	return results
}

// compare checks a backend's scores with every expert resident, and that streaming changes no bit of them.
func compare(t *testing.T, what string, pack *storage.Pack, options engine.Options, sequences [][]int32, want [][]float64, exact bool) {
	t.Run(what, func(t *testing.T) {
		resident, errors := logprobs(t, pack, options, sequences), make([]float64, len(want))
		for step := range want {
			for token, v := range resident[step] {
				errors[step] = max(errors[step], math.Abs(want[step][token]-v))
			}
		}
		median, worst := slices.Sorted(slices.Values(errors))[len(errors)/2], slices.Max(errors)
		t.Logf("a step is off by %.5f in the median, and %.5f at most", median, worst)
		limit := roughly
		if options.Window > 0 {
			limit = roughlyWithABound
		}
		if !(median <= limit) || exact && !(worst <= closely) {
			t.Error("that is too far")
		}
		if options.Slots = 2; !slices.EqualFunc(logprobs(t, pack, options, sequences), resident, slices.Equal) {
			t.Error("streaming changes the scores")
		}
	})
}

func logprobs(t *testing.T, pack *storage.Pack, options engine.Options, sequences [][]int32) (steps [][]float64) {
	options.Budget = 1 << 40
	model, err := engine.Load(t.Context(), pack, options)
	must(t, err)
	defer model.Close()
	session := model.NewSession()
	for _, tokens := range sequences {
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
