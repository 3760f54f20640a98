package openai

import (
	"cmp"
	"time"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

// maxChoices is OpenAI's limit on n. Here it bounds those of all a request's prompts together.
const maxChoices = 128

// choiceOptions are those that chat completions and completions share.
type choiceOptions struct {
	options
	N             *int `json:"n"`
	MaxTokens     *int `json:"max_tokens"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
}

func (o *choiceOptions) fill(request *generate.Request) error {
	return cmp.Or(o.options.fill(request), within("n", o.N, 1, maxChoices), limitTokens("max_tokens", o.MaxTokens, request))
}

// each is the number of choices for one prompt.
func (o *choiceOptions) each() int { return *cmp.Or(o.N, new(1)) }

// dialect is how chat completions and completions differ in their responses.
type dialect struct {
	idPrefix, kind string
	// begin returns what describes one choice: each of its pieces in a stream, or else its whole. It gives nil to skip a piece.
	begin func(generate.Request) func(piece) object
}

// complete draws each prompt's choices in turn.
func (o *choiceOptions) complete(call *exchange.Call, prompts []generate.Request, tools *toolbox, manner dialect) error {
	id, created := exchange.NewID(manner.idPrefix), time.Now().Unix()
	envelope := func(used any, choices ...object) object {
		return object{"id": id, "object": manner.kind, "created": created, "model": o.Model, "choices": choices, "usage": used}
	}
	if o.Stream {
		call.Stream(exchange.Stream{Failure: func(failure *exchange.Error) []exchange.Event {
			return []exchange.Event{{Data: Shape(failure)}}
		}})
	}
	var choices []object
	var total usage
	for index := range len(prompts) * o.each() {
		request, turn := prompts[index/o.each()], index%o.each()
		if request.Seed != nil {
			request.Seed = new(*request.Seed + int64(turn))
		}
		describe := manner.begin(request)
		whole, used, err := follow(call, o.Model, request, tools, !o.Stream, func(step piece) {
			if !o.Stream {
				return
			}
			if choice := describe(step); choice != nil {
				choice["index"] = index
				call.Send(exchange.Event{Data: envelope(nil, choice)})
			}
		})
		if err != nil {
			return err
		}
		if total.reply, total.reasoning = total.reply+used.reply, total.reasoning+used.reasoning; turn == 0 {
			total.prompt, total.cached = total.prompt+used.prompt, total.cached+used.cached
		}
		if !o.Stream {
			choices = append(choices, describe(whole))
			choices[index]["index"] = index
		}
	}
	last := envelope(total.describe("prompt", "completion"), choices...)
	if !o.Stream {
		call.JSON(last)
		return nil
	}
	if o.StreamOptions.IncludeUsage {
		call.Send(exchange.Event{Data: last})
	}
	call.Send(exchange.Event{Data: "[DONE]"})
	return nil
}
