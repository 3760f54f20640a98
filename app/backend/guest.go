package backend

import (
	"cmp"
	"context"

	"sluice/app/backend/internal/wire"
	"sluice/engine/generate"
)

// Guest uses a model for another program, and loads it on demand. When anyone else wants the model's place, a guest's reply
// is suspended between two tokens, and goes on afterwards with the tokens that it would have had.
type Guest struct {
	b       *Backend
	model   string
	options LoadOptions
}

// Guest returns a guest of one of the library's models.
func (b *Backend) Guest(model string, options LoadOptions) Guest { return Guest{b, model, options} }

// Generate is [Backend.Generate], with the model's thinking choice that is nearest to the request's. A cancel is an error.
func (g Guest) Generate(ctx context.Context, request Request, observer Observer) (result *Result, err error) {
	var first *generate.Start // a reply that is taken up again has started already
	started := observer.Start
	observer.Start = func(start generate.Start) {
		if first != nil {
			return
		}
		if first = &start; started != nil {
			started(start)
		}
	}
	err = g.visit(ctx, &request, "generating", func(ctx context.Context) (err error) {
		if result, err = g.b.askModel(ctx, request, observer); err != nil || result.FinishReason != generate.FinishCancelled {
			return err
		}
		if len(result.TokenIDs) > len(request.Begun) {
			request.Begun = result.TokenIDs
		}
		return context.Canceled
	})
	if err != nil {
		return nil, err
	}
	result.ReusedPrefixTokens = first.ReusedPrefixTokens
	return result, nil
}

// CountTokens is [Backend.CountTokens], but loads the model, so that no tokenizer runs outside the budget.
func (g Guest) CountTokens(ctx context.Context, request Request) (tokens int, err error) {
	err = g.visit(ctx, &request, "idle", func(ctx context.Context) error {
		return g.b.model.callWithText(ctx, wire.Command{Count: &wire.Count{Request: request}}, &request, Observer{}, &tokens)
	})
	return tokens, err
}

// visit runs work in the turn, with the model loaded, and again after each suspension.
func (g Guest) visit(ctx context.Context, request *Request, activity string, work func(context.Context) error) error {
	b := g.b
	if err := cmp.Or(request.Validate(), checkEncoding(request)); err != nil {
		return err
	}
	asked, err := b.loadRequest(g.model, g.options)
	if err != nil {
		return err
	}
	return b.precedence.asGuest(ctx, func(ctx context.Context) error {
		return b.inTurn(ctx, activity, func(ctx context.Context) error {
			if b.model == nil || b.asked != asked {
				b.changeStatus(func(s *Status) { s.Activity = "loading" })
			}
			loaded, err := b.ensureLoaded(ctx, asked, g.options, nil)
			if err != nil {
				return err
			}
			b.changeStatus(func(s *Status) { s.Activity = activity })
			request.Thinking = request.Thinking.NearestAmong(loaded.Thinking)
			return work(ctx)
		})
	})
}

// Borrow takes bytes of the budget from the loaded model, if there is one, for this process to use until the next request.
// It waits for any reply to end. If the budget lacks them the error is a [*FullError].
func (b *Backend) Borrow(ctx context.Context, bytes int64) error {
	if !b.config.InBudget {
		return nil
	}
	return b.expect(ctx, wire.Expect{Outside: bytes})
}
