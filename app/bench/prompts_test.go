package bench

import (
	"context"
	"errors"
	"strings"
	"testing"
	"unicode"

	"sluice/app/backend"
)

func counting(tokens func(text string) int) prompter {
	return prompter{count: func(_ context.Context, request backend.Request) (total int, _ error) {
		for _, text := range request.Texts() {
			total += tokens(*text)
		}
		return total, nil
	}}
}

func TestDocumentsComeOutAtTheirLengthWithAnyTokenizer(t *testing.T) {
	for name, tokens := range map[string]func(string) int{
		"bytes":       func(text string) int { return len(text) },
		"words":       func(text string) int { return len(strings.Fields(text)) },
		"eight bytes": func(text string) int { return len(text) / 8 },
	} {
		p := counting(tokens)
		for _, length := range documentLengths {
			for variant := range tasks[document] {
				request := must(p.request(t.Context(), prompt{document, length, variant}))
				if got := must(p.count(t.Context(), request)); got > length || got < length*96/100 {
					t.Errorf("in %s, a document of %d tokens has %d", name, length, got)
				}
			}
		}
	}
}

func TestNoTextRepeatsItself(t *testing.T) {
	const passage = 128 // bytes
	for k := range tasks {
		text, seen := textOf(k), map[string]bool{}
		if strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII }) {
			t.Errorf("text %d could be cut within a character", k)
		}
		for i := range len(text) - passage {
			if seen[text[i:][:passage]] {
				t.Fatalf("text %d has %q twice", k, text[i:][:passage])
			}
			seen[text[i:][:passage]] = true
		}
	}
}

func TestAModelWithoutATemplateReadsPlainText(t *testing.T) {
	p := prompter{count: func(_ context.Context, request backend.Request) (int, error) {
		if len(request.Messages) > 0 {
			return 0, errors.New("the model has no chat template")
		}
		return len(request.Prompt), nil
	}}
	check(t, p.chooseForm(t.Context()))
	// The task alone is longer than this, and a few words of text still come with it.
	request := must(p.request(t.Context(), prompt{kind: prose, length: 8}))
	if !strings.HasPrefix(request.Prompt, "Keeping time") || len(request.Prompt) > 64 || !strings.Contains(p.form(), "plain text") {
		t.Errorf("the request is %+v, as %s", request, p.form())
	}
}
