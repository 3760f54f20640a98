package chat

import (
	"strings"
	"testing"

	"sluice/engine/generate"
)

func TestABegunReplyGoesOnAsText(t *testing.T) {
	eachFamily(t, func(t *testing.T, _ familyReferences, _ string, codec *Codec) {
		request := generate.Request{Continue: true, Messages: []generate.Message{
			{Role: "user", Content: "Name a colour."}, {Role: "assistant", Content: "It is"},
		}}
		prompt := encodeChat(t, codec, request)
		rest, err := codec.native.encode(nil, " blue", midText)
		check(t, err)
		if got := stream(codec, &request, prompt, rest).text(); !strings.HasSuffix(decode(codec, prompt), "It is") || got != " blue" {
			t.Errorf("%q goes on with %q", decode(codec, prompt), got)
		}
	})
}

func TestAModelWithoutToolsReadsPastCallsAsText(t *testing.T) {
	codec := readFolder(t, "bytelevel").with(folder{"chat_template.jinja": "{% for m in messages %}" +
		"{{ m.content if m.role == ['user', 'assistant'][loop.index0 % 2] else raise_exception('roles must alternate') }}|{% endfor %}"}).open(t)
	text, err := codec.render(&generate.Request{Messages: []generate.Message{
		{Role: "user", Content: "Weather?"},
		{Role: "assistant", ToolCalls: []generate.ToolCall{{Name: "sky", Arguments: `{"city":"Oslo"}`}, {Name: "wind"}}},
		{Role: "tool", Content: "grey"}, {Role: "tool", Content: "calm"}, {Role: "user", Content: "So?"},
	}})
	check(t, err)
	want := `Weather?|[{"name": "sky", "arguments": {"city": "Oslo"}}, {"name": "wind", "arguments": {}}]|` +
		"Tool result: grey\n\nTool result: calm\n\nSo?|"
	if removeMarks(text) != want {
		t.Errorf("got %q, want %q", text, want)
	}
}
