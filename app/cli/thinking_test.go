package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sluice/app/backend"
	"sluice/app/internal/clitest"
)

// withThinker adds a model, "thinker", whose template has tools and whose replies are all reasoning unless that is off.
func withThinker(t *testing.T) user {
	u, source := newUser(t), t.TempDir()
	u.check(os.CopyFS(source, os.DirFS(clitest.Tiny("granitemoe"))))
	template := "{{ '<tool_call>' + tools | tojson if tools }}{% for m in messages %}{{ m.content }}{% endfor %}" +
		"{{ '<think>' if enable_thinking is not false }}"
	u.check(os.WriteFile(filepath.Join(source, "chat_template.jinja"), []byte(template), 0o600))
	u.succeeds("", "import", source, "--name", "thinker")
	return u
}

func think(args ...string) []string {
	return append([]string{"run", "thinker", "--backend", "cpu", "--temperature", "0", "--max-tokens", "8", "--ignore-eos"}, args...)
}

func (u user) thinks(args ...string) (result backend.Result) {
	u.check(json.Unmarshal([]byte(u.succeeds("", think(append(args, "--json")...)...)), &result))
	return result
}

func TestReasoningGoesToStandardError(t *testing.T) {
	u := withThinker(t)
	on, off := u.thinks("Hello"), u.thinks("Hello", "--think", "off")
	if on.Reasoning == "" || on.Text != "" || off.Reasoning != "" || off.Text == "" || off.ToolCalls == nil {
		t.Fatalf("got %+v, and with thinking off %+v", on, off)
	}
	var aside strings.Builder
	command := u.command(think("Hello")...)
	command.Stderr = &aside
	if output, err := command.Output(); err != nil || len(output) > 0 || !strings.Contains(aside.String(), on.Reasoning) {
		t.Errorf("printed %q, and %q aside: %v", output, &aside, err)
	}
	u.fails(`"low": choose from on, off`, think("Hello", "--think", "low")...)
	u.fails(`"off"`, "run", "tiny", "--backend", "cpu", "--think", "off")
	u.fails(`"deep"`, think("--think", "deep")...)
	u.fails("raw", think("Hello", "--raw", "--think", "on")...)
}

func TestAChatKeepsItsThinkingChoice(t *testing.T) {
	u := withThinker(t)
	u.succeeds("Hello\n", think("--think", "off")...)
	if kept, reset := u.thinks("More", "--continue"), u.thinks("More", "--continue", "--think", "default"); kept.Text == "" || reset.Text != "" {
		t.Errorf("got %+v, and then %+v", kept, reset)
	}
}

func TestToolsComeFromAFile(t *testing.T) {
	u := withThinker(t)
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "tools.json")
		u.check(os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	tools := file("\ufeff" + `[{"type": "function", "function": {"name": "clock", "strict": true, "parameters": {"type": "object"}}}]`)
	if with, without := u.thinks("Hello", "--tools", tools), u.thinks("Hello"); with.PromptTokens < without.PromptTokens+40 {
		t.Errorf("the prompt has %d tokens with tools, and %d without", with.PromptTokens, without.PromptTokens)
	}
	u.fails("single prompt", think("--tools", tools)...)
	u.fails("no tool calls", "run", "tiny", "Hello", "--backend", "cpu", "--tools", tools)
	u.fails("name a JSON file", think("Hello", "--tools", tools+".absent")...)
	u.fails("give a JSON list", think("Hello", "--tools", file("{}"))...)
	u.fails("not a function", think("Hello", "--tools", file(`[{"name": "clock"}]`))...)
	u.fails("not a JSON object", think("Hello", "--tools", file(`[{"type": "function", "function": {"name": "f", "parameters": 1}}]`))...)
}
