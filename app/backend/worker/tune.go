package worker

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"time"

	"sluice/app/backend/internal/tuning"
	"sluice/engine"
	"sluice/engine/generate"
	"sluice/engine/tensor"
)

// progressInterval keeps a window's drawing from competing with what is being timed.
const progressInterval = 500 * time.Millisecond

//go:embed tune.txt
var tuningText string

func engineTuning(t tuning.Tuned) engine.Tuning {
	return engine.Tuning{ReadDepth: t.ReadDepth, Tuning: tensor.Tuning{
		Kernels: t.Kernels, Uncompiled: t.Uncompiled, MLPChunk: t.MLPChunk, PrefillChunk: t.PrefillChunk, Threads: t.Threads,
	}}
}

// tune tries every choice on a model that was loaded untuned.
func (m *model) tune(ctx context.Context, inexact bool, report func(generate.Progress)) (*tuning.Result, error) {
	began := time.Now()
	specimen, err := m.Capture(ctx, tuningText, func(p generate.Progress) {
		if p.Stage == "paused" {
			report(p)
		}
	})
	if err != nil {
		return nil, err
	}
	defer specimen.Close()

	var shown time.Time
	search := tuning.Search{Sample: sampler(specimen), Inexact: inexact, Progress: func(done, total int) {
		if done == total || time.Since(shown) >= progressInterval {
			shown = time.Now()
			report(generate.Progress{Stage: "tuning", Done: int64(done), Total: int64(total)})
		}
	}}
	result := &tuning.Result{
		Version: tuning.Version, Model: m.request.Title, Backend: m.Backend(), Time: began.UTC().Truncate(time.Second),
		Inexact: inexact, Layers: specimen.Layers(), Tokens: specimen.Tokens(),
	}
	result.Kept, result.Choices, err = search.Run(ctx, offers(m.Model, specimen))
	result.Seconds = time.Since(began).Seconds()
	return result, err
}

func sampler(specimen *engine.Specimen) tuning.Sampler {
	return func(ctx context.Context, tuned tuning.Tuned, phase tuning.Phase) (_ tuning.Sample, err error) {
		var sample engine.Sample
		switch t := engineTuning(tuned); phase {
		case tuning.Decode, tuning.ColdDecode:
			sample, err = specimen.Decode(ctx, t, phase == tuning.ColdDecode)
		case tuning.Prefill, tuning.ColdPrefill:
			sample, err = specimen.Prefill(ctx, t, phase == tuning.ColdPrefill)
		case tuning.Whole:
			sample, err = specimen.Whole(ctx, t)
		}
		if _, tooLarge := errors.AsType[*engine.BudgetError](err); tooLarge {
			err = tuning.ErrNoRoom
		}
		return tuning.Sample(sample), err
	}
}

// offers lists every choice, each with the phases that it can affect.
func offers(m *engine.Model, specimen *engine.Specimen) []tuning.Offer {
	const dense = "This model has no experts."
	both, prefill := []tuning.Phase{tuning.Decode, tuning.Prefill}, []tuning.Phase{tuning.Prefill}
	choices, slots, onCPU := m.Choices(), specimen.Slots(), m.Backend() == "cpu"

	kernels := offer("kernels", both, choices.Kernels, func(t *tuning.Tuned, v string) { t.Kernels = v })
	compiled := offer("compiled", both, choices.Uncompiled, func(t *tuning.Tuned, v bool) { t.Uncompiled = v })
	mlp := offer("mlp_chunk", prefill, choices.MLPChunk, func(t *tuning.Tuned, v int) { t.MLPChunk = v })
	chunk := offer("prefill_chunk", prefill, choices.PrefillChunk, func(t *tuning.Tuned, v int) { t.PrefillChunk = v })
	threads := offer("threads", both, choices.Threads, func(t *tuning.Tuned, v int) { t.Threads = v })
	depth := offer("read_depth", []tuning.Phase{tuning.ColdDecode, tuning.ColdPrefill}, choices.ReadDepth,
		func(t *tuning.Tuned, v int) { t.ReadDepth = v })

	for i, uncompiled := range choices.Uncompiled {
		compiled.Values[i].Name = map[bool]string{false: "yes", true: "no"}[uncompiled]
	}
	for i, tokens := range choices.PrefillChunk {
		if choices.PrefillChunk[0] >= specimen.Tokens() && tokens >= specimen.Tokens() || tokens > specimen.Tokens() {
			chunk.Values[i].Skip = fmt.Sprintf("There is room to time only %d tokens.", specimen.Tokens())
		}
	}
	for i, reads := range choices.ReadDepth {
		if reads >= slots {
			depth.Values[i].Skip = fmt.Sprintf("A layer has only %d slots to read into.", slots)
		}
	}
	if onCPU {
		kernels.Absent, threads.Absent = "This processor runs only the plain kernels.", "This machine has one core."
		compiled.Absent = "The CPU backend's kernels are compiled when Sluice is built."
	} else {
		kernels.Phases = prefill // one token's experts are never sorted
		compiled.Absent = "MLX compiles no kernels here: this is its CPU build, or they failed the self-check."
		mlp.Absent = "MLX takes all of a prefill chunk's pairs at once, since their count picks its kernel."
		threads.Absent = "MLX does not use Sluice's threads."
	}
	if slots == 0 {
		mlp.Values, mlp.Absent, depth.Values, depth.Absent = nil, dense, nil, dense
		if !onCPU {
			kernels.Values, kernels.Absent = nil, dense
		}
	}
	return []tuning.Offer{kernels, compiled, mlp, chunk, threads, depth}
}

func offer[T any](name string, phases []tuning.Phase, values []T, set func(*tuning.Tuned, T)) tuning.Offer {
	o := tuning.Offer{Name: name, Phases: phases}
	for _, value := range values {
		o.Values = append(o.Values, tuning.Value{Name: fmt.Sprint(value), Set: func(t *tuning.Tuned) { set(t, value) }})
	}
	return o
}
