package backend

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"sluice/app/internal/clitest"
	"sluice/engine/generate"
	"sluice/engine/guard"
	"sluice/experts"
)

var executable string

func TestMain(m *testing.M) { clitest.Main(m, &executable) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	if err == nil || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(err.Error(), word) }) {
		t.Fatalf("got the error %v, want one with %q", err, words)
	}
}

func openAt(t *testing.T, home, worker string, models ...string) *Backend {
	b := must(Open(Config{Home: home, Worker: worker}))
	t.Cleanup(b.Close)
	for _, name := range models {
		must(b.Import(t.Context(), ImportRequest{Source: clitest.Tiny(name)}, nil))
	}
	return b
}

var (
	onCPU = LoadOptions{Backend: "cpu"}
	hello = Request{Messages: []Message{{Role: "user", Content: "Hello"}}, MaxTokens: 8, IgnoreEOS: true}
)

func TestACrashIsAnErrorAndTheModelLoadsAgain(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	must(b.Load(t.Context(), "olmoe", onCPU, nil))
	want := must(b.Generate(t.Context(), hello, Observer{}))

	endless, worker := hello, b.model.command.Process
	endless.MaxTokens = 0
	_, err := b.Generate(t.Context(), endless, Observer{Text: func(string) { _ = worker.Kill() }})
	if wantError(t, err, "process ended", "killed", "Try again"); b.Status().Loaded != nil {
		t.Error("a dead model counts as loaded")
	}
	must(b.Load(t.Context(), "olmoe", onCPU, nil))
	if got := must(b.Generate(t.Context(), hello, Observer{})); !slices.Equal(got.TokenIDs, want.TokenIDs) {
		t.Errorf("got %v, want %v", got.TokenIDs, want.TokenIDs)
	}
}

func TestACancelKeepsTheReplySoFarAndTheModel(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	must(b.Load(t.Context(), "olmoe", LoadOptions{Backend: "cpu", Slots: 2}, nil))
	ctx, cancel := context.WithCancel(t.Context())
	endless, shown := hello, ""
	endless.MaxTokens = 0
	result := must(b.Generate(ctx, endless, Observer{Text: func(delta string) { shown += delta; cancel() }}))
	if result.FinishReason != generate.FinishCancelled || result.Text != shown {
		t.Errorf("%q was shown, and the result is %+v", shown, result)
	}
	if next := must(b.Generate(t.Context(), hello, Observer{})); next.ReusedPrefixTokens != next.PromptTokens-1 || len(next.TokenIDs) != 8 {
		t.Errorf("the next result is %+v", next)
	}
}

func TestOneModelIsGoneBeforeTheNextLoads(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe", "granitemoe")
	must(b.Load(t.Context(), "olmoe", onCPU, nil))
	first := b.model.command.Process.Pid
	if must(b.Load(t.Context(), "olmoe", onCPU, nil)); b.model.command.Process.Pid != first {
		t.Error("the same model was loaded twice")
	}
	_, err := b.Load(t.Context(), "olmo", onCPU, nil)
	if wantError(t, err, "olmoe", "granitemoe"); b.Status().Loaded == nil {
		t.Error("a mistyped name unloaded the model")
	}

	// The budget is the least that the second model runs in, so the two would not fit it together.
	_, err = b.Load(t.Context(), "granitemoe", LoadOptions{Backend: "cpu", Budget: 1}, nil)
	wantError(t, err, "too small", "--budget")
	options := LoadOptions{Backend: "cpu", Budget: must(ParseSize(strings.TrimSuffix(err.Error()[strings.LastIndex(err.Error(), " "):], ")")))}
	must(b.Load(t.Context(), "olmoe", onCPU, nil))
	first, reports := b.model.command.Process.Pid, 0
	must(b.Load(t.Context(), "granitemoe", options, func(Progress) {
		if reports++; syscall.Kill(first, 0) == nil {
			t.Error("the first model's process is still there")
		}
	}))
	if peak := *must(b.Generate(t.Context(), hello, Observer{})).PeakMemoryBytes; reports == 0 || peak > options.Budget {
		t.Errorf("after %d reports the peak is %d, with a budget of %d", reports, peak, options.Budget)
	}
}

func TestAnotherPredictorLoadsAgainAndGivesTheSameTokens(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	must(b.Load(t.Context(), "olmoe", onCPU, nil))
	want := must(b.Generate(t.Context(), hello, Observer{})).TokenIDs
	for _, predictor := range experts.Predictors {
		earlier, options := b.model, LoadOptions{Backend: "cpu", Slots: 4, Predictor: string(predictor)}
		must(b.Load(t.Context(), "olmoe", options, nil))
		if got := must(b.Generate(t.Context(), hello, Observer{})).TokenIDs; b.model == earlier || !slices.Equal(got, want) {
			t.Errorf("%s gave %v, want %v from a new process", predictor, got, want)
		}
	}
	earlier := b.model
	_, err := b.Load(t.Context(), "olmoe", LoadOptions{Predictor: "oracle"}, nil)
	if wantError(t, err, `"oracle"`, "lookahead"); b.model != earlier {
		t.Error("a mistyped predictor unloaded the model")
	}
}

func TestOnlyALoadThatDoesNotFitHasNoRoom(t *testing.T) {
	home := t.TempDir()
	first, second := openAt(t, home, executable, "olmoe"), openAt(t, home, executable)
	_, err := first.Load(t.Context(), "olmoe", LoadOptions{Backend: "cpu", Budget: 1}, nil)
	if _, noRoom := errors.AsType[NoRoomError](err); !noRoom {
		t.Errorf("a budget of one byte gave %#v", err)
	}
	must(first.Load(t.Context(), "olmoe", onCPU, nil))
	_, err = second.Load(t.Context(), "olmoe", onCPU, nil)
	if _, noRoom := errors.AsType[NoRoomError](err); noRoom || err == nil {
		t.Errorf("a model that another process holds gave %#v", err)
	}
}

func TestASecondProcessIsToldWhoHoldsTheModel(t *testing.T) {
	home := t.TempDir()
	first, second := openAt(t, home, executable, "olmoe"), openAt(t, home, executable)
	must(first.Load(t.Context(), "olmoe", onCPU, nil))
	_, err := second.Load(t.Context(), "olmoe", onCPU, nil)
	wantError(t, err, fmt.Sprint("process ", os.Getpid()), "olmoe", "quit it")
	if err := first.Unload(t.Context()); err != nil {
		t.Fatal(err)
	}
	must(second.Load(t.Context(), "olmoe", onCPU, nil))
}

func TestEverythingAtOnce(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe", "granitemoe")
	must(b.Load(t.Context(), "olmoe", onCPU, nil))
	var all sync.WaitGroup
	for i := range 4 {
		all.Go(func() { must(b.Load(t.Context(), []string{"olmoe", "granitemoe"}[i%2], onCPU, nil)) })
		all.Go(func() {
			must(b.Import(t.Context(), ImportRequest{Source: clitest.Tiny("llama"), Name: fmt.Sprint("copy", i)}, nil))
		})
		all.Go(func() {
			must(b.Generate(t.Context(), Request{Prompt: strings.Repeat(fmt.Sprint(i), 2000), MaxTokens: 2}, Observer{
				Progress: func(Progress) { // which the reply waits for
					if status := b.Status(); status.Activity != "generating" || len(must(b.Models())) < 2 {
						t.Errorf("during a prefill the status is %+v", status)
					}
				},
			}))
		})
	}
	all.Wait()
	if models := must(b.Models()); len(models) != 6 || b.Status().Activity != "idle" {
		t.Errorf("the library has %v, and the status is %+v", models, b.Status())
	}
}

// crashingWorker is the real worker, except that it dies on a command that matches a shell pattern.
func crashingWorker(t *testing.T, pattern string) (path string, selfChecks func() int) {
	path = filepath.Join(t.TempDir(), "sluice")
	script := fmt.Sprintf(`#!/bin/sh
read -r command
echo "$command" >>"$0.log"
case $command in %s) echo "the GPU caught fire" >&2; kill -ABRT $$ ;; esac
{ echo "$command"; cat; } | '%s' "$@"
`, pattern, executable)
	if err := os.WriteFile(path, []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	return path, func() int { return strings.Count(string(must(os.ReadFile(path+".log"))), `"SelfCheck"`) }
}

func TestTheSelfCheckStepsDownOnceAndSaysSo(t *testing.T) {
	for _, c := range []struct {
		pattern, note string
		checks        int
	}{
		{`nothing`, "", 1},
		{`*'"no_lazy":false'*`, "without working ahead,", 2},
		{`*'"no_compile":false'*`, "without its fused kernels,", 3},
		{`*'"copy_slots":false'*`, "copies experts into their slots", 4},
		{`*'"copy_slots":false'* | *'"no_lazy":false'*`, "without its fused kernels or working ahead,", 5},
	} {
		worker, selfChecks := crashingWorker(t, c.pattern)
		b := openAt(t, t.TempDir(), worker, "olmoe")
		for slots := range 2 {
			loaded := must(b.Load(t.Context(), "olmoe", LoadOptions{Backend: "mlx", Slots: slots}, nil))
			notes := strings.Join(loaded.Notes, " ")
			if !strings.Contains(notes, c.note) || strings.Contains(notes, "caught fire") != (c.note != "") {
				t.Errorf("%s: the notes are %q", c.pattern, notes)
			}
			if result := must(b.Generate(t.Context(), hello, Observer{})); result.Backend != "mlx" || selfChecks() != c.checks {
				t.Errorf("%s: it ran on %s after %d checks", c.pattern, result.Backend, selfChecks())
			}
		}
	}
}

func TestWhenMLXFailsTheCPUTakesOver(t *testing.T) {
	worker, _ := crashingWorker(t, `*SelfCheck*`)
	b := openAt(t, t.TempDir(), worker, "olmoe")
	_, err := b.Load(t.Context(), "olmoe", LoadOptions{Backend: "mlx"}, nil)
	wantError(t, err, "self-check", "caught fire", "--backend cpu")
	if d := must(b.Diagnose(t.Context(), nil)); d.Backend != "cpu" || len(d.Problems) != 1 {
		t.Errorf("the diagnosis is %+v", d)
	}

	worker, _ = crashingWorker(t, `*Probe*`)
	loaded := must(openAt(t, b.config.Home, worker).Load(t.Context(), "olmoe", LoadOptions{}, nil))
	if loaded.Backend != "cpu" || len(loaded.Notes) != 1 || !strings.Contains(loaded.Notes[0], "caught fire") {
		t.Errorf("got %+v", loaded)
	}
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"8GB": 8e9, "8 GiB": 8 << 30, "512m": 512e6, " 1.5gb ": 15e8, "400MiB": 400 << 20, "25 %": must(guard.ReadMemory()).Total / 4,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("%q gave %d, %v, want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "lots", "-1GB", "0", "1,5GB", "0%", "101%", "NaN%", "99999EB"} {
		_, err := ParseSize(text)
		wantError(t, err, fmt.Sprintf("%q", text))
	}
}
