package engine

import (
	"context"

	"sluice/engine/generate"
	"sluice/engine/internal/sampler"
)

// Score returns the top log-probabilities at each step of a reply that is given, not drawn. The reply is read one token
// at a time, as it would be generated. The progress counts its tokens.
func (s *Session) Score(
	ctx context.Context, request *generate.Request, reply []int32, progress func(generate.Progress),
) ([][]generate.Logprob, error) {
	tokens, err := s.Tokenize(ctx, request)
	if err != nil {
		return nil, err
	}
	var steps [][]generate.Logprob
	for _, token := range reply {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		progress(generate.Progress{Stage: "scoring", Done: int64(len(steps)), Total: int64(len(reply))})
		logits, err := s.Logits(ctx, tokens)
		if err != nil {
			return nil, err
		}
		steps, tokens = append(steps, sampler.TopLogprobs(logits, max(request.TopLogprobs, 1))), append(tokens, token)
	}
	return steps, nil
}
