package sampler

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

// blockTokens balances the work for each block against the tries of a draw, which are at most this many on average.
const blockTokens = 128

// survey is a step's logits with the highest of each block. Making it is the only pass over the vocabulary that most
// draws need: the rest looks at the few blocks that can matter.
type survey struct {
	logits  []float32
	tops    []float32 // of each block
	highest float32

	coldness float64   // one over the temperature
	bounds   []float64 // the running sum of the tops' weights
	ranked   []float32 // room to rank the tops
}

type candidate struct {
	id    int32
	value float32 // a logit, and later a weight
}

// take starts on new logits, reusing its memory.
func (s *survey) take(logits []float32, temperature float64) {
	s.logits, s.tops, s.coldness = logits, s.tops[:0], min(1/temperature, math.MaxFloat64)
	for first := 0; first < len(logits); first += blockTokens {
		s.tops = append(s.tops, highestOf(logits[first:min(first+blockTokens, len(logits))]))
	}
	s.highest = highestOf(s.tops)
}

func (s *survey) block(index int) []float32 {
	return s.logits[index*blockTokens : min((index+1)*blockTokens, len(s.logits))]
}

// highestOf compares bits, which needs no branch. As signed integers they order floats that are not negative, and put
// those above the others. As unsigned ones they order negative floats in reverse.
func highestOf(values []float32) float32 {
	bits := func(value float32) int32 { return int32(math.Float32bits(value)) }
	even, odd, rest := bits(values[0]), bits(values[0]), values
	for ; len(rest) >= 8; rest = rest[8:] {
		even = max(even, max(bits(rest[0]), bits(rest[2])), max(bits(rest[4]), bits(rest[6])))
		odd = max(odd, max(bits(rest[1]), bits(rest[3])), max(bits(rest[5]), bits(rest[7])))
	}
	for _, value := range rest {
		even = max(even, bits(value))
	}
	if top := max(even, odd); top >= 0 {
		return math.Float32frombits(uint32(top))
	}
	for rest = values; len(rest) >= 8; rest = rest[8:] {
		even = min(even, min(bits(rest[0]), bits(rest[2])), min(bits(rest[4]), bits(rest[6])))
		odd = min(odd, min(bits(rest[1]), bits(rest[3])), min(bits(rest[5]), bits(rest[7])))
	}
	for _, value := range rest {
		even = min(even, bits(value))
	}
	return math.Float32frombits(uint32(min(even, odd)))
}

// best returns the first of the highest logits.
func (s *survey) best() int32 {
	block := slices.Index(s.tops, s.highest)
	return int32(block*blockTokens + slices.Index(s.block(block), s.highest))
}

// weight is a logit's probability over the best one's.
func (s *survey) weight(logit float32) float64 {
	return fade((float64(s.highest) - float64(logit)) * s.coldness)
}

// floor returns a logit that every token of this weight reaches, unless it is negligible.
func (s *survey) floor(weight float64) float32 {
	const slack = 1e-6 // for the weights' rounding
	return float32(float64(s.highest) + max(math.Log(weight)-slack, -negligible)/s.coldness)
}

// total adds up the weights of all the tokens.
func (s *survey) total() (sum float64) {
	for block, top := range s.tops {
		if s.weight(top) > 0 {
			for _, logit := range s.block(block) {
				sum += s.weight(logit)
			}
		}
	}
	return sum
}

// drawAny draws from all the tokens, by rejection: a block by its top's weight, and then any of its tokens, which
// stands with the chance of its own weight over the top's. It also returns a lower bound on the total.
func (s *survey) drawAny(random *rand.Rand) (token int32, least float64) {
	s.bounds = s.bounds[:0]
	for _, top := range s.tops {
		least += s.weight(top)
		s.bounds = append(s.bounds, least)
	}
	for {
		block, _ := slices.BinarySearch(s.bounds, random.Float64()*least)
		id := block*blockTokens + random.IntN(blockTokens)
		if id < len(s.logits) && random.Float64()*s.weight(s.tops[block]) < s.weight(s.logits[id]) {
			return int32(id), least
		}
	}
}

// ahead adds up the weights of the tokens that rank before this one.
func (s *survey) ahead(token int32) (sum float64) {
	own := s.logits[token]
	for block, top := range s.tops {
		if top < own {
			continue
		}
		for i, logit := range s.block(block) {
			if logit > own || logit == own && block*blockTokens+i < int(token) {
				sum += s.weight(logit)
			}
		}
	}
	return sum
}

func falling(a, b candidate) int {
	if a.value > b.value {
		return -1
	} else if a.value < b.value {
		return 1
	}
	return cmp.Compare(a.id, b.id)
}

// top returns the k highest logits that reach the floor, reusing room. Their order is fixed but unspecified.
func (s *survey) top(room []candidate, k int, floor float32) []candidate {
	if k <= len(s.tops) {
		floor = max(floor, s.kthTop(k))
	}
	kept := room[:0]
	cut := func() {
		slices.SortFunc(kept, falling)
		kept, floor = kept[:k], math.Nextafter32(kept[k-1].value, float32(math.Inf(1))) // a later tie ranks lower
	}
	for block, top := range s.tops {
		if top < floor {
			continue
		}
		for i, logit := range s.block(block) {
			if logit >= floor {
				kept = append(kept, candidate{int32(block*blockTokens + i), logit})
			}
		}
		if len(kept)/4 > k {
			cut()
		}
	}
	if len(kept) > k {
		cut()
	}
	return kept
}

// kthTop returns the top that k blocks reach, and so at least k tokens.
func (s *survey) kthTop(k int) float32 {
	s.ranked = append(s.ranked[:0], s.tops[:k]...)
	slices.Sort(s.ranked)
	for _, top := range s.tops[k:] {
		if top > s.ranked[0] {
			place, _ := slices.BinarySearch(s.ranked, top)
			copy(s.ranked, s.ranked[1:place])
			s.ranked[place-1] = top
		}
	}
	return s.ranked[0]
}

const (
	// negligible is how far below the best, in nats, a token is left out: a whole vocabulary of them weighs under 1e-7.
	negligible = 30

	fadeSteps = 64 // in a nat
)

var fades = func() (table [negligible * fadeSteps]float64) {
	for step := range table {
		table[step] = math.Exp(-float64(step) / fadeSteps)
	}
	return table
}()

// fade is e to the minus nats, to 3e-9, or zero from negligible on. It takes a fraction of math.Exp's time.
func fade(nats float64) float64 {
	if nats >= negligible {
		return 0
	}
	step := int(nats * fadeSteps)
	rest := float64(step)/fadeSteps - nats
	return fades[step] * (1 + rest*(1+rest*(0.5+rest*(1.0/6))))
}
