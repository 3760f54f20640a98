package format

import (
	"regexp"

	"sluice/engine/generate"
)

// qwenXML is the format of Qwen3.5 and later, and of the Coder models. Each tag and value has its own line:
//
//	<think>…</think>text<tool_call><function=weather><parameter=city>Oslo</parameter></function></tool_call>
var qwenXML = tags{callOpens: []string{"<tool_call>"}, callClose: "</tool_call>", readCalls: readXMLCall, callRule: xmlCallRule}.
	family(family{signs: []string{"<tool_call>", "<function="}, keysAsTags: true})

var (
	xmlFunction = regexp.MustCompile(`(?s)^<function=([^>\n]+)>\s*(.*)</function>$`)
	// A value may hold </parameter>, so that counts only before another parameter or the end.
	xmlParameter = regexp.MustCompile(`(?s)^<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>\s*(<parameter=|$)`)
)

func readXMLCall(p *Parser, body string) []generate.ToolCall {
	function := xmlFunction.FindStringSubmatch(literal(body))
	if function == nil {
		return nil
	}
	var pairs [][2]string
	for rest := function[2]; rest != ""; {
		parameter := xmlParameter.FindStringSubmatch(rest)
		if parameter == nil {
			return nil
		}
		pairs = append(pairs, [2]string{parameter[1], parameter[2]})
		rest = rest[len(parameter[0])-len(parameter[3]):]
	}
	return p.typedCall(function[1], pairs)
}

func xmlCallRule(g *grammar, tool Callable) string {
	arguments := g.bareArguments(tool, "\n", "</parameter>", func(key, value string) string {
		return g.rule(`"<parameter="`, key, `">\n"`, value, `"\n"`)
	})
	return g.rule(text("<function="+tool.Name+">\n"), arguments, `"</function>"`)
}
