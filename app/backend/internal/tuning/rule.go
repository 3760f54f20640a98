package tuning

import (
	"math"
	"time"
)

const (
	// A value is faster if it wins all but mostLosses of these rounds, which an equal one does once in 5,000 times
	// however noisy the machine is, and if its median gain is at least the margin.
	rounds, mostLosses = 20, 2
	margin             = 1.03
	// leastRounds are timed even of a value that has already lost, so that it has a median.
	leastRounds = 5
	// It is slower if it misses by the margin, and an equal one would lose that many rounds only with this chance:
	// 14 of 20, or 5 of 5. A mistake here costs nothing but a gain.
	slowerChance = 0.06
	// A value that takes hopelessFactor times as long in each of its first hopelessRounds is timed no further.
	hopelessRounds, hopelessFactor = 3, 3.0

	// grossError is a relative RMSE far beyond what another order of rounding gives, even in bfloat16.
	grossError = 0.05
)

func (t *Timing) add(value, standard time.Duration) {
	t.Samples.add(value)
	t.Default.add(standard)
	ratios := make([]float64, t.rounds())
	for i := range ratios {
		ratios[i] = t.Default.Millis[i] / t.Millis[i]
	}
	t.Speedup = median(ratios)
}

func (t *Timing) rounds() int { return len(t.Millis) }

// losses counts the rounds in which the value took at least this many times as long as the default.
func (t *Timing) losses(factor float64) (count int) {
	for i, millis := range t.Millis {
		if millis >= factor*t.Default.Millis[i] {
			count++
		}
	}
	return count
}

func (t *Timing) complete() bool { return t.rounds() == rounds }

// decided reports whether more rounds could not make the value faster.
func (t *Timing) decided() bool {
	return t.complete() || t.rounds() >= leastRounds && t.losses(1) > mostLosses
}

func (t *Timing) faster() bool {
	return t.complete() && t.losses(1) <= mostLosses && t.Speedup >= margin
}

func (t *Timing) hopeless() bool {
	return t.rounds() == hopelessRounds && t.losses(hopelessFactor) == hopelessRounds
}

func (t *Timing) slower() bool {
	return t.hopeless() || t.Speedup*margin <= 1 && chanceOfAtLeast(t.losses(1), t.rounds()) <= slowerChance
}

// chanceOfAtLeast returns how often a fair coin gives this many heads or more.
func chanceOfAtLeast(heads, tosses int) (chance float64) {
	term := math.Ldexp(1, -tosses)
	for k := tosses; k >= heads; k-- {
		chance += term
		term *= float64(k) / float64(tosses-k+1)
	}
	return chance
}

// difference is how far some outputs are from the default's. The first two are NaN or infinite if any output is.
type difference struct {
	maxAbs, relativeRMSE, equalFraction float64
}

func compare(got, want []float32) (d difference) {
	var errorSquares, squares float64
	for i, w := range want {
		gap := math.Abs(float64(got[i]) - float64(w))
		d.maxAbs, errorSquares, squares = max(d.maxAbs, gap), errorSquares+gap*gap, squares+float64(w)*float64(w)
		if math.Float32bits(got[i]) == math.Float32bits(w) {
			d.equalFraction++
		}
	}
	if d.equalFraction /= float64(len(want)); errorSquares != 0 {
		d.relativeRMSE = math.Sqrt(errorSquares / squares)
	}
	return d
}

func (d difference) worst(e difference) difference {
	return difference{max(d.maxAbs, e.maxAbs), max(d.relativeRMSE, e.relativeRMSE), min(d.equalFraction, e.equalFraction)}
}

func (d difference) exact() bool { return d.equalFraction == 1 }

func (d difference) gross() bool { return !(d.relativeRMSE <= grossError) }

// finite returns nil for what JSON cannot hold.
func finite(value float64) *float64 {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return nil
	}
	return &value
}
