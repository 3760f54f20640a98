package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"sluice/engine/generate"
	"sluice/engine/internal/chat"
	"sluice/engine/internal/sampler"
)

// reply is one request being served.
type reply struct {
	*Session
	request  *generate.Request
	observer generate.Observer
	began    time.Time
	result   generate.Result
	timing   generate.Timing

	text, reasoning strings.Builder
}

// Generate answers a request. A cancel is no error: the result holds the reply so far, and says that it was cancelled.
// A prompt that does not fit is refused with a [generate.FullError].
func (s *Session) Generate(ctx context.Context, request *generate.Request, observer generate.Observer) (*generate.Result, error) {
	if err := request.Validate(); err != nil {
		return nil, err
	}
	r := &reply{Session: s, request: request, observer: observer, began: time.Now()}
	r.result = generate.Result{
		Backend: s.model.Backend(), ToolCalls: []generate.ToolCall{}, TokenIDs: []int32{}, TopLogprobs: [][]generate.Logprob{},
	}
	before := s.model.spentSoFar()
	s.replying, s.progress = true, observer.Progress
	defer func() {
		s.replying, s.progress = false, nil
		s.model.report()
	}()

	prompt, err := r.readPrompt(ctx)
	if err == nil {
		err = r.decode(ctx, prompt)
	}
	if err != nil && errors.Is(err, ctx.Err()) {
		r.result.FinishReason = generate.FinishCancelled
	} else if err != nil {
		return nil, err
	}

	after := s.model.spentSoFar()
	r.result.Text, r.result.Reasoning = r.text.String(), r.reasoning.String()
	r.result.StallSeconds, r.result.SSDBytes = (after.stall - before.stall).Seconds(), after.bytes-before.bytes
	r.result.PeakKVBytes = s.model.memory.stateBytes(min(s.room, s.model.need.context))
	if r.timing.ForwardCalls = after.passes - before.passes; request.Timed {
		r.result.Timing = &r.timing
	}
	return &r.result, nil
}

func (r *reply) readPrompt(ctx context.Context) ([]int32, error) {
	prompt, err := r.Tokenize(ctx, r.request)
	if err != nil {
		return nil, err
	}
	if err := r.model.checkTokens(prompt); err != nil {
		return nil, err
	}
	r.result.PromptTokens, r.timing.TokenizeMillis = len(prompt), *millisSince(r.began)
	began := time.Now()
	err = r.read(ctx, reading{
		tokens: prompt, prompt: len(prompt), owner: r.request.Conversation, uncached: r.request.Uncached,
		resumed: func(reused int) {
			r.result.ReusedPrefixTokens, r.result.RestoreMillis = reused, millisSince(began)
			began = time.Now()
		},
	})
	if isOverBudget(err) {
		return nil, r.overBudget(len(prompt))
	}
	if err == nil {
		r.result.PromptTPS = new(float64(len(prompt)-r.result.ReusedPrefixTokens) / time.Since(began).Seconds())
	}
	return prompt, err
}

func (r *reply) decode(ctx context.Context, prompt []int32) error {
	m := r.model
	draws := sampler.New(r.request.Or(m.defaults), prompt)
	stream := m.codec.NewReply(r.request, prompt, generate.Observer{
		Text: gather(&r.text, r.observer.Text), Reasoning: gather(&r.reasoning, r.observer.Reasoning), ToolCall: r.addCall,
	})
	defer stream.Flush()

	r.nextToken(draws, stream)
	r.result.TTFTMillis = millisSince(r.began)
	if r.result.FinishReason != "" {
		return nil
	}
	sequence := slices.Concat(prompt, r.result.TokenIDs)
	began, before, missesBefore := time.Now(), m.spentSoFar(), m.status.Misses
	defer func() {
		after := m.spentSoFar()
		r.timing.DecodeBytes, r.timing.DecodeTime = after.bytes-before.bytes, hostTime(before, after, time.Since(began))
		if steps := len(r.result.TokenIDs) - 1; steps > 0 {
			r.result.DecodeTPS = new(float64(steps) / time.Since(began).Seconds())
			if choices := steps * m.choices(); choices > 0 {
				r.result.CacheHitRate = new(max(0, 1-float64(m.status.Misses-missesBefore)/float64(choices)))
			}
		}
	}()
	for r.result.FinishReason == "" {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := r.decodeLast(ctx, reading{tokens: sequence, prompt: len(prompt), owner: r.request.Conversation})
		if isOverBudget(err) {
			full := r.overBudget(len(sequence))
			r.result.Full, r.result.LeastBudget = true, full.LeastBudget
			r.result.FinishReason, r.result.Notice = generate.FinishLength, "The reply stops here: "+full.Error()+"."
			return nil
		} else if err != nil {
			return err
		}
		r.nextToken(draws, stream)
		sequence = append(sequence, r.result.TokenIDs[len(r.result.TokenIDs)-1])
	}
	return nil
}

// nextToken draws a token from the session's logits, shows its text, and sets the finish reason if it is the last.
func (r *reply) nextToken(draws *sampler.Sampler, stream *chat.Reply) {
	m, result := r.model, &r.result
	if r.request.TopLogprobs > 0 {
		result.TopLogprobs = append(result.TopLogprobs, sampler.TopLogprobs(r.logits, r.request.TopLogprobs))
	}
	token := draws.Next(r.logits)
	if result.TokenIDs = append(result.TokenIDs, token); r.request.Timed {
		r.timing.TokenMillis = append(r.timing.TokenMillis, *millisSince(r.began))
		r.timing.PeakWeightBytes = max(r.timing.PeakWeightBytes, m.status.Dense+m.expertBytes())
	}

	switch {
	case m.codec.IsEnd(token) && !r.request.IgnoreEOS, stream.Push(token):
		result.FinishReason = generate.FinishStop
	case len(result.TokenIDs) == r.request.MaxTokens:
		result.FinishReason = generate.FinishLength
	case len(r.tokens)+1 >= m.decoder.Context:
		result.FinishReason, result.Full = generate.FinishLength, true
		result.Notice = fmt.Sprintf("The reply stops here: the context of %d tokens is full. Start a new conversation.",
			m.decoder.Context)
	}
}

// gather returns a function that adds a delta to whole, and passes it to show unless that is nil.
func gather(whole *strings.Builder, show func(string)) func(string) {
	return func(delta string) {
		if whole.WriteString(delta); show != nil {
			show(delta)
		}
	}
}

func (r *reply) addCall(call generate.ToolCall) {
	if r.result.ToolCalls = append(r.result.ToolCalls, call); r.observer.ToolCall != nil {
		r.observer.ToolCall(call)
	}
}

func millisSince(began time.Time) *float64 { return new(time.Since(began).Seconds() * 1000) }
