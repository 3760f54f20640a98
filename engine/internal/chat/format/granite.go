package format

import (
	"slices"

	"sluice/engine/generate"
)

const graniteCall = "<|tool_call|>"

// granite is the format of Granite 3. Version 3.1 often writes <tool_call> in place of the token:
//
//	<|tool_call|>[{"name": "weather", "arguments": {"city": "Oslo"}}]
var granite = tags{callOpens: []string{graniteCall, "<tool_call>"}, readCalls: readJSONCalls, callRule: jsonCallRule}.
	family(family{signs: []string{graniteCall}, callPrefix: graniteCall, arrange: arrangeGranite})

// arrangeGranite gives results the role that the model knows. The template prints any role as it is.
func arrangeGranite(messages []generate.Message) []generate.Message {
	messages = slices.Clone(messages)
	for i := range messages {
		if messages[i].Role == "tool" {
			messages[i].Role = "tool_response"
		}
	}
	return messages
}
