package format

import (
	"cmp"
	"strings"

	"sluice/engine/generate"
)

const gemmaQuote = `<|"|>`

// gemma is the format of Gemma 4. Arguments are like JSON, with bare keys and strings that have no escapes:
//
//	<|channel>thought\n…<channel|>text<|tool_call>call:weather{city:<|"|>Oslo<|"|>,days:[1,2]}<tool_call|>
var gemma = tags{
	thinkOpen: "<|channel>", thinkLabel: "thought", thinkClose: "<channel|>", thinksAnywhere: true,
	callOpens: []string{"<|tool_call>"}, callClose: "<tool_call|>", inner: []string{gemmaQuote},
	readCalls: readGemmaCall, callRule: gemmaCallRule,
}.family(family{signs: []string{"<|turn>"}, ends: []string{"<turn|>", "<|tool_response>"}, sortsKeys: true})

// readGemmaCall respells the arguments as JSON, and leaves it to JSON's rules to find them malformed.
func readGemmaCall(p *Parser, body string) []generate.ToolCall {
	body, isCall := strings.CutPrefix(body, "call:")
	name, _, _ := strings.Cut(body, "{")
	// Every second part is a string.
	parts := strings.Split(body[len(name):], p.Token(gemmaQuote))
	if !isCall || len(parts)%2 == 0 {
		return nil
	}
	var arguments strings.Builder
	for i, part := range parts {
		if i%2 == 1 {
			arguments.WriteString(quote(part))
			continue
		}
		for part != "" {
			end := strings.IndexAny(part, "{}[],:")
			if end < 0 {
				return nil
			}
			word := strings.TrimSpace(part[:end])
			if part[end] == ':' && word != "" && word[0] != '"' {
				word = quote(word)
			}
			arguments.WriteString(cmp.Or(pythonWords[word], word) + part[end:end+1])
			part = strings.TrimSpace(part[end+1:])
		}
	}
	return []generate.ToolCall{{Name: strings.TrimSpace(name), Arguments: generate.Object(arguments.String())}}
}
