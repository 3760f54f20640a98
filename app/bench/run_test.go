package bench

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"sluice/app/backend"
	"sluice/engine/guard"
)

func TestBadOptionsAreRefusedBeforeAnythingIsWritten(t *testing.T) {
	b := open(t, "olmoe", backend.Config{})
	file, out := filepath.Join(t.TempDir(), "file"), filepath.Join(t.TempDir(), "out")
	check(t, os.WriteFile(file, nil, 0o600))
	for words, options := range map[string]Options{
		"which has: tiny":     {Model: "tin", Out: out},
		"quick, documents":    {Model: "tiny", Out: out, Suites: []string{"quick", "slow"}},
		"from 1 to 100":       {Model: "tiny", Out: out, Repeats: 101},
		"no backend":          {Model: "tiny", Out: out, Load: backend.LoadOptions{Backend: "tpu"}},
		"cannot write the re": {Model: "tiny", Out: file},
	} {
		if outcome, err := Run(t.Context(), b, options, nil); outcome != nil || err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%+v gave %v, want a refusal with %q", options, err, words)
		}
	}
	if _, err := os.Stat(out); err == nil || len(must(Shelf(b).List())) > 0 {
		t.Error("a refused run left something")
	}
}

func TestACancelLeavesAPartialReportAndTheBackendAsItWas(t *testing.T) {
	b := open(t, "olmoe", backend.Config{})
	must(b.Load(t.Context(), "tiny", onCPU, nil))
	ctx, cancel := cancellable(t)
	run := prepare(b, 3, "quick", "layout")
	run.atStep("Prose, repeat 2", cancel)
	outcome, err := run.complete(ctx)
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("a cancel gave %v", err)
	}
	r := results{t, must(Shelf(b).Open(outcome.ID))}
	if r.wantOrder("cold* prose* cold prose code cold code"); !strings.Contains(r.Partial, "cancelled") || !strings.Contains(r.Markdown(), "Stacked tensors") {
		t.Errorf("the report is\n%s", r.Markdown())
	}
	must(b.Generate(t.Context(), backend.Request{Prompt: "Hello", MaxTokens: 2}, backend.Observer{}))
}

func TestAFailureLeavesAPartialReport(t *testing.T) {
	b := open(t, "olmoe", backend.Config{})
	run := prepare(b, 2)
	run.options.Out = t.TempDir()
	run.atStep("Cold start, repeat 2", func() { check(t, os.Truncate(filepath.Join(run.pack.Dir, "dense.bin"), 1)) })
	outcome, err := run.complete(t.Context())
	if err == nil || !strings.Contains(outcome.Report.Partial, "damaged") || !outcome.Exported {
		t.Fatalf("a damaged pack gave %v, and %+v", err, outcome)
	}
	results{t, outcome.Report}.wantOrder("cold* prose* cold prose code")
	if text := string(must(os.ReadFile(filepath.Join(run.options.Out, "report.md")))); !strings.Contains(text, "damaged") {
		t.Errorf("the exported report is\n%s", text)
	}
}

func TestAnotherProcessCannotLoadBetweenARunsLoads(t *testing.T) {
	b := open(t, "olmoe", backend.Config{})
	other := must(backend.Open(backend.Config{Home: b.Home(), Worker: executable}))
	defer other.Close()
	check(t, b.Measuring(t.Context(), func(context.Context, backend.Rig) error {
		if _, err := other.Load(t.Context(), "tiny", onCPU, nil); err == nil || !strings.Contains(err.Error(), "is measuring") {
			t.Errorf("a load beside a measurement gave %v", err)
		}
		return nil
	}))
	must(other.Load(t.Context(), "tiny", onCPU, nil))
	if outcome, err := prepare(b, 1).complete(t.Context()); outcome != nil || err == nil || !strings.Contains(err.Error(), "has tiny loaded") {
		t.Errorf("a run beside a loaded model gave %+v, and %v", outcome, err)
	}
}

func TestProgressRisesToTheEnd(t *testing.T) {
	run, told := prepare(open(t, "olmoe", backend.Config{}), 1, "layout", "quick"), []Progress{}
	run.progress.tell = func(p Progress) { told = append(told, p) }
	completed(t, run)
	first, last := told[0], told[len(told)-1]
	if first.Suite != "quick" || first.SecondsLeft != nil || last.Suite != "layout" || last.Share != 1 || *last.SecondsLeft != 0 {
		t.Errorf("it began with %+v and ended with %+v", first, last)
	}
	for i, p := range told[1:] {
		if p.Share < told[i].Share || p.Suite == "quick" && p.SecondsLeft != nil && (*p.SecondsLeft <= 0 || p.Share >= 1) {
			t.Errorf("%+v followed %+v", p, told[i])
		}
	}
}

func filesIn(t *testing.T, home string) map[string]string {
	files, root := map[string]string{}, os.DirFS(home)
	check(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && filepath.Dir(name) != "reports" && !strings.HasPrefix(name, "model.lock") {
			files[name] = string(must(fs.ReadFile(root, name)))
		}
		return err
	}))
	return files
}

func TestTheUsersDataStaysByteForByte(t *testing.T) {
	b := open(t, "olmoe", backend.Config{})
	must(b.ChangeSettings(func(s *backend.Settings) { s.Sink, s.Window = 4, 64 }))
	asked := must(b.Ask(t.Context(), backend.Question{Conversation: backend.Conversation{Model: "tiny"}, Text: textOf(prose)[:2000]}))
	_, _, err := b.Answer(t.Context(), asked.Turns[1].ID, backend.AnswerOptions{Load: onCPU, Request: backend.Request{MaxTokens: 4}}, backend.ReplyObserver{})
	check(t, err)
	b.Close()
	before := filesIn(t, b.Home())
	for _, name := range []string{"history.db", "prefixes.db", "settings.json"} {
		if before[name] == "" {
			t.Fatalf("there is no %s among %v", name, slices.Collect(maps.Keys(before)))
		}
	}

	b = must(backend.Open(backend.Config{Home: b.Home(), Worker: executable}))
	r := completed(t, prepare(b, 1, "quick", "documents", "residency", "layout", "energy"))
	b.Close()
	r.wantSkipped("documents-16k", "context is 4096") // so the stored window did not apply
	after := filesIn(t, b.Home())
	maps.DeleteFunc(after, func(name, content string) bool {
		kept, was := before[name]
		delete(before, name)
		return was && kept == content
	})
	if len(before)+len(after) > 0 {
		t.Errorf("%v have gone, and %v have changed", slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after)))
	}
}

// squeezed is a machine whose free memory and swap the test sets.
type squeezed struct{ available, swap atomic.Int64 }

const plenty = 8 << 30

func (m *squeezed) probe(pids ...int) (backend.Reading, error) {
	r, err := guard.Read(pids...)
	r.Memory = guard.Memory{Total: 2 * plenty, Available: m.available.Load(), Swap: new(m.swap.Load())}
	return r, err
}

// starveFirstSample returns a run whose first sample waits until the guard has stopped the model, and then calls stopped.
func starveFirstSample(t *testing.T, m *squeezed, stopped func(*run)) *run {
	m.available.Store(plenty)
	m.swap.Store(1 << 30)
	b := open(t, "olmoe", backend.Config{Probe: m.probe})
	run, sensor := prepare(b, 1, "energy"), newFakeRAPL(t)
	run.options.Load.Guard, run.openMeter = "balanced", func() (meter, error) { return sensor, nil }
	sensor.resting = func() {
		m.available.Store(1 << 20)
		m.swap.Add(1 << 20)
		for state := ""; state != "paused" && state != "unloaded"; state = b.Status().Guard.State {
			time.Sleep(10 * time.Millisecond)
		}
		run.watch.look(run.rig)
		sensor.resting = nil
		stopped(run)
	}
	return run
}

func TestASampleSaysThatTheGuardGaveWay(t *testing.T) {
	t.Parallel()
	var m squeezed
	r := completed(t, starveFirstSample(t, &m, func(*run) { m.available.Store(plenty) }))
	if !r.Samples[0].Checks[guardQuiet] || r.samples("energy-prose", 1)[0].Checks[guardQuiet] || r.fact("The guard acted").Text == "never" {
		t.Errorf("the checks are %+v, and the conditions %+v", r.Summary.Checks, r.Conditions)
	}
	for name, want := range map[string]float64{"Lowest free memory": 1 << 20, "Swap before": 1 << 30, "Swap added": 1 << 20} {
		if got := *r.fact(name).Value; got != want {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
}

func TestACaseThatTheGuardFindsNoRoomForIsSkipped(t *testing.T) {
	t.Parallel()
	var m squeezed
	run := starveFirstSample(t, &m, func(r *run) { r.patience = 0 })
	completed(t, run).wantSkipped("energy-prose", "the guard paused the model")

	run = prepare(run.backend, 1)
	run.options.Load.Guard = "balanced"
	completed(t, run).wantSkipped("quick-code", "the machine can spare")
}
