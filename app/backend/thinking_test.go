package backend

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"sluice/app/internal/clitest"
	"sluice/engine/generate"
	"sluice/history"
)

func TestAConversationKeepsItsThinkingChoice(t *testing.T) {
	source := t.TempDir()
	noError(t, os.CopyFS(source, os.DirFS(clitest.Tiny("olmoe"))))
	template := "{% for m in messages %}{{ m.role }}: {{ m.reasoning_content }}{{ m.content }}\n{% endfor %}" +
		"assistant: {{ '<think>' if enable_thinking }}"
	noError(t, os.WriteFile(filepath.Join(source, "chat_template.jinja"), []byte(template), 0o600))
	b := openAt(t, t.TempDir(), executable, "llama")
	must(b.Import(t.Context(), ImportRequest{Source: source, Name: "thinker"}, nil))
	checkChoices := func() {
		for name, want := range map[string][]generate.Thinking{"thinker": {"on", "off"}, "llama": {}} {
			if got := must(b.ThinkingChoices(t.Context(), name)); !slices.Equal(got, want) {
				t.Errorf("%s allows %q", name, got)
			}
		}
	}
	checkChoices()

	thread, result := exchange(t, b, Question{Conversation: Conversation{Model: "thinker", Thinking: "on"}, Text: "Hello"}, fewTokens, nil)
	if turn := lastTurn(thread); turn.Content != "" || turn.Reasoning == "" || turn.Reasoning != result.Reasoning || result.Text != "" {
		t.Errorf("%+v became %+v", result, turn)
	}
	checkChoices()

	c := thread.Conversation
	c.Model = "llama"
	thread, _ = exchange(t, b, Question{Conversation: c, Text: "Again"}, fewTokens, nil)
	if turn := lastTurn(thread); turn.Status != history.Finished || turn.Content == "" || thread.Conversation.Thinking != "on" {
		t.Errorf("a model without the choice gave %+v in %+v", turn, thread.Conversation)
	}
	request := hello
	request.Thinking = generate.ThinkOn
	_, err := b.Generate(t.Context(), request, Observer{})
	wantError(t, err, `"on"`)
}
