package experts

import (
	"cmp"
	"context"
	"slices"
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
	// Install follows Parts, once its read has ended.
	Install(slot int)
	// Abandon follows it instead if the read never began. The slot keeps its content.
	Abandon(slot int)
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
	arriving []ID      // [slots]: the expert that is being read into each
	slotOf   []Slot    // [experts]
	scores   []float64 // [experts]
	guess    []guessed // for the next call to Serve

	recordBytes int64 // known once an expert has been read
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
		l.arriving = slices.Repeat([]ID{noExpert}, slots)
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
	c := l.cache
	defer c.EndPass()
	for len(missing) > 0 || c.reading > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		for ; len(missing) > 0 && c.reading < c.depth; missing = missing[1:] {
			c.startRead(l, missing[0], false)
		}
		if r, err := c.endRead(ctx); err != nil || r.err != nil {
			return cmp.Or(err, r.err)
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

func (l *Layer) byScore(a, b ID) int { return cmp.Compare(l.scores[a], l.scores[b]) }

// victim returns an empty slot, or else the one whose expert scores lowest, or else noSlot. It passes over the slots that
// are spared, and those being read into.
func (l *Layer) victim(spared func(Slot) bool) Slot {
	best := noSlot
	for slot, expert := range l.expertIn {
		switch {
		case l.arriving[slot] != noExpert:
		case expert == noExpert:
			return Slot(slot)
		case (best == noSlot || l.byScore(expert, l.expertIn[best]) < 0) && !spared(Slot(slot)):
			best = Slot(slot)
		}
	}
	return best
}
