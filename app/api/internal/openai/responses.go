package openai

import (
	"cmp"
	"encoding/json/jsontext"
	"slices"
	"time"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

// responseBody keeps raw what the response repeats.
type responseBody struct {
	options
	Instructions    string                          `json:"instructions"`
	Input           exchange.TextOr[jsontext.Value] `json:"input"`
	MaxOutputTokens *int                            `json:"max_output_tokens"`
	Include         []string                        `json:"include"`
	TopLogprobs     int                             `json:"top_logprobs"`
	Metadata        jsontext.Value                  `json:"metadata"`
	Template        templateOptions                 `json:"chat_template_kwargs"`

	Tools             jsontext.Value `json:"tools"`
	ToolChoice        jsontext.Value `json:"tool_choice"`
	ParallelToolCalls *bool          `json:"parallel_tool_calls"`

	Text struct {
		Format jsontext.Value  `json:"format"`
		Others exchange.Others `json:",embed"`
	} `json:"text"`
	Reasoning struct {
		Effort string          `json:"effort"`
		Others exchange.Others `json:",embed"`
	} `json:"reasoning"`
	PromptCacheOptions struct {
		Prewarm bool `json:"prewarm"`
	} `json:"prompt_cache_options"`

	request generate.Request
	tools   toolbox
}

func createResponse(call *exchange.Call) error {
	body, err := readResponseBody(call)
	if err != nil {
		return err
	}
	out := &output{call: call, stream: body.Stream, settings: body.settings()}
	if body.Stream {
		call.Stream(exchange.Stream{KeepAlive: out.keepAlive, Failure: out.fail})
	}
	whole, used, err := follow(call, body.Model, body.request, &body.tools, true, out.add)
	if err == nil {
		out.finish(whole.finish, used)
	}
	return err
}

func countInput(call *exchange.Call) error {
	body, err := readResponseBody(call)
	if err != nil {
		return err
	}
	tokens, err := call.Count(body.Model, body.request)
	if err == nil {
		call.JSON(object{"object": "response.input_tokens", "input_tokens": tokens})
	}
	return err
}

func readResponseBody(call *exchange.Call) (*responseBody, error) {
	b := &responseBody{}
	if err := call.Decode(b); err != nil {
		return nil, err
	}
	if b.PromptCacheOptions.Prewarm {
		return nil, exchange.Unsupported("prompt_cache_options.prewarm", "every request has a reply: leave it out, and ask for one token")
	}
	call.Fields = map[string]string{
		"messages": "input", "schema": "text.format", "thinking": "reasoning.effort", "max_tokens": "max_output_tokens",
	}
	request := &b.request
	request.TopLogprobs, request.Logprobs = b.TopLogprobs, b.TopLogprobs > 0 || slices.Contains(b.Include, "message.output_text.logprobs")
	var tools []tool
	var format *textFormat
	if err := cmp.Or(decodeGiven("tools", b.Tools, &tools), decodeGiven("text.format", b.Text.Format, &format)); err != nil {
		return nil, err
	}
	err := cmp.Or(
		b.fill(request), refuseOthers("text", b.Text.Others), refuseOthers("reasoning", b.Reasoning.Others),
		b.tools.add("tools", tools, generate.Tool{}), chooseTools("tool_choice", b.ToolChoice, b.ParallelToolCalls, request),
		format.hold("text.format", request),
		within("top_logprobs", &b.TopLogprobs, 0, maxTopLogprobs), limitTokens("max_output_tokens", b.MaxOutputTokens, request),
		b.Template.think("reasoning.effort", b.Reasoning.Effort, request),
		b.fillMessages(), // last, since an item may replace the format and the effort
	)
	request.Tools = b.tools.functions
	return b, err
}

// reconfigure carries out a configuration_update item.
func (b *responseBody) reconfigure(field string, raw jsontext.Value) error {
	var update struct {
		Reasoning struct {
			Effort string          `json:"effort"`
			Others exchange.Others `json:",embed"`
		} `json:"reasoning"`
		Text struct {
			Format *textFormat `json:"format"`
		} `json:"text"`
		Others exchange.Others `json:",embed"`
	}
	err := exchange.DecodeField(field, raw, &update)
	if err == nil && update.Reasoning.Effort != "" {
		err = b.Template.think(field+".reasoning.effort", update.Reasoning.Effort, &b.request)
	}
	if update.Text.Format != nil {
		b.request.Schema = ""
	}
	return cmp.Or(
		err, update.Text.Format.hold(field+".text.format", &b.request),
		exchange.RefuseOthers(field, update.Others, "type", "id"), exchange.RefuseOthers(field+".reasoning", update.Reasoning.Others),
	)
}

// settings are the members of a response that do not change as it goes on.
func (b *responseBody) settings() object {
	return object{
		"id": exchange.NewID("resp_"), "object": "response", "created_at": time.Now().Unix(), "model": b.Model,
		"instructions": orNull(b.Instructions), "max_output_tokens": b.MaxOutputTokens, "metadata": givenOr(b.Metadata, `{}`),
		"temperature": b.Temperature, "top_p": b.TopP, "top_logprobs": b.TopLogprobs,
		"tools": givenOr(b.Tools, `[]`), "tool_choice": givenOr(b.ToolChoice, `"auto"`),
		"parallel_tool_calls": cmp.Or(b.ParallelToolCalls, new(true)),
		"text":                object{"format": givenOr(b.Text.Format, `{"type":"text"}`)},
		"reasoning":           object{"effort": orNull(b.Reasoning.Effort), "summary": nil},
		"store":               false, "background": false, "previous_response_id": nil, "truncation": "disabled",
	}
}

func decodeGiven(field string, raw jsontext.Value, into any) error {
	return exchange.DecodeField(field, givenOr(raw, "null"), into)
}

func givenOr(raw jsontext.Value, otherwise string) jsontext.Value {
	if given(raw) {
		return raw
	}
	return jsontext.Value(otherwise)
}
