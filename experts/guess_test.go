package experts

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
)

// pair is two layers of one cache, each with a rig of its own. The second is the one that is guessed for.
type pair struct {
	cache         *Cache
	first, second *rig
}

func (p *pair) ReadExpert(layer, expert int, parts [][]byte) error {
	if layer == 0 {
		return p.first.ReadExpert(7, expert, parts)
	}
	return p.second.ReadExpert(7, expert, parts)
}

func newPair(t *testing.T, count, slots int) *pair {
	p := &pair{}
	p.cache = New(p, Decay)
	t.Cleanup(p.cache.Close)
	for index, r := range []**rig{&p.first, &p.second} {
		*r = &rig{t: t, hook: func(ID) error { return nil }, onRun: func() {}}
		(*r).layer = p.cache.NewLayer(index, count, *r)
		(*r).resize(slots)
	}
	return p
}

// token takes one token through both layers, and leaves each rig's reads and runs in order.
func (p *pair) token(first []ID, guess []int32, second []ID) (err error) {
	rigs := []*rig{p.first, p.second}
	for _, r := range rigs {
		r.reads, r.ran = nil, nil
	}
	p.second.layer.Guess(guess)
	for i, chosen := range [][]ID{first, second} {
		r, demand := rigs[i], make([]int, len(p.first.layer.slotOf))
		for _, expert := range chosen {
			demand[expert]++
		}
		err = errors.Join(err, r.layer.Serve(r.t.Context(), demand, 1, r), r.Wait())
	}
	p.cache.EndPass()
	for _, r := range rigs {
		slices.Sort(r.ran)
		if slices.Sort(r.reads); r.open != 0 {
			r.t.Errorf("%d reads outlived the pass", r.open)
		}
	}
	return err
}

func (p *pair) must(first []ID, guess []int32, second []ID) {
	p.first.t.Helper()
	if err := p.token(first, guess, second); err != nil {
		p.first.t.Fatal(err)
	}
}

func TestWhateverIsGuessedEachChosenExpertRunsOnce(t *testing.T) {
	for seed := range uint64(80) {
		random := rand.New(rand.NewPCG(seed, 2))
		count := 2 + random.IntN(40)
		p := newPair(t, count, 1+random.IntN(count-1))
		if err := p.cache.SetDepth(1 + random.IntN(MaxReads)); err != nil {
			t.Fatal(err)
		}
		p.second.hook = func(expert ID) error { // reads end out of order
			for range (uint64(expert)*31 + seed) % 5 {
				runtime.Gosched()
			}
			return nil
		}
		choose := func() (chosen []ID) {
			for _, expert := range random.Perm(count)[:1+random.IntN(min(count, 14))] {
				chosen = append(chosen, ID(expert))
			}
			return chosen
		}
		for range 40 {
			first, second := choose(), choose()
			var guess []int32
			for _, expert := range second {
				if random.IntN(4) == 0 { // wrong, repeated, or no expert at all
					expert = ID(random.IntN(count+2) - 1)
				}
				guess = append(guess, int32(expert))
			}
			p.must(first, guess, second)
			if !slices.Equal(p.first.ran, slices.Sorted(slices.Values(first))) || !slices.Equal(p.second.ran, slices.Sorted(slices.Values(second))) {
				t.Fatalf("seed %d: ran %v and %v, want %v and %v", seed, p.first.ran, p.second.ran, first, second)
			}
			if reads := p.second.reads; len(slices.Compact(slices.Clone(reads))) != len(reads) {
				t.Fatalf("seed %d: an expert was read twice: %v", seed, reads)
			}
		}
	}
}

func TestARightGuessIsNoMissAndAWrongOneIsCountedAsWaste(t *testing.T) {
	p := newPair(t, 8, 4)
	var begun sync.WaitGroup // so that none is withdrawn
	begun.Add(3)
	p.first.onRun = begun.Wait
	p.second.hook = func(expert ID) error {
		if expert != 4 {
			begun.Done()
		}
		return nil
	}
	p.must([]ID{0}, []int32{1, 2, 3}, []ID{1, 2, 4})
	stats := p.cache.Stats()
	stats.Stall = 0
	if want := (Stats{Reads: 5, Misses: 2, Bytes: 5, Judged: 3, Foreseen: 2, GuessedBytes: 3, UsedBytes: 2}); stats != want {
		t.Errorf("the counts are %+v, want %+v", stats, want)
	}
}

func TestAGuessIsReadWhileTheLayerBeforeRuns(t *testing.T) {
	p, started := newPair(t, 8, 4), make(chan struct{})
	p.second.hook = func(ID) error { close(started); return nil }
	p.first.onRun = func() { <-started } // hangs otherwise
	if p.must([]ID{0}, []int32{5}, []ID{5}); !slices.Equal(p.second.reads, []ID{5}) {
		t.Errorf("read %v", p.second.reads)
	}
}

func TestGuessesWaitForTheDemandAndLeaveItRoom(t *testing.T) {
	p := newPair(t, 40, 32)
	var demand []ID
	var guess []int32
	for expert := range 30 {
		demand, guess = append(demand, ID(expert)), append(guess, int32(expert))
	}
	p.first.hook = func(ID) error {
		for range 50 {
			runtime.Gosched()
		}
		return nil
	}
	p.second.hook = func(ID) error {
		p.first.lock.Lock()
		defer p.first.lock.Unlock()
		if ended := len(p.first.reads); ended < len(demand) {
			t.Errorf("a guess began when %d of the demanded reads had ended", ended)
		}
		return nil
	}
	p.first.onRun = func() {
		if p.second.open > MaxReads*2/3 {
			t.Errorf("%d guesses are in flight", p.second.open)
		}
	}
	if p.must(demand, guess, demand); p.cache.Stats().GuessedBytes == 0 {
		t.Error("no guess was read")
	}
}

func TestAWrongGuessThatHasNotBegunIsWithdrawn(t *testing.T) {
	q, earlier, later := newQueue(), &Layer{}, &Layer{}
	q.serve(earlier, nil)
	for expert, l := range []*Layer{later, later, earlier} {
		q.add(read{layer: l, placement: Placement{Expert: ID(expert)}})
	}
	if r, _ := q.take(); r.layer != earlier || q.due() >= 0 {
		t.Fatal("the demanded read does not go first and alone")
	}
	withdrawn := q.serve(later, func(r read) bool { return r.placement.Expert == 0 })
	if r, _ := q.take(); len(withdrawn) != 1 || r.placement.Expert != 1 || q.due() >= 0 {
		t.Errorf("%v was withdrawn, and %v begun", withdrawn, r)
	}
}

func TestAWithdrawnGuessGivesItsSlotBack(t *testing.T) {
	p, release := newPair(t, 8, 1), make(chan struct{})
	p.must([]ID{0}, nil, []ID{4})
	p.first.hook = func(ID) error { <-release; return nil }
	p.cache.serve(p.first.layer, nil)
	p.cache.startRead(p.first.layer, Placement{1, 0}, false)
	p.second.layer.Guess([]int32{5})
	p.cache.followGuess()
	evicted := !p.second.layer.Holds(4)
	p.cache.serve(p.first.layer, func(r read) bool { return r.guessed })
	close(release)
	p.cache.EndPass()
	if p.must([]ID{0}, nil, []ID{4}); !evicted || len(p.second.reads) > 0 {
		t.Errorf("evicted is %v, and %v was read", evicted, p.second.reads)
	}
}

func TestAGuessNeverEvictsAnExpertThatItExpects(t *testing.T) {
	p := newPair(t, 8, 2)
	p.must([]ID{0}, nil, []ID{0, 1})
	p.must([]ID{0}, nil, []ID{1}) // so that 0 scores lower
	if p.must([]ID{0}, []int32{2, 3, 0}, []ID{0, 2}); !slices.Equal(p.second.reads, []ID{2}) {
		t.Errorf("read %v", p.second.reads)
	}
}

func TestAFailedGuessMattersOnlyIfItsExpertIsChosen(t *testing.T) {
	p, damaged := newPair(t, 8, 4), errors.New("damaged")
	p.second.hook = func(expert ID) error {
		if expert == 2 {
			return damaged
		}
		return nil
	}
	if err := p.token([]ID{0}, []int32{1, 2}, []ID{1, 2}); !errors.Is(err, damaged) || slices.Contains(p.second.ran, 2) {
		t.Errorf("ran %v: %v", p.second.ran, err)
	}
	if p.must([]ID{0}, []int32{1, 2}, []ID{1}); p.second.layer.Holds(2) {
		t.Error("the damaged expert has a slot")
	}
}

func TestAPlaceInTheGuessThatIsMostlyWrongIsNotRead(t *testing.T) {
	p := newPair(t, 64, 2)
	for token := range 300 {
		p.must([]ID{0}, []int32{int32(token % 32), int32(32 + token%32)}, []ID{ID(token % 32)})
	}
	if stats := p.cache.Stats(); stats.Misses != 1 || stats.GuessedBytes-stats.UsedBytes > 30 {
		t.Errorf("the counts are %+v", stats)
	}
}

func TestAnUnknownPredictorIsRefused(t *testing.T) {
	if _, err := ParsePredictor("oracle"); err == nil || !strings.Contains(err.Error(), "lookahead or auto") {
		t.Errorf("got %v", err)
	}
}
