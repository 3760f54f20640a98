package report

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Finish makes the report fit to share: it removes private names and computes the summary. It may be called again after
// more samples. It replaces the report's slices and never writes into them, so a shallow copy can be finished by itself.
func (r *Report) Finish() error {
	if err := r.validate(); err != nil {
		return fmt.Errorf("the report is inconsistent: %w", err)
	}
	r.Format, r.Started = Format, r.Started.UTC()
	r.scrub(thisMachine())
	r.Samples = mapped(r.Samples, func(s Sample) Sample {
		values := map[string]*float64{}
		for id, value := range s.Values {
			values[id] = finite(value)
		}
		s.Values = values
		return s
	})
	r.Metrics, r.Comparisons, r.Charts = copied(r.Metrics), copied(r.Comparisons), copied(r.Charts)
	r.Summary = summarize(r.Samples, r.Comparisons)
	return nil
}

// validate checks that every ID is declared once, and that nothing else is referred to.
func (r *Report) validate() error {
	if r.Suite == "" || r.Started.IsZero() {
		return errors.New("it names no suite or no time")
	}
	var cases, metrics []string
	for _, s := range r.Samples {
		cases = append(cases, s.Case)
		metrics = slices.AppendSeq(slices.AppendSeq(metrics, maps.Keys(s.Values)), maps.Keys(s.Checks))
		if slices.ContainsFunc(s.Gaps, func(gap float64) bool { return Value(gap) == nil }) {
			return fmt.Errorf("a gap of the case %q is not a number", s.Case)
		}
	}
	for _, c := range r.Comparisons {
		cases, metrics = append(cases, c.Case, c.Baseline), append(metrics, c.Metric)
	}
	for _, c := range r.Charts {
		if len(c.Metrics) == 0 {
			return fmt.Errorf("the chart %q has no metric", c.Title)
		}
		cases, metrics = append(cases, c.Cases...), append(metrics, c.Metrics...)
	}
	return errors.Join(
		declared("case", mapped(r.Cases, func(c Case) string { return c.ID }), cases),
		declared("metric", mapped(r.Metrics, func(m Metric) string { return m.ID }), metrics))
}

func declared(kind string, ids, used []string) error {
	known := map[string]bool{}
	for _, id := range ids {
		if known[id] {
			return fmt.Errorf("the %s %q is declared twice", kind, id)
		}
		known[id] = true
	}
	for _, id := range used {
		if !known[id] {
			return fmt.Errorf("the %s %q is not declared", kind, id)
		}
	}
	return nil
}

func finite(x *float64) *float64 {
	if x == nil {
		return nil
	}
	return Value(*x)
}

// mapped never gives nil, which JSON would show as null.
func mapped[A, B any](items []A, f func(A) B) []B {
	result := make([]B, len(items))
	for i, item := range items {
		result[i] = f(item)
	}
	return result
}

func copied[T any](items []T) []T { return append([]T{}, items...) }

func filtered[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(copied(items), func(item T) bool { return !keep(item) })
}

// distinct keeps the order of first appearance.
func distinct[T comparable](items []T) []T {
	seen := map[T]bool{}
	return filtered(items, func(item T) bool {
		first := !seen[item]
		seen[item] = true
		return first
	})
}

func find[T any](items []T, matches func(T) bool) (found T, ok bool) {
	if i := slices.IndexFunc(items, matches); i >= 0 {
		return items[i], true
	}
	return found, false
}
