package experts

import (
	"math"
	"time"
)

const (
	// raceFade is the weight of the latest comparison.
	raceFade = 1.0 / 32
	// leastComparisons come before any verdict is trusted.
	leastComparisons = 8
	// Tokens from one comparison to the next, while the verdict is in doubt and once it has long been clear.
	closestTrial, farthestTrial = 2, 64
	// widestRatio bounds a comparison, so that one token that was held up cannot decide.
	widestRatio = 2
)

// Race measures whether tokens are quicker with guesses, for [Auto]. Now and then one token goes the way that seems
// slower, and is compared with the one before it. The zero value starts without guesses.
type Race struct {
	// Of the logarithm of the time without over the time with: fading sums of weights, of their squares, and of weighted
	// values and squared values.
	weight, weightSquares, sum, squares float64
	comparisons                         int

	gap, since int           // tokens between comparisons, and since the last
	previous   time.Duration // the last token's
}

// Guessing reports whether the next token should have guesses.
func (r *Race) Guessing() bool { return (r.sum > 0) != r.trying() }

func (r *Race) trying() bool { return r.since+1 >= max(r.gap, closestTrial) }

// Record takes the time of a token that did as Guessing said.
func (r *Race) Record(took time.Duration) {
	if !r.trying() {
		r.since, r.previous = r.since+1, took
		return
	}
	gain := math.Log(min(max(float64(r.previous+1)/float64(took+1), 1.0/widestRatio), widestRatio))
	if !r.Guessing() {
		gain = -gain
	}
	const kept = 1 - raceFade
	r.weight, r.weightSquares = r.weight*kept+1, r.weightSquares*kept*kept+1
	r.sum, r.squares = r.sum*kept+gain, r.squares*kept+gain*gain
	r.comparisons, r.since = r.comparisons+1, 0

	// A clear verdict is checked less and less often, unless this comparison went against it.
	mean := r.sum / r.weight
	variance := (r.squares/r.weight - mean*mean) * r.weightSquares / (r.weight * r.weight) // of the mean
	if r.comparisons >= leastComparisons && mean*mean > 4*variance && mean*gain > 0 {
		r.gap = min(2*max(r.gap, closestTrial), farthestTrial)
	} else {
		r.gap /= 2
	}
}
