package selfcheck

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"sluice/engine"
	"sluice/engine/generate"
	"sluice/engine/tensor"
	"sluice/experts"
	"sluice/storage"
)

const (
	// replyTokens is the length of a pipelined reply.
	replyTokens = 8
	// repeats is how often a token comes in a row. Two layers begin to run ahead after about 55 tokens with no miss.
	repeats = 64
)

// WithoutLazy opens backends that hide [tensor.Lazy], so that the engine neither runs ahead nor pipelines.
func WithoutLazy(open tensor.Opener) tensor.Opener {
	return func(format tensor.Format) (tensor.Backend, error) {
		backend, err := open(format)
		if err != nil {
			return nil, err
		}
		return struct{ tensor.Backend }{backend}, nil
	}
}

// comparePipelined checks a reply whose tokens the device picks against one of single steps.
func comparePipelined(ctx context.Context, pack *storage.Pack, checked tensor.Opener) error {
	wantTokens, wantLogits, err := reply(ctx, pack, WithoutLazy(checked))
	if err != nil {
		return err
	}
	tokens, after, err := reply(ctx, pack, checked)
	switch {
	case err != nil:
		return err
	case !slices.Equal(tokens, wantTokens):
		return fmt.Errorf("its pipelined reply is %v, but single steps give %v", tokens, wantTokens)
	case !slices.Equal(after, wantLogits):
		return errors.New("its logits after a pipelined reply differ from those after single steps")
	}
	return nil
}

// reply returns a resident model's greedy reply, and the logits after it, which show what the states hold. It is ended
// by a cancel, which a pipeline cannot foresee, and so has a step to undo.
func reply(ctx context.Context, pack *storage.Pack, backend tensor.Opener) (tokens []int32, after []float32, err error) {
	model, err := engine.Load(ctx, pack, engine.Options{Backend: backend, Budget: math.MaxInt64, Slots: expertCount, Predictor: experts.None})
	if err != nil {
		return nil, nil, err
	}
	defer model.Close()
	request := &generate.Request{
		Prompt: "0918", MaxTokens: 2 * replyTokens, IgnoreEOS: true, Sampling: generate.Sampling{Temperature: new(0.0)},
	}
	prompt, err := model.Tokenize(request)
	if err != nil {
		return nil, nil, err
	}
	replying, cancel := context.WithCancel(ctx)
	defer cancel()
	session, shown := model.NewSession(), 0
	result, err := session.Generate(replying, request, generate.Observer{Text: func(string) {
		if shown++; shown == replyTokens {
			cancel()
		}
	}})
	if err != nil {
		return nil, nil, err
	}
	after, err = session.Logits(ctx, slices.Concat(prompt, result.TokenIDs))
	return result.TokenIDs, slices.Clone(after), err
}

// compareRunAhead checks a streamed model against a resident one. One token is repeated, and so chooses the same experts
// until the layers run ahead. Then others miss, and their layers are undone.
func compareRunAhead(ctx context.Context, pack *storage.Pack, checked tensor.Opener) error {
	const prompt = 4
	varied := variedTokens(2 * prompt)
	tokens := slices.Concat(varied[:prompt], slices.Repeat([]int32{7}, repeats), varied[prompt:])
	resident, err := logits(ctx, pack, checked, expertCount, experts.None, tokens, prompt)
	if err != nil {
		return err
	}
	streamed, err := logits(ctx, pack, checked, topK, experts.None, tokens, prompt)
	if err != nil {
		return err
	}
	for step := range resident {
		if !slices.Equal(streamed[step], resident[step]) {
			return fmt.Errorf("its logits at step %d of running ahead differ from those with every expert resident", step)
		}
	}
	return nil
}
