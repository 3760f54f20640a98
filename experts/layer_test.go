package experts

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
)

// rig is a source, memory and runner whose slots each hold one byte: the number of the expert that was read into it.
// Its runner is lazy, as a GPU is: a slot is looked at only when the work is waited for.
type rig struct {
	openMeanwhile int // reads in flight when Meanwhile was last called

	t     *testing.T
	layer *Layer
	slots [][]byte
	keeps bool           // whether resizing keeps the slots' content
	hook  func(ID) error // runs in each read

	lock  sync.Mutex
	reads []ID

	open     int // calls to Parts without Install
	launched []Placement
	ran      []ID
	onRun    func()
}

func newRig(t *testing.T, policy Policy, count, slots int) *rig {
	r := &rig{t: t, hook: func(ID) error { return nil }, onRun: func() {}}
	cache := New(r, policy)
	t.Cleanup(cache.Close)
	r.layer = cache.NewLayer(7, count, r)
	r.resize(slots)
	return r
}

func (r *rig) resize(slots int) {
	if err := r.layer.Resize(r.t.Context(), slots); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) ReadExpert(layer, expert int, parts [][]byte) error {
	parts[0][0] = 0xff
	if err := r.hook(ID(expert)); err != nil || layer != 7 {
		return fmt.Errorf("layer %d: %w", layer, err)
	}
	parts[0][0] = byte(expert)
	r.lock.Lock()
	defer r.lock.Unlock()
	r.reads = append(r.reads, ID(expert))
	return nil
}

func (r *rig) Resize(slots int) (int, error) {
	kept := 0
	if r.keeps {
		kept = min(slots, len(r.slots))
	}
	for r.slots = r.slots[:kept]; len(r.slots) < slots; {
		r.slots = append(r.slots, []byte{0xff})
	}
	return kept, nil
}

func (r *rig) Parts(slot int) [][]byte {
	if r.open++; r.open > MaxReads {
		r.t.Errorf("%d reads are in flight", r.open)
	}
	if slices.ContainsFunc(r.launched, func(p Placement) bool { return p.Slot == Slot(slot) }) {
		r.t.Errorf("slot %d is overwritten while it is being used", slot)
	}
	return [][]byte{r.slots[slot]}
}

func (r *rig) Install(int) { r.open-- }
func (r *rig) Abandon(int) { r.open-- }

func (r *rig) Meanwhile(context.Context) { r.openMeanwhile = r.open }

func (r *rig) Run(wave []Placement) {
	r.launched = append(r.launched, wave...)
	r.onRun()
}

func (r *rig) Wait() error {
	for _, p := range r.launched {
		if held := r.slots[p.Slot][0]; held != byte(p.Expert) {
			r.t.Errorf("expert %d ran from slot %d, which holds %d", p.Expert, p.Slot, held)
		}
		r.ran = append(r.ran, p.Expert)
	}
	r.launched = nil
	return nil
}

// serve runs one token that chose these experts.
func (r *rig) serve(ctx context.Context, chosen ...ID) error {
	r.reads, r.ran = nil, nil
	demand := make([]int, len(r.layer.slotOf))
	for _, expert := range chosen {
		demand[expert]++
	}
	err := errors.Join(r.layer.Serve(ctx, demand, 1, r), r.Wait())
	if r.open != 0 {
		r.t.Errorf("%d reads outlived the call", r.open)
	}
	slices.Sort(r.ran)
	slices.Sort(r.reads)
	return err
}

func TestEachDemandedExpertRunsOnceAndEachMissingOneIsReadOnce(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 1))
		count := 1 + random.IntN(48)
		r := newRig(t, []Policy{Decay, LRU}[seed%2], count, 1+random.IntN(count))
		r.keeps = seed%3 == 0
		r.hook = func(expert ID) error { // reads end out of order
			for range (uint64(expert)*31 + seed) % 5 {
				runtime.Gosched()
			}
			return nil
		}
		for range 40 {
			if random.IntN(6) == 0 {
				slots := min(1+random.IntN(2*count), count)
				if r.resize(slots); r.layer.Resident() != (slots == count) {
					t.Fatalf("seed %d: with %d slots of %d, resident is %v", seed, slots, count, r.layer.Resident())
				}
			}
			var chosen, missing []ID
			for share, expert := random.Float64(), ID(0); expert < ID(count); expert++ {
				if random.Float64() < share {
					chosen = append(chosen, expert)
					if !slices.ContainsFunc(r.slots, func(slot []byte) bool { return slot[0] == byte(expert) }) {
						missing = append(missing, expert)
					}
				}
			}
			if err := r.serve(t.Context(), chosen...); err != nil {
				t.Fatal(err)
			}
			if !slices.Equal(r.ran, chosen) || !slices.Equal(r.reads, missing) {
				t.Fatalf("seed %d: ran %v and read %v, want %v and %v", seed, r.ran, r.reads, chosen, missing)
			}
		}
	}
}

// A script has one token a word, each choosing the expert of its letter. A capital means that it must be a miss.
func TestEviction(t *testing.T) {
	for policy, script := range map[Policy]string{
		LRU:   "A a a a B C A B a C a",
		Decay: "A a a a B C a B a D d d d d d d d d d d d d d B A",
	} {
		r := newRig(t, policy, 4, 2)
		for step, word := range strings.Fields(script) {
			if err := r.serve(t.Context(), ID(strings.ToLower(word)[0]-'a')); err != nil {
				t.Fatal(err)
			}
			if missed, want := len(r.reads) == 1, word < "a"; missed != want {
				t.Errorf("%s, step %d (%s): missed is %v", policy, step, word, missed)
			}
		}
	}
}

// Each read waits until all have started and the resident expert has run, so anything less hangs.
func TestReadsOverlapEachOtherAndTheResidentExperts(t *testing.T) {
	r := newRig(t, Decay, 8, 4)
	if err := r.serve(t.Context(), 0); err != nil {
		t.Fatal(err)
	}
	var started sync.WaitGroup
	started.Add(4)
	r.onRun = sync.OnceFunc(started.Done)
	r.hook = func(ID) error {
		started.Done()
		started.Wait()
		return nil
	}
	if err := r.serve(t.Context(), 0, 1, 2, 3); err != nil || len(r.ran) != 4 {
		t.Fatalf("ran %v: %v", r.ran, err)
	}
	if stats := r.layer.cache.Stats(); stats.Reads != 4 || stats.Bytes != 4 {
		t.Errorf("the counts are %+v", stats)
	}
}

func TestAFailedReadIsNeverRunAndIsTriedAgain(t *testing.T) {
	damaged := errors.New("damaged")
	r := newRig(t, Decay, 8, 3)
	r.hook = func(expert ID) error {
		if expert == 2 {
			return damaged
		}
		return nil
	}
	if err := r.serve(t.Context(), 1, 2, 3, 4); !errors.Is(err, damaged) || slices.Contains(r.ran, 2) {
		t.Fatalf("ran %v: %v", r.ran, err)
	}
	if err := r.layer.Resize(t.Context(), 8); !errors.Is(err, damaged) || r.layer.Resident() {
		t.Fatalf("filling every slot gave %v", err)
	}
	r.hook = func(ID) error { return nil }
	if err := r.serve(t.Context(), 1, 2); err != nil || !slices.Equal(r.ran, []ID{1, 2}) {
		t.Fatalf("ran %v: %v", r.ran, err)
	}
}

func TestACancelStopsAfterOneWave(t *testing.T) {
	r := newRig(t, LRU, 8, 2)
	ctx, cancel := context.WithCancel(t.Context())
	r.onRun = cancel
	if err := r.serve(ctx, 0, 1, 2, 3, 4, 5); !errors.Is(err, context.Canceled) || len(r.ran) != 1 {
		t.Fatalf("ran %v: %v", r.ran, err)
	}
}

func TestAnUnknownPolicyIsRefused(t *testing.T) {
	if _, err := ParsePolicy("fifo"); err == nil || !strings.Contains(err.Error(), "decay or lru") {
		t.Errorf("got %v", err)
	}
}

func TestOtherWorkRunsWhileExpertsAreRead(t *testing.T) {
	r := newRig(t, Decay, 8, 4)
	if err := r.serve(t.Context(), 1, 2, 3); err != nil || r.openMeanwhile != 3 {
		t.Errorf("%d reads were in flight: %v", r.openMeanwhile, err)
	}
}
