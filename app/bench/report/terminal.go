package report

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
)

// Text gives the results for a terminal, a figure to a line.
func (r *Report) Text() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	line := func(cells ...string) { fmt.Fprintln(w, strings.Join(mapped(cells, oneLine), "\t")) }
	v := r.View()
	for _, words := range slices.Concat([]string{v.Title, v.Subtitle}, v.Warnings) {
		line(words)
	}
	for _, c := range r.Cases {
		line()
		line(c.fullLabel())
		if why := r.absence(c); why != "" {
			line("", why)
		}
		for _, m := range r.metricsOf(c) {
			line("", m.Label, r.outcome(c, m).String())
		}
		if g, ok := r.gaps(c); ok {
			values := mapped(g.percentiles(), func(e Estimate) string { return e.cell(Millis, g.N).Text })
			line("", "Between tokens: "+strings.Join(percentileNames, ", "), strings.Join(values, ", "))
		}
		for _, d := range filtered(r.Summary.Differences, func(d Difference) bool { return d.Case == c.ID && d.N > 0 }) {
			baseline, _ := r.caseOf(d.Baseline)
			m := r.metric(d.Metric)
			cells := d.cells(m)
			change := cells[1]
			if d.Ratio.Value == nil {
				change = cells[0]
			}
			line("", m.Label+" "+d.against(baseline), change.String()+": "+cells[2].Text)
		}
	}
	line()
	line("Figures are medians, with 95% intervals.")
	_ = w.Flush() // into memory
	if strings.Contains(text.String(), roughMark) {
		text.WriteString(roughNote + "\n")
	}
	return text.String()
}
