package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"sluice/engine/generate"
	"sluice/engine/internal/chat"
)

// reply is one request being served.
type reply struct {
	*Session
	request  *generate.Request
	observer generate.Observer
	began    time.Time
	result   generate.Result
	timing   generate.Timing

	constraint *chat.Constraint // nil if any reply will do

	writer // from when the prompt has been read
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
	r.chooseGuide()
	defer func() {
		r.endConstraint()
		s.replying, s.progress = false, nil
		s.model.report()
	}()

	err := s.model.untilLost(ctx, func(ctx context.Context) error {
		prompt, err := r.readPrompt(ctx)
		if err != nil {
			return err
		}
		return r.decode(ctx, prompt)
	})
	if err != nil && errors.Is(err, ctx.Err()) {
		r.result.FinishReason = generate.FinishCancelled
	} else if err != nil {
		return nil, err
	}

	after := s.model.spentSoFar()
	r.result.Text, r.result.Reasoning = r.text.String(), r.reasoning.String()
	r.result.StallSeconds, r.result.SSDBytes = (after.reads.Stall - before.reads.Stall).Seconds(), after.reads.Bytes-before.reads.Bytes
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
	if err := checkIDs(maps.Keys(r.request.LogitBias), len(r.logits)); err != nil {
		return nil, generate.Blame("logit_bias", err)
	}
	if err := r.constrain(ctx, prompt); err != nil {
		return nil, err
	}
	r.result.PromptTokens, r.timing.TokenizeMillis = len(prompt), *millisSince(r.began)
	began := time.Now()
	err = r.read(ctx, reading{
		tokens: prompt, prompt: len(prompt), owner: r.request.Conversation, uncached: r.request.Uncached,
		resumed: func(reused int) {
			r.result.ReusedPrefixTokens, r.result.RestoreMillis = reused, millisSince(began)
			if began = time.Now(); r.observer.Start != nil {
				r.observer.Start(generate.Start{PromptTokens: len(prompt), ReusedPrefixTokens: reused})
			}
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
	r.startWriting(prompt)
	defer r.stopWriting(ctx)

	begin := r.nextToken
	if len(r.request.Begun) > 0 {
		begin = r.replay
	}
	if err := begin(); err != nil {
		return err
	}
	r.result.TTFTMillis = millisSince(r.began)
	if r.result.FinishReason != "" {
		return nil
	}
	sequence, pipelines := slices.Clone(prompt), !r.needsLogits()
	began, before, missesBefore := time.Now(), m.spentSoFar(), m.status.Misses
	defer func() {
		timeDecoding(&r.timing, before, m.spentSoFar(), time.Since(began))
		if steps := len(r.result.TokenIDs) - max(len(r.request.Begun), 1); steps > 0 {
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
		sequence = append(sequence, r.result.TokenIDs[len(sequence)-len(prompt):]...)
		read := r.decodeLast
		if len(sequence) > len(r.tokens)+1 { // after a replay
			read = r.read
		} else if pipelines && r.mayPipeline(len(sequence)) {
			if err := r.pipeline(ctx); err != nil {
				return err
			}
			continue
		}
		err := r.holdConstraint(ctx)
		if err == nil {
			err = read(ctx, reading{tokens: sequence, prompt: len(prompt), owner: r.request.Conversation})
		}
		if err == nil {
			err = r.nextToken()
		}
		if _, isFull := errors.AsType[*generate.FullError](err); isFull || isOverBudget(err) {
			full := r.overBudget(len(sequence))
			if other, elsewhere := errors.AsType[fullElsewhere](err); elsewhere {
				full = other.FullError
			}
			r.result.Full, r.result.LeastBudget = true, full.LeastBudget
			r.result.FinishReason, r.result.Notice = generate.FinishLength, "The reply stops here: "+full.Error()+"."
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

func millisSince(began time.Time) *float64 { return new(time.Since(began).Seconds() * 1000) }
