package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"sluice/engine/generate"
	"sluice/engine/internal/ring"
	"sluice/engine/internal/ring/ringtest"
	"sluice/engine/tensor"
	"sluice/storage"
)

var brisk = ring.Pace{Hold: 20 * time.Millisecond, Rest: time.Millisecond, Patience: time.Minute, Joining: time.Minute}

// machines returns the options of a split whose machines each have a control and a store.
func machines(t *testing.T, count int, options Options) (all []Options) {
	for range count {
		options.Budget, options.Control = plenty, new(Control)
		options.Control.UseStore(newStore(t))
		all = append(all, options)
	}
	return all
}

var threeHosts = []string{"first", "second", "third"}

// runMachine loads one machine's part of a split for the length of a call.
func runMachine(ctx context.Context, pack *storage.Pack, options []Options, links []*ringtest.Link, rank int, use func(*Model)) error {
	defer links[rank].Cut()
	split, err := join(ctx, links[rank].Connect, threeHosts[:len(options)], rank, brisk)
	if err != nil {
		return err
	}
	defer split.Close()
	own := options[rank]
	own.Split = split
	m, err := Load(ctx, pack, own)
	if err == nil {
		defer m.Close()
		use(m)
	}
	return err
}

// trySplit is one run of a split: each machine loads on a goroutine of its own, and the first is used on this one.
func trySplit(t *testing.T, pack *storage.Pack, options []Options, use func(*Session, []*ringtest.Link)) error {
	links := ringtest.Links(t, len(options))
	run := func(rank int, use func(*Model)) error {
		return runMachine(t.Context(), pack, options, links, rank, use)
	}
	var others sync.WaitGroup
	defer others.Wait()
	for rank := 1; rank < len(options); rank++ {
		others.Go(func() {
			_ = run(rank, func(m *Model) { // the first machine hears why it did not load
				if err := m.Follow(t.Context(), m.NewSession()); err != nil {
					t.Error(err)
				}
			})
		})
	}
	return run(0, func(m *Model) { use(m.NewSession(), links) })
}

func withSplit(t *testing.T, pack *storage.Pack, options []Options, use func(*Session)) {
	t.Helper()
	must(t, trySplit(t, pack, options, func(s *Session, _ []*ringtest.Link) {
		use(s)
		must(t, s.model.Save(t.Context()))
	}))
}

func TestEveryArchitectureSplitsWithTheSameBits(t *testing.T) {
	request := greedy("a", words(1, 140))
	for _, name := range []string{"gemma4", "glm4_moe_lite", "gpt_oss", "granitemoe", "llama", "olmoe", "qwen3_5_moe", "qwen3_next", "qwen4_exp"} {
		t.Run(name, func(t *testing.T) {
			pack := importPack(t, tiny(name), "")
			layout, err := readLayout(pack)
			must(t, err)
			eachBackend(t, func(t *testing.T, backend tensor.Opener) {
				want := uncached(t, pack, Options{Backend: backend}, request)[0]
				for count := 2; count <= layout.layers; count++ {
					withSplit(t, pack, machines(t, count, Options{Backend: backend, Slots: 2 * (count - 2)}), func(s *Session) {
						mustMatch(t, count, answer(t, s, request), want)
					})
				}
			})
		})
	}
}

func TestASplitWhoseMachinesLosePrefixesApartGivesTheUncachedReply(t *testing.T) {
	check := func(t *testing.T, pack *storage.Pack, options Options, count int) {
		requests, random := randomChats(9, count), rand.New(rand.NewPCG(9, 3))
		layout, err := readLayout(pack)
		must(t, err)
		want, all, reused := uncached(t, pack, options, requests...), machines(t, min(3, layout.layers), options), 0
		stores := []*faulty{newStore(t), newStore(t), newStore(t)}
		for next := 0; next < len(requests); {
			for rank := range all {
				all[rank].Control = new(Control)
				all[rank].Control.UseStore(stores[rank])
				stores[rank].failReadsEvery = int64(7 * (random.IntN(4) / 3))
			}
			withSplit(t, pack, all, func(s *Session) {
				for end := min(len(requests), next+1+random.IntN(6)); next < end; next++ {
					got := answer(t, s, requests[next])
					mustMatch(t, next, got, want[next])
					reused += got.ReusedPrefixTokens
					if control := all[random.IntN(len(all))].Control; random.IntN(5) == 0 {
						control.Forget(requests[random.IntN(len(requests))].Conversation)
					}
				}
			})
		}
		if reused < 32*count {
			t.Errorf("only %d tokens were reused", reused)
		}
	}
	eachKindOfState(t, func(t *testing.T, pack *storage.Pack) {
		check(t, pack, Options{Backend: backends["cpu"]}, 30)
		check(t, pack, Options{Backend: backends["mlx"]}, 8)
	})
	t.Run("bounded", func(t *testing.T) {
		check(t, importPack(t, tiny("granitemoe"), ""), Options{Backend: backends["cpu"], Sink: 4, Window: 100}, 20)
	})
}

func TestAnotherMachinesGuardChangesNoToken(t *testing.T) {
	request := greedy("a", words(1, 150))
	request.MaxTokens = 30
	check := func(t *testing.T, pack *storage.Pack, backend tensor.Opener, keeps bool) {
		want, all := uncached(t, pack, Options{Backend: backend}, request)[0], machines(t, 2, Options{Backend: backend})
		control, reads, unloads := all[1].Control, 0, new(atomic.Int32)
		if !keeps {
			control.UseStore(nil)
		}
		var status Status
		all[1].Changed = func(now Status) {
			if status = now; now.Phase == Unloaded {
				unloads.Add(1)
				control.Allow(Allowance{})
			}
		}
		all[1].Backend = (&stepping{inner: backend, onRead: func() {
			switch reads++; reads {
			case 5:
				control.Allow(Allowance{Limit: status.Least})
			case 15:
				control.Allow(Allowance{Limit: status.Least - 1, Unload: true})
			}
		}}).open
		readings := 0
		withSplit(t, pack, all, func(s *Session) {
			got, err := s.Generate(t.Context(), &request, generate.Observer{Progress: func(p generate.Progress) {
				if p.Stage == "reading" && unloads.Load() > 0 {
					readings++
				}
			}})
			must(t, err)
			mustMatch(t, keeps, got, want)
		})
		if unloads.Load() == 0 || keeps != (readings == 0) {
			t.Errorf("with a store %t, the second machine unloaded %d times, and %d layers were read again", keeps, unloads.Load(), readings)
		}
	}
	for _, name := range []string{"granitemoe", "qwen3_5_moe"} {
		t.Run(name, func(t *testing.T) {
			pack := importPack(t, tiny(name), "")
			eachBackend(t, func(t *testing.T, backend tensor.Opener) {
				check(t, pack, backend, true)
				check(t, pack, backend, false)
			})
		})
	}
}

func TestAReplyThatWaitsForAnotherMachinesMemorySaysSoAndCanBeCancelled(t *testing.T) {
	request := greedy("a", words(1, 150))
	eachKindOfState(t, func(t *testing.T, pack *storage.Pack) {
		options := Options{Backend: backends["cpu"]}
		want := uncached(t, pack, options, request)[0]
		for _, inMidReply := range []bool{false, true} {
			all := machines(t, 2, options)
			squeeze := sync.OnceFunc(func() { all[1].Control.Allow(Allowance{Limit: 1}) })
			all[1].Backend = (&stepping{inner: options.Backend, onRead: squeeze}).open
			withSplit(t, pack, all, func(s *Session) {
				if !inMidReply {
					squeeze()
				}
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				got, err := s.Generate(ctx, &request, generate.Observer{Progress: func(p generate.Progress) {
					if p.Stage == "waiting for memory on second" {
						cancel()
					}
				}})
				if must(t, err); got.FinishReason != generate.FinishCancelled || inMidReply != (len(got.TokenIDs) > 0) {
					t.Fatalf("the reply ended with %s after %d tokens", got.FinishReason, len(got.TokenIDs))
				}
				all[1].Control.Allow(Allowance{})
				mustMatch(t, inMidReply, answer(t, s, request), want)
			})
		}
	})
}

func TestALostMachineFailsTheReply(t *testing.T) {
	pack, request := importPack(t, tiny("granitemoe"), ""), greedy("a", words(1, 20))
	must(t, trySplit(t, pack, machines(t, 3, Options{Backend: backends["cpu"]}), func(s *Session, links []*ringtest.Link) {
		_, err := s.Generate(t.Context(), &request, generate.Observer{Start: func(generate.Start) { links[1].Cut() }})
		mustMention(t, err, "lost second or third")
		mustMention(t, s.model.split.Err(), "lost second or third")
	}))
}

func TestAnotherMachinesBudgetRefusesALongPrompt(t *testing.T) {
	pack, options := importPack(t, tiny("granitemoe"), ""), Options{Backend: backends["cpu"]}
	all := machines(t, 2, options)
	var least int64
	all[1].Changed = func(now Status) { least = now.Least }
	withSplit(t, pack, all, func(*Session) {})
	all[1].Changed = nil
	withSplit(t, pack, all, func(s *Session) {
		all[1].Control.Allow(Allowance{Budget: least})
		request := greedy("a", words(1, 1500))
		_, err := s.Generate(t.Context(), &request, generate.Observer{})
		if full, isFull := errors.AsType[*generate.FullError](err); !isFull || full.LeastBudget != 0 {
			t.Fatalf("got %v", err)
		}
		mustMention(t, err, "on second, a budget of")
		if answer(t, s, greedy("a", words(1, 20))); s.model.BudgetTokens() >= 1500 {
			t.Errorf("the budgets are said to hold %d tokens", s.model.BudgetTokens())
		}
	})
}

func TestASplitThatCannotRunSaysWhy(t *testing.T) {
	pack := importPack(t, tiny("olmoe"), "")
	for name, c := range map[string]struct {
		count  int
		change func(*Options)
		want   string
	}{
		"backends": {2, func(o *Options) { o.Backend = backends["mlx"] }, "same --backend"},
		"budget":   {2, func(o *Options) { o.Budget = 1 }, "0.0 MiB on second"},
		"guard":    {2, func(o *Options) { o.Control.Allow(Allowance{Budget: plenty, Limit: 1}) }, "on second, a budget"},
		"layers":   {3, func(*Options) {}, "too few for 3 machines"},
	} {
		t.Run(name, func(t *testing.T) {
			all := machines(t, c.count, Options{Backend: backends["cpu"]})
			c.change(&all[1])
			mustMention(t, trySplit(t, pack, all, func(*Session, []*ringtest.Link) {}), c.want)
		})
	}
}

func TestRangesFollowBudgets(t *testing.T) {
	pack := importPack(t, tiny("granitemoe"), "")
	for larger, want := range []string{"[{first 0 2} {second 2 3}]", "[{first 0 1} {second 1 3}]"} {
		all := machines(t, 2, Options{Backend: backends["cpu"]})
		all[larger].Budget *= 2
		withSplit(t, pack, all, func(s *Session) {
			if got := fmt.Sprint(s.model.split.Ranges()); got != want {
				t.Errorf("the ranges are %s, want %s", got, want)
			}
		})
	}
	budgets := []float64{8, 32, 16, 8}
	share := func(rank, first, end int) float64 { return float64(end-first) / budgets[rank] }
	if got := evenCut(4, 48, share); !slices.Equal(got, []int{6, 30, 42, 48}) {
		t.Errorf("48 layers end at %v", got)
	}
	if got := evenCut(2, 4, func(int, int, int) float64 { return math.Inf(1) }); got != nil {
		t.Errorf("an impossible cut ends at %v", got)
	}
}
