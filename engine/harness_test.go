package engine

import (
	"context"
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/engine/cpu"
	"sluice/engine/generate"
	"sluice/engine/internal/sampler"
	"sluice/engine/tensor"
	"sluice/metal"
	"sluice/storage"
)

const plenty = 1 << 40

var backends = map[string]tensor.Opener{"cpu": cpu.Opener(2), "mlx": metal.Opener(metal.Options{})}

func eachBackend(t *testing.T, check func(t *testing.T, backend tensor.Opener)) {
	for name, backend := range backends {
		t.Run(name, func(t *testing.T) { check(t, backend) })
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustMention(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("got the error %v, want one that mentions %q", err, word)
		}
	}
}

func tiny(name string) string { return filepath.Join("testdata", "models", name) }

// edited copies a tiny model, and replaces text in one of its files.
func edited(t *testing.T, name, file, from, to string) string {
	folder := t.TempDir()
	must(t, os.CopyFS(folder, os.DirFS(tiny(name))))
	text, err := os.ReadFile(filepath.Join(folder, file))
	must(t, err)
	if !strings.Contains(string(text), from) {
		t.Fatalf("%s has no %q", file, from)
	}
	must(t, os.WriteFile(filepath.Join(folder, file), []byte(strings.Replace(string(text), from, to, 1)), 0o600))
	return folder
}

func tryImport(t *testing.T, folder, quantize string) (*storage.Library, error) {
	library := storage.NewLibrary(t.TempDir())
	_, err := library.Import(t.Context(), folder, storage.ImportOptions{
		Name: "model", Quantize: quantize, Describe: Describe,
		Trial: func(ctx context.Context, pack *storage.Pack) error { return Trial(ctx, pack, cpu.Opener(2)) },
	})
	return library, err
}

func importPack(t *testing.T, folder, quantize string) *storage.Pack {
	library, err := tryImport(t, folder, quantize)
	must(t, err)
	pack, err := library.Open("model")
	must(t, err)
	t.Cleanup(func() { must(t, pack.Close()) })
	return pack
}

// withSession loads a model for the length of a call, as only one may be open on a thread.
func withSession(t *testing.T, pack *storage.Pack, options Options, use func(*Session)) {
	t.Helper()
	if options.Budget == 0 {
		options.Budget = plenty
	}
	model, err := Load(t.Context(), pack, options)
	must(t, err)
	defer model.Close()
	use(model.NewSession())
}

func logitsOf(t *testing.T, s *Session, tokens []int32) []float32 {
	t.Helper()
	logits, err := s.Logits(t.Context(), tokens)
	must(t, err)
	return slices.Clone(logits)
}

func answer(t *testing.T, s *Session, request generate.Request) *generate.Result {
	t.Helper()
	result, err := s.Generate(t.Context(), &request, generate.Observer{})
	must(t, err)
	return result
}

func randomTokens(seed uint64, count int) []int32 {
	random, tokens := rand.New(rand.NewPCG(seed, 0)), make([]int32, count)
	for i := range tokens {
		tokens[i] = random.Int32N(290)
	}
	return tokens
}

// digits is a text of as many tokens as it has bytes.
func digits(count int) string { return strings.Repeat("0918273645", count/10+1)[:count] }

type referenceCase struct {
	Prompt   string
	Tokens   []int32
	Logprobs []float64          // of the whole vocabulary, or
	Top      []generate.Logprob // of the likeliest tokens
}

func readReference(t *testing.T, name string) []referenceCase {
	text, err := os.ReadFile(filepath.Join("testdata", "reference", name+".json"))
	must(t, err)
	var reference struct{ Cases []referenceCase }
	must(t, json.Unmarshal(text, &reference))
	if len(reference.Cases) == 0 {
		t.Fatal("the reference has no cases")
	}
	return reference.Cases
}

// worstError returns the largest difference from the reference's log-probabilities.
func (c referenceCase) worstError(logits []float32) float64 {
	got := make([]float64, len(logits))
	for _, logprob := range sampler.TopLogprobs(logits, len(logits)) {
		got[logprob.ID] = float64(logprob.Value)
	}
	var worst float64
	for id, want := range c.Logprobs {
		worst = max(worst, math.Abs(got[id]-want))
	}
	for _, want := range c.Top {
		worst = max(worst, math.Abs(got[want.ID]-float64(want.Value)))
	}
	return worst
}
