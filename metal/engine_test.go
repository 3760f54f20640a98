//go:build cgo

package metal_test

import (
	"math/rand/v2"
	"testing"

	"sluice/engine"
	"sluice/engine/tensor"
	"sluice/metal"
	"sluice/storage"
)

// Metal refuses to allocate beyond a count of buffers, which a leak of one small array a token reaches. An array that is
// never computed leaks its inputs under one reference, so the bytes are watched too; the bound keeps those constant.
func TestArraysStayFlatOverTwentyThousandTokensOfAHybridModel(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	library := storage.NewLibrary(t.TempDir())
	_, err := library.Import(t.Context(), "../engine/testdata/models/qwen3_next",
		storage.ImportOptions{Name: "tiny", Quantize: "none", Describe: engine.Describe})
	must(err)
	pack, err := library.Open("tiny")
	must(err)
	defer pack.Close()

	var backend tensor.Backend
	model, err := engine.Load(t.Context(), pack, engine.Options{
		Budget: 1 << 30, Sink: 4, Window: 28,
		Backend: func(embedding tensor.Format) (_ tensor.Backend, err error) {
			backend, err = metal.Opener(metal.Options{})(embedding)
			return backend, err
		},
	})
	must(err)
	defer model.Close()

	const turns, prompt, reply = 10, 1960, 40
	session, random := model.NewSession(), rand.New(rand.NewPCG(1, 2))
	var tokens []int32
	say := func(count int) {
		for range count {
			tokens = append(tokens, random.Int32N(290))
		}
		_, err := session.Logits(t.Context(), tokens)
		must(err)
	}
	var firstArrays int
	var firstBytes int64
	for turn := range turns {
		say(prompt)
		for range reply {
			say(1)
		}
		arrays, bytes := metal.Holdings(backend)
		if turn == 0 {
			firstArrays, firstBytes = arrays, bytes
		}
		if arrays != firstArrays || bytes > firstBytes+4*tensor.Alignment { // a buffer from MLX's cache may be a little larger
			t.Fatalf("after %d tokens there are %d arrays of %d bytes; there were %d of %d", len(tokens), arrays, bytes, firstArrays, firstBytes)
		}
	}
}
