package backend

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/history"
)

// prose is about 1,500 tokens of a tiny model, which no other subject shares.
func prose(subject string) string {
	var seed [32]byte
	copy(seed[:], subject)
	text, random := subject, rand.New(rand.NewChaCha8(seed))
	for len(text) < 1500 {
		text += fmt.Sprint(random.Uint64())
	}
	return text
}

func document(subject string) Request {
	request := drawn(8)
	request.Messages = []Message{{Role: "user", Content: prose(subject)}}
	return request
}

func wantReused(t *testing.T, got, first *Result) {
	t.Helper()
	if !slices.Equal(got.TokenIDs, first.TokenIDs) || got.ReusedPrefixTokens < first.PromptTokens*3/4 {
		t.Errorf("got %v with %d of %d tokens reused, want %v", got.TokenIDs, got.ReusedPrefixTokens, got.PromptTokens, first.TokenIDs)
	}
}

func wantRead(t *testing.T, got *Result) {
	t.Helper()
	if got.ReusedPrefixTokens > got.PromptTokens/20 {
		t.Errorf("%d of %d tokens were reused", got.ReusedPrefixTokens, got.PromptTokens)
	}
}

func read(t *testing.T, b *Backend, model, subject string) *Result {
	t.Helper()
	must(b.Load(t.Context(), model, onCPU, nil))
	return must(b.Generate(t.Context(), document(subject), Observer{}))
}

func databaseBytes(home string) (bytes int64) {
	for _, file := range must(filepath.Glob(filepath.Join(home, "prefixes.db*"))) {
		if info, err := os.Stat(file); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

func TestPrefixesOutliveAnUnloadASwitchAndAClose(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe", "qwen3_next")
	first := read(t, b, "olmoe", "a")
	noError(t, b.Unload(t.Context()))
	wantReused(t, read(t, b, "olmoe", "a"), first)

	second := read(t, b, "olmoe", "b")
	other := read(t, b, "qwen3_next", "b")
	wantRead(t, other)
	wantReused(t, read(t, b, "olmoe", "b"), second)

	third := read(t, b, "olmoe", "c")
	b.Close()
	b = openAt(t, b.Home(), executable)
	wantReused(t, read(t, b, "olmoe", "c"), third)
	wantReused(t, read(t, b, "qwen3_next", "b"), other)
}

func TestACapHoldsAcrossModelsAndRestarts(t *testing.T) {
	const most = 10_000_000
	home, written := t.TempDir(), int64(0)
	openAt(t, home, executable, "olmoe", "granitemoe")
	for round := 0; round < 2 || written < most*3/2; round++ {
		b := openAt(t, home, executable)
		must(b.ChangeSettings(func(s *Settings) { s.PrefixCache = most }))
		for i := range 6 {
			read(t, b, []string{"olmoe", "granitemoe"}[i/3], fmt.Sprint(round, i))
			saved := must(b.SavePrefixes(t.Context()))
			if bytes := databaseBytes(home); bytes > most || saved.Bytes == 0 || saved.Time == 0 {
				t.Fatalf("the files have %d bytes, after saving %+v", bytes, saved)
			}
			written += saved.Bytes
		}
		b.Close()
	}
	b := openAt(t, home, executable)
	before := must(b.PrefixBytes())
	if must(b.ChangeSettings(func(s *Settings) { s.PrefixCache = MinPrefixCache })); before <= MinPrefixCache || must(b.PrefixBytes()) > MinPrefixCache {
		t.Errorf("%d bytes became %d", before, must(b.PrefixBytes()))
	}
}

func TestOffAndClearActAtOnceFromAnyProcess(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	for _, asker := range []*Backend{b, openAt(t, b.Home(), executable)} {
		must(asker.ChangeSettings(func(s *Settings) { s.PrefixCacheOff = false }))
		read(t, b, "olmoe", "a")
		if must(b.SavePrefixes(t.Context())); must(asker.PrefixBytes()) == 0 {
			t.Error("nothing was saved")
		}
		must(asker.ChangeSettings(func(s *Settings) { s.PrefixCacheOff = true }))
		noError(t, asker.ClearPrefixes())
		wantRead(t, must(b.Generate(t.Context(), document("a"), Observer{})))
		if saved := must(b.SavePrefixes(t.Context())); saved.Bytes != 0 || must(asker.PrefixBytes()) != 0 {
			t.Errorf("with the cache off, %+v was saved", saved)
		}
		noError(t, asker.ClearPrefixes())
	}
}

func TestDeletingAConversationForgetsWhatOnlyItUsed(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	other := openAt(t, b.Home(), executable)
	chat := func(subject string, onText func()) (string, *Result) {
		thread, result := exchange(t, b, Question{Conversation: withOlmoe, Text: prose(subject)}, fewTokens, onText)
		return thread.Conversation.ID, result
	}
	for route, remove := range map[string]func(id string) error{
		"here":      func(id string) error { return b.DeleteConversation(t.Context(), id) },
		"elsewhere": func(id string) error { return other.DeleteConversation(t.Context(), id) },
		"unloaded": func(id string) error {
			return errors.Join(b.Unload(t.Context()), b.DeleteConversation(t.Context(), id))
		},
	} {
		t.Log(route)
		first, want := chat(route, nil)
		second, _ := chat(route, nil)
		noError(t, remove(first))
		third, got := chat(route, nil)
		wantReused(t, got, want)
		noError(t, errors.Join(remove(second), remove(third)))
		_, got = chat(route, nil)
		wantRead(t, got)
	}

	asked := must(b.Ask(t.Context(), Question{Conversation: withOlmoe, Text: prose("in mid-reply")}))
	ctx, cancel := context.WithCancel(t.Context())
	_, _, _ = b.Answer(ctx, lastTurn(asked).ID, untilStopped, ReplyObserver{Text: func(string) {
		if ctx.Err() == nil {
			noError(t, b.DeleteConversation(t.Context(), asked.Conversation.ID))
		}
		cancel()
	}})
	noError(t, b.Unload(t.Context()))
	_, got := chat("in mid-reply", nil)
	wantRead(t, got)
}

func TestABrokenCacheHarmsNoConversation(t *testing.T) {
	scribble := func(file string) error {
		data := must(os.ReadFile(file))
		for i := len(data) / 3; i < len(data); i += 997 {
			data[i] ^= 0x55
		}
		return os.WriteFile(file, data, 0o600)
	}
	for name, harm := range map[string]func(file string) error{
		"corrupt":   scribble,
		"truncated": func(file string) error { return os.Truncate(file, 100_000) },
		"unwritable": func(file string) error {
			return errors.Join(os.Remove(file), os.MkdirAll(filepath.Join(file, "in the way"), 0o700))
		},
	} {
		b := openAt(t, t.TempDir(), executable, "olmoe")
		question := Question{Conversation: withOlmoe, Text: prose("a")}
		want, _ := exchange(t, b, question, fewTokens, nil)
		noError(t, errors.Join(b.Unload(t.Context()), harm(filepath.Join(b.Home(), "prefixes.db"))))
		got, _ := exchange(t, b, question, fewTokens, nil)
		noError(t, b.Unload(t.Context()))
		if turn := lastTurn(got); turn.Status != history.Finished || turn.Content != lastTurn(want).Content {
			t.Errorf("%s: got %+v", name, turn)
		}
		if name == "unwritable" && !strings.Contains(strings.Join(b.Notices(), " "), "could not be kept on disk") {
			t.Errorf("the notices are %q", b.Notices())
		}
	}
}

func TestAKillWhileSavingHarmsNoConversation(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "qwen3_next")
	for i := range 4 {
		noError(t, b.ClearPrefixes())
		question := Question{Conversation: Conversation{Model: "qwen3_next"}, Text: prose(fmt.Sprint(i))}
		want, _ := exchange(t, b, question, fewTokens, nil)
		worker := b.model.command.Process
		go func() { _, _ = b.SavePrefixes(t.Context()) }() // which the kill may cut short
		waitFor(t, "a write", func() bool { return databaseBytes(b.Home()) > int64(i)<<17 })
		noError(t, worker.Kill())
		got, _ := exchange(t, b, question, fewTokens, nil)
		if kept := lastTurn(must(b.Thread(t.Context(), want.Conversation.ID))); kept.Content != lastTurn(want).Content || kept.Content != lastTurn(got).Content {
			t.Errorf("%+v became %+v, and then %+v", lastTurn(want), kept, lastTurn(got))
		}
	}
}

func TestAnEditResumesFromItsMessage(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "gpt_oss", "qwen3_next")
	for _, model := range []string{"gpt_oss", "qwen3_next"} {
		thread, first := exchange(t, b, Question{Conversation: Conversation{Model: model}, Text: prose("one")}, fewTokens, nil)
		for _, text := range []string{"Two", "Three"} {
			thread, _ = exchange(t, b, Question{Conversation: thread.Conversation, Text: text + prose(text)[:300]}, fewTokens, nil)
		}
		noError(t, b.Unload(t.Context()))
		edit := Question{Conversation: thread.Conversation, Replace: thread.Turns[2].ID, Text: "Other"}
		_, got := exchange(t, b, edit, fewTokens, nil)
		noError(t, errors.Join(b.Unload(t.Context()), b.ClearPrefixes()))
		if _, want := exchange(t, b, edit, fewTokens, nil); !slices.Equal(got.TokenIDs, want.TokenIDs) || got.ReusedPrefixTokens < first.PromptTokens-16 {
			t.Errorf("%s reused %d tokens after a first turn of %d, and gave %v for %v", model, got.ReusedPrefixTokens, first.PromptTokens, got.TokenIDs, want.TokenIDs)
		}
	}
}

func TestAPromptThatWasCancelledGoesOnWhenSentAgain(t *testing.T) {
	g := openGuarded(t, "olmoe")
	must(g.Load(t.Context(), "tiny", onCPU, nil))
	request := drawn(8)
	request.Messages = []Message{{Role: "user", Content: strings.Repeat(prose("a"), 8)}}
	ctx, cancel := context.WithCancel(t.Context())
	first := must(g.Generate(ctx, request, Observer{Progress: func(p Progress) {
		if p.Done > 1000 {
			cancel()
		}
	}}))
	got := must(g.Generate(t.Context(), request, Observer{}))
	noError(t, g.ClearPrefixes())
	want := must(g.Generate(t.Context(), request, Observer{}))
	if wantRead(t, want); len(first.TokenIDs) > 0 || got.ReusedPrefixTokens < 1000 || !slices.Equal(got.TokenIDs, want.TokenIDs) {
		t.Errorf("after %+v come %v with %d tokens reused, want %v", first, got.TokenIDs, got.ReusedPrefixTokens, want.TokenIDs)
	}
}

func TestAChatWithAWindowGoesOnForEver(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	context := must(b.Load(t.Context(), "olmoe", onCPU, nil)).ContextTokens
	must(b.ChangeSettings(func(s *Settings) { s.Window = 64 }))
	c, cuts, longest := withOlmoe, []int{}, 0
	var kv []int64
	for range 9 {
		thread, result := exchange(t, b, Question{Conversation: c, Text: strings.Repeat("7", leastCutBytes/8)}, fewTokens, nil)
		turn := lastTurn(thread)
		if c = thread.Conversation; turn.Status != history.Finished {
			t.Fatalf("got %+v", turn)
		}
		cuts, kv, longest = append(cuts, turn.Figures.Omitted), append(kv, result.PeakKVBytes), max(longest, result.PromptTokens)
	}
	if loaded := b.Status().Loaded; !loaded.Lossy || loaded.Sink != 4 || longest <= context || len(slices.Compact(cuts)) != 2 || len(slices.Compact(kv)) != 1 {
		t.Errorf("%+v read %d tokens, with the cuts %v and KV of %v", loaded, longest, cuts, kv)
	}
}

func TestAWindowLeavesOldTurnsOutRarely(t *testing.T) {
	for _, c := range []struct{ window, messageBytes, turns int }{{64, 1, 12000}, {4096, 2000, 5000}, {MaxWindow, 100_000, 400}} {
		var turns []Turn
		cuts, last, text := 0, 0, strings.Repeat("x", c.messageBytes)
		for len(turns) < c.turns {
			turns = append(turns, Turn{Role: history.User, Content: text})
			omitted := turnsPastWindow(turns, c.window)
			if kept := turns[omitted:]; len(kept) > 10_000 || textBytes(kept) > 4<<20 || kept[0].Role != history.User {
				t.Fatalf("%+v keeps %d turns", c, len(kept))
			}
			if omitted != last {
				cuts, last = cuts+1, omitted
			}
			turns = append(turns, Turn{Role: history.Assistant, Content: text, Figures: &Figures{Omitted: omitted}})
		}
		if cuts == 0 || cuts > c.turns/20 {
			t.Errorf("%+v was cut %d times", c, cuts)
		}
	}
}

func TestAWindowKeepsTheTextWithinTheBudget(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	options := fewTokens
	options.Load.Window, options.Load.Budget = 64, must(b.Fit(t.Context(), "olmoe")).LeastBudget+4<<20
	turns := []Turn{{Role: history.User, Content: strings.Repeat("7", 3<<20)}, {Role: history.Assistant, Content: "Yes"}, {Role: history.User, Content: "Hello"}}
	loaded := *must(b.Load(t.Context(), "olmoe", options.Load, nil))
	loaded.Window = MaxWindow // for which that much text would be kept
	a := &answer{Backend: b, options: options, conversation: withOlmoe, earlier: turns}
	if _, err := a.generateWith(t.Context(), &loaded, Observer{}); err != nil || a.omitted != 2 {
		t.Errorf("%d turns are left out: %v", a.omitted, err)
	}
}
