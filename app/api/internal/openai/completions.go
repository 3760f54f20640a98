package openai

import (
	"cmp"
	"encoding/json/jsontext"
	"unicode/utf8"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

// OpenAI's figures for completions.
const (
	defaultTextTokens = 16
	maxTextLogprobs   = 5
)

type textBody struct {
	choiceOptions
	Prompt   exchange.TextOr[jsontext.Value] `json:"prompt"`
	Echo     bool                            `json:"echo"`
	Logprobs *int                            `json:"logprobs"`
	BestOf   *int                            `json:"best_of"`
}

func completeText(call *exchange.Call) error {
	var body textBody
	if err := call.Decode(&body); err != nil {
		return err
	}
	call.Fields = map[string]string{"prompt_ids": "prompt", "top_logprobs": "logprobs"}
	request := generate.Request{MaxTokens: defaultTextTokens}
	if body.Logprobs != nil {
		request.Logprobs, request.TopLogprobs = true, *body.Logprobs
	}
	if err := cmp.Or(body.fill(&request), body.check()); err != nil {
		return err
	}
	prompts, err := body.prompts(request)
	if err != nil {
		return err
	}
	return body.complete(call, prompts, &toolbox{}, dialect{idPrefix: "cmpl-", kind: "text_completion", begin: body.beginChoice})
}

func (b *textBody) check() error {
	switch {
	case b.BestOf != nil && *b.BestOf != 1 && *b.BestOf != b.each():
		return exchange.Unsupported("best_of", "Sluice does not rank completions: leave it out, ask for n with logprobs, and choose")
	case b.Echo && b.Logprobs != nil:
		return exchange.Unsupported("echo", "Sluice has no log-probabilities for a prompt: leave out echo or logprobs")
	}
	return within("logprobs", b.Logprobs, 0, maxTextLogprobs)
}

// prompts returns a copy of the request for each prompt, which is a text or a list of tokens.
func (b *textBody) prompts(request generate.Request) ([]generate.Request, error) {
	list := b.Prompt.List
	switch {
	case b.Prompt.Text != nil:
		request.Prompt = *b.Prompt.Text
		return []generate.Request{request}, b.checkPrompt("prompt", &request)
	case len(list) == 0:
		return nil, exchange.Missing("prompt")
	case list[0].Kind() == '0':
		err := readIDs("prompt", list, &request)
		return []generate.Request{request}, cmp.Or(err, b.checkPrompt("prompt", &request))
	case len(list)*b.each() > maxChoices:
		return nil, exchange.Invalid("prompt", "the prompts make %d choices, and the limit is %d: send fewer", len(list)*b.each(), maxChoices)
	}
	prompts := make([]generate.Request, len(list))
	for i, raw := range list {
		prompts[i] = request
		field := at("prompt", i)
		var sent exchange.TextOr[jsontext.Value]
		err := exchange.DecodeField(field, raw, &sent)
		if sent.Text != nil {
			prompts[i].Prompt = *sent.Text
		}
		if err := cmp.Or(err, readIDs(field, sent.List, &prompts[i]), b.checkPrompt(field, &prompts[i])); err != nil {
			return nil, err
		}
	}
	return prompts, nil
}

// readIDs refuses a null, which decoding alone would take for token 0.
func readIDs(field string, ids []jsontext.Value, request *generate.Request) error {
	request.PromptIDs = make([]int32, len(ids))
	for i, id := range ids {
		if !given(id) || exchange.DecodeField(field, id, &request.PromptIDs[i]) != nil {
			return exchange.Invalid(at(field, i), "this is not a token's id: give only ids, or only texts")
		}
	}
	return nil
}

// checkPrompt finds what it can before an earlier prompt's reply has begun the response.
func (b *textBody) checkPrompt(field string, request *generate.Request) error {
	switch {
	case request.Prompt == "" && len(request.PromptIDs) == 0:
		return exchange.Invalid(field, "the prompt is empty: give some text")
	case b.Echo && request.Prompt == "":
		return exchange.Unsupported("echo", "a prompt of tokens has no text to repeat: leave echo out, or send the text")
	}
	return nil
}

func (b *textBody) beginChoice(request generate.Request) func(piece) object {
	offset := utf8.RuneCountInString(request.Prompt)
	return func(step piece) object {
		if step.first && b.Echo {
			step.text = request.Prompt + step.text
		}
		if step.text == "" && step.finish == "" && len(step.tokens) == 0 {
			return nil
		}
		choice := object{"text": step.text, "finish_reason": orNull(step.finish), "logprobs": nil}
		if request.Logprobs {
			choice["logprobs"] = tabulateTokens(step.tokens, &offset)
		}
		return choice
	}
}
