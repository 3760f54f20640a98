package exchange

import (
	"errors"
	"fmt"
	"net/http"

	"sluice/engine/generate"
)

// Error is a failed request, before an API gives it its shape.
type Error struct {
	Status  int
	Field   string // such as messages[2].content; "" if no field is at fault
	Code    string // such as model_not_found; may be ""
	Message string // with the field, the cause and the remedy
	Final   bool   // a client should not try again by itself

	Full *generate.FullError // if the prompt does not fit
}

func (e *Error) Error() string { return e.Message }

// Invalid refuses what a field holds. The text gives the cause and the remedy, and the field's name goes before it.
func Invalid(field, format string, args ...any) *Error {
	return &Error{Status: http.StatusBadRequest, Field: field, Message: field + ": " + fmt.Sprintf(format, args...)}
}

// Unsupported is [Invalid] for an option that is well-formed, and that Sluice cannot honour.
func Unsupported(field, format string, args ...any) *Error {
	refusal := Invalid(field, format, args...)
	refusal.Code = "unsupported_parameter"
	return refusal
}

// Missing refuses a request that lacks a field.
func Missing(field string) *Error {
	refusal := Invalid(field, "this field is required: add it")
	refusal.Code = "missing_required_parameter"
	return refusal
}

// asError takes any other failure to be the model's or the machine's, which a later try may not meet.
func asError(err error) *Error {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure
	}
	return &Error{Status: http.StatusServiceUnavailable, Code: "model_unavailable", Message: err.Error()}
}
