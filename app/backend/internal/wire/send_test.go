package wire

import (
	"bufio"
	"bytes"
	"reflect"
	"strings"
	"testing"

	"sluice/engine/generate"
)

func TestCommandsArriveWholeAndTheirTextsUnescaped(t *testing.T) {
	const long = 1 << 20
	escaped, object := strings.Repeat("\x01", long), generate.Object(`{"b": 1,  "a": "`+strings.Repeat("<", long)+`"}`)
	commands := func() []Command {
		return []Command{
			{Generate: &generate.Request{
				Messages: []generate.Message{
					{Role: "system"}, {Role: "user", Content: escaped}, {Role: "tool", ToolCallID: escaped},
					{Role: "assistant", Reasoning: escaped, ToolCalls: []generate.ToolCall{{Name: "a", Arguments: object}}},
				},
				Tools: []generate.Tool{{Name: "a", Description: escaped, Parameters: object}}, Thinking: generate.ThinkLow,
				Sampling: generate.Sampling{Temperature: new(0.0)},
			}},
			{Cancel: true},
			{Count: &Count{Name: "model", Request: generate.Request{Prompt: "東京\n{\"Cancel\": true}\n"}}},
		}
	}
	var pipe bytes.Buffer
	sent := commands()
	for _, command := range sent {
		if err := Send(&pipe, command); err != nil {
			t.Fatal(err)
		}
	}
	if pipe.Len() > 6*long+1000 || !reflect.DeepEqual(sent, commands()) {
		t.Errorf("sending took %d bytes, or changed its commands", pipe.Len())
	}
	r := bufio.NewReader(&pipe)
	for i, want := range sent {
		if got, err := Receive(r); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("command %d arrived changed: %v", i, err)
		}
	}
}
