package engine

import (
	"context"
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"

	"sluice/engine/generate"
	"sluice/engine/tensor"
)

// shown gathers all that an observer is told of a reply.
type shown struct {
	text   strings.Builder
	tokens []generate.Token
}

func (s *shown) observer(each func()) generate.Observer {
	return generate.Observer{
		Text:  func(delta string) { s.text.WriteString(delta); each() },
		Token: func(token generate.Token) { s.tokens = append(s.tokens, token) },
	}
}

func TestASuspendedReplyGoesOnAsIfUndisturbed(t *testing.T) {
	greedy := generate.Request{Prompt: digits(40), MaxTokens: 12, IgnoreEOS: true}
	sampled := greedy
	sampled.Logprobs, sampled.TopLogprobs = true, 2
	sampled.Sampling = generate.Sampling{Temperature: new(1.5), Seed: new(int64(3)), FrequencyPenalty: new(0.5)}
	eachBackend(t, func(t *testing.T, backend tensor.Opener) {
		for _, name := range []string{"olmoe", "qwen3_5_moe"} {
			withSession(t, importPack(t, tiny(name), "4"), Options{Backend: backend}, func(s *Session) {
				for _, request := range []generate.Request{greedy, sampled} {
					var whole, pieced shown
					want, err := s.Generate(t.Context(), &request, whole.observer(func() {}))
					must(t, err)

					got, suspensions := &generate.Result{FinishReason: generate.FinishCancelled}, -1
					for ; got.FinishReason == generate.FinishCancelled; suspensions++ {
						answer(t, s, generate.Request{Prompt: "Someone else's", MaxTokens: 1})
						ctx, suspend := context.WithCancelCause(t.Context())
						request.Begun = got.TokenIDs
						got, err = s.Generate(ctx, &request, pieced.observer(func() { suspend(generate.ErrSuspended) }))
						must(t, err)
					}
					if suspensions == 0 || !reflect.DeepEqual(got.TokenIDs, want.TokenIDs) || got.Text != want.Text ||
						pieced.text.String() != want.Text || !reflect.DeepEqual(pieced.tokens, whole.tokens) {
						t.Errorf("%s after %d suspensions showed %q of %v, want %q of %v",
							name, suspensions, &pieced.text, got.TokenIDs, want.Text, want.TokenIDs)
					}
				}
			})
		}
	})
}

func TestABiasPicksATokenAndLeavesItsLogprob(t *testing.T) {
	reference := readReference(t, "olmoe")[0]
	withSession(t, importPack(t, tiny("olmoe"), "none"), Options{Backend: backends["cpu"]}, func(s *Session) {
		var seven int32
		for id := range int32(len(reference.Logprobs)) {
			if string(s.model.codec.Bytes(id)) == "7" {
				seven = id
			}
		}
		var seen shown
		request := generate.Request{
			PromptIDs: reference.Tokens, LogitBias: map[int32]float64{seven: 100}, Logprobs: true, MaxTokens: 9, Stop: []string{"777"},
		}
		result, err := s.Generate(t.Context(), &request, seen.observer(func() {}))
		must(t, err)
		if result.StopText != "777" || len(result.TokenIDs) != 3 || math.Abs(float64(seen.tokens[0].Logprob)-reference.Logprobs[seven]) > 1e-3 {
			t.Errorf("got %+v and %+v, where transformers gives %v", result, seen.tokens, reference.Logprobs[seven])
		}

		for field, request := range map[string]generate.Request{
			"prompt": {PromptIDs: []int32{1, 1 << 20}}, "logit_bias": {Prompt: "x", LogitBias: map[int32]float64{-1: 1}},
		} {
			_, err := s.Generate(t.Context(), &request, generate.Observer{})
			if refusal, _ := errors.AsType[*generate.FieldError](err); refusal == nil || refusal.Field != field {
				t.Errorf("got %v, want a refusal of %s", err, field)
			}
		}
	})
}
