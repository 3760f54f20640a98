// Package selfcheck shows that a backend gives right answers on this machine, with a tiny generated model and
// with each kernel that is compiled on it.
package selfcheck

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"

	"sluice/engine"
	"sluice/engine/tensor"
	"sluice/experts"
	"sluice/storage"
)

const (
	// promptTokens is long enough for the batched kernels; then come steps of one token.
	promptTokens = 96
	decodeSteps  = 8
	// tolerance is the error allowed, as a share of the logits' spread. Sixteen-bit arithmetic gives a few hundredths,
	// and a wrong kernel about 1.
	tolerance = 0.15
)

// Run compares a backend with a trusted one.
func Run(ctx context.Context, checked, trusted tensor.Opener) error {
	if err := compareKernels(checked, trusted); err != nil {
		return err
	}
	return compareModels(ctx, checked, trusted)
}

// compareModels checks a model when every expert is resident, and against itself when they are streamed and
// when it is a [tensor.Lazy] that does not wait.
func compareModels(ctx context.Context, checked, trusted tensor.Opener) error {
	folder, err := os.MkdirTemp("", "sluice-self-check-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	if err := writeCheckpoint(folder); err != nil {
		return err
	}
	library := storage.NewLibrary(filepath.Join(folder, "packs"))
	imported, err := library.Import(ctx, folder, storage.ImportOptions{Name: "self-check", Describe: engine.Describe})
	if err != nil {
		return err
	}
	pack, err := library.Open(imported.Name)
	if err != nil {
		return err
	}
	defer pack.Close()

	tokens := variedTokens(promptTokens + decodeSteps)
	want, err := logits(ctx, pack, trusted, expertCount, experts.None, tokens, promptTokens)
	if err != nil {
		return err
	}
	var isLazy bool
	noteLazy := func(format tensor.Format) (tensor.Backend, error) {
		backend, err := checked(format)
		_, isLazy = backend.(tensor.Lazy)
		return backend, err
	}
	resident, err := logits(ctx, pack, noteLazy, expertCount, experts.None, tokens, promptTokens)
	if err != nil {
		return err
	}
	for step := range want {
		if off := relativeError(resident[step], want[step]); !(off <= tolerance) {
			return fmt.Errorf("its logits at step %d differ from the CPU's by %.0f%%", step, 100*off)
		}
	}
	// Lookahead asks of a backend all that any other predictor does, and its routers besides.
	for _, predictor := range []experts.Predictor{experts.None, experts.Lookahead} {
		streamed, err := logits(ctx, pack, checked, topK, predictor, tokens, promptTokens)
		if err != nil {
			return err
		}
		if !slices.EqualFunc(streamed, resident, slices.Equal) {
			return fmt.Errorf("its logits with %d slots and the predictor %s differ from those with all %d", topK, predictor, expertCount)
		}
	}
	if !isLazy {
		return nil
	}
	if err := comparePipelined(ctx, pack, checked); err != nil {
		return err
	}
	return compareRunAhead(ctx, pack, checked)
}

func variedTokens(count int) []int32 {
	tokens := make([]int32, count)
	for position := range tokens {
		tokens[position] = int32(position * 37 % vocab)
	}
	return tokens
}

// logits returns those after a prompt of the first tokens, and after each later one.
func logits(
	ctx context.Context, pack *storage.Pack, backend tensor.Opener, slots int, predictor experts.Predictor, tokens []int32, prompt int,
) ([][]float32, error) {
	model, err := engine.Load(ctx, pack, engine.Options{Backend: backend, Budget: math.MaxInt64, Slots: slots, Predictor: predictor})
	if err != nil {
		return nil, err
	}
	defer model.Close()
	session := model.NewSession()
	var steps [][]float32
	for end := prompt; end <= len(tokens); end++ {
		step, err := session.Logits(ctx, tokens[:end])
		if err != nil {
			return nil, err
		}
		steps = append(steps, slices.Clone(step))
	}
	return steps, nil
}

func relativeError(got, want []float32) float64 {
	var off, size float64
	for i := range want {
		off += math.Pow(float64(got[i]-want[i]), 2)
		size += math.Pow(float64(want[i]), 2)
	}
	return math.Sqrt(off / size)
}
