package openai

import (
	"cmp"
	"encoding/json/jsontext"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

// inputItem has the members of messages, reasoning, and the calls and outputs of the client's tools.
type inputItem struct {
	turn
	pastCall
	CallID  string  `json:"call_id"`
	Output  content `json:"output"`
	Summary content `json:"summary"`
	Tools   []tool  `json:"tools"`

	CurrentTime string `json:"current_time"`
}

// transcript makes a message of each item. [exchange.Call.Reply] joins an assistant's reasoning, text and calls again.
type transcript struct {
	body     *responseBody
	messages []generate.Message
	results  []generate.Message // that came inside their calls' items, and wait for the end of that run of calls
}

func (b *responseBody) fillMessages() error {
	t := transcript{body: b}
	if b.Instructions != "" {
		t.add(generate.Message{Role: "system", Content: b.Instructions})
	}
	if b.Input.Text != nil {
		t.add(generate.Message{Role: "user", Content: *b.Input.Text})
	}
	for i, raw := range b.Input.List {
		if err := t.read(at("input", i), raw); err != nil {
			return err
		}
	}
	if b.request.Messages = append(t.messages, t.results...); len(b.request.Messages) == 0 {
		return exchange.Invalid("input", "it has no messages: give a text, or at least one message")
	}
	return nil
}

// add leaves out a message with no role.
func (t *transcript) add(message generate.Message) {
	if message.Role == "" {
		return
	}
	if len(message.ToolCalls) == 0 {
		t.messages, t.results = append(t.messages, t.results...), nil
	}
	t.messages = append(t.messages, message)
}

// read looks at an item's type first, as one key has different forms in different types.
func (t *transcript) read(field string, raw jsontext.Value) error {
	var head struct {
		Type string `json:"type"`
		ID   string `json:"id"`
		Role string `json:"role"`
	}
	if err := exchange.DecodeField(field, raw, &head); err != nil {
		return err
	}
	if head.Type == "" && head.Role == "" && head.ID != "" {
		head.Type = "item_reference"
	}
	switch head.Type {
	case "", "message", "reasoning", "additional_tools", "function_call", "custom_tool_call", "function_call_output", "custom_tool_call_output",
		"current_time_reminder":
		var item inputItem
		if err := exchange.DecodeField(field, raw, &item); err != nil {
			return err
		}
		message, err := item.translate(field, head.Type, &t.body.tools)
		t.add(message)
		return err
	case "web_search_call", "file_search_call", "code_interpreter_call", "mcp_call":
		return t.readBuiltin(field, raw, true)
	case "shell_call", "local_shell_call", "apply_patch_call", "clock_call", "tool_search_call", "program":
		return t.readBuiltin(field, raw, false)
	case "shell_call_output", "local_shell_call_output", "apply_patch_call_output", "clock_call_output", "tool_search_output", "program_output":
		var item builtinItem
		err := exchange.DecodeField(field, raw, &item)
		t.add(item.result())
		return cmp.Or(err, t.body.tools.addFound(field+".tools", item.Tools))
	case "mcp_list_tools", "mcp_approval_request", "mcp_approval_response": // of a server that is no longer offered
		return nil
	case "configuration_update":
		return t.body.reconfigure(field, raw)
	case "item_reference":
		return exchange.Unsupported(field, nothingStored)
	}
	return exchange.Unsupported(field+".type",
		"Sluice cannot read a %.40q item: send only messages, reasoning, and calls with outputs that are text", head.Type)
}

func (t *transcript) readBuiltin(field string, raw jsontext.Value, hasResult bool) error {
	var item builtinItem
	if err := exchange.DecodeField(field, raw, &item); err != nil {
		return err
	}
	call, err := item.call(field)
	if t.add(call); hasResult {
		t.results = append(t.results, item.result())
	}
	return err
}

// translate gives a message with no role for an item that says nothing.
func (item *inputItem) translate(field, kind string, tools *toolbox) (generate.Message, error) {
	switch kind {
	case "function_call", "custom_tool_call":
		return item.pastCall.message(field, item.CallID)
	case "function_call_output", "custom_tool_call_output":
		if absent(item.Output) {
			return generate.Message{}, exchange.Missing(field + ".output")
		}
		text, err := textOf(field+".output", item.Output)
		if item.CallID == "" && item.Name != "" { // a tool that speaks unasked, as another agent does
			return generate.Message{Role: "user", Content: item.qualified() + ": " + text}, err
		}
		return generate.Message{Role: "tool", Content: text, ToolCallID: item.CallID}, err
	case "reasoning":
		text, textErr := textOf(field+".content", item.Content)
		summary, summaryErr := textOf(field+".summary", item.Summary)
		if err := cmp.Or(textErr, summaryErr); err != nil || text+summary == "" { // another server's may be only encrypted
			return generate.Message{}, err
		}
		return generate.Message{Role: "assistant", Reasoning: cmp.Or(text, summary)}, nil
	case "current_time_reminder":
		return generate.Message{Role: "system", Content: "The time is " + item.CurrentTime + "."}, nil
	case "additional_tools":
		return generate.Message{}, tools.add(field+".tools", item.Tools, generate.Tool{})
	}
	return item.turn.message(field)
}

func (p pastCall) message(field, id string) (generate.Message, error) {
	call, err := p.translate(field, id)
	return generate.Message{Role: "assistant", ToolCalls: []generate.ToolCall{call}}, err
}
