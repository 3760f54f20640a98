package format

// qwenJSON is the format of Qwen3, Qwen3-Next and Granite 4:
//
//	<think>…</think>text<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>
var qwenJSON = tags{callOpens: []string{"<tool_call>"}, callClose: "</tool_call>", readCalls: readJSONCalls, callRule: jsonCallRule}.
	family(family{signs: []string{"<tool_call>"}})
