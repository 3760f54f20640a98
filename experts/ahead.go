package experts

import "slices"

// missFade is the weight of the latest layer in a [Reach]: a few tokens make up most of it.
const missFade = 1.0 / 64

// Table returns each expert's slot, for a device to look up, or nil if the layer holds none. An absent expert gets the
// slot of another, so the result is good only if [Layer.Hit] then agrees. No read may be in flight.
func (l *Layer) Table(room []uint32) []uint32 {
	standIn := slices.IndexFunc(l.expertIn, func(expert ID) bool { return expert != noExpert })
	if standIn < 0 {
		return nil
	}
	table := room[:0]
	for _, slot := range l.slotOf {
		if slot == noSlot {
			slot = Slot(standIn)
		}
		table = append(table, uint32(slot))
	}
	return table
}

// Hit reports whether all that one token chose are in their slots. If so, it counts their use as [Layer.Serve] would.
func (l *Layer) Hit(chosen []int32) bool {
	demand := make([]int, len(l.slotOf))
	for _, expert := range chosen {
		if !l.valid(expert) || !l.Holds(ID(expert)) {
			return false
		}
		demand[expert]++
	}
	l.cache.policy.rescore(l.scores, demand, 1)
	return true
}

// Had reports whether all that is demanded was in the slots before any guess.
func (l *Layer) Had(demand []int) bool {
	for expert, uses := range demand {
		if uses > 0 && !l.Holds(ID(expert)) {
			return false
		}
	}
	return !slices.ContainsFunc(l.guess, func(g guessed) bool { return g.absent && demand[g.expert] > 0 })
}

// Reach works out how many layers a token should run before it checks for a miss. The zero value expects misses.
type Reach struct {
	whole float64 // the share of recent layers that had all their token's experts
}

// Observe records whether a layer had all that one token chose, with no read.
func (r *Reach) Observe(whole bool) {
	if r.whole *= 1 - missFade; whole {
		r.whole += missFade
	}
}

// Layers returns the best number, up to most, or 0 if it is better to wait for each layer's routing.
//
// A wait is taken to cost as much as a layer, since the device idles while the next one is built. Running k layers then
// costs k+1. A miss adds the 2 of running its layer again, and wastes those after it.
func (r *Reach) Layers(most int) (best int) {
	least, clean, progress := 2.0, 1.0, 0.0
	for k := 1; k <= most; k++ {
		progress, clean = progress+clean, clean*r.whole
		if cost := (float64(k+1) + 2*(1-clean)) / progress; cost < least && k > 1 {
			best, least = k, cost
		}
	}
	return best
}
