package report

import (
	"cmp"
	"slices"
)

// mark is one estimate in a plot. One with no value is not drawn, and is called unavailable if it applies.
type mark struct {
	Estimate
	samples []float64
	applies bool
}

// row holds a mark for each series.
type row struct {
	label string
	marks []mark
}

type point struct {
	x float64
	mark
}

func (r *Report) mark(c Case, m Metric) mark {
	f, applies := r.figure(c, m)
	return mark{f.Median, valuesOf(r.Samples, c.ID, m.ID), applies}
}

func (r *Report) plot(chart Chart, cases []Case) Plot {
	if len(chart.Cases) > 0 {
		cases = filtered(cases, func(c Case) bool { return slices.Contains(chart.Cases, c.ID) })
	}
	metrics := mapped(chart.Metrics, r.metric)
	d := drawing{title: chart.Title, unit: metrics[0].Unit, better: metrics[0].Better}
	if chart.Kind == Lines {
		return r.linePlot(d, chart, cases)
	}
	d.series = mapped(metrics, func(m Metric) string { return m.Label })
	rows := mapped(cases, func(c Case) row { return row{c.Label, mapped(metrics, func(m Metric) mark { return r.mark(c, m) })} })
	if chart.Kind == Stack {
		return d.stack(rows)
	}
	return d.bars(rows) // also for a kind that a later build added
}

func (c Case) parameter(name string) (Fact, bool) {
	return find(c.Parameters, func(f Fact) bool { return f.Name == name })
}

// linePlot gives a case without the series' parameter, such as a baseline, a series of its own.
func (r *Report) linePlot(d drawing, chart Chart, cases []Case) Plot {
	m := r.metric(chart.Metrics[0])
	var lines [][]point
	var xUnit string
	for _, c := range cases {
		x, _ := c.parameter(chart.X)
		y := r.mark(c, m)
		if x.Value == nil || y.Value == nil {
			continue
		}
		name := m.Label
		if f, ok := c.parameter(chart.Series); ok {
			name = f.cell().Text
		} else if chart.Series != "" {
			name = c.Label
		}
		if !slices.Contains(d.series, name) {
			d.series, lines = append(d.series, name), append(lines, nil)
		}
		i := slices.Index(d.series, name)
		lines[i], xUnit = append(lines[i], point{*x.Value, y}), x.Unit
	}
	for _, line := range lines {
		slices.SortStableFunc(line, func(a, b point) int { return cmp.Compare(a.x, b.x) })
	}
	return d.lines(lines, chart.X, xUnit)
}

func (r *Report) gapPlot(cases []Case) Plot {
	d := drawing{title: "Time between tokens", unit: Millis, better: Lower, series: percentileNames}
	return d.spans(mapped(cases, func(c Case) row {
		g, applies := r.gaps(c)
		return row{c.Label, mapped(g.percentiles(), func(e Estimate) mark { return mark{Estimate: e, applies: applies} })}
	}))
}
