package backend

import (
	"bytes"
	"context"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/app/backend/internal/tuning"
	"sluice/app/internal/clitest"
)

// keep stores a result for olmoe on the CPU backend, as a tuning that found these values would.
func keep(t *testing.T, b *Backend, tuned Tuned) (file string) {
	t.Helper()
	pack := must(b.identify("olmoe"))
	if err := b.storeTuning(pack, &Tuning{Version: tuning.Version, Model: "olmoe", Backend: "cpu", Kept: tuned}); err != nil {
		t.Fatal(err)
	}
	return b.tuningFile(pack, "cpu")
}

func TestTheNextLoadUsesWhatWasKeptUntilItIsForgotten(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	request := Request{Prompt: strings.Repeat("0918273645", 60), MaxTokens: 4, IgnoreEOS: true, Timed: true}
	request.Temperature = new(0.0)
	if loaded := must(b.Load(t.Context(), "olmoe", onCPU, nil)); loaded.Tuned != nil || loaded.Threads != defaultThreads() {
		t.Errorf("an untuned model is %+v", loaded)
	}
	must(b.Load(t.Context(), "olmoe", LoadOptions{Backend: "cpu", Threads: 19}, nil)) // as below, since each has working memory
	want := must(b.Generate(t.Context(), request, Observer{}))

	tuned := Tuned{Kernels: "plain", MLPChunk: 64, PrefillChunk: 128, Threads: 19, ReadDepth: 2}
	keep(t, b, tuned)
	if loaded := must(b.Load(t.Context(), "olmoe", LoadOptions{Backend: "cpu", Threads: 3}, nil)); loaded.Threads != 3 || loaded.Tuned.Threads != 0 {
		t.Errorf("with 3 threads given it has %d, and is tuned with %v", loaded.Threads, loaded.Tuned)
	}
	if loaded := must(b.Load(t.Context(), "olmoe", onCPU, nil)); loaded.Threads != 19 || *loaded.Tuned != tuned {
		t.Errorf("it has %d threads, and is tuned with %v", loaded.Threads, loaded.Tuned)
	}
	got := must(b.Generate(t.Context(), Request{Prompt: request.Prompt, MaxTokens: 4, IgnoreEOS: true, Timed: true, Uncached: true, Sampling: request.Sampling}, Observer{}))
	if !slices.Equal(got.TokenIDs, want.TokenIDs) || got.Timing.ForwardCalls != 5+3 || want.Timing.ForwardCalls != 3+3 {
		t.Errorf("tuned, %d passes gave %v; untuned, %d gave %v", got.Timing.ForwardCalls, got.TokenIDs, want.Timing.ForwardCalls, want.TokenIDs)
	}
	if tuned, untuned := *got.Timing.PeakActivationBytes, *want.Timing.PeakActivationBytes; tuned <= 0 || tuned >= untuned {
		t.Errorf("activations took %d bytes in the smaller chunks, and %d in the default ones", tuned, untuned)
	}

	if err := b.ForgetTuning(t.Context(), "olmoe"); err != nil {
		t.Fatal(err)
	}
	must(b.Generate(t.Context(), hello, Observer{}))
	if loaded := b.Status().Loaded; loaded.Tuned != nil || loaded.Threads != defaultThreads() || len(must(b.Tunings("olmoe"))) != 0 {
		t.Errorf("after forgetting, the model is %+v", loaded)
	}
}

func TestADamagedOrStaleTuningIsNone(t *testing.T) {
	worker := t.TempDir() + "/sluice"
	write := func(file string, data []byte) {
		if err := os.WriteFile(file, data, 0o700); err != nil {
			t.Fatal(err)
		}
	}
	write(worker, nil)
	home := t.TempDir()
	importer, b := openAt(t, home, executable, "olmoe"), openAt(t, home, worker)
	for name, spoil := range map[string]func(file string){
		"cut short": func(file string) { write(file, must(os.ReadFile(file))[:90]) },
		"changed": func(file string) {
			write(file, bytes.Replace(must(os.ReadFile(file)), []byte(`"threads":7`), []byte(`"threads":8`), 1))
		},
		"another build": func(string) { _ = os.Chtimes(worker, time.Time{}, time.Unix(1, 0)) },
		"another pack": func(string) {
			_ = importer.Remove("olmoe")
			must(importer.Import(t.Context(), ImportRequest{Source: clitest.Tiny("granitemoe"), Name: "olmoe"}, nil))
		},
	} {
		file := keep(t, b, Tuned{Threads: 7})
		before := must(b.Tunings("olmoe"))
		spoil(file)
		if after := must(b.Tunings("olmoe")); len(before) != 1 || len(after) != 0 {
			t.Errorf("%s: the tunings went from %+v to %+v", name, before, after)
		}
	}
}

func TestARefusalSaysHowToUndoATuning(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	keep(t, b, Tuned{PrefillChunk: 1024})
	_, err := b.Load(t.Context(), "olmoe", LoadOptions{Backend: "cpu", Budget: 1 << 20}, nil)
	wantError(t, err, "too small", "prefill chunk 1024", "sluice tune olmoe --forget")
}

func TestTuningStoresItsResultAndACancelKeepsTheEarlierOne(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	keep(t, b, Tuned{Threads: 19})
	must(b.Load(t.Context(), "olmoe", onCPU, nil))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := b.Tune(ctx, "olmoe", TuneOptions{Backend: "cpu"}, func(p Progress) {
		if p.Stage == "tuning" {
			cancel()
		}
	})
	if earlier := must(b.Tunings("olmoe")); !errors.Is(err, context.Canceled) || earlier[0].Kept.Threads != 19 {
		t.Fatalf("a cancel gave %v, and left %+v", err, earlier)
	}

	result := must(b.Tune(t.Context(), "olmoe", TuneOptions{Backend: "cpu"}, nil))
	if stored := must(b.Tunings("olmoe")); !reflect.DeepEqual(stored, []Tuning{*result}) {
		t.Errorf("stored %+v, want %+v", stored, *result)
	}
	for _, choice := range result.Choices {
		if choice.Default == "19" || (choice.Absent == "") == (len(choice.Trials) == 0) {
			t.Errorf("a choice is %+v", choice)
		}
		for _, trial := range choice.Trials {
			if trial.Verdict != tuning.Skipped && (*trial.EqualFraction != 1 || len(trial.Phases[0].Millis) < 3) {
				t.Errorf("%s: %+v", choice.Name, trial)
			}
		}
	}
	must(b.Generate(t.Context(), hello, Observer{}))
	if loaded := b.Status().Loaded; *loaded.Tuned != result.Kept {
		t.Errorf("the model came back with %v, want %v", loaded.Tuned, result.Kept)
	}
}
