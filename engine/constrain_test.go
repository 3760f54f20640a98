package engine

import (
	"encoding/json"
	"errors"
	"slices"
	"testing"

	"sluice/engine/generate"
	"sluice/engine/tensor"
)

const threeFlags = `{"type":"array","items":{"type":"boolean"},"minItems":3,"maxItems":3}`

func TestRandomWeightsAreHeldToASchemaByEveryWayOfSampling(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend tensor.Opener) {
		withSession(t, importPack(t, tiny("olmoe"), "4"), Options{Backend: backend}, func(s *Session) {
			for _, sampling := range []generate.Sampling{
				{}, {Temperature: new(100.0)}, {Temperature: new(1.0), TopK: new(40), RepetitionPenalty: new(0.01)},
				{Temperature: new(2.0), TopP: new(0.5)}, {Temperature: new(1.0), MinP: new(0.2), PresencePenalty: new(100.0)},
			} {
				sampling.Seed = new(int64(1))
				result := answer(t, s, generate.Request{Prompt: "Flags:", Schema: threeFlags, Sampling: sampling, MaxTokens: 40})
				var flags []bool
				if err := json.Unmarshal([]byte(result.Text), &flags); err != nil || len(flags) != 3 || result.FinishReason != generate.FinishStop {
					t.Errorf("got %q, which ended with %s", result.Text, result.FinishReason)
				}
			}
		})
	})
}

func TestASuspendedReplyKeepsToItsSchema(t *testing.T) {
	withSession(t, importPack(t, tiny("olmoe"), "none"), Options{Backend: backends["cpu"]}, func(s *Session) {
		request := generate.Request{Prompt: "Flags:", Schema: threeFlags}
		want := answer(t, s, request)
		request.Begun = want.TokenIDs[:3]
		answer(t, s, generate.Request{Prompt: "Someone else's", MaxTokens: 1})
		if got := answer(t, s, request); !slices.Equal(got.TokenIDs, want.TokenIDs) {
			t.Errorf("got %q, want %q", got.Text, want.Text)
		}
	})
}

func TestASchemaTakesRoomOnlyWhileRequestsHaveOne(t *testing.T) {
	withSession(t, importPack(t, tiny("olmoe"), "none"), Options{Backend: backends["cpu"]}, func(s *Session) {
		answer(t, s, generate.Request{Prompt: "Flags:", Schema: threeFlags})
		if s.model.need.other < constraintStep {
			t.Errorf("a schema was given %d bytes", s.model.need.other)
		}
		answer(t, s, generate.Request{Prompt: "Anything", MaxTokens: 1})
		if s.guide != nil || s.model.need.other != 0 {
			t.Errorf("%d bytes are still held", s.model.need.other)
		}
	})
}

func TestASchemaIsRefusedBeforeTheReplyStarts(t *testing.T) {
	withSession(t, importPack(t, tiny("olmoe"), "none"), Options{Backend: backends["cpu"]}, func(s *Session) {
		_, err := s.Generate(t.Context(), &generate.Request{Prompt: "Go", Schema: `{"uniqueItems":true}`}, generate.Observer{
			Start: func(generate.Start) { t.Error("it started") },
		})
		if refusal, is := errors.AsType[*generate.FieldError](err); !is || refusal.Field != "schema" {
			t.Errorf("got %v", err)
		}
	})
}
