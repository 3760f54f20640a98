package generate

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func TestBadToolsAndChoicesAreRefused(t *testing.T) {
	hello := []Message{{Role: "user", Content: "Hello"}}
	offering := func(tools ...Tool) Request { return Request{Messages: hello, Tools: tools} }
	calling := func(role string, arguments Object) Request {
		return Request{Messages: []Message{{Role: role, ToolCalls: []ToolCall{{Name: "f", Arguments: arguments}}}}}
	}
	deep := Object(`{"a":` + strings.Repeat("[", MaxJSONDepth) + strings.Repeat("]", MaxJSONDepth) + "}")
	for want, request := range map[string]Request{
		`"deep"`:            {Messages: hello, Thinking: "deep"},
		"raw prompt":        {Prompt: "a", Thinking: ThinkOff},
		`"a b"`:             offering(Tool{Name: "a b"}),
		"two tools":         offering(Tool{Name: "f"}, Tool{Name: "f"}),
		"513 tools":         offering(slices.Repeat([]Tool{{Name: "f"}}, MaxTools+1)...),
		"1048577 bytes":     offering(Tool{Name: "f", Description: strings.Repeat("a", MaxToolsBytes)}),
		"not a JSON object": offering(Tool{Name: "f", Parameters: "[]"}),
		"32 deep":           offering(Tool{Name: "f", Parameters: deep}),
		"duplicate":         offering(Tool{Name: "f", Parameters: `{"a": 1, "a": 2}`}),
		"closing brace":     calling("assistant", "{} {}"),
		"arguments of f":    calling("assistant", `{"a": `),
		"assistant's":       calling("user", "{}"),
		"limit is 4194304":  calling("assistant", Object(`{"a": "`+strings.Repeat("a", MaxTextBytes)+`"}`)),
	} {
		if err := request.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %s", err, want)
		}
	}
}

func TestAnObjectKeepsItsKeysAndNumbers(t *testing.T) {
	const written = `{"name":"f","arguments":{"z":1.0,"a":12345678901234567890}}`
	var call ToolCall
	if err := json.Unmarshal([]byte(written), &call); err != nil {
		t.Fatal(err)
	}
	if got, err := json.Marshal(call); string(got) != written {
		t.Errorf("got %s, %v", got, err)
	}
}
