package openai

import (
	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

// piece is a step of a reply, or the whole of one.
type piece struct {
	first     bool // the prompt has been accepted
	reasoning string
	text      string
	tokens    []generate.Token // of the text, if the request asks for log-probabilities
	calls     []toolCall
	finish    string // in the last: "stop", "length" or "tool_calls"
}

// follow shows a reply's pieces as they come, and returns their sum. That has the tokens only if the response will list
// them all together, for which there is then room.
func follow(call *exchange.Call, model string, request generate.Request, tools *toolbox, listsTokens bool, show func(piece)) (piece, usage, error) {
	var whole piece
	var pending []generate.Token // whose text is yet to come
	add := func(step piece) {
		if whole.calls = append(whole.calls, step.calls...); listsTokens {
			whole.tokens = append(whole.tokens, step.tokens...)
		}
		show(step)
	}
	result, err := call.Reply(model, request, generate.Observer{
		Start:     func(generate.Start) { add(piece{first: true}) },
		Reasoning: func(delta string) { add(piece{reasoning: delta}) },
		Token:     func(token generate.Token) { pending = append(pending, token) },
		Text: func(delta string) {
			add(piece{text: delta, tokens: pending})
			pending = nil
		},
		ToolCall: func(made generate.ToolCall) { add(piece{calls: []toolCall{tools.translate(made)}}) },
	})
	if err == nil {
		err = call.MakeRoomToWrite("top_logprobs", int64(len(whole.tokens)*(1+request.TopLogprobs))*logprobBytes)
	}
	if err != nil {
		return whole, usage{}, err
	}
	whole.first, whole.reasoning, whole.text, whole.finish = true, result.Reasoning, result.Text, result.FinishReason
	if len(whole.calls) > 0 && whole.finish == generate.FinishStop {
		whole.finish = "tool_calls"
	}
	if len(pending) > 0 && result.StopText == "" && len(whole.calls) == 0 { // a limit fell inside a character
		add(piece{tokens: pending})
	}
	add(piece{finish: whole.finish})
	return whole, usage{result.PromptTokens, result.ReusedPrefixTokens, len(result.TokenIDs), result.ReasoningTokens}, nil
}

// usage counts tokens. The cached are among the prompt's, and the reasoning among the reply's.
type usage struct{ prompt, cached, reply, reasoning int }

// describe takes an API's words for the prompt and the reply.
func (u usage) describe(prompt, reply string) object {
	return object{
		prompt + "_tokens": u.prompt, reply + "_tokens": u.reply, "total_tokens": u.prompt + u.reply,
		prompt + "_tokens_details": object{"cached_tokens": u.cached, "cache_write_tokens": 0},
		reply + "_tokens_details":  object{"reasoning_tokens": u.reasoning},
	}
}
