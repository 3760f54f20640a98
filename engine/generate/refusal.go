package generate

import "errors"

// FieldError refuses a request for what one of its fields holds.
type FieldError struct {
	Field   string `json:"field"` // a JSON key of [Request]
	Message string `json:"message"`

	cause error // lost between processes
}

func (e *FieldError) Error() string { return e.Message }
func (e *FieldError) Unwrap() error { return e.cause }

// Blame makes an error a [FieldError], unless it is nil or already has one.
func Blame(field string, err error) error {
	if _, blamed := errors.AsType[*FieldError](err); blamed || err == nil {
		return err
	}
	return &FieldError{Field: field, Message: err.Error(), cause: err}
}

// FullError refuses a prompt that does not fit the model's context or the budget.
type FullError struct {
	Tokens      int    `json:"tokens"`       // of the prompt; an estimate if its text had no room to be counted in
	Limit       int    `json:"limit"`        // the most that fit now
	LeastBudget int64  `json:"least_budget"` // that would hold it; 0 if the model's own context is too short
	Message     string `json:"message"`
}

func (e *FullError) Error() string { return e.Message }
