package report

import (
	"maps"
	"slices"

	"sluice/app/bench/internal/stats"
)

const (
	// Two samples of one source lie wholly apart from two others one time in three.
	leastForVerdict = 3
	// Three pairs from one source all lean the same way one time in four.
	leastPairsForVerdict = 4
	// Even the whole range of five samples holds the true median less than 95% of the time.
	leastForInterval = 6
)

// summarize lists cases in the order of their first samples, and metrics by ID.
func summarize(samples []Sample, comparisons []Comparison) Summary {
	summary := Summary{Figures: []Figure{}, Gaps: []Gaps{}, Checks: []Check{}}
	for _, id := range distinct(mapped(samples, func(s Sample) string { return s.Case })) {
		metrics, checks := map[string]bool{}, map[string]Check{}
		var runs [][]float64
		for _, s := range filtered(samples, func(s Sample) bool { return s.Case == id }) {
			for metric, passed := range s.Checks {
				check := Check{id, metric, checks[metric].Passed, checks[metric].Of + 1}
				if passed {
					check.Passed++
				}
				checks[metric] = check
			}
			if s.Warmup {
				continue
			}
			for metric := range s.Values {
				metrics[metric] = true
			}
			if len(s.Gaps) > 0 {
				runs = append(runs, s.Gaps)
			}
		}
		for _, metric := range slices.Sorted(maps.Keys(metrics)) {
			summary.Figures = append(summary.Figures, figureOf(id, metric, valuesOf(samples, id, metric)))
		}
		for _, metric := range slices.Sorted(maps.Keys(checks)) {
			summary.Checks = append(summary.Checks, checks[metric])
		}
		if len(runs) > 0 {
			at := func(q float64) Estimate { return estimate(stats.Pooled(runs, q)) }
			summary.Gaps = append(summary.Gaps, Gaps{id, len(runs), len(slices.Concat(runs...)), at(0.50), at(0.95), at(0.99)})
		}
	}
	summary.Differences = mapped(comparisons, func(c Comparison) Difference {
		if c.Paired {
			values, baseline := pairsOf(samples, c)
			return differenceOf(c, values, baseline)
		}
		return differenceOf(c, valuesOf(samples, c.Case, c.Metric), valuesOf(samples, c.Baseline, c.Metric))
	})
	return summary
}

func valuesOf(samples []Sample, id, metric string) (values []float64) {
	for _, s := range samples {
		if s.Case == id && !s.Warmup && s.Values[metric] != nil {
			values = append(values, *s.Values[metric])
		}
	}
	return values
}

// pairsOf keeps the repeats in which both sides have a value.
func pairsOf(samples []Sample, c Comparison) (values, baseline []float64) {
	counted := filtered(samples, func(s Sample) bool { return !s.Warmup && s.Values[c.Metric] != nil })
	for _, s := range filtered(counted, func(s Sample) bool { return s.Case == c.Case }) {
		if twin, ok := find(counted, func(t Sample) bool { return t.Case == c.Baseline && t.Repeat == s.Repeat }); ok {
			values, baseline = append(values, *s.Values[c.Metric]), append(baseline, *twin.Values[c.Metric])
		}
	}
	return values, baseline
}

func estimate(e stats.Estimate) Estimate {
	return Estimate{Value(e.Value), Value(e.Low), Value(e.High)}
}

func (e Estimate) hasInterval() bool { return e.Low != nil && e.High != nil }

func figureOf(id, metric string, values []float64) Figure {
	figure := Figure{Case: id, Metric: metric, N: len(values), Median: estimate(stats.Median(values))}
	if len(values) > 0 {
		figure.Min, figure.Max = Value(slices.Min(values)), Value(slices.Max(values))
	}
	return figure
}

func differenceOf(c Comparison, values, baseline []float64) Difference {
	contrast, least := stats.Contrast, leastForVerdict
	if c.Paired {
		contrast, least = stats.Paired, leastPairsForVerdict
	}
	difference, ratio := contrast(values, baseline)
	d := Difference{Comparison: c, N: min(len(values), len(baseline)), Difference: estimate(difference), Ratio: estimate(ratio)}
	switch {
	case d.N == 0:
		d.Verdict = Unavailable
	case difference.Low <= 0 && 0 <= difference.High:
		d.Verdict = NoClearDifference
	case d.N < least:
		d.Verdict = TooFewSamples
	case difference.Low > 0:
		d.Verdict = Higher
	default:
		d.Verdict = Lower
	}
	return d
}

func (r *Report) metric(id string) Metric {
	m, _ := find(r.Metrics, func(m Metric) bool { return m.ID == id })
	return m
}

func (r *Report) caseOf(id string) (Case, bool) {
	return find(r.Cases, func(c Case) bool { return c.ID == id })
}

func (r *Report) figure(c Case, m Metric) (Figure, bool) {
	return find(r.Summary.Figures, func(f Figure) bool { return f.Case == c.ID && f.Metric == m.ID })
}

func (r *Report) gaps(c Case) (Gaps, bool) {
	return find(r.Summary.Gaps, func(g Gaps) bool { return g.Case == c.ID })
}

func (r *Report) check(c Case, m Metric) (Check, bool) {
	return find(r.Summary.Checks, func(k Check) bool { return k.Case == c.ID && k.Metric == m.ID })
}

// runs counts a case's samples, without the warm-ups.
func (r *Report) runs(c Case) (n int) {
	for _, s := range r.Samples {
		if s.Case == c.ID && !s.Warmup {
			n++
		}
	}
	return n
}

func (r *Report) measured(c Case) bool { return r.runs(c) > 0 }

// absence says why a case has no figures, or not all of them. It is empty for a case that ran.
func (r *Report) absence(c Case) string {
	switch {
	case c.Skipped != "":
		return "skipped: " + c.Skipped
	case !r.measured(c):
		return "not reached"
	}
	return ""
}
