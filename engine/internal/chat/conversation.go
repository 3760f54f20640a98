package chat

import (
	"cmp"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sluice/engine/generate"
	"sluice/engine/internal/chat/template"
)

var errNoTools = errors.New("the model's chat template has no tool calls that Sluice can read: leave the tools out, or choose another model")

// render returns the prompt of a valid request as marked text.
func (c *Codec) render(request *generate.Request) (string, error) {
	switch {
	case c.template == nil:
		return "", c.templateErr
	case len(request.Messages) == 0:
		return "", errors.New("the conversation is empty; send at least one message")
	case len(request.Tools) > 0 && !c.format.HasCalls():
		return "", generate.Blame("tools", errNoTools)
	}
	if err := cmp.Or(checkInput(request), generate.Blame("thinking", request.Thinking.CheckAmong(c.ThinkingChoices()))); err != nil {
		return "", err
	}
	messages, err := pairResults(request.Messages)
	if err != nil {
		return "", err
	}
	var begun generate.Message
	if last := len(messages) - 1; request.Continue {
		messages, begun = messages[:last], messages[last]
	}
	if !c.format.HasCalls() {
		messages = toolsAsText(messages)
	}
	conversation := template.Conversation{Tokens: c.named, Now: c.opened, Options: c.thinking[request.Thinking]}
	for _, message := range c.format.Arrange(messages) {
		conversation.Messages = append(conversation.Messages, c.protectMessage(message))
	}
	for _, tool := range request.Tools {
		tool.Description, tool.Parameters = c.protect(tool.Description), c.protectObject(tool.Parameters)
		conversation.Tools = append(conversation.Tools, tool)
	}
	text, err := c.template.Render(conversation)
	if err != nil {
		return "", templateError(err)
	}
	if begun.Content != "" {
		text += c.format.OpenText(text) + c.protect(begun.Content)
	}
	return text, nil
}

// toolsAsText suits a model that knows no tools: past calls join the assistant's text, and their results become the user's.
func toolsAsText(messages []generate.Message) (plain []generate.Message) {
	for i := 0; i < len(messages); {
		message := messages[i]
		if len(message.ToolCalls) > 0 {
			message.Content, message.ToolCalls = strings.TrimPrefix(message.Content+"\n\n"+callsAsText(message.ToolCalls), "\n\n"), nil
		}
		var parts []string
		for ; i < len(messages) && messages[i].Role == "tool"; i++ {
			parts = append(parts, "Tool result: "+messages[i].Content)
		}
		if parts == nil {
			plain, i = append(plain, message), i+1
			continue
		}
		if i < len(messages) && messages[i].Role == "user" { // roles may have to alternate
			parts, i = append(parts, messages[i].Content), i+1
		}
		plain = append(plain, generate.Message{Role: "user", Content: strings.Join(parts, "\n\n")})
	}
	return plain
}

// pairResults returns a copy of messages in which each call has an id, and each result that of its call. A result that
// names none answers the call at its own position.
func pairResults(messages []generate.Message) ([]generate.Message, error) {
	messages = slices.Clone(messages)
	var open []generate.ToolCall // of the last message that is no result
	var calls, results int
	for i := range messages {
		message := &messages[i]
		if message.Role != "tool" {
			message.ToolCalls = slices.Clone(message.ToolCalls)
			open, results = message.ToolCalls, 0
			for j := range open {
				calls++
				open[j].ID, open[j].Arguments = cmp.Or(open[j].ID, fmt.Sprintf("call%05d", calls)), cmp.Or(open[j].Arguments, "{}")
			}
			continue
		}
		if message.ToolCallID == "" && results < len(open) {
			message.ToolCallID = open[results].ID
		}
		if results++; !slices.ContainsFunc(open, func(call generate.ToolCall) bool { return call.ID == message.ToolCallID }) {
			return nil, fmt.Errorf("message %d is a tool's result with no call: put it after the assistant's message that has the call", i+1)
		}
	}
	return messages, nil
}

func (c *Codec) protect(text string) string { return c.added.protect(text, (*addedToken).isMarkup) }

// protectMessage marks a message's texts. Its calls must be its own copy.
func (c *Codec) protectMessage(m generate.Message) generate.Message {
	if m.Role == "assistant" {
		m.Content = c.added.protect(m.Content, func(token *addedToken) bool { return token.Special })
	} else {
		m.Content = c.protect(m.Content)
	}
	m.Role, m.Reasoning, m.ToolCallID = c.protect(m.Role), c.protect(m.Reasoning), c.protect(m.ToolCallID)
	for i, call := range m.ToolCalls {
		m.ToolCalls[i].ID, m.ToolCalls[i].Arguments = c.protect(call.ID), c.protectObject(call.Arguments)
	}
	if len(m.ToolCalls) > 0 && !c.template.Mentions("tool_calls") {
		m.Content, m.ToolCalls = m.Content+c.format.CallPrefix()+callsAsText(m.ToolCalls), nil
	}
	return m
}

// callsAsText writes calls as Python's json.dumps does, for a template that would leave them out.
func callsAsText(calls []generate.ToolCall) string {
	for i := range calls {
		calls[i].ID = ""
	}
	text, _ := json.Marshal(calls) // the request was validated
	spaced := jsontext.Value(text)
	_ = spaced.Format(jsontext.SpaceAfterColon(true), jsontext.SpaceAfterComma(true))
	return string(spaced)
}

// protectObject marks the keys and strings of a valid object, however they were escaped.
func (c *Codec) protectObject(object generate.Object) generate.Object {
	var marked strings.Builder
	decoder, encoder := jsontext.NewDecoder(strings.NewReader(string(object))), jsontext.NewEncoder(&marked)
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return generate.Object(marked.String())
		}
		if token.Kind() == '"' {
			within, read := decoder.StackIndex(decoder.StackDepth())
			if isKey := within == '{' && read%2 == 1; isKey && c.format.KeysAsTags() {
				tag := c.protect("<" + token.String() + ">")
				token = jsontext.String(tag[1 : len(tag)-1])
			} else {
				token = jsontext.String(c.protect(token.String()))
			}
		}
		_ = encoder.WriteToken(token) // it takes whatever the decoder gives
	}
}
