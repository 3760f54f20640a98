package engine

import (
	"errors"
	"strings"
	"testing"

	"sluice/engine/generate"
	"sluice/engine/tensor"
	"sluice/storage"
)

func TestAPreviewsFitIsWhatALoadDoes(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend tensor.Opener) {
		preview, err := storage.NewLibrary(t.TempDir()).Preview(t.Context(), tiny("granitemoe"), storage.ImportOptions{Describe: Describe})
		must(t, err)
		options := Options{Backend: backend, Footprint: func() int64 { return 40 << 20 }}
		fit, err := Measure(preview.Pack, options)
		must(t, err)

		pack := importPack(t, tiny("granitemoe"), "")
		options.Budget = fit.Fixed
		_, err = Load(t.Context(), pack, options)
		if refusal, ok := errors.AsType[*BudgetError](err); !ok || refusal.Least() != fit.Least {
			t.Errorf("the fit is %+v, and a load says %v", fit, err)
		}
		for _, share := range []float64{0.25, 0.5, 0.75, 1} {
			var last Status
			options.Budget, options.Changed = fit.Fixed+int64(share*float64(fit.Experts)), func(now Status) { last = now }
			withSession(t, pack, options, func(s *Session) {
				if slots, all := s.model.Slots(); float64(slots) != share*float64(all) || last.Experts != options.Budget-fit.Fixed {
					t.Errorf("a share of %v has %d slots of %d, and %+v", share, slots, all, last)
				}
			})
		}
	})
}

func TestAFullBudgetSaysWhatWouldDo(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend tensor.Opener) {
		pack, options := importPack(t, tiny("granitemoe"), ""), Options{Backend: backend}
		fit, err := Measure(pack, options)
		must(t, err)
		options.Budget = fit.Fixed + fit.Experts/4
		var request generate.Request
		withSession(t, pack, options, func(s *Session) {
			held := s.model.BudgetTokens()
			result := answer(t, s, generate.Request{Prompt: digits(held), MaxTokens: 1})
			if held < leastContext || held == s.model.ContextTokens() || result.Full {
				t.Fatalf("the budget holds %d tokens, which gave %+v", held, result)
			}
			request = generate.Request{Prompt: "5" + digits(held), MaxTokens: 1}
			_, err := s.Generate(t.Context(), &request, generate.Observer{})
			full, ok := errors.AsType[*generate.FullError](err)
			if !ok || full.Tokens != held+1 || full.Limit != held {
				t.Fatalf("one more token than %d gave %#v", held, err)
			}
			options.Budget = full.LeastBudget
		})
		withSession(t, pack, options, func(s *Session) { answer(t, s, request) })
	})
}

func TestATextWithNoRoomToBeCountedIsFullToo(t *testing.T) {
	pack := importPack(t, tiny("granitemoe"), "")
	options := Options{Backend: new(ledger).open}
	options.Budget = leastBudget(t, pack, options, 512)
	withSession(t, pack, options, func(s *Session) {
		want := answer(t, s, generate.Request{Prompt: "Hello", MaxTokens: 4}).Text
		_, err := s.Generate(t.Context(), &generate.Request{Prompt: strings.Repeat("word", 1<<18)}, generate.Observer{})
		if full, ok := errors.AsType[*generate.FullError](err); !ok || full.Tokens <= full.Limit || full.LeastBudget != 0 {
			t.Errorf("got %#v", err)
		}
		mustMention(t, err, "about 262145 tokens", "at most 4096")
		if got := answer(t, s, generate.Request{Prompt: "Hello", MaxTokens: 4}).Text; got != want {
			t.Errorf("the next reply is %q, want %q", got, want)
		}
	})
}

func TestSlotsShrinkBeforeATextArrivesAndComeBackAfterIt(t *testing.T) {
	pack, options := importPack(t, tiny("granitemoe"), "none"), Options{Backend: new(ledger).open}
	fit, err := Measure(pack, options)
	must(t, err)
	options.Budget = fit.Fixed + fit.Experts
	withSession(t, pack, options, func(s *Session) {
		hello := generate.Request{Prompt: "Hello", MaxTokens: 4}
		answer(t, s, hello)
		if _, ok := errors.AsType[*generate.FullError](s.Expect(t.Context(), generate.MaxTextBytes, 0)); !ok || len(s.tokens) == 0 {
			t.Errorf("a text with no room was accepted, or left %d tokens of KV", len(s.tokens))
		}
		spare := s.model.memory.room(s.need(s.room, 1)) - fit.Experts
		must(t, s.Expect(t.Context(), 5, spare+fit.Experts/2))
		must(t, s.Expect(t.Context(), 5, 0))
		if slots, all := s.model.Slots(); slots != all/2 {
			t.Errorf("with half their room taken, there are %d slots of %d", slots, all)
		}
		answer(t, s, hello)
		if slots, all := s.model.Slots(); slots != all {
			t.Errorf("after the next reply there are %d slots of %d", slots, all)
		}
	})
}
