// Package anthropic serves Anthropic's Messages and Models APIs.
//
// An option that would change the reply is honoured or refused by name. Unknown keys inside messages and tools are
// ignored, because clients send back whole objects from other servers' responses.
package anthropic

import (
	"sluice/app/api/internal/exchange"
)

// Routes are the API's methods and paths.
var Routes = []exchange.Route{
	{Pattern: "POST /v1/messages", Handle: createMessage},
	{Pattern: "POST /v1/messages/count_tokens", Handle: countTokens},
	{Pattern: "GET /v1/models", Handle: listModels},
	{Pattern: "GET /v1/models/{model...}", Handle: getModel},
}

// object is a JSON object of a response.
type object = map[string]any

func createMessage(call *exchange.Call) error {
	body, request, err := readRequest(call)
	switch {
	case err != nil:
		return err
	case body.MaxTokens == nil:
		return exchange.Missing("max_tokens")
	case *body.MaxTokens < 0:
		return exchange.Invalid("max_tokens", "it is %d: give a positive number, or 0 to cache the prompt only", *body.MaxTokens)
	}
	request.MaxTokens = max(1, *body.MaxTokens) // to the engine, 0 is no limit
	reply := newReply(call, body)
	result, err := call.Reply(body.Model, request, reply.observer())
	if err == nil {
		reply.finish(result)
	}
	return err
}

func countTokens(call *exchange.Call) error {
	body, request, err := readRequest(call)
	if err != nil {
		return err
	}
	tokens, err := call.Count(body.Model, request)
	if err == nil {
		call.JSON(object{"input_tokens": tokens})
	}
	return err
}
