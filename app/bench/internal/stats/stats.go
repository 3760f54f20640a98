// Package stats gives medians and percentiles with 95% percentile-bootstrap intervals, as docs/reports.md defines them.
//
// Stored reports are checked against that definition, so it may not change. It is written out here because it must be
// repeatable from any language: gonum has neither a bootstrap nor NumPy's default quantile, and Go's generators have no
// twin in NumPy. Samples must be finite, and are never modified. NaN in a result means that there is none.
package stats

import (
	"math"
	"slices"
	"sort"
)

// Resamples is the number drawn for each interval.
const Resamples = 10_000

// Estimate is a statistic and its interval. There is no interval from a single sample.
type Estimate struct{ Value, Low, High float64 }

func alone(value float64) Estimate { return Estimate{value, math.NaN(), math.NaN()} }

// within sorts resampled.
func within(value float64, resampled []float64) Estimate {
	slices.Sort(resampled)
	return Estimate{value, quantile(resampled, 0.025), quantile(resampled, 0.975)}
}

// Median estimates the median of what the samples were drawn from.
func Median(samples []float64) Estimate {
	if len(samples) < 2 {
		return alone(median(samples))
	}
	return within(median(samples), new(splitMix).medians(samples))
}

// Contrast estimates the difference and the ratio of two independent groups' medians.
// There is a ratio only if the whole baseline is positive.
func Contrast(samples, baseline []float64) (difference, ratio Estimate) {
	a, b := median(samples), median(baseline)
	difference, ratio = alone(a-b), alone(math.NaN())
	divisible := len(baseline) > 0 && slices.Min(baseline) > 0
	if divisible {
		ratio.Value = a / b
	}
	if min(len(samples), len(baseline)) < 2 {
		return difference, ratio
	}
	var random splitMix
	differences := random.medians(samples)
	ratios := slices.Clone(differences)
	for i, base := range random.medians(baseline) {
		differences[i] -= base
		ratios[i] /= base
	}
	if divisible {
		ratio = within(ratio.Value, ratios)
	}
	return within(difference.Value, differences), ratio
}

// Paired estimates the median difference and the median ratio of samples[i] to baseline[i].
// There is a ratio only if the whole baseline is positive.
func Paired(samples, baseline []float64) (difference, ratio Estimate) {
	var differences, ratios []float64
	for i, base := range baseline {
		differences, ratios = append(differences, samples[i]-base), append(ratios, samples[i]/base)
	}
	if slices.ContainsFunc(baseline, func(base float64) bool { return base <= 0 }) {
		ratios = nil
	}
	return Median(differences), Median(ratios)
}

// Pooled estimates the q-quantile of all the runs' values together. No run may be empty.
// Whole runs are resampled, because the values of one are not independent.
func Pooled(runs [][]float64, q float64) Estimate {
	pool := slices.Sorted(slices.Values(slices.Concat(runs...)))
	value := quantile(pool, q)
	if len(runs) < 2 {
		return alone(value)
	}

	// With upTo[r][i] of run r's values at most pool[i], a resample's order statistics are found without sorting it.
	upTo := make([][]int32, len(runs))
	for r, run := range runs {
		run, upTo[r] = slices.Sorted(slices.Values(run)), make([]int32, 0, len(pool))
		for _, x := range pool {
			upTo[r] = append(upTo[r], int32(sort.Search(len(run), func(j int) bool { return run[j] > x })))
		}
	}
	drawn := make([]int, len(runs))
	ranked := func(rank int) float64 {
		return pool[sort.Search(len(pool), func(i int) bool {
			count := 0
			for _, r := range drawn {
				count += int(upTo[r][i])
			}
			return count > rank
		})]
	}

	var random splitMix
	resampled := make([]float64, Resamples)
	for i := range resampled {
		size := 0
		for j := range drawn {
			drawn[j] = random.below(len(runs))
			size += len(runs[drawn[j]])
		}
		resampled[i] = interpolate(size, ranked, q)
	}
	return within(value, resampled)
}

func median(samples []float64) float64 { return quantile(slices.Sorted(slices.Values(samples)), 0.5) }

func quantile(sorted []float64, q float64) float64 {
	return interpolate(len(sorted), func(rank int) float64 { return sorted[rank] }, q)
}

// interpolate is Hyndman and Fan's seventh quantile. The conversions forbid a fused multiply-add, which arm64 would use.
func interpolate(size int, ranked func(int) float64, q float64) float64 {
	if size == 0 {
		return math.NaN()
	}
	whole, part := math.Modf(float64(q * float64(size-1)))
	below, above := ranked(int(whole)), ranked(min(int(whole)+1, size-1))
	return below + float64(part*(above-below))
}

// splitMix is the SplitMix64 generator. Each estimate starts from the zero value, so none depends on another.
type splitMix uint64

func (s *splitMix) below(n int) int {
	*s += 0x9e3779b97f4a7c15
	z := uint64(*s)
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return int((z ^ z>>31) % uint64(n))
}

func (s *splitMix) medians(samples []float64) []float64 {
	medians, resample := make([]float64, Resamples), make([]float64, len(samples))
	for i := range medians {
		for j := range resample {
			resample[j] = samples[s.below(len(samples))]
		}
		slices.Sort(resample)
		medians[i] = quantile(resample, 0.5)
	}
	return medians
}
