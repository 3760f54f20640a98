package openai

import (
	"cmp"
	"encoding/json/jsontext"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

type content = exchange.TextOr[part]

type part struct {
	Type    string  `json:"type"`
	Text    *string `json:"text"`
	Refusal *string `json:"refusal"`
}

func absent(c content) bool { return c.Text == nil && c.List == nil }

// textOf refuses images, audio and files, so that no request can name a path or an address.
func textOf(field string, c content) (string, error) {
	if c.Text != nil {
		return *c.Text, nil
	}
	texts := make([]string, len(c.List))
	for i, sent := range c.List {
		key, text := "text", sent.Text
		switch sent.Type {
		case "", "text", "input_text", "output_text", "reasoning_text", "summary_text":
		case "refusal":
			key, text = "refusal", sent.Refusal
		default:
			return "", exchange.Unsupported(at(field, i)+".type", "%s: leave out the %.40q part, or send its text", onlyText, sent.Type)
		}
		if text == nil {
			return "", exchange.Missing(at(field, i) + "." + key)
		}
		texts[i] = *text
	}
	return exchange.Paragraphs(texts), nil
}

var roles = map[string]string{
	"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool", "function": "tool",
}

// turn is what a chat's message and a response's input message share.
type turn struct {
	Role    string  `json:"role"`
	Content content `json:"content"`
}

func (t turn) message(field string) (generate.Message, error) {
	message := generate.Message{Role: roles[t.Role]}
	switch {
	case t.Role == "":
		return message, exchange.Missing(field + ".role")
	case message.Role == "":
		return message, exchange.Invalid(field+".role", "there is no role %.40q: choose system, developer, user, assistant or tool", t.Role)
	case absent(t.Content) && (message.Role == "user" || message.Role == "system"):
		return message, exchange.Missing(field + ".content")
	}
	var err error
	message.Content, err = textOf(field+".content", t.Content)
	return message, err
}

type chatMessage struct {
	turn
	Name       string `json:"name"`
	ToolCallID string `json:"tool_call_id"`

	Refusal          string         `json:"refusal"`
	ReasoningContent string         `json:"reasoning_content"`
	Reasoning        jsontext.Value `json:"reasoning"` // of use only if it is a string
	Audio            *struct{}      `json:"audio"`
	FunctionCall     *pastCall      `json:"function_call"`
	ToolCalls        []struct {
		ID string `json:"id"`
		nested[pastCall]
	} `json:"tool_calls"`
}

func (m *chatMessage) translate(field string) (generate.Message, error) {
	message, err := m.message(field)
	switch {
	case err != nil:
		return message, err
	case m.Audio != nil:
		return message, exchange.Unsupported(field+".audio", "%s: send the transcript as the content", onlyText)
	case message.Role == "assistant":
		var reasoning string
		_ = exchange.DecodeField(field, m.Reasoning, &reasoning)
		message.Content = exchange.Paragraphs([]string{message.Content, m.Refusal})
		message.Reasoning = cmp.Or(m.ReasoningContent, reasoning)
	case message.Role == "tool":
		message.ToolCallID = m.ToolCallID
	case m.Name != "": // templates have no place for a speaker; an assistant's is left out, or the model would copy the habit
		message.Content = m.Name + ": " + message.Content
	}
	message.ToolCalls, err = m.calls(field)
	return message, err
}

func (m *chatMessage) calls(field string) (calls []generate.ToolCall, err error) {
	if m.FunctionCall != nil && len(m.ToolCalls) == 0 {
		call, err := m.FunctionCall.translate(field+".function_call", "")
		return []generate.ToolCall{call}, err
	}
	for i, sent := range m.ToolCalls {
		place, past := sent.members(at(field+".tool_calls", i), pastCall{})
		call, err := past.translate(place, sent.ID)
		if err != nil {
			return nil, err
		}
		calls = append(calls, call)
	}
	return calls, nil
}
