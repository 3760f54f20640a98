package engine

import (
	"errors"
	"fmt"
	"testing"

	"sluice/engine/cpu"
	"sluice/engine/generate"
	"sluice/engine/tensor"
)

// ledger is a CPU backend that adds up what its weights, slots and states hold at every moment.
type ledger struct {
	tensor.Backend
	held, peak int64
}

func (l *ledger) open(format tensor.Format) (backend tensor.Backend, err error) {
	l.Backend, err = cpu.Opener(1)(format)
	return l, err
}

func (l *ledger) change(entry *int64, bytes int64) {
	l.held += bytes - *entry
	*entry, l.peak = bytes, max(l.peak, l.held)
}

func (l *ledger) Load(matrices []tensor.Matrix, fill func(int, [][]byte) error) (tensor.Weight, error) {
	for _, m := range matrices {
		l.change(new(int64), l.WeightBytes(m))
	}
	return l.Backend.Load(matrices, fill)
}

type ledgerPool struct {
	tensor.Pool
	ledger      *ledger
	slot, bytes int64
}

func (l *ledger) NewPool(expert tensor.Expert, gating tensor.Gating, count int) tensor.Pool {
	return &ledgerPool{Pool: l.Backend.NewPool(expert, gating, count), ledger: l, slot: l.SlotBytes(expert)}
}

func (p *ledgerPool) Resize(slots int) (int, error) {
	p.ledger.change(&p.bytes, int64(slots)*p.slot)
	return p.Pool.Resize(slots)
}

type ledgerState struct {
	tensor.State
	ledger *ledger
	shape  tensor.Attention
	bytes  int64
}

func (l *ledger) NewKV(shape tensor.Attention) tensor.State {
	return &ledgerState{State: l.Backend.NewKV(shape), ledger: l, shape: shape}
}

func (s *ledgerState) Reserve(tokens int) error {
	s.ledger.change(&s.bytes, s.ledger.KVBytes(s.shape, tokens))
	return s.State.Reserve(tokens)
}

func (l *ledger) Attend(q, k, v tensor.Tensor, kv tensor.State, extras tensor.AttendExtras) tensor.Tensor {
	return l.Backend.Attend(q, k, v, kv.(*ledgerState).State, extras)
}

// Snapshot counts a whole state for a window's.
func (s *ledgerState) Snapshot() tensor.Snapshot {
	snapshot := &ledgerSnapshot{Snapshot: s.State.Snapshot(), ledger: s.ledger}
	if s.shape.Window > 0 && s.Len() > 0 {
		s.ledger.change(&snapshot.bytes, s.bytes)
	}
	return snapshot
}

func (s *ledgerState) Restore(to tensor.Snapshot) { s.State.Restore(to.(*ledgerSnapshot).Snapshot) }

type ledgerSnapshot struct {
	tensor.Snapshot
	ledger *ledger
	bytes  int64
}

func (s *ledgerSnapshot) Free() {
	s.ledger.change(&s.bytes, 0)
	s.Snapshot.Free()
}

// Scratch is free here, so that the budget is exactly what the ledger counts.
func (l *ledger) ScratchBytes(tensor.Work) int64 { return 0 }

func TestTooSmallABudgetIsRefusedBeforeAnythingIsAllocated(t *testing.T) {
	pack, books := importPack(t, tiny("granitemoe"), ""), &ledger{}
	options := Options{Backend: books.open, Budget: 3 << 20, Footprint: func() int64 { return 40 << 20 }}
	_, err := Load(t.Context(), pack, options)
	refusal, ok := errors.AsType[*BudgetError](err)
	if !ok || books.peak != 0 {
		t.Fatalf("got %v, after allocating %d bytes", err, books.peak)
	}
	mustMention(t, err, "3.0 MiB", "dense weights", "KV for 512 tokens", "Sluice itself 56.0", "2 expert slots a layer",
		fmt.Sprintf("--budget %dMiB", refusal.Least()>>20))

	options.Budget = refusal.Least()
	withSession(t, pack, options, func(s *Session) {
		if result := answer(t, s, generate.Request{Prompt: digits(500), MaxTokens: 12, IgnoreEOS: true}); len(result.TokenIDs) != 12 {
			t.Errorf("the least budget gave %+v", result)
		}
	})
}

func TestALongerPromptTakesItsRoomFromTheSlots(t *testing.T) {
	pack, books := importPack(t, tiny("granitemoe"), ""), &ledger{}
	budget := leastBudget(t, pack, Options{Backend: new(ledger).open, Slots: 8}, 512)
	var forPrefixes int64
	withSession(t, pack, Options{Backend: books.open, Budget: budget}, func(s *Session) {
		forPrefixes = s.model.memory.workingBytes(need{context: 512})
		for _, c := range []struct {
			tokens   int
			resident bool
		}{{500, true}, {600, false}, {3000, false}, {100, true}} {
			answer(t, s, generate.Request{Prompt: digits(c.tokens), MaxTokens: 3, IgnoreEOS: true})
			if slots, all := s.model.Slots(); (slots == all) != c.resident {
				t.Errorf("after %d tokens there are %d slots of %d", c.tokens, slots, all)
			}
		}
	})
	if books.peak+forPrefixes != budget {
		t.Errorf("the peak was %d, and cached prefixes may take %d, of a budget of %d", books.peak, forPrefixes, budget)
	}
}

func TestWhatTheSlotsCannotMakeRoomForIsRefused(t *testing.T) {
	pack, books := importPack(t, tiny("granitemoe"), ""), &ledger{}
	budget := leastBudget(t, pack, Options{Backend: new(ledger).open}, 512)
	withSession(t, pack, Options{Backend: books.open, Budget: budget}, func(s *Session) {
		_, err := s.Generate(t.Context(), &generate.Request{Prompt: digits(600)}, generate.Observer{})
		mustMention(t, err, "KV for 768 tokens", "--budget", "shorten")

		result := answer(t, s, generate.Request{Prompt: digits(500), IgnoreEOS: true})
		if len(result.TokenIDs) != 13 || result.FinishReason != generate.FinishLength || !result.Full || result.LeastBudget <= budget {
			t.Errorf("a reply that outgrew the budget has %d tokens, and ended by %s", len(result.TokenIDs), result.FinishReason)
		}
		mustMention(t, errors.New(result.Notice), "--budget")

		_, err = s.model.NewSession().Logits(t.Context(), randomTokens(1, 10))
		mustMention(t, err, "too small")
	})
	if books.peak > budget {
		t.Errorf("the peak was %d, with a budget of %d", books.peak, budget)
	}
}

func TestSnapshotsStayWithinTheBudget(t *testing.T) {
	pack, books := importPack(t, tiny("gemma4"), ""), &ledger{}
	budget := leastBudget(t, pack, Options{Backend: new(ledger).open}, 1024)
	var forPrefixes int64
	withSession(t, pack, Options{Backend: books.open, Budget: budget}, func(s *Session) {
		forPrefixes = s.model.memory.workingBytes(need{context: 1024})
		for _, tokens := range []int{250, 520, 525, 1000, 990, 1020} {
			logitsOf(t, s, randomTokens(1, tokens))
		}
	})
	if books.peak+forPrefixes != budget {
		t.Errorf("the peak was %d, and cached prefixes may take %d, of a budget of %d", books.peak, forPrefixes, budget)
	}
}
