package sampler

import (
	"math"
	"slices"

	"sluice/engine/generate"
)

// Odds is a step's distribution, as it was before a draw changed the logits. The zero value is ready to take one.
type Odds struct {
	survey   survey
	logTotal float64
}

// Take copies a step's logits, reusing its memory.
func (o *Odds) Take(logits []float32) {
	o.survey.take(append(o.survey.logits[:0], logits...), 1)
	o.logTotal = math.Log(o.survey.total())
}

// Of returns a token's log-probability.
func (o *Odds) Of(token int32) float32 {
	return float32(float64(o.survey.logits[token]-o.survey.highest) - o.logTotal)
}

// Top returns the count most probable tokens, in falling order.
func (o *Odds) Top(count int) []generate.Logprob {
	if count == 0 {
		return nil
	}
	kept := o.survey.top(nil, count, -math.MaxFloat32)
	slices.SortFunc(kept, falling)
	logprobs := make([]generate.Logprob, len(kept))
	for i, c := range kept {
		logprobs[i] = generate.Logprob{ID: c.id, Value: o.Of(c.id)}
	}
	return logprobs
}

// TopLogprobs is [Odds.Top] for one step.
func TopLogprobs(logits []float32, count int) []generate.Logprob {
	var o Odds
	o.Take(logits)
	return o.Top(count)
}
