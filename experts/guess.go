package experts

import "slices"

const (
	// leastTrust is how often a guess must prove right to be read. A wrong one holds up the reads behind it for as long
	// as a right one can save, and it evicts an expert too.
	leastTrust = 0.5
	// trustFade is the weight of the latest outcome.
	trustFade = 1.0 / 128
)

// guessed is an expert of a guess.
type guessed struct {
	expert  ID
	absent  bool // when the guess was made
	fetched bool // a read was started for it
}

// trust holds, for each place in a guess, how often an absent expert in that place was chosen lately.
type trust []float64

// Guess says which experts the next token to reach this layer may choose, the likeliest first. Those that are absent are
// read while an earlier layer is served, each straight into a slot.
func (l *Layer) Guess(experts []int32) {
	c := l.cache
	l.guess, c.guessing = l.guess[:0], l
	for _, expert := range experts {
		if l.valid(expert) && !l.guesses(ID(expert)) {
			l.guess = append(l.guess, guessed{expert: ID(expert), absent: !l.Holds(ID(expert))})
		}
	}
	for len(c.trust) < len(l.guess) {
		c.trust = append(c.trust, leastTrust)
	}
}

// valid refuses what a device's sort returns for logits that are not numbers.
func (l *Layer) valid(expert int32) bool { return expert >= 0 && int(expert) < len(l.slotOf) }

func (l *Layer) guesses(expert ID) bool {
	return slices.ContainsFunc(l.guess, func(g guessed) bool { return g.expert == expert })
}

// followGuess starts what reads it can for the latest guess, leaving a third of the depth for the next demand.
// It never evicts an expert of that guess.
func (c *Cache) followGuess() {
	l := c.guessing
	if l == nil {
		return
	}
	for place := range l.guess {
		g := &l.guess[place]
		if !g.absent || g.fetched || c.trust[place] < leastTrust {
			continue
		}
		if c.reading >= c.depth*2/3 {
			return
		}
		slot := l.victim(func(slot Slot) bool { return l.guesses(l.expertIn[slot]) })
		if slot == noSlot {
			break
		}
		c.startRead(l, Placement{g.expert, slot}, true)
		g.fetched = true
	}
	c.guessing = nil
}

// judgeGuess compares the layer's guess, if it has one, with what was chosen, and drops it.
func (l *Layer) judgeGuess(demand []int) {
	c := l.cache
	if len(l.guess) == 0 {
		return
	}
	for _, uses := range demand {
		c.stats.Judged += int64(min(uses, 1))
	}
	for place, g := range l.guess {
		right := min(demand[g.expert], 1)
		c.stats.Foreseen += int64(right)
		if g.fetched {
			c.stats.UsedBytes += int64(right) * l.recordBytes
		}
		if g.absent {
			c.trust[place] += (float64(right) - c.trust[place]) * trustFade
		}
	}
	l.guess = l.guess[:0]
}
