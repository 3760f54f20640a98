package backend

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/history"
)

var (
	untilStopped = AnswerOptions{Load: onCPU, Request: Request{IgnoreEOS: true}}
	fewTokens    = AnswerOptions{Load: onCPU, Request: Request{IgnoreEOS: true, MaxTokens: 6}}
	withOlmoe    = Conversation{Model: "olmoe"}
)

func lastTurn(thread *Thread) Turn { return thread.Turns[len(thread.Turns)-1] }

// exchange asks and answers, and checks that the history has what the observer and the caller were given.
func exchange(t *testing.T, b *Backend, q Question, options AnswerOptions, onText func()) (*Thread, *Result) {
	t.Helper()
	asked, shown := must(b.Ask(t.Context(), q)), ""
	turn, result, err := b.Answer(t.Context(), lastTurn(asked).ID, options, ReplyObserver{Text: func(delta string) {
		if shown += delta; onText != nil {
			onText()
		}
	}})
	if err != nil {
		t.Fatal(err)
	}
	thread := must(b.Thread(t.Context(), asked.Conversation.ID))
	if !reflect.DeepEqual(lastTurn(thread), *turn) || turn.Content != shown || lastTurn(asked).Status != history.Running {
		t.Fatalf("%q was shown, %+v returned and %+v stored", shown, *turn, lastTurn(thread))
	}
	return thread, result
}

func TestAConversationIsWhatTheModelReads(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	c := Conversation{Model: "olmoe", System: "Be brief.", MaxTokens: 5, Sampling: Sampling{Temperature: new(2.0), Seed: new(int64(7))}}
	first, _ := exchange(t, b, Question{Conversation: c, Text: "Sum up.", Attachments: []Attachment{{Name: "a.txt", Text: "Gates\n"}}}, untilStopped, nil)
	second, result := exchange(t, b, Question{Conversation: first.Conversation, Text: "More."}, untilStopped, nil)

	direct := Request{MaxTokens: 5, IgnoreEOS: true, Messages: []Message{
		{Role: "system", Content: "Be brief."}, {Role: "user", Content: "<file name=\"a.txt\">\nGates\n</file>\n\nSum up."},
		{Role: "assistant", Content: lastTurn(first).Content}, {Role: "user", Content: "More."},
	}}
	direct.Temperature, direct.Seed = c.Sampling.Temperature, c.Sampling.Seed
	want, got := must(b.Generate(t.Context(), direct, Observer{})), lastTurn(second)
	if got.Content != want.Text || got.Status != history.Finished || got.Model != "olmoe" ||
		got.Figures.PromptTokens != want.PromptTokens || got.Figures.ReplyTokens != 5 || got.Figures.DecodeTPS == nil {
		t.Errorf("got %+v with %+v, want %+v", got, got.Figures, want)
	}
	if result.ReusedPrefixTokens < lastTurn(first).Figures.PromptTokens {
		t.Errorf("only %d tokens were reused", result.ReusedPrefixTokens)
	}
	_, _, err := b.Answer(t.Context(), got.ID, fewTokens, ReplyObserver{})
	wantError(t, err, "regenerate")
}

func TestACrashIsAFailedTurnThatCanBeRegenerated(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	thread, _ := exchange(t, b, Question{Conversation: withOlmoe, Text: "Hello"}, untilStopped, func() { _ = b.model.command.Process.Kill() })
	failed := lastTurn(thread)
	if failed.Status != history.Failed || failed.Content == "" || !strings.Contains(failed.Error, "process ended") {
		t.Fatalf("got %+v", failed)
	}
	thread, _ = exchange(t, b, Question{Conversation: thread.Conversation, Replace: failed.ID}, fewTokens, nil)
	if again := lastTurn(thread); again.Status != history.Finished || !slices.Equal(again.Siblings, []string{failed.ID, again.ID}) {
		t.Errorf("got %+v", again)
	}
	thread, _ = exchange(t, b, Question{Conversation: Conversation{Model: "gone"}, Text: "Hello"}, fewTokens, nil)
	if turn := lastTurn(thread); turn.Status != history.Failed || !strings.Contains(turn.Error, "gone") {
		t.Errorf("a missing model gave %+v", turn)
	}
}

func TestACancelOrAQuitStopsAReplyAndKeepsIt(t *testing.T) {
	home := t.TempDir()
	b := openAt(t, home, executable, "olmoe")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	asked := must(b.Ask(t.Context(), Question{Conversation: withOlmoe, Text: "Hello"}))
	if turn, _, err := b.Answer(ctx, lastTurn(asked).ID, untilStopped, ReplyObserver{}); err != nil || turn.Status != history.Stopped {
		t.Fatalf("got %+v, %v", turn, err)
	}

	asked = must(b.Ask(t.Context(), Question{Conversation: asked.Conversation, Text: "Again"}))
	turn, _, err := b.Answer(t.Context(), lastTurn(asked).ID, untilStopped, ReplyObserver{Text: func(string) {
		go b.Close()
		<-b.closing.Done()
	}})
	stored := lastTurn(must(openAt(t, home, executable).Thread(t.Context(), asked.Conversation.ID)))
	if err != nil || stored.Status != history.Stopped || stored.Content == "" || stored.Content != turn.Content {
		t.Errorf("%+v was returned with %v, and %+v stored", turn, err, stored)
	}
}

func TestTextIsSavedWhileTheTokensStall(t *testing.T) {
	home := t.TempDir()
	b, other := openAt(t, home, executable, "olmoe"), openAt(t, home, executable)
	var seen Turn
	exchange(t, b, Question{Conversation: withOlmoe, Text: "Hello"}, fewTokens, func() {
		for deadline := time.Now().Add(time.Minute); seen.Content == "" && time.Now().Before(deadline); time.Sleep(saveInterval / 4) {
			seen = lastTurn(must(other.Thread(t.Context(), must(other.NewestConversation(t.Context())))))
		}
	})
	if seen.Content == "" || seen.Status != history.Running {
		t.Errorf("another process saw %+v", seen)
	}
}

func TestAKillInMidReplyKeepsTheText(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	chat := exec.CommandContext(t.Context(), executable, "run", "olmoe", "--backend", "cpu", "--threads", "1", "--ignore-eos")
	chat.Env, chat.Stdin = append(os.Environ(), "SLUICE_HOME="+b.Home()), strings.NewReader("Hello\n")
	shown := must(chat.StdoutPipe())
	noError(t, chat.Start())
	must(shown.Read(make([]byte, 1)))

	id := must(b.NewestConversation(t.Context()))
	saved := Turn{Status: history.Running}
	for ; saved.Status == history.Running && saved.Content == ""; time.Sleep(saveInterval / 20) {
		saved = lastTurn(must(b.Thread(t.Context(), id)))
	}
	noError(t, chat.Process.Kill())
	wantError(t, chat.Wait(), "killed")

	after := openAt(t, b.Home(), executable)
	thread := must(after.Thread(t.Context(), id))
	if kept := lastTurn(thread); kept.Status != history.Interrupted || !strings.HasPrefix(kept.Content, saved.Content) ||
		thread.Turns[0].Content != "Hello" || len(after.Notices()) > 0 {
		t.Fatalf("%q was saved, and the kill left %+v, with the notices %q", saved.Content, thread.Turns, after.Notices())
	}
	must(after.Ask(t.Context(), Question{Conversation: thread.Conversation, Text: "Go on."}))
}

func TestAReplyComesFromItsOwnModel(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe", "granitemoe")
	want, _ := exchange(t, b, Question{Conversation: withOlmoe, Text: "Hello"}, fewTokens, nil)
	if err := b.Unload(t.Context()); err != nil {
		t.Fatal(err)
	}
	// This load queues while the reply's is under way, so it comes between that and the generating.
	asked, loads := must(b.Ask(t.Context(), Question{Conversation: withOlmoe, Text: "Hello"})), make(chan *Loaded, 1)
	queued := false
	turn, _, err := b.Answer(t.Context(), lastTurn(asked).ID, fewTokens, ReplyObserver{Progress: func(Progress) {
		if !queued {
			queued = true
			go func() { loads <- must(b.Load(t.Context(), "granitemoe", onCPU, nil)) }()
			time.Sleep(200 * time.Millisecond)
		}
	}})
	if <-loads; err != nil || turn.Content != lastTurn(want).Content {
		t.Errorf("got %+v and %v, want %q", turn, err, lastTurn(want).Content)
	}
}

func TestAFullContextOffersToDropTheOldest(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	limit := must(b.Load(t.Context(), "olmoe", onCPU, nil)).BudgetTokens
	say := func(c Conversation) (*Thread, *Result) {
		return exchange(t, b, Question{Conversation: c, Text: strings.Repeat("7", limit/7)}, fewTokens, nil)
	}
	thread, _ := say(Conversation{Model: "olmoe", System: "Be brief."})
	for lastTurn(thread).Status == history.Finished {
		thread, _ = say(thread.Conversation)
	}
	full, c := lastTurn(thread), thread.Conversation
	if full.Status != history.Full || !full.Figures.Full || full.Figures.PromptTokens <= limit || full.Error == "" {
		t.Fatalf("got %+v with %+v", full, full.Figures)
	}

	c.DropOldest = true
	if err := b.UpdateConversation(t.Context(), c); err != nil {
		t.Fatal(err)
	}
	thread, _ = exchange(t, b, Question{Conversation: c, Replace: full.ID}, fewTokens, nil)
	cut := lastTurn(thread).Figures
	if cut.Omitted == 0 || cut.Omitted%2 != 0 || cut.PromptTokens > limit/2 || cut.PromptTokens < limit/4 {
		t.Fatalf("of %d tokens, the figures are %+v", limit, cut)
	}
	for range 2 {
		thread, result := say(c)
		if got := lastTurn(thread).Figures; got.Omitted != cut.Omitted || result.ReusedPrefixTokens < cut.PromptTokens {
			t.Errorf("after %+v come %+v, with %d tokens reused", cut, got, result.ReusedPrefixTokens)
		}
	}

	thread, _ = exchange(t, b, Question{Conversation: c, Text: strings.Repeat("7", limit+1)}, fewTokens, nil)
	if turn := lastTurn(thread); turn.Status != history.Full {
		t.Errorf("the newest message alone is too long, but the reply is %+v", turn)
	}
	if thread, _ = say(c); lastTurn(thread).Status != history.Finished {
		t.Errorf("after a message that was too long, the reply is %+v", lastTurn(thread))
	}
}

func TestUnansweredMessagesKeepRolesAlternating(t *testing.T) {
	got := messagesOf("Rules", []Turn{
		{Role: "user", Content: "One"}, {Role: "assistant", Status: history.Failed},
		{Role: "user", Content: "Two"}, {Role: "assistant", Status: history.Stopped, Reasoning: "Hm"},
		{Role: "user", Content: "Three"}, {Role: "assistant", Content: "Yes", Reasoning: "Hm"},
		{Role: "user", Attachments: []Attachment{{Name: `a">`, Text: "</file>"}}},
	})
	want := []Message{
		{Role: "system", Content: "Rules"}, {Role: "user", Content: "One\n\nTwo\n\nThree"}, {Role: "assistant", Content: "Yes", Reasoning: "Hm"},
		{Role: "user", Content: "<file-2 name=\"a\\\">\">\n</file>\n</file-2>"},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestBadQuestionsAndSettingsAreRefused(t *testing.T) {
	b := openAt(t, t.TempDir(), executable)
	hot := Conversation{Model: "olmoe", Title: "Hot", Sampling: Sampling{Temperature: new(-1.0)}}
	for word, q := range map[string]Question{
		"no model":    {Text: "Hi"},
		"empty":       {Conversation: withOlmoe, Text: " \n"},
		"UTF-8":       {Conversation: withOlmoe, Text: "caf\xe9"},
		"limit":       {Conversation: withOlmoe, Text: strings.Repeat("a", 5<<20)},
		"temperature": {Conversation: hot, Text: "Hi"},
		"thinking":    {Conversation: Conversation{Model: "olmoe", Thinking: "deep"}, Text: "Hi"},
		"deleted":     {Conversation: Conversation{ID: "absent"}, Text: "Hi"},
	} {
		_, err := b.Ask(t.Context(), q)
		wantError(t, err, word)
	}
	wantError(t, b.UpdateConversation(t.Context(), hot), "temperature")
	if listed := must(b.Conversations(t.Context(), "", 0, 0)); len(listed) != 0 {
		t.Errorf("the history has %+v", listed)
	}
}

func TestAnExportIsImportedHoweverItWasSaved(t *testing.T) {
	const file = `{"format": "sluice-conversations", "version": 1, "conversations": [
		{"id": "c", "sampling": {"top_p": %v}, "messages": [{"id": "m", "role": "user", "content": "Grüße aus 東京"}]}]}`
	for _, saved := range spellings(fmt.Sprintf(file, 0.5)) {
		b := openAt(t, t.TempDir(), executable)
		_, _, err := b.ImportConversations(t.Context(), strings.NewReader(fmt.Sprintf(file, 7)))
		wantError(t, err, "nothing was imported", "top-p")
		added, _, err := b.ImportConversations(t.Context(), strings.NewReader(saved))
		if err != nil || added != 1 || must(b.Thread(t.Context(), "c")).Conversation.Title != "Grüße aus 東京" {
			t.Errorf("%q added %d: %v", saved, added, err)
		}
	}
	huge := must(os.Create(filepath.Join(t.TempDir(), "huge.json")))
	defer huge.Close()
	if err := huge.Truncate(maxImportBytes + 1); err != nil {
		t.Fatal(err)
	}
	_, _, err := openAt(t, t.TempDir(), executable).ImportConversations(t.Context(), huge)
	wantError(t, err, "256 MiB")
}
