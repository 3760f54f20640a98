package history

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

func withExample(t *testing.T) (*tested, string) {
	s, example := fresh(t), string(must(os.ReadFile("testdata/version1.json")))
	if _, _, err := s.imports(example); err != nil {
		t.Fatal(err)
	}
	return s, example
}

func TestMarkdownHasTheChosenBranch(t *testing.T) {
	s, _ := withExample(t)
	want := strings.ReplaceAll(`# Gates \& \<weirs>

`+time.UnixMilli(1790000000000).Format("2006-01-02 15:04")+`

## System

Be brief.

## You

Attached: timetable.md

~~~~
~~~
06:00
~~~
~~~~

When does the café open?

## granite

> **Reasoning**
>
> Six is early.
> Say dawn.

At dawn.

## You

In code?

## granite

~~~go
open(
~~~

*(failed: the model's process ended)*
`, "~", "`")
	if got := s.exported("markdown", "gates"); got != want {
		t.Errorf("got\n%s", got)
	}
	if got := s.exported("markdown"); !strings.HasPrefix(got, want+"\n---\n\n# Hello\n") {
		t.Errorf("got\n%s", got)
	}
	var out strings.Builder
	wantError(t, s.Export(t.Context(), nil, "pdf", &out), "markdown or json")
	if err := s.Export(t.Context(), []string{"gates", "absent"}, "json", &out); !errors.Is(err, ErrNotFound) || out.Len() > 0 {
		t.Errorf("got %v after %q", err, &out)
	}
}

func TestAnImportAddsOnlyWhatIsMissing(t *testing.T) {
	s, example := withExample(t)
	want := func(file string, added, skipped int, id, thread string) {
		t.Helper()
		a, k, err := s.imports(file)
		if got := contents(must(s.Thread(t.Context(), id))); a != added || k != skipped || err != nil || got != thread {
			t.Errorf("%d were added and %d skipped, with %v, which left %q", a, k, err, got)
		}
	}
	hello := Conversation{ID: "hello", Title: "Mine"}
	check(s.Update(t.Context(), hello))
	s.answer(Question{Conversation: hello, Replace: "q3", Text: "here"}, "Here")
	before := s.exported("json")
	want(example, 0, 2, "hello", "here:2/2 Here:1/1")
	want(strings.ReplaceAll(before, "Here", "Changed"), 0, 2, "hello", "here:2/2 Here:1/1")
	if s.exported("json") != before {
		t.Error("an import changed the history")
	}

	elsewhere, _ := withExample(t)
	elsewhere.answer(Question{Conversation: hello, Replace: "q3", Text: "there"}, "There")
	must(elsewhere.Ask(t.Context(), Question{Conversation: hello, Text: "running"}))
	want(elsewhere.exported("json"), 1, 1, "hello", "here:2/3 Here:1/1")
	merged := must(s.Choose(t.Context(), must(s.List(t.Context(), "running", 0, 1))[0].MessageID))
	if merged.Conversation.Title != "Mine" || last(merged).Status != Interrupted {
		t.Errorf("got %+v", merged)
	}

	check(s.Delete(t.Context(), "hello"))
	want(example, 1, 1, "hello", contents(merged))
	if added, _, err := s.imports(fresh(t).exported("json")); added != 0 || err != nil {
		t.Errorf("an empty export added %d: %v", added, err)
	}
}

func TestAnUnsoundFileImportsNothing(t *testing.T) {
	s, example := withExample(t)
	before := s.exported("json")
	after := func(messages string) string {
		return fmt.Sprintf(`{"format": "sluice-conversations", "version": 1, "conversations": [{"id": "sound"}, {"id": "c", "messages": [%s]}]}`, messages)
	}
	for _, c := range [][2]string{
		{"exported as JSON", ""},
		{"exported as JSON", "# Markdown"},
		{"exported as JSON", `[{"title": "Another program's"}]`},
		{"exported as JSON", `{"conversations": []}`},
		{"exported as JSON", example[:len(example)/2]},
		{"exported as JSON", after(`{"id": "a", "role": "user", "content": 7}`)},
		{"update Sluice", `{"conversations": {"other": "shape"}, "format": "sluice-conversations", "version": 2}`},
		{"no id", strings.Replace(after(""), `"c"`, `""`, 1)},
		{"role", after(`{"id": "a", "role": "tool"}`)},
		{"status", after(`{"id": "a", "role": "user", "status": "running"}`)},
		{"twice", after(`{"id": "a", "role": "user"}, {"id": "a", "role": "user"}`)},
		{"missing", after(`{"id": "a", "role": "user", "parent": "b"}`)},
		{"follows no", after(`{"id": "a", "role": "assistant"}`)},
		{"cycle", after(`{"id": "a", "role": "user", "parent": "a"}`)},
		{"cycle", after(`{"id": "a", "role": "user", "parent": "b"}, {"id": "b", "role": "assistant", "parent": "a"}`)},
		{"two conversations", after(`{"id": "q1", "role": "user"}`)},
	} {
		_, _, err := s.imports(c[1])
		if wantError(t, err, c[0]); s.exported("json") != before {
			t.Fatalf("%s changed the history", c[1])
		}
	}
	childFirst := after(`{"id": "b", "role": "assistant", "parent": "a", "content": "B"}, {"id": "a", "role": "user", "content": "a"}`)
	if _, _, err := s.imports(childFirst); err != nil || contents(must(s.Thread(t.Context(), "c"))) != "a:1/1 B:1/1" {
		t.Errorf("a child before its parent gave %v", err)
	}
}
