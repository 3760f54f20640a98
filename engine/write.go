package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"sluice/engine/generate"
	"sluice/engine/internal/chat"
	"sluice/engine/internal/sampler"
)

// writer is what turns a reply's logits into tokens, and those into what its observer sees.
type writer struct {
	draws  *sampler.Sampler
	odds   sampler.Odds // of the latest draw, if the request wants them
	stream *chat.Reply

	text, reasoning strings.Builder
	deltas          []string // of the text, that the latest token has completed
}

func (r *reply) startWriting(prompt []int32) {
	r.draws = sampler.New(r.request.Or(r.model.defaults), prompt)
	r.stream = r.model.codec.NewReply(r.request, prompt, generate.Observer{
		Text: func(delta string) { r.deltas = append(r.deltas, delta) },
		Reasoning: func(delta string) {
			r.showText()
			r.reasoning.WriteString(delta)
			tell(r.observer.Reasoning, delta)
		},
		ToolCall: func(call generate.ToolCall) {
			r.showText()
			r.result.ToolCalls = append(r.result.ToolCalls, call)
			tell(r.observer.ToolCall, call)
		},
	})
}

// stopWriting gives out what was held back, unless the reply will be taken up again.
func (r *reply) stopWriting(ctx context.Context) {
	if r.result.FinishReason == "" && errors.Is(context.Cause(ctx), generate.ErrSuspended) {
		return
	}
	r.stream.Flush()
	r.showText()
	r.result.StopText = r.stream.StopText()
}

func (r *reply) showText() {
	for _, delta := range r.deltas {
		r.text.WriteString(delta)
		tell(r.observer.Text, delta)
	}
	r.deltas = r.deltas[:0]
}

func tell[T any](observer func(T), news T) {
	if observer != nil {
		observer(news)
	}
}

// needsLogits reports whether a token must be drawn on the host.
func (r *reply) needsLogits() bool {
	return !r.draws.Greedy() || r.request.TopLogprobs > 0 || r.request.Logprobs || len(r.request.LogitBias) > 0 || r.constraint != nil
}

// nextToken draws a token from the session's logits.
func (r *reply) nextToken() error {
	if r.request.TopLogprobs > 0 || r.request.Logprobs {
		if r.odds.Take(r.logits); !r.request.Logprobs {
			r.result.TopLogprobs = append(r.result.TopLogprobs, r.odds.Top(r.request.TopLogprobs))
		}
	}
	for token, bias := range r.request.LogitBias {
		r.logits[token] += float32(bias)
	}
	if r.constraint != nil {
		if err := r.constraint.Mask(r.logits); err != nil {
			return err
		}
	}
	return r.addAllowed(r.draws.Next(r.logits))
}

// addAllowed adds a token, and moves any constraint past it.
func (r *reply) addAllowed(token int32) error {
	if r.constraint != nil {
		if err := r.constraint.Push(token); err != nil {
			return err
		}
	}
	r.addToken(token)
	return nil
}

// replay goes through the tokens of a suspended reply, which its observer has already been shown.
func (r *reply) replay() error {
	defer func(observer generate.Observer) { r.observer = observer }(r.observer)
	r.observer = generate.Observer{}
	for _, token := range r.request.Begun {
		r.draws.Replay(token)
		if err := r.addAllowed(token); err != nil {
			return err
		}
	}
	return nil
}

// addToken shows a token's text, and sets the finish reason if it is the last.
func (r *reply) addToken(token int32) {
	m, result := r.model, &r.result
	if result.TokenIDs = append(result.TokenIDs, token); r.request.Timed {
		r.timing.TokenMillis = append(r.timing.TokenMillis, *millisSince(r.began))
		r.timing.PeakWeightBytes = max(r.timing.PeakWeightBytes, m.status.Dense+m.expertBytes())
	}

	switch {
	case m.codec.IsEnd(token) && !r.request.IgnoreEOS, r.push(token):
		result.FinishReason = generate.FinishStop
	case len(result.TokenIDs) == r.request.MaxTokens:
		result.FinishReason = generate.FinishLength
	case result.PromptTokens+len(result.TokenIDs) >= m.decoder.Context:
		result.FinishReason, result.Full = generate.FinishLength, true
		result.Notice = fmt.Sprintf("The reply stops here: the context of %d tokens is full. Start a new conversation.",
			m.decoder.Context)
	}
}

// push reports whether a stop text has ended the reply.
func (r *reply) push(token int32) (stopped bool) {
	if stopped = r.stream.Push(token); r.stream.InReasoning() {
		r.result.ReasoningTokens++
	}
	if r.request.Logprobs && r.observer.Token != nil && r.stream.IsText(token) {
		scored := generate.Token{Bytes: r.model.codec.Bytes(token), Logprob: r.odds.Of(token)}
		for _, likely := range r.odds.Top(r.request.TopLogprobs) {
			scored.Top = append(scored.Top, generate.Token{Bytes: r.model.codec.Bytes(likely.ID), Logprob: likely.Value})
		}
		r.observer.Token(scored)
	}
	r.showText()
	return stopped
}
