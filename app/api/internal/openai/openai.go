// Package openai serves OpenAI's APIs: models, chat completions, completions and responses.
//
// Each handler turns its body into a [generate.Request], and follows the reply as a series of pieces. A stream sends them
// as they come, and a whole response is made of the same ones. Nothing is stored, so a request brings all of its conversation.
// An option at the top of a body is taken, known to be harmless, or refused by name. Unknown keys inside messages and
// tools are ignored, since clients send back whole objects that they were given.
package openai

import (
	"encoding/json/jsontext"
	"fmt"
	"net/http"

	"sluice/app/api/internal/exchange"
)

// Routes are the API's methods and paths.
var Routes = []exchange.Route{
	{Pattern: "GET /v1/models", Handle: listModels},
	{Pattern: "GET /v1/models/{model...}", Handle: showModel},
	{Pattern: "POST /v1/chat/completions", Handle: completeChat},
	{Pattern: "POST /v1/completions", Handle: completeText},
	{Pattern: "POST /v1/responses", Handle: createResponse},
	{Pattern: "POST /v1/responses/input_tokens", Handle: countInput},
}

type object = map[string]any

// Shape gives the body of an error.
func Shape(failure *exchange.Error) any { return object{"error": describeError(failure)} }

func describeError(failure *exchange.Error) object {
	kind, message := "invalid_request_error", failure.Message
	switch {
	case failure.Status >= http.StatusInternalServerError:
		kind = "server_error"
	case failure.Status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case failure.Status == http.StatusForbidden:
		kind = "permission_error"
	case failure.Full != nil: // agents look for these words, and then shorten the conversation
		message = fmt.Sprintf("This model's maximum context length is %d tokens under the present memory budget. %s", failure.Full.Limit, message)
	}
	return object{"type": kind, "message": message, "param": orNull(failure.Field), "code": orNull(failure.Code)}
}

func orNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// at names an element of a list in the body.
func at(field string, index int) string { return fmt.Sprintf("%s[%d]", field, index) }

// given says that a member is neither absent nor null.
func given(raw jsontext.Value) bool { return len(raw) > 0 && raw.Kind() != 'n' }
