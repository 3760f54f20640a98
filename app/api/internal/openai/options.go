package openai

import (
	"cmp"
	"math"
	"slices"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

const maxTopLogprobs = 20 // OpenAI's limit

// options are those of every request for a reply.
type options struct {
	Model  string `json:"model"`
	Stream bool   `json:"stream"`

	generate.Sampling
	LogitBias map[int32]float64       `json:"logit_bias"`
	Stop      exchange.TextOr[string] `json:"stop"`
	IgnoreEOS bool                    `json:"ignore_eos"`

	Others exchange.Others `json:",embed"`
}

// fill checks the ranges that are narrower at OpenAI than in the engine, which checks the rest.
func (o *options) fill(request *generate.Request) error {
	if o.Model == "" {
		return exchange.Missing("model")
	}
	request.Sampling, request.LogitBias, request.IgnoreEOS = o.Sampling, o.LogitBias, o.IgnoreEOS
	if o.TopK != nil && *o.TopK == -1 { // how other local servers say "all"
		request.TopK = new(0)
	}
	if request.Stop = o.Stop.List; o.Stop.Text != nil {
		request.Stop = []string{*o.Stop.Text}
	}
	request.Stop = slices.DeleteFunc(request.Stop, func(stop string) bool { return stop == "" })
	return cmp.Or(
		refuseOthers("", o.Others),
		within("temperature", o.Temperature, 0, 2),
		within("presence_penalty", o.PresencePenalty, -2, 2),
		within("frequency_penalty", o.FrequencyPenalty, -2, 2),
	)
}

func within[T int | float64](field string, value *T, least, most T) error {
	if value == nil || *value >= least && *value <= most {
		return nil
	}
	return exchange.Invalid(field, "%v is out of range: give a number from %v to %v", *value, least, most)
}

func limitTokens(field string, limit *int, request *generate.Request) error {
	if limit != nil {
		request.MaxTokens = *limit
	}
	return within(field, limit, 1, math.MaxInt32)
}

// templateOptions are how local servers let a client reach a chat template.
type templateOptions struct {
	EnableThinking  *bool           `json:"enable_thinking"`
	ReasoningEffort string          `json:"reasoning_effort"`
	Others          exchange.Others `json:",embed"`
}

var efforts = map[string]generate.Thinking{
	"": "", "none": generate.ThinkOff, "minimal": generate.ThinkLow, "low": generate.ThinkLow, "medium": generate.ThinkMedium,
	"high": generate.ThinkHigh, "xhigh": generate.ThinkHigh, "max": generate.ThinkHigh,
}

// think sets the request's thinking from the effort in an API's own field, unless the template's switch says otherwise.
func (t *templateOptions) think(field, effort string, request *generate.Request) error {
	if effort == "" {
		field, effort = "chat_template_kwargs.reasoning_effort", t.ReasoningEffort
	}
	thinking, known := efforts[effort]
	switch {
	case !known:
		return exchange.Invalid(field, "there is no effort %.40q: choose none, minimal, low, medium, high, xhigh or max", effort)
	case t.EnableThinking == nil:
	case !*t.EnableThinking:
		thinking = generate.ThinkOff
	case thinking == "", thinking == generate.ThinkOff:
		thinking = generate.ThinkOn
	}
	request.Thinking = thinking
	return exchange.RefuseOthers("chat_template_kwargs", t.Others)
}

// textFormat is a chat's response_format, which nests its schema, or a response's text.format, which does not.
type textFormat struct {
	Type       string          `json:"type"`
	Schema     generate.Object `json:"schema"`
	JSONSchema *struct {
		Schema generate.Object `json:"schema"`
	} `json:"json_schema"`
}

// hold enforces a schema whether or not it is called strict.
func (f *textFormat) hold(field string, request *generate.Request) error {
	const anyObject = `{"type":"object"}`
	switch {
	case f == nil, f.Type == "text":
	case f.Type != "json_object" && f.Type != "json_schema":
		return exchange.Invalid(field+".type", "there is no format %.40q: choose text, json_object or json_schema", f.Type)
	case f.JSONSchema != nil:
		request.Schema = mend(cmp.Or(f.JSONSchema.Schema, f.Schema, anyObject))
	case f.Type == "json_schema" && f.Schema == "":
		return exchange.Invalid(field, "it has no schema: add one, or choose the type json_object")
	default:
		request.Schema = mend(cmp.Or(f.Schema, anyObject))
	}
	return nil
}
