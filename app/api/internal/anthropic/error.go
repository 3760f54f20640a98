package anthropic

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"sluice/app/api/internal/exchange"
)

var errorTypes = map[int]string{
	http.StatusUnauthorized:          "authentication_error",
	http.StatusForbidden:             "permission_error",
	http.StatusNotFound:              "not_found_error",
	http.StatusRequestTimeout:        "timeout_error",
	http.StatusRequestEntityTooLarge: "request_too_large",
	http.StatusTooManyRequests:       "rate_limit_error",
	http.StatusServiceUnavailable:    "overloaded_error",
	http.StatusGatewayTimeout:        "timeout_error",
}

// dotted turns messages[2].content into messages.2.content.
var dotted = strings.NewReplacer("[", ".", "]", "")

// Shape gives the body of an error, which is also the data of an error event.
func Shape(failure *exchange.Error) any {
	detail := object{"type": errorType(failure), "message": failure.Message}
	if rest, named := strings.CutPrefix(failure.Message, failure.Field); named {
		detail["message"] = dotted.Replace(failure.Field) + rest
	}
	if full := failure.Full; full != nil { // agents shorten their history when they see these words
		detail["message"] = fmt.Sprintf("prompt is too long: %d tokens > %d maximum under the present memory budget (%s)",
			full.Tokens, full.Limit, detail["message"])
	}
	if failure.Field == "thread" { // this code asks a client to send the whole conversation instead
		detail["details"] = object{"error_code": "thread_unsupported_request"}
	}
	return object{"type": "error", "error": detail, "request_id": nil}
}

func errorType(failure *exchange.Error) string {
	switch {
	case failure.Code == "model_unavailable": // a failure, not a crowd
		return "api_error"
	case failure.Status >= http.StatusInternalServerError:
		return cmp.Or(errorTypes[failure.Status], "api_error")
	}
	return cmp.Or(errorTypes[failure.Status], "invalid_request_error")
}

// notAmong refuses a field's value, or its absence, and lists what it may be.
func notAmong(field, value, choices string) error {
	if value == "" {
		return exchange.Missing(field)
	}
	return exchange.Unsupported(field, "%.60q is not supported here: use %s", value, choices)
}

// at names an item of a list.
func at(field string, index int) string { return fmt.Sprint(field, ".", index) }
