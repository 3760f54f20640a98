package backend

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"sluice/app/backend/internal/wire"
	"sluice/engine/generate"
	"sluice/engine/guard"
)

const (
	plenty    = 4 << 30
	leaveFree = 64 << 20
)

// guarded is a backend with the real worker, on a machine whose memory and seconds the test controls.
type guarded struct {
	*Backend
	t       *testing.T
	now     time.Time
	room    atomic.Int64 // that Sluice has, beside what is to be left free
	broken  atomic.Bool  // the probe
	changes atomic.Int64
}

// openGuarded has one model, "tiny", whose context is long enough for any test.
func openGuarded(t *testing.T, architecture string) *guarded {
	g := &guarded{t: t, now: time.Now()}
	g.room.Store(plenty)
	g.Backend = must(Open(Config{
		Home: t.TempDir(), Worker: executable, Probe: g.probe, clock: make(chan time.Time), Changed: func() { g.changes.Add(1) },
	}))
	t.Cleanup(g.Close)
	must(g.Import(t.Context(), ImportRequest{Source: copyOfTiny(t, architecture, filepath.Join(t.TempDir(), "tiny"),
		"config.json", `"max_position_embeddings": 4096`, `"max_position_embeddings": 131072`)}, nil))
	must(g.ChangeSettings(func(s *Settings) { s.Guard, s.LeaveFree = "custom", leaveFree }))
	return g
}

func (g *guarded) probe(pids ...int) (Reading, error) {
	if g.broken.Load() {
		return Reading{}, errors.New("no statistics")
	}
	r, err := guard.Read(pids...)
	r.Memory = guard.Memory{Total: 2 * plenty, Available: max(g.room.Load()+leaveFree-r.Held, 0), Swap: new(int64(20 << 30))}
	return r, err
}

func (g *guarded) pass(d time.Duration) {
	g.now = g.now.Add(d)
	g.tick(g.now)
}

func (b *Backend) stood() wire.Standing {
	b.statusLock.Lock()
	defer b.statusLock.Unlock()
	return b.standing
}

func waitFor(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// until lets seconds pass until something holds.
func (g *guarded) until(what string, holds func() bool) {
	g.t.Helper()
	waitFor(g.t, what, func() bool { g.pass(time.Second); return holds() })
}

func (g *guarded) in(state string) func() bool {
	return func() bool { return g.Status().Guard.State == state }
}

func (g *guarded) wantLogged(kind string, words ...string) {
	g.t.Helper()
	if !slices.ContainsFunc(g.GuardLog(), func(entry LogEntry) bool {
		return entry.Kind == kind && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(entry.Text, word) })
	}) {
		g.t.Errorf("nothing of kind %s has %q in %+v", kind, words, g.GuardLog())
	}
}

func (g *guarded) resident() bool { s := g.stood(); return s.Slots == s.AllSlots }

// drawn asks for a reply that depends on every token before it, and can be repeated.
func drawn(maxTokens int) Request {
	request := hello
	request.MaxTokens, request.Temperature, request.Seed = maxTokens, new(1.0), new(int64(5))
	return request
}

// running is a reply that goes on until it is stopped.
type running struct {
	t             *testing.T
	deltas, waits atomic.Int64
	cancel        context.CancelFunc
	result        chan *Result
}

func (g *guarded) startReply() *running {
	ctx, cancel := context.WithCancel(g.t.Context())
	r := &running{t: g.t, cancel: cancel, result: make(chan *Result, 1)}
	go func() {
		r.result <- must(g.Generate(ctx, drawn(0), Observer{Text: func(string) { r.deltas.Add(1) }, Progress: func(p Progress) {
			if p.Stage == "paused" {
				r.waits.Add(1)
			}
		}}))
	}()
	r.goesOn()
	return r
}

func (r *running) goesOn() {
	r.t.Helper()
	from := r.deltas.Load()
	waitFor(r.t, "more text", func() bool { return r.deltas.Load() > from+5 })
}

func (r *running) stop() *Result { r.cancel(); return <-r.result }

// wantUndisturbed compares a reply with that of a new worker which has no cached prefixes and is left alone.
func (g *guarded) wantUndisturbed(got *Result) {
	g.t.Helper()
	noError(g.t, errors.Join(g.Unload(g.t.Context()), g.ClearPrefixes()))
	must(g.Load(g.t.Context(), "tiny", onCPU, nil))
	want := must(g.Generate(g.t.Context(), drawn(len(got.TokenIDs)), Observer{}))
	if got.FinishReason != generate.FinishCancelled || want.ReusedPrefixTokens != 0 || !slices.Equal(got.TokenIDs, want.TokenIDs) {
		g.t.Errorf("the %d tokens differ, or the reply ended by itself: %s", len(got.TokenIDs), got.FinishReason)
	}
}

func TestEveryStepInMidReplyGivesTheSameTokens(t *testing.T) {
	for _, architecture := range []string{"olmoe", "gpt_oss", "qwen3_next"} {
		t.Run(architecture, func(t *testing.T) {
			g := openGuarded(t, architecture)
			must(g.Load(t.Context(), "tiny", onCPU, nil))
			worker, reply := g.model, g.startReply()

			g.until("fewer slots", func() bool { g.room.Store(g.stood().Least); return g.in("yielding")() && !g.resident() })
			g.room.Store(g.stood().Least - 16<<20)
			g.pass(time.Second)
			waitFor(t, "a pause", func() bool { return g.in("paused")() && reply.waits.Load() > 0 })
			g.room.Store(-leaveFree)
			g.until("an unload", g.in("unloaded"))
			if gauge := must(g.Gauge()); gauge.Dense+gauge.Experts+gauge.KV+gauge.States != 0 {
				t.Errorf("unloaded, the gauge is %+v", gauge)
			}

			g.room.Store(plenty)
			g.until("every expert", func() bool { return g.in("watching")() && g.resident() })
			reply.goesOn()
			result := reply.stop()
			if g.model != worker || g.changes.Load() == 0 {
				t.Errorf("the worker was replaced, or none of the changes was announced (%d)", g.changes.Load())
			}
			g.wantLogged("paused", "Other programs", "needs")
			g.wantLogged("unloaded", "still short")
			g.wantLogged("resumed", "room again", "100% of its experts")
			g.wantUndisturbed(result)
		})
	}
}

func TestAnIdleModelGivesWayAndComesBack(t *testing.T) {
	g := openGuarded(t, "olmoe")
	must(g.Load(t.Context(), "tiny", onCPU, nil))
	g.room.Store(g.stood().Least)
	g.until("fewer slots", g.in("yielding"))
	g.wantLogged("shrank", "Other programs", "64 MiB is to be left free", "of expert slots")
	if layer := g.Residency()[0]; strings.Count(layer.Resident, "1") > 2 || len(layer.Resident) != layer.Experts || *g.Status().Loaded.ResidentShare == 1 {
		t.Errorf("a layer is %+v, in %+v", layer, g.Status().Loaded)
	}
	g.room.Store(plenty)
	g.until("every expert", func() bool { return g.in("watching")() && g.resident() })
	g.wantLogged("grew", "room again")
	if layer := g.Residency()[0]; strings.Contains(layer.Resident, "0") {
		t.Errorf("a layer is %+v", layer)
	}

	want := must(g.Generate(t.Context(), drawn(20), Observer{}))
	g.room.Store(-leaveFree)
	g.until("a rest", func() bool { return g.Status().Resting == "tiny" })
	g.wantLogged("unloaded")
	_, err := g.Generate(t.Context(), drawn(20), Observer{})
	wantError(t, err, "dense weights", "+ Sluice itself", "can spare", "available - 64 MiB left free", "Close other programs")
	if status := g.Status(); status.Loaded != nil || status.Guard.State != "unloaded" || wire.Holder(g.lockFile()) != "" {
		t.Errorf("the status is %+v", status)
	}
	g.room.Store(plenty)
	if got := must(g.Generate(t.Context(), drawn(20), Observer{})); !slices.Equal(got.TokenIDs, want.TokenIDs) || !g.in("watching")() {
		t.Errorf("got %v, want %v, with %+v", got.TokenIDs, want.TokenIDs, g.Status())
	}
}

func TestAModelRestsAfterTheIdleTime(t *testing.T) {
	g := openGuarded(t, "olmoe")
	must(g.Load(t.Context(), "tiny", onCPU, nil))
	wantLoaded := func(after time.Duration) {
		t.Helper()
		g.pass(time.Second)
		if g.pass(after); len(g.turn) > 0 || g.Status().Loaded == nil {
			t.Fatalf("it was unloaded after %v", after)
		}
	}
	wantLoaded(29 * time.Minute)
	want := must(g.Generate(t.Context(), document("idle"), Observer{}))
	wantLoaded(29 * time.Minute)
	g.pass(time.Minute)
	waitFor(t, "a rest", func() bool { return g.Status().Resting == "tiny" })
	g.wantLogged("idle", "30 min")

	got := must(g.Generate(t.Context(), document("idle"), Observer{}))
	if wantReused(t, got, want); g.Status().Resting != "" {
		t.Errorf("the status is %+v", g.Status())
	}
	must(g.ChangeSettings(func(s *Settings) { s.IdleMinutes = 0 }))
	wantLoaded(1000 * time.Hour)
}

func TestABudgetActsAtOnceWithNoReload(t *testing.T) {
	g := openGuarded(t, "olmoe")
	options := onCPU
	options.Budget = 1 << 30
	must(g.Load(t.Context(), "tiny", options, nil))
	worker, least := g.model, g.stood().Least
	noError(t, g.SetBudget(least))
	waitFor(t, "fewer slots", func() bool { return !g.resident() })
	g.wantLogged("budget", "The budget is now", "of expert slots")

	noError(t, g.SetBudget(512<<20))
	reply := g.startReply()
	must(openAt(t, g.Home(), executable).ChangeSettings(func(s *Settings) { s.Budget = 256 << 20 }))
	g.pass(time.Second)
	waitFor(t, "another process's budget", func() bool { return g.stood().Most == 256<<20 })
	reply.goesOn()
	result := reply.stop()
	if loaded := g.Status().Loaded; g.model != worker || loaded.Budget != 256<<20 || !g.in("watching")() {
		t.Errorf("the worker was replaced, or the model is %+v", loaded)
	}
	g.wantUndisturbed(result)

	noError(t, g.SetBudget(least/2))
	g.until("a rest", func() bool { return g.Status().Resting == "tiny" })
	g.wantLogged("budget", "is needed")
	_, err := g.Generate(t.Context(), hello, Observer{})
	wantError(t, err, "too small", "dense weights", "Raise the budget")
}

func TestAProbeThatFailsLeavesTheFixedBudget(t *testing.T) {
	g := openGuarded(t, "olmoe")
	budget := must(g.Load(t.Context(), "tiny", onCPU, nil)).Budget
	g.room.Store(g.stood().Least)
	g.until("fewer slots", g.in("yielding"))
	g.broken.Store(true)
	g.until("the budget", func() bool { return g.in("unavailable")() && g.stood().Most == budget })
	g.wantLogged("unavailable", "no statistics", "fixed budget")
	if last := g.Samples()[len(g.Samples())-1]; last.Available != nil || last.Footprint != nil || g.Arithmetic()[0].Text != "unavailable" {
		t.Errorf("the last sample is %+v, and the arithmetic %v", last, g.Arithmetic())
	}

	noError(t, g.Unload(t.Context()))
	_, err := g.Load(t.Context(), "tiny", onCPU, nil)
	wantError(t, err, "cannot be measured", "set a budget")
	must(g.Load(t.Context(), "tiny", LoadOptions{Backend: "cpu", Budget: 1 << 30}, nil))
	must(g.Generate(t.Context(), hello, Observer{}))
}

func TestSamplesKeepFiveMinutes(t *testing.T) {
	g := openGuarded(t, "olmoe")
	last := func() Sample { return g.Samples()[len(g.Samples())-1] }
	for range keptSamples + 5 {
		g.pass(time.Second)
	}
	if s := last(); len(g.Samples()) != keptSamples || s.Time != g.now.UnixMilli() || *s.Footprint != 0 || s.Limit != nil || *s.Swap != 20<<30 {
		t.Errorf("with no model the last sample is %+v", s)
	}
	must(g.Load(t.Context(), "tiny", LoadOptions{Backend: "cpu", Slots: 2}, nil))
	reply := g.startReply()
	g.until("a hit rate", func() bool { return last().HitRate != nil })
	if s := last(); *s.HitRate >= 1 || *s.Footprint == 0 || *s.Limit == 0 {
		t.Errorf("in mid-reply the last sample is %+v", s)
	}
	reply.stop()
	g.until("no hit rate", func() bool { return last().HitRate == nil })
}

func TestTheCommandFollowsOnlyItsFlags(t *testing.T) {
	memory, stored := guard.Memory{Total: 16 << 30}, Settings{Budget: 5, Guard: "custom", LeaveFree: 7, SwapAllowed: 9}
	shared := guard.Preset(guard.Shared, memory)
	for _, c := range []struct {
		flagsOnly bool
		options   LoadOptions
		want      guard.Rules
	}{
		{false, LoadOptions{}, guard.Rules{Budget: 5, LeaveFree: 7, SwapAllowed: 9}},
		{true, LoadOptions{}, guard.Preset(guard.Balanced, memory)},
		{true, LoadOptions{Budget: 3}, guard.Rules{Budget: 3}},
		{true, LoadOptions{Budget: 3, Guard: guard.Shared}, guard.Rules{Budget: 3, LeaveFree: shared.LeaveFree}},
	} {
		if got, _ := (&Backend{config: Config{FlagsOnly: c.flagsOnly}}).rules(c.options, stored, memory); got != c.want {
			t.Errorf("%+v gave %+v", c, got)
		}
	}
}
