package format

import (
	"strings"

	"sluice/engine/generate"
)

// glm is the format of GLM-4.5 and later:
//
//	<think>…</think>text<tool_call>weather<arg_key>city</arg_key><arg_value>Oslo</arg_value></tool_call>
var glm = tags{
	callOpens: []string{"<tool_call>"}, callClose: "</tool_call>", readCalls: readGLMCall, callRule: glmCallRule,
	inner: []string{"<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"},
}.family(family{signs: []string{"<arg_key>"}, ends: []string{"<|user|>", "<|observation|>"}})

func readGLMCall(p *Parser, body string) []generate.ToolCall {
	name, _, _ := strings.Cut(body, p.Token("<arg_key>"))
	var pairs [][2]string
	for rest := body[len(name):]; rest != ""; {
		var pair [2]string
		for i, tag := range []string{"arg_key>", "arg_value>"} {
			inside, opened := strings.CutPrefix(strings.TrimSpace(rest), p.Token("<"+tag))
			var closed bool
			if pair[i], rest, closed = strings.Cut(inside, p.Token("</"+tag)); !opened || !closed {
				return nil
			}
		}
		pairs = append(pairs, [2]string{strings.TrimSpace(pair[0]), pair[1]})
	}
	return p.typedCall(strings.TrimSpace(name), pairs)
}

func glmCallRule(g *grammar, tool Callable) string {
	return g.rule(text(tool.Name), g.bareArguments(tool, "", "</arg_value>", func(key, value string) string {
		return g.rule(`"\n"?`, g.marker("<arg_key>"), key, g.marker("</arg_key>"), `"\n"?`, g.marker("<arg_value>"), value)
	}))
}
