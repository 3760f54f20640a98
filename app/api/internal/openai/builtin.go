package openai

import (
	"cmp"
	"encoding/json/jsontext"
	"strings"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

// builtinItem is a past call of one of OpenAI's own tools, or its output. Sluice offers none of them, but a conversation
// may have begun on another server. Each type has at most one of the members for arguments.
type builtinItem struct {
	Type   string `json:"type"`
	ID     string `json:"id"`
	CallID string `json:"call_id"`
	Status string `json:"status"`

	Action    jsontext.Value `json:"action"`
	Operation jsontext.Value `json:"operation"`
	Queries   jsontext.Value `json:"queries"`
	Code      *string        `json:"code"`
	pastCall                 // of an MCP server's tool

	Output  jsontext.Value `json:"output"`
	Outputs jsontext.Value `json:"outputs"`
	Results jsontext.Value `json:"results"`
	Result  jsontext.Value `json:"result"`
	Error   jsontext.Value `json:"error"`
	Tools   []tool         `json:"tools"` // that a search found
}

// call names the call after its item's type, as shell for shell_call.
func (item *builtinItem) call(field string) (generate.Message, error) {
	past := item.pastCall
	past.Name = cmp.Or(past.Name, strings.TrimSuffix(item.Type, "_call"))
	switch {
	case given(item.Action):
		past.Arguments = item.Action
	case given(item.Operation):
		past.Arguments = item.Operation
	case given(item.Queries):
		past.Arguments = jsontext.Value(`{"queries":` + string(item.Queries) + `}`)
	case item.Code != nil:
		past.Arguments = jsontext.Value(oneArgument("code", *item.Code))
	}
	return past.message(field, item.callID())
}

// callID is empty for a search that the server ran, whose call and output are paired only by their order.
func (item *builtinItem) callID() string {
	if strings.HasPrefix(item.Type, "tool_search") {
		return item.CallID
	}
	return cmp.Or(item.CallID, item.ID)
}

// result has the item's text, or else its JSON, or else only how the call ended.
func (item *builtinItem) result() generate.Message {
	message := generate.Message{Role: "tool", Content: item.Status, ToolCallID: item.callID()}
	for _, raw := range []jsontext.Value{item.Output, item.Outputs, item.Results, item.Result, item.Error} {
		if given(raw) {
			message.Content = exchange.AsText(raw)
			break
		}
	}
	return message
}
