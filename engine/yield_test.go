package engine

import (
	"context"
	"errors"
	"slices"
	"testing"

	"sluice/engine/cpu"
	"sluice/engine/generate"
	"sluice/engine/tensor"
	"sluice/storage"
)

// stepping is a backend that calls a function each time a token's logits are read.
type stepping struct {
	tensor.Backend
	inner  tensor.Opener
	onRead func()
}

func (s *stepping) open(format tensor.Format) (backend tensor.Backend, err error) {
	s.Backend, err = s.inner(format)
	return s, err
}

func (s *stepping) Read(x tensor.Tensor, values []float32) error {
	s.onRead()
	return s.Backend.Read(x, values)
}

func TestEachStepDownAndUpInMidReplyGivesTheSameTokens(t *testing.T) {
	request := greedy("a", words(1, 150))
	request.MaxTokens, request.Temperature, request.Seed = 40, new(1.0), new(int64(5))
	check := func(t *testing.T, pack *storage.Pack, options Options, store PrefixStore) {
		want := uncached(t, pack, options, request)[0]
		var status Status
		var steps []string
		control, tokens := new(Control), 0
		backend := &stepping{inner: options.Backend, onRead: func() {}}
		options.Backend, options.Control = backend.open, control
		options.Changed = func(now Status) {
			step := string(now.Phase)
			switch status = now; {
			case now.Phase != Running:
			case now.Slots == now.AllSlots:
				step = "resident"
			default:
				step = "streaming"
			}
			if held := now.Dense + now.Experts + now.KV + now.States; now.Phase == Running && held > now.Most || now.Phase == Unloaded && held > 0 {
				t.Errorf("%s, the model holds %d bytes and may have %d", now.Phase, held, now.Most)
			}
			if tokens > 0 {
				steps = slices.Compact(append(steps, step))
			}
			switch {
			case now.Phase == Paused && !slices.Contains(steps, "unloaded"):
				control.Allow(Allowance{Limit: now.Least - 1, Unload: true})
			case now.Phase == Unloaded:
				control.Allow(Allowance{Limit: now.Least})
			}
		}
		withStore(t, pack, options, store, func(s *Session) {
			least, _ := s.model.memory.shapes.least(roomStep)
			for seed := uint64(2); status.States <= least; seed++ {
				answer(t, s, greedy("b", words(seed, 300)))
				idle(t, s.model)
			}
			var before int64
			backend.onRead = func() {
				m := s.model
				switch tokens++; tokens {
				case 5:
					before = status.States
					control.Allow(Allowance{Limit: status.Least + status.Experts - m.memory.least(m.need).Slots})
				case 10:
					if status.States >= before || status.Slots != status.AllSlots {
						t.Errorf("saved states went from %d bytes to %d, with %d slots", before, status.States, status.Slots)
					}
					control.Allow(Allowance{Limit: status.Least})
				case 25:
					control.Allow(Allowance{Limit: status.Least - 1})
				case 30:
					control.Allow(Allowance{})
				}
			}
			mustMatch(t, "the reply", answer(t, s, request), want)
			if store != nil && tokens != request.MaxTokens {
				t.Errorf("%d tokens were computed, though the state was saved", tokens)
			}
		})
		if len(steps) > 0 && steps[0] == "resident" {
			steps = steps[1:]
		}
		if want := []string{"streaming", "paused", "unloaded", "streaming", "resident"}; !slices.Equal(steps, want) {
			t.Errorf("the steps were %v, want %v", steps, want)
		}
	}
	eachKindOfState(t, func(t *testing.T, pack *storage.Pack) {
		eachBackend(t, func(t *testing.T, backend tensor.Opener) {
			check(t, pack, Options{Backend: backend}, newStore(t))
			check(t, pack, Options{Backend: backend}, nil)
		})
	})
}

func TestAReplyThatFillsTheBudgetCanBeReadAgain(t *testing.T) {
	pack, options := importPack(t, tiny("granitemoe"), ""), Options{Backend: cpu.Opener(1)}
	options.Budget = leastBudget(t, pack, options, 512)
	request := greedy("a", words(1, 100))
	request.MaxTokens = 1500
	want, control, tokens := uncached(t, pack, options, request)[0], new(Control), 0
	backend := &stepping{inner: options.Backend, onRead: func() {
		if tokens++; tokens == len(want.TokenIDs)-20 {
			control.Allow(Allowance{Unload: true})
		}
	}}
	options.Backend, options.Control, options.Changed = backend.open, control, func(now Status) {
		if now.Phase == Unloaded {
			control.Allow(Allowance{})
		}
	}
	withSession(t, pack, options, func(s *Session) { mustMatch(t, "the reply", answer(t, s, request), want) })
}

func TestAPromptGivesWayWithinALayer(t *testing.T) {
	request := greedy("a", words(1, 700))
	eachKindOfState(t, func(t *testing.T, pack *storage.Pack) {
		eachBackend(t, func(t *testing.T, inner tensor.Opener) {
			want := uncached(t, pack, Options{Backend: inner}, request)[0]
			backend, control, limit := &watched{inner: inner}, new(Control), leastBudget(t, pack, Options{Backend: inner, Slots: 3}, 768)
			options := Options{Backend: backend.open, Slots: 3, Control: control}
			rowsWhenShrunk := 0
			options.Changed = func(now Status) {
				if now.Most == limit && rowsWhenShrunk == 0 {
					rowsWhenShrunk = backend.rows
				}
			}
			withSession(t, pack, options, func(s *Session) {
				backend.onMix = func() {
					if backend.rows > 800 {
						control.Allow(Allowance{Limit: limit})
					}
				}
				if mustMatch(t, "the reply", answer(t, s, request), want); rowsWhenShrunk == 0 || rowsWhenShrunk > 800+256 {
					t.Errorf("it gave way after %d rows", rowsWhenShrunk)
				}
			})
		})
	})
}

func TestAPausedReplyCanBeCancelled(t *testing.T) {
	control := new(Control)
	withSession(t, importPack(t, tiny("granitemoe"), ""), Options{Backend: cpu.Opener(1), Control: control}, func(s *Session) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		limit := s.model.Status().Least
		control.Allow(Allowance{Limit: limit})
		request := greedy("a", words(1, 3000))
		result, err := s.Generate(ctx, &request, generate.Observer{Progress: func(p generate.Progress) {
			if p.Stage == "paused" && p.Done == limit && p.Total > limit {
				cancel()
			}
		}})
		if must(t, err); result.FinishReason != generate.FinishCancelled {
			t.Errorf("the reply ended by %s", result.FinishReason)
		}
		if idle(t, s.model); s.model.Status().Phase != Running {
			t.Errorf("with no request the model is %s", s.model.Status().Phase)
		}
		control.Allow(Allowance{})
		if got := answer(t, s, request); len(got.TokenIDs) != request.MaxTokens {
			t.Errorf("the next reply is %+v", got)
		}
	})
}

func TestAnIdleModelFollowsItsBudget(t *testing.T) {
	pack, options := importPack(t, tiny("granitemoe"), ""), Options{Backend: cpu.Opener(1), Control: new(Control)}
	least, request := leastBudget(t, pack, Options{Backend: options.Backend}, 512), greedy("a", words(1, 2000))
	withStore(t, pack, options, newStore(t), func(s *Session) {
		want := answer(t, s, request)
		options.Control.Allow(Allowance{Budget: least})
		idle(t, s.model)
		if now := s.model.Status(); now.Phase != Running || now.Dense+now.Experts+now.KV+now.States > least {
			t.Errorf("with a budget of %d the status is %+v", least, now)
		}
		_, err := s.Generate(t.Context(), new(greedy("a", words(2, 2000))), generate.Observer{})
		if _, full := errors.AsType[*generate.FullError](err); !full {
			t.Errorf("a prompt beyond the new budget got %v", err)
		}
		options.Control.Allow(Allowance{Budget: plenty})
		idle(t, s.model)
		if slots, all := s.model.Slots(); slots != all {
			t.Errorf("%d slots of %d came back", slots, all)
		}
		got := answer(t, s, request)
		if mustMatch(t, "the reply", got, want); got.ReusedPrefixTokens != got.PromptTokens-1 {
			t.Errorf("reused %d tokens of %d", got.ReusedPrefixTokens, got.PromptTokens)
		}
	})
}

func TestALoadThatTheLimitDoesNotHoldIsRefused(t *testing.T) {
	options := Options{Backend: cpu.Opener(1), Budget: plenty, Control: new(Control)}
	options.Control.Allow(Allowance{Limit: 1 << 19})
	_, err := Load(t.Context(), importPack(t, tiny("granitemoe"), ""), options)
	mustMention(t, err, "0.5 MiB", "dense weights")
}
