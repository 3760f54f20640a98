package backend

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/app/backend/internal/wire"
	"sluice/engine/guard"
)

func wantWhole(t *testing.T, g Gauge) Gauge {
	t.Helper()
	parts, sum := []int64{g.Dense, g.Experts, g.KV, g.States, g.Working, g.Window, g.Others, g.Free}, int64(0)
	for _, part := range parts {
		sum += part
	}
	if sum != g.Total || slices.Min(parts) < 0 {
		t.Errorf("the parts of %+v add up to %d", g, sum)
	}
	return g
}

func TestTheGaugeAddsUpWhateverIsMeasured(t *testing.T) {
	got := divide(guard.Memory{Total: 1600, Available: 70}, &wire.Standing{Dense: 100, Experts: 400, KV: 50, States: 10, Runtime: 30}, 610, 20)
	if want := (Gauge{Total: 1600, Dense: 100, Experts: 400, KV: 50, States: 10, Working: 50, Window: 20, Others: 900, Free: 70, Short: true}); got != want {
		t.Errorf("got %+v", got)
	}
	n := rand.New(rand.NewPCG(1, 2)).Int64N
	for range 1000 {
		wantWhole(t, divide(guard.Memory{Total: 1000, Available: n(1001)}, &wire.Standing{Dense: n(500), Experts: n(900), KV: n(200), States: n(200), Runtime: n(99)}, n(1200), n(99)))
	}
}

func TestTheGaugeFollowsLoadingAndAReply(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "granitemoe")
	gauge := func() Gauge { return wantWhole(t, must(b.Gauge())) }
	var dense, kv []int64
	loaded := must(b.Load(t.Context(), "granitemoe", onCPU, func(Progress) { dense = append(dense, gauge().Dense) }))
	g := gauge()
	if g.Experts != must(b.fit(t.Context(), "granitemoe", "cpu")).ExpertBytes || g.Budget != loaded.Budget || g.Working == 0 || g.Window == 0 ||
		len(slices.Compact(dense)) < 3 || g.Dense != slices.Max(dense) {
		t.Errorf("the gauge is %+v, after dense weights of %v", g, dense)
	}
	for _, tokens := range []int{10, 400} {
		result := must(b.Generate(t.Context(), Request{Prompt: strings.Repeat("7", 200), MaxTokens: tokens, IgnoreEOS: true}, Observer{}))
		if kv = append(kv, gauge().KV); slices.Max(kv) != result.PeakKVBytes || len(slices.Compact(kv)) != len(kv) {
			t.Errorf("the KV was %v, and its peak %d", kv, result.PeakKVBytes)
		}
	}
	noError(t, b.Unload(t.Context()))
	if g := gauge(); g.Dense+g.Experts+g.KV+g.Working+g.Budget != 0 {
		t.Errorf("with no model the gauge is %+v", g)
	}
}

func TestAWorkerThatDiesWhileIdleIsReplaced(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	for _, noticed := range []bool{true, false} {
		must(b.Load(t.Context(), "olmoe", onCPU, nil))
		noError(t, must(os.FindProcess(b.workerID)).Kill())
		for noticed && (b.Status().Loaded != nil || must(b.Gauge()).Dense != 0) {
			time.Sleep(time.Millisecond)
		}
		must(b.Load(t.Context(), "olmoe", onCPU, nil))
		must(b.Generate(t.Context(), hello, Observer{}))
	}
}

func TestAWorkerThatHasLostItsFilesIsReplaced(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	must(b.Load(t.Context(), "olmoe", onCPU, nil))
	first, file := b.workerID, filepath.Join(b.libraryDir(), "olmoe", "dense.bin")
	weights := must(os.ReadFile(file))
	noError(t, errors.Join(os.Truncate(file, 0), os.Remove(file), os.WriteFile(file, weights, 0o600))) // as a disk that came back
	if must(b.Load(t.Context(), "olmoe", onCPU, nil)); b.workerID == first {
		t.Error("the worker was kept")
	}
}

func TestCountsAndAFullContextCrossFromTheWorker(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "llama")
	must(b.Import(t.Context(), ImportRequest{Source: copyOfTiny(t, "olmoe", filepath.Join(t.TempDir(), "thinker"),
		"tokenizer_config.json", `assistant\n{%`, `assistant\n<think>\n{%`)}, nil))
	for _, name := range []string{"llama", "thinker"} {
		alone := must(b.CountTokens(t.Context(), name, hello))
		loaded, events := must(b.Load(t.Context(), name, onCPU, nil)), ""
		result := must(b.Generate(t.Context(), hello, Observer{Reasoning: func(string) { events += "!" }, Text: func(string) { events += "." }}))
		if counted := must(b.CountTokens(t.Context(), name, hello)); counted != result.PromptTokens || alone != counted {
			t.Errorf("%s counted %d and %d tokens, and read %d", name, alone, counted, result.PromptTokens)
		}
		if events == "" || strings.Trim(events, map[string]string{"llama": ".", "thinker": "!"}[name]) != "" {
			t.Errorf("%s gave the events %q", name, events)
		}
		long := Request{Prompt: strings.Repeat("7", 70000)}
		_, err := b.Generate(t.Context(), long, Observer{})
		full, ok := errors.AsType[*FullError](err)
		if !ok || full.Tokens != must(b.CountTokens(t.Context(), name, long)) || full.Limit != loaded.ContextTokens ||
			full.LeastBudget != 0 || loaded.BudgetTokens != loaded.ContextTokens {
			t.Errorf("a long prompt gave %#v, with %+v", err, loaded)
		}
	}
}

func TestATextWithNoRoomIsNotCounted(t *testing.T) {
	b, tight := openAt(t, t.TempDir(), executable, "olmoe"), onCPU
	tight.Budget = must(b.Fit(t.Context(), "olmoe")).LeastBudget + 8<<20
	limit := must(b.Load(t.Context(), "olmoe", tight, nil)).BudgetTokens
	long := strings.Repeat("7", 3<<20)
	tokens, err := b.CountTokens(t.Context(), "olmoe", Request{Prompt: long})
	if _, full := errors.AsType[*FullError](err); !full || tokens != 0 {
		t.Errorf("got %d tokens and %v", tokens, err)
	}
	turns := []Turn{{Role: "user", Content: long}, {Role: "assistant", Content: "Yes"}, {Role: "user", Content: "Hello"}}
	if omitted, err := b.turnsToOmit(t.Context(), withOlmoe, turns, Request{}, limit); omitted != 2 || err != nil {
		t.Errorf("%d turns are left out: %v", omitted, err)
	}
}
