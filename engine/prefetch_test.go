package engine

import (
	"slices"
	"testing"

	"sluice/engine/generate"
	"sluice/engine/tensor"
	"sluice/experts"
)

func TestEachPredictorReportsWhatItDid(t *testing.T) {
	const steps = 24
	pack := importPack(t, tiny("granitemoe"), "")
	eachBackend(t, func(t *testing.T, backend tensor.Opener) {
		var unguessed *generate.Result
		var fetched int64 // by all of them, since any one guess may be withdrawn before a reader wakes
		for _, predictor := range experts.Predictors {
			withSession(t, pack, Options{Backend: backend, Slots: 3, Predictor: predictor}, func(s *Session) {
				result := answer(t, s, generate.Request{
					Prompt: digits(60), MaxTokens: steps + 1, IgnoreEOS: true, Timed: true, Sampling: generate.Sampling{Seed: new(int64(1))},
				})
				did := result.Timing.Prefetch
				switch fetched += did.Bytes; predictor {
				case experts.None:
					if unguessed = result; did != (generate.Prefetch{}) {
						t.Errorf("with no predictor: %+v", did)
					}
					return
				case experts.Auto:
					if did.Tokens == 0 || did.Tokens == steps {
						t.Errorf("auto guessed in %d of %d tokens, and so compared nothing", did.Tokens, steps)
					}
				default:
					if did.Tokens != steps {
						t.Errorf("%s guessed in %d of %d tokens", predictor, did.Tokens, steps)
					}
				}
				guessable := int64(s.model.choices() - s.model.topK(0))
				if did.Choices != int64(did.Tokens)*guessable || did.Foreseen == 0 || did.Foreseen > did.Choices ||
					did.WastedBytes > did.Bytes || did.Bytes > result.Timing.DecodeBytes {
					t.Errorf("%s: %+v, of %d bytes", predictor, did, result.Timing.DecodeBytes)
				}
				if !slices.Equal(result.TokenIDs, unguessed.TokenIDs) {
					t.Errorf("%s gave %v, want %v", predictor, result.TokenIDs, unguessed.TokenIDs)
				}
			})
		}
		if fetched == 0 {
			t.Error("no guess was read")
		}
	})
}

func TestALearnersTablesComeOutOfTheBudget(t *testing.T) {
	pack := importPack(t, tiny("granitemoe"), "")
	var least []int64
	for _, predictor := range []experts.Predictor{experts.Lookahead, experts.Transition, experts.Probe} {
		least = append(least, leastBudget(t, pack, Options{Backend: backends["cpu"], Predictor: predictor}, leastContext))
	}
	if least[0] >= least[1] || least[1] >= least[2] {
		t.Errorf("the least budgets are %v", least)
	}
}
