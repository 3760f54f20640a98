package template

import (
	"encoding/json"
	"encoding/json/jsontext"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"

	"sluice/engine/generate"
)

// Conversation is what a template is given. Its JSON objects must be valid.
type Conversation struct {
	Messages []generate.Message
	Tools    []generate.Tool
	Options  map[string]any    // enable_thinking and the like
	Tokens   map[string]string // bos_token and the like
	Now      time.Time         // what strftime_now tells
}

// variables returns the conversation in the shapes that transformers documents.
func (c Conversation) variables() map[string]jinja.Value {
	values := map[string]jinja.Value{
		"messages":              listOf(c.Messages, messageValue),
		"tools":                 jinja.None(),
		"documents":             jinja.None(),
		"add_generation_prompt": jinja.NewBool(true),
		"strftime_now": function(func(called call) (jinja.Value, error) {
			return jinja.NewString(strftime(c.Now, asText(called.argument(0, "format")))), nil
		}),
	}
	if len(c.Tools) > 0 {
		values["tools"] = listOf(c.Tools, toolValue)
	}
	for name, text := range c.Tokens {
		values[name] = jinja.NewString(text)
	}
	for name, option := range c.Options {
		values[name] = jinja.FromGoValue(option)
	}
	return values
}

func messageValue(message generate.Message) jinja.Value {
	value := dictOf("role", message.Role, "content", message.Content)
	if message.Reasoning != "" {
		value.AsDict().Set("reasoning_content", jinja.NewString(message.Reasoning))
		value.AsDict().Set("thinking", jinja.NewString(message.Reasoning)) // gpt-oss's name for it
	}
	if len(message.ToolCalls) > 0 {
		value.AsDict().Set("tool_calls", listOf(message.ToolCalls, callValue))
	}
	if message.ToolCallID != "" {
		value.AsDict().Set("tool_call_id", jinja.NewString(message.ToolCallID))
	}
	return value
}

func callValue(call generate.ToolCall) jinja.Value {
	value, function := dictOf("id", call.ID, "type", "function"), dictOf("name", call.Name)
	function.AsDict().Set("arguments", objectValue(call.Arguments))
	value.AsDict().Set("function", function)
	return value
}

func toolValue(tool generate.Tool) jinja.Value {
	value, function := dictOf("type", "function"), dictOf("name", tool.Name, "description", tool.Description)
	if tool.Parameters != "" {
		function.AsDict().Set("parameters", objectValue(tool.Parameters))
	}
	value.AsDict().Set("function", function)
	return value
}

func dictOf(keysAndTexts ...string) jinja.Value {
	value := jinja.NewDict()
	for i := 0; i < len(keysAndTexts); i += 2 {
		value.AsDict().Set(keysAndTexts[i], jinja.NewString(keysAndTexts[i+1]))
	}
	return value
}

func listOf[T any](items []T, convert func(T) jinja.Value) jinja.Value {
	values := make([]jinja.Value, len(items))
	for i, item := range items {
		values[i] = convert(item)
	}
	return jinja.NewList(values)
}

func objectValue(object generate.Object) jinja.Value {
	return readValue(jsontext.NewDecoder(strings.NewReader(string(object))))
}

// readValue keeps the order of keys, which Go's maps would lose. It panics on invalid JSON.
func readValue(decoder *jsontext.Decoder) jinja.Value {
	next := func() jsontext.Token {
		token, err := decoder.ReadToken()
		if err != nil {
			panic(err)
		}
		return token
	}
	switch token := next(); token.Kind() {
	case '{':
		value := jinja.NewDict()
		for decoder.PeekKind() != '}' {
			key := next().String()
			value.AsDict().Set(key, readValue(decoder))
		}
		next()
		return value
	case '[':
		value := jinja.NewList(nil)
		for decoder.PeekKind() != ']' {
			value.AsList().Append(readValue(decoder))
		}
		next()
		return value
	case '"':
		return jinja.NewString(token.String())
	case '0':
		return jinja.FromGoValue(json.Number(token.String()))
	case 'n':
		return jinja.None()
	default:
		return jinja.NewBool(token.Bool())
	}
}
