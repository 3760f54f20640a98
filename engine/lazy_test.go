package engine

import (
	"context"
	"slices"
	"testing"

	"sluice/engine/generate"
	"sluice/engine/tensor"
	"sluice/experts"
	"sluice/storage"
)

// lazyModels has each kind of state: appending, window, latent, recurrent, indexed, and one that reads its tokens.
var lazyModels = []string{"granitemoe", "gpt_oss", "gemma4", "glm4_moe_lite", "qwen3_5_moe", "qwen4_exp"}

// counted is MLX, with a count of the calls that only the fast paths make.
type counted struct {
	tensor.Backend
	tensor.Lazy
	runsAhead, picks int
	onPick           func() // may be nil
}

func (w *counted) open(format tensor.Format) (_ tensor.Backend, err error) {
	if w.Backend, err = backends["mlx"](format); err != nil {
		return nil, err
	}
	w.Lazy = w.Backend.(tensor.Lazy)
	return w, nil
}

func (w *counted) RunAt(pool tensor.Pool, x tensor.Tensor, routing tensor.Routing, slots []uint32) tensor.Tensor {
	w.runsAhead++
	return w.Lazy.RunAt(pool, x, routing, slots)
}

func (w *counted) Pick(logits tensor.Tensor) tensor.Picked {
	if w.picks++; w.onPick != nil {
		w.onPick()
	}
	return w.Lazy.Pick(logits)
}

func TestRunningAheadKeepsEveryBitWhetherOrNotItMisses(t *testing.T) {
	const prompt, steps = 20, 90 // past a window's slide, and past the bound
	tokens := randomTokens(5, prompt+steps)
	check := func(t *testing.T, name string, options Options) {
		pack := importPack(t, tiny(name), "")
		var want [][]float32
		options.Backend = backends["mlx"]
		withSession(t, pack, options, func(s *Session) {
			for end := prompt; end <= len(tokens); end++ {
				want = append(want, logitsOf(t, s, tokens[:end]))
			}
		})
		var backend counted
		options.Backend, options.Slots = backend.open, len(pack.Experts[0].Checksums)*7/8
		withSession(t, pack, options, func(s *Session) {
			var clean, undone int
			for step := range want {
				for range 200 * min(step%8, 1) { // as after a long run of hits; every eighth token is left to follow the misses
					s.model.ahead.reach.Observe(true)
				}
				ran, misses := backend.runsAhead, s.model.status.Misses
				if got := logitsOf(t, s, tokens[:prompt+step]); !slices.Equal(got, want[step]) {
					t.Fatalf("the logits differ at step %d", step)
				}
				if backend.runsAhead > ran && s.model.status.Misses == misses {
					clean++
				} else if backend.runsAhead > ran {
					undone++
				}
			}
			if clean == 0 || undone == 0 {
				t.Errorf("of the tokens that ran ahead, %d had every expert and %d missed", clean, undone)
			}
		})
	}
	for i, name := range lazyModels {
		t.Run(name, func(t *testing.T) { check(t, name, Options{Predictor: experts.Predictors[i%len(experts.Predictors)]}) })
	}
	t.Run("bounded", func(t *testing.T) { check(t, "granitemoe", Options{Sink: 4, Window: 76}) })
}

func TestATokenThatCannotMissSoonStopsWaitingForEachLayer(t *testing.T) {
	pack := importPack(t, tiny("granitemoe"), "")
	var backend counted
	// One token, repeated, attends to equal values, and so always chooses the same experts.
	withSession(t, pack, Options{Backend: backend.open, Slots: 4}, func(s *Session) {
		var waits []int64
		for end := 1; end <= 200; end++ {
			before := backend.Counts().Waits
			logitsOf(t, s, slices.Repeat([]int32{7}, end))
			waits = append(waits, backend.Counts().Waits-before)
		}
		if early, late := waits[4], waits[len(waits)-1]; late > 2 || early <= late {
			t.Errorf("a token waited %d times at first, and %d at last", early, late)
		}
	})
}

func TestAPipelinedReplyEndsAnywhereAsSingleStepsWould(t *testing.T) {
	for _, name := range lazyModels {
		t.Run(name, func(t *testing.T) {
			pack := importPack(t, tiny(name), "")
			// Each reply is followed by one more token, whose logits show what the states hold.
			replies := func(topLogprobs int) (tokens [][]int32, logits [][]float32, picks int) {
				var backend counted
				withSession(t, pack, Options{Backend: backend.open}, func(s *Session) {
					for _, c := range []struct{ prompt, most, cancelAt int }{{roomStep - 30, 80, 0}, {9, 3, 0}, {12, 80, 6}} {
						ctx, cancel := context.WithCancel(t.Context())
						request := generate.Request{
							Prompt: digits(c.prompt), MaxTokens: c.most, IgnoreEOS: true, TopLogprobs: topLogprobs,
							Sampling: generate.Sampling{Temperature: new(0.0)},
						}
						result, err := s.Generate(ctx, &request, generate.Observer{Text: func(string) {
							if c.cancelAt > 0 && len(s.tokens) >= c.prompt+c.cancelAt {
								cancel()
							}
						}})
						cancel()
						must(t, err)
						prompt, err := s.model.Tokenize(&request)
						must(t, err)
						whole := slices.Concat(prompt, result.TokenIDs)
						if !slices.Equal(s.tokens, whole[:len(whole)-1]) {
							t.Fatalf("the session holds %d of %d tokens", len(s.tokens), len(whole))
						}
						tokens, logits = append(tokens, whole), append(logits, logitsOf(t, s, whole))
					}
				})
				return tokens, logits, backend.picks
			}
			wantTokens, wantLogits, plainPicks := replies(1)
			tokens, logits, picks := replies(0)
			if !slices.EqualFunc(tokens, wantTokens, slices.Equal) || !slices.EqualFunc(logits, wantLogits, slices.Equal) {
				t.Errorf("got %v, want %v and the same logits after each", tokens, wantTokens)
			}
			if readsTokens := name == "qwen4_exp"; plainPicks != 0 || (picks == 0) != readsTokens {
				t.Errorf("the device picked %d tokens, and %d when log-probabilities were wanted", picks, plainPicks)
			}
		})
	}
}

func TestAPipelinedReplySurvivesTheGuardAStopAndARestart(t *testing.T) {
	eachKindOfState(t, func(t *testing.T, pack *storage.Pack) {
		options, first := Options{Backend: backends["mlx"]}, greedy("a", words(1, 150))
		first.MaxTokens = 40
		text := []rune(uncached(t, pack, options, first)[0].Text)
		first.Stop = []string{string(text[:len(text)/2])}
		stopped := uncached(t, pack, options, first)[0]
		second := greedy("a", words(1, 150), stopped.Text, words(2, 20))
		want := uncached(t, pack, options, second)[0]

		control, store, unloaded := new(Control), newStore(t), false
		var backend counted
		backend.onPick = func() {
			if backend.picks == 4 {
				control.Allow(Allowance{Unload: true})
			}
		}
		options.Backend, options.Control, options.Changed = backend.open, control, func(now Status) {
			if now.Phase == Unloaded {
				unloaded = true
				control.Allow(Allowance{})
			}
		}
		withStore(t, pack, options, store, func(s *Session) {
			first.TopLogprobs = 0
			got := answer(t, s, first)
			if !slices.Equal(got.TokenIDs, stopped.TokenIDs) || got.FinishReason != generate.FinishStop || unloaded != (backend.picks > 0) {
				t.Errorf("got %v, ended by %s, want %v; unloaded is %v", got.TokenIDs, got.FinishReason, stopped.TokenIDs, unloaded)
			}
			idle(t, s.model)
		})
		withStore(t, pack, Options{Backend: backends["mlx"]}, store, func(s *Session) { mustMatch(t, "the next turn", answer(t, s, second), want) })
	})
}
