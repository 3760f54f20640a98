package experts

import (
	"context"
	"slices"
	"time"
)

const (
	noExpert ID   = -1
	noSlot   Slot = -1
)

// Memory is where a layer's slots are.
type Memory interface {
	// Resize sets the number of slots. The first kept slots still hold their experts.
	Resize(slots int) (kept int, err error)
	// Parts returns the memory to read a slot's expert into.
	Parts(slot int) [][]byte
	// Install follows every Parts, once its read has ended.
	Install(slot int)
}

// Placement says which slot holds an expert.
type Placement struct {
	Expert ID
	Slot   Slot
}

// Layer is one layer's slots. expertIn and slotOf are each other's inverse, and name an expert only once its read has
// succeeded.
type Layer struct {
	cache  *Cache
	index  int
	memory Memory

	expertIn []ID      // [slots]
	slotOf   []Slot    // [experts]
	scores   []float64 // [experts]
	reading  int       // reads in flight
}

// NewLayer adds a layer of count experts, with no slots yet. The index is the one that the source knows it by.
func (c *Cache) NewLayer(index, count int, memory Memory) *Layer {
	return &Layer{
		cache: c, index: index, memory: memory,
		slotOf: slices.Repeat([]Slot{noSlot}, count), scores: make([]float64, count),
	}
}

// Slots returns the number of slots.
func (l *Layer) Slots() int { return len(l.expertIn) }

// Resident reports whether slot e holds expert e, for every expert. Such a layer needs no call to Serve.
func (l *Layer) Resident() bool {
	for expert, slot := range l.slotOf {
		if slot != Slot(expert) {
			return false
		}
	}
	return true
}

// Holds reports whether an expert is in a slot.
func (l *Layer) Holds(expert ID) bool { return l.slotOf[expert] != noSlot }

// Resize sets the number of slots, from none to the number of experts. With a slot for each expert it reads them all,
// and the layer is resident. Nothing may be computing on the slots.
func (l *Layer) Resize(ctx context.Context, slots int) error {
	if slots != l.Slots() {
		kept, err := l.memory.Resize(slots)
		if err != nil {
			kept, slots = 0, 0
		}
		for slot := kept; slot < l.Slots(); slot++ {
			l.vacate(Slot(slot))
		}
		l.expertIn = append(l.expertIn[:kept], slices.Repeat([]ID{noExpert}, slots-kept)...)
		if err != nil {
			return err
		}
	}
	if slots < len(l.slotOf) {
		return nil
	}
	return l.fill(ctx)
}

func (l *Layer) fill(ctx context.Context) error {
	var missing []Placement
	for slot, expert := range l.expertIn {
		if expert != ID(slot) {
			l.vacate(Slot(slot))
			missing = append(missing, Placement{ID(slot), Slot(slot)})
		}
	}
	defer l.drain()
	for len(missing) > 0 || l.reading > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		for ; len(missing) > 0 && l.reading < l.cache.depth; missing = missing[1:] {
			l.startRead(missing[0])
		}
		if _, err := l.endRead(); err != nil {
			return err
		}
	}
	return nil
}

// Empty leaves every slot without an expert, so that whichever is next needed is read.
func (l *Layer) Empty() {
	for slot := range l.expertIn {
		l.vacate(Slot(slot))
	}
}

func (l *Layer) vacate(slot Slot) {
	if expert := l.expertIn[slot]; expert != noExpert {
		l.slotOf[expert], l.expertIn[slot] = noSlot, noExpert
	}
}

func (l *Layer) startRead(p Placement) {
	l.vacate(p.Slot)
	l.reading++
	l.cache.requests <- read{layer: l.index, placement: p, parts: l.memory.Parts(int(p.Slot))}
}

// endRead waits for any read to end, and installs its expert. A failed read leaves its slot empty.
func (l *Layer) endRead() (Placement, error) {
	began := time.Now()
	r := <-l.cache.ended
	l.cache.stats.Stall += time.Since(began)
	l.reading--
	l.memory.Install(int(r.placement.Slot))
	if r.err != nil {
		return r.placement, r.err
	}
	l.expertIn[r.placement.Slot], l.slotOf[r.placement.Expert] = r.placement.Expert, r.placement.Slot
	l.cache.stats.Reads++
	for _, part := range r.parts {
		l.cache.stats.Bytes += int64(len(part))
	}
	return r.placement, nil
}

// drain ends the reads that an error or a cancel left in flight. Whoever next needs a failed one will meet its error.
func (l *Layer) drain() {
	for l.reading > 0 {
		_, _ = l.endRead()
	}
}
