package history

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func contents(thread *Thread) string {
	var texts []string
	for _, turn := range thread.Turns {
		texts = append(texts, fmt.Sprintf("%s:%d/%d", turn.Content, slices.Index(turn.Siblings, turn.ID)+1, len(turn.Siblings)))
	}
	return strings.Join(texts, " ")
}

func TestBranchesRememberWhereTheyWereLeft(t *testing.T) {
	s := fresh(t)
	want := func(thread *Thread, text string) *Thread {
		t.Helper()
		if stored := must(s.Thread(t.Context(), thread.Conversation.ID)); contents(thread) != text || !reflect.DeepEqual(stored, thread) {
			t.Fatalf("got %q, and %q is stored, want %q", contents(thread), contents(stored), text)
		}
		return thread
	}
	c := s.start("a", "A").Conversation
	first := want(s.answer(Question{Conversation: c, Text: "b"}, "B"), "a:1/1 A:1/1 b:1/1 B:1/1")
	second := want(s.answer(Question{Conversation: c, Replace: last(first).ID}, "B2"), "a:1/1 A:1/1 b:1/1 B2:2/2")
	want(must(s.Choose(t.Context(), last(first).ID)), "a:1/1 A:1/1 b:1/1 B:1/2")
	want(s.answer(Question{Conversation: c, Text: "c"}, "C"), "a:1/1 A:1/1 b:1/1 B:1/2 c:1/1 C:1/1")
	want(s.answer(Question{Conversation: c, Replace: first.Turns[0].ID, Text: "x"}, "X"), "x:2/2 X:1/1")
	want(must(s.Choose(t.Context(), first.Turns[0].ID)), "a:1/2 A:1/1 b:1/1 B:1/2 c:1/1 C:1/1")
	want(s.answer(Question{Conversation: c, Replace: first.Turns[0].ID, Text: "y"}, "Y"), "y:3/3 Y:1/1")
	want(must(s.Choose(t.Context(), last(second).ID)), "a:1/3 A:1/1 b:1/1 B2:2/2")

	_, err := s.Ask(t.Context(), Question{Conversation: s.start("z", "Z").Conversation, Replace: last(first).ID})
	if !errors.Is(err, ErrNotFound) {
		t.Errorf("another conversation's message gave %v", err)
	}
}

func TestEveryFieldAndNULSurvive(t *testing.T) {
	const text = "before\x00after 東京"
	s := fresh(t)
	c := Conversation{Title: "T", Model: "m", System: text, Sampling: Sampling{Seed: new(int64(1<<63 - 1))}, MaxTokens: 9, Thinking: "low", DropOldest: true, Pinned: true}
	files := []Attachment{{Name: "a", Text: text, Bytes: 5, Tokens: new(3)}, {Name: "b"}}
	want := must(s.Ask(t.Context(), Question{Conversation: c, Text: text, Attachments: files}))
	reply := &want.Turns[1]
	reply.Content, reply.Reasoning, reply.Status, reply.Error, reply.Figures = text, text, Failed, text, &Figures{Omitted: 2, DecodeTPS: new(1.5)}
	check(s.Finish(t.Context(), *reply))

	copied := fresh(t)
	if _, _, err := copied.imports(s.exported("json")); err != nil {
		t.Fatal(err)
	}
	c.ID, c.Created, c.Updated = want.Conversation.ID, reply.Created, reply.Created
	for _, s := range []*tested{s, copied} {
		got := must(s.Thread(t.Context(), c.ID))
		if !reflect.DeepEqual(got, want) || !reflect.DeepEqual(got.Conversation, c) || !reflect.DeepEqual(got.Turns[0].Attachments, files) {
			t.Errorf("got %+v, want %+v", got, want)
		}
		if len(s.titles("after")) != 1 {
			t.Error("the text after a NUL is not found")
		}
	}
}

func TestAReplyIsInterruptedOnlyWhenItsWriterHasGone(t *testing.T) {
	writer := fresh(t)
	reader, asked := openIn(t, writer.folder), must(writer.Ask(t.Context(), Question{Text: "Hello"}))
	check(writer.Save(t.Context(), last(asked).ID, "so far", "hm"))
	for _, s := range []*tested{writer, reader} {
		if got := last(must(s.Thread(t.Context(), asked.Conversation.ID))); got.Status != Running || got.Content != "so far" {
			t.Errorf("got %+v", got)
		}
	}
	_, err := reader.Ask(t.Context(), Question{Conversation: asked.Conversation, Text: "More"})
	wantError(t, err, "still being written")

	writer.Close()
	if got := last(must(reader.Thread(t.Context(), asked.Conversation.ID))); got.Status != Interrupted || got.Reasoning != "hm" || len(reader.titles("far")) != 1 {
		t.Errorf("got %+v", got)
	}
	if locks := must(os.ReadDir(reader.lockFolder())); len(locks) != 1 {
		t.Errorf("the locks are %v", locks)
	}
}

func TestTitles(t *testing.T) {
	for text, want := range map[string]string{
		"  Why is\r\nthe sky\x00blue? ": "Why is the sky blue?",
		strings.Repeat("sluices ", 20):  strings.Repeat("sluices ", 6) + "sluices…",
		strings.Repeat("水", 100):        strings.Repeat("水", 60) + "…",
		"\n":                            "report.pdf",
	} {
		if got := titleOf(text, []Attachment{{Name: "report.pdf"}}); got != want {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}

func TestTheListHasPinnedThenNewest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := fresh(t)
		a, b := s.start("a", "yes").Conversation, s.start("b", "yes").Conversation
		s.start("c", "yes")
		time.Sleep(time.Second)
		s.answer(Question{Conversation: a, Text: "again"}, "yes")
		b.Title, b.Pinned = " Renamed\n", true
		check(s.Update(t.Context(), b))
		for _, query := range []string{"", "yes"} {
			if got := s.titles(query); !slices.Equal(got, []string{"Renamed", "a", "c"}) {
				t.Errorf("%q gave %q", query, got)
			}
			page, beyond := must(s.List(t.Context(), query, 1, 1)), must(s.List(t.Context(), query, 9, 1))
			if len(page) != 1 || page[0].ID != a.ID || beyond == nil || len(beyond) != 0 {
				t.Errorf("%q gave the pages %+v and %+v", query, page, beyond)
			}
		}
		if must(s.Newest(t.Context())) != a.ID {
			t.Error("a pin or a new title made a conversation the newest")
		}
		b.Title = " "
		wantError(t, s.Update(t.Context(), b), "title", "200")
	})
}

func TestADeleteCanBeUndoneAndThenErasesEverything(t *testing.T) {
	const secret = "xylophonic"
	for _, reopen := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := fresh(t)
			s.start("Kept", "Yes")
			long := strings.Repeat("padding ", 2000) + secret
			c := s.answer(Question{Text: secret, Attachments: []Attachment{{Name: secret, Text: long}}}, long).Conversation
			check(s.Delete(t.Context(), c.ID))
			if _, err := s.Thread(t.Context(), c.ID); err == nil || s.titles(secret) != nil || strings.Contains(s.exported("json"), secret) {
				t.Error("a deleted conversation is still there")
			}
			time.Sleep(UndoTime - time.Second)
			check(openIn(t, s.folder).Restore(t.Context(), c.ID))
			if time.Sleep(2 * UndoTime); len(s.titles(secret)) != 1 {
				t.Fatal("the conversation did not come back")
			}

			if check(s.Delete(t.Context(), c.ID)); reopen {
				s.Close()
				s = openIn(t, s.folder)
			}
			time.Sleep(2 * UndoTime)
			wantError(t, s.Restore(t.Context(), c.ID), "a minute")
			for _, suffix := range []string{"", "-wal"} {
				if bytes.Contains(must(os.ReadFile(s.path+suffix)), []byte(secret[3:])) {
					t.Errorf("history.db%s still has the text", suffix)
				}
			}
			s.execute(`INSERT INTO search (search) VALUES ('integrity-check')`)
			if s.start("Next", "Yes"); !slices.Equal(s.titles("yes"), []string{"Next", "Kept"}) {
				t.Errorf("the history has %q", s.titles(""))
			}
		})
	}
}
