package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"sluice/engine/generate"
	"sluice/engine/internal/ring/ringtest"
	"sluice/engine/tensor"
	"sluice/storage"
)

// settling is a backend that calls a function as each layer of a prompt ends.
type settling struct {
	tensor.Backend
	onSettle func()
}

func (s *settling) Settle(tensors ...tensor.Tensor) error {
	s.onSettle()
	return s.Backend.Settle(tensors...)
}

// watchLayers has a machine call a function as each layer of a prompt ends.
func watchLayers(options *Options, onSettle func()) {
	inner := options.Backend
	options.Backend = func(format tensor.Format) (tensor.Backend, error) {
		backend, err := inner(format)
		return &settling{backend, onSettle}, err
	}
}

// upsetter cancels replies and squeezes machines at random, as they work.
type upsetter struct {
	machines []Options
	least    []atomic.Int64

	lock   sync.Mutex // guards the fields below
	random *rand.Rand
	left   int // upsets, for this request
	cancel context.CancelFunc
}

func newUpsetter(machines []Options, seed uint64) *upsetter {
	u := &upsetter{machines: machines, least: make([]atomic.Int64, len(machines)), random: rand.New(rand.NewPCG(seed, 5))}
	for rank := range machines {
		m := &machines[rank]
		m.Backend = (&stepping{inner: m.Backend, onRead: u.upset}).open
		watchLayers(m, u.upset)
		m.Changed = func(now Status) {
			if u.least[rank].Store(now.Least); now.Phase != Running {
				m.Control.Allow(Allowance{})
			}
		}
	}
	return u
}

func (u *upsetter) upset() {
	u.lock.Lock()
	defer u.lock.Unlock()
	if u.left == 0 || u.random.IntN(6) > 0 {
		return
	}
	u.left--
	rank := u.random.IntN(len(u.machines))
	control, least := u.machines[rank].Control, u.least[rank].Load()
	switch u.random.IntN(7) {
	case 0:
		control.Allow(Allowance{Limit: least + u.random.Int64N(least)})
	case 1:
		control.Allow(Allowance{Limit: 1})
	case 2:
		control.Allow(Allowance{Limit: 1, Unload: true})
	case 3:
		control.ForgetAll()
	default:
		u.cancel()
	}
	time.Sleep(2 * brisk.Hold) // for a cancel to come round
}

// answer takes a reply up again after each cancel, as a guest does.
func (u *upsetter) answer(t *testing.T, s *Session, request generate.Request) *generate.Result {
	for upsets := 4; ; upsets = max(upsets-1, 0) {
		ctx, cancel := context.WithCancel(t.Context())
		u.lock.Lock()
		u.left, u.cancel = upsets, cancel
		u.lock.Unlock()
		got, err := s.Generate(ctx, &request, generate.Observer{})
		cancel()
		if must(t, err); got.FinishReason != generate.FinishCancelled {
			return got
		}
		if len(got.TokenIDs) > len(request.Begun) {
			request.Begun = got.TokenIDs
		}
	}
}

func TestCancelsAndGuardsOnAnyMachineChangeNoToken(t *testing.T) {
	check := func(t *testing.T, pack *storage.Pack, options Options, count int) {
		layout, err := readLayout(pack)
		must(t, err)
		requests := randomChats(11, count)
		want := uncached(t, pack, options, requests...)
		for count := 2; count <= min(3, layout.layers); count++ {
			all := machines(t, count, options)
			u := newUpsetter(all, 11)
			withSplit(t, pack, all, func(s *Session) {
				for i, request := range requests {
					got, wanted := u.answer(t, s, request), *want[i]
					wanted.TopLogprobs = wanted.TopLogprobs[len(wanted.TopLogprobs)-len(got.TopLogprobs):] // of the last part
					mustMatch(t, i, got, &wanted)
				}
			})
		}
	}
	eachKindOfState(t, func(t *testing.T, pack *storage.Pack) {
		check(t, pack, Options{Backend: backends["cpu"], Slots: 2}, 8)
		check(t, pack, Options{Backend: backends["mlx"]}, 2)
	})
	t.Run("bounded", func(t *testing.T) {
		check(t, importPack(t, tiny("granitemoe"), ""), Options{Backend: backends["cpu"], Sink: 4, Window: 100}, 8)
	})
}

func TestAPassThatStillFitsKeepsItsLayersAfterACancel(t *testing.T) {
	pack, request := importPack(t, tiny("granitemoe"), ""), greedy("a", words(1, 1200))
	all := machines(t, 2, Options{Backend: backends["cpu"], Slots: 2})
	want := uncached(t, pack, Options{Backend: backends["cpu"]}, request)[0]
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	all[0].Budget *= 2 // for two layers
	watchLayers(&all[0], cancel)
	withSplit(t, pack, all, func(s *Session) {
		_, err := s.Generate(ctx, &request, generate.Observer{})
		must(t, err)
		begun := s.pending
		s.model.memory.fixedSlots = 0 // so that, as when the guard's limit moves, a shorter pass would now be chosen
		got, err := s.Generate(t.Context(), &request, generate.Observer{Start: func(generate.Start) {
			if begun == nil || s.pending != begun {
				t.Error("the pass was not kept")
			}
		}})
		must(t, err)
		mustMatch(t, "resumed", got, want)
	})
}

func TestACancelledLoadDoesNotWaitForTheOtherMachines(t *testing.T) {
	pack, all := importPack(t, tiny("granitemoe"), ""), machines(t, 2, Options{Backend: backends["cpu"]})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	links, returned := ringtest.Links(t, 2), make(chan struct{})
	all[0].Progress = func(p generate.Progress) {
		if p.Stage == "waiting for the other machines" {
			cancel()
		}
	}
	all[1].Progress = func(generate.Progress) { <-returned }
	var other sync.WaitGroup
	other.Go(func() { _ = runMachine(t.Context(), pack, all, links, 1, func(*Model) {}) }) // which loses the first
	err := runMachine(ctx, pack, all, links, 0, func(*Model) {})
	close(returned)
	if other.Wait(); !errors.Is(err, context.Canceled) {
		t.Errorf("the load ended with %v", err)
	}
}

// withMiddle runs the second of three machines, between two that only pass calls on and so collect no garbage.
func withMiddle(t *testing.T, all []Options, links []*ringtest.Link, use func(width int, send func(c call, values int))) {
	pack := importPack(t, tiny("granitemoe"), "")
	var others sync.WaitGroup
	defer others.Wait()
	for rank, work := range map[int]func(*Model){
		1: func(m *Model) { _ = m.Follow(t.Context(), m.NewSession()) }, // the first machine hears of any failure
		2: func(m *Model) {
			for c, _, err := m.split.next(t.Context()); err == nil; c, _, err = m.split.next(t.Context()) {
				m.split.ring.Pass(c.message())
			}
		},
	} {
		others.Go(func() { _ = runMachine(t.Context(), pack, all, links, rank, work) }) // likewise
	}
	must(t, runMachine(t.Context(), pack, all, links, 0, func(m *Model) {
		use(m.decoder.Width(), func(c call, values int) {
			message, _ := c.encode(values)
			_, _, err := m.split.call(t.Context(), message, nil)
			must(t, err)
		})
	}))
}

func TestAMiddleMachineFreesALongPassBeforeItsSlotsGrowBack(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	links, tokens := ringtest.Links(t, 3), randomTokens(1, 2100)
	var sent atomic.Pointer[weak.Pointer[byte]]
	links[1].Sending = func(data []byte) {
		if len(data) > mebibyte/2 {
			sent.Store(new(weak.Make(&data[0])))
			time.Sleep(10 * brisk.Hold) // a slow link
		}
	}
	withMiddle(t, machines(t, 3, Options{Backend: backends["cpu"]}), links, func(width int, send func(call, int)) {
		send(call{Resume: &resuming{Tokens: tokens, Prompt: len(tokens)}}, 0)
		send(call{Pass: &passing{Tokens: tokens}}, len(tokens)*width)
		if send(call{}, 0); sent.Load().Value() != nil {
			t.Error("the message that was passed on is still in memory")
		}
	})
}

func TestAnotherMachineMakesRoomForTheTokensOfAnEndlessContext(t *testing.T) {
	all := machines(t, 3, Options{Backend: backends["cpu"], Window: 100})
	var least atomic.Int64
	all[1].Changed = func(now Status) { least.Store(now.Least) }
	withMiddle(t, all, ringtest.Links(t, 3), func(_ int, send func(call, int)) {
		leastFor := func(count int) int64 {
			send(call{Resume: &resuming{Tokens: randomTokens(1, count), Prompt: count}}, 0)
			return least.Load()
		}
		if short, long := leastFor(2000), leastFor(200_000); long-short < 200_000*4 {
			t.Errorf("it needs %d bytes for a short text, and %d for a long one", short, long)
		}
	})
}
