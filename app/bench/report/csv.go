package report

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"
)

// csvRow is a row of summary.csv. Its numbers are in the metric's own unit, in full.
type csvRow struct {
	statistic, id, baseline, metric, unit string
	n, value, low, high, min, max         string
	note                                  string
}

func full(x *float64) string {
	if x == nil {
		return Unavailable
	}
	return strconv.FormatFloat(*x, 'f', -1, 64)
}

func (row csvRow) with(e Estimate, n int) csvRow {
	row.n, row.value = strconv.Itoa(n), full(e.Value)
	if e.hasInterval() {
		row.low, row.high = full(e.Low), full(e.High)
	}
	return row
}

// inert keeps a spreadsheet from reading text as a formula, even one that splits cells at semicolons.
func inert(text string) string {
	return strings.Join(mapped(strings.Split(oneLine(text), ";"), func(part string) string {
		if strings.IndexAny(strings.TrimLeft(part, ` "`), "=+-@") == 0 {
			return "'" + part
		}
		return part
	}), ";")
}

func (r *Report) writeCSV(w io.Writer) error {
	var rows []csvRow
	if r.Partial != "" {
		rows = append(rows, csvRow{statistic: "partial", note: r.Partial})
	}
	for _, f := range r.Summary.Figures {
		row := csvRow{statistic: "median", id: f.Case, metric: f.Metric, unit: r.metric(f.Metric).Unit, min: full(f.Min), max: full(f.Max)}
		rows = append(rows, row.with(f.Median, f.N))
	}
	for _, g := range r.Summary.Gaps {
		for i, e := range g.percentiles() {
			rows = append(rows, csvRow{statistic: percentileNames[i], id: g.Case, metric: "gaps_ms", unit: Millis}.with(e, g.N))
		}
	}
	for _, c := range r.Summary.Checks {
		rows = append(rows, csvRow{statistic: "passed", id: c.Case, metric: c.Metric, n: strconv.Itoa(c.Of), value: strconv.Itoa(c.Passed)})
	}
	for _, d := range r.Summary.Differences {
		ratio := csvRow{statistic: "ratio", id: d.Case, baseline: d.Baseline, metric: d.Metric, note: d.Verdict}
		difference := ratio
		difference.statistic, difference.unit = "difference", r.metric(d.Metric).Unit
		if d.Paired {
			difference.statistic, ratio.statistic = "paired_difference", "paired_ratio"
		}
		rows = append(rows, difference.with(d.Difference, d.N), ratio.with(d.Ratio, d.N))
	}
	for _, c := range r.Cases {
		if why := r.absence(c); why != "" {
			rows = append(rows, csvRow{statistic: "absent", id: c.ID, note: why})
		}
	}

	head := []string{"model", "suite", "case", "metric", "unit", "statistic", "baseline", "n", "value", "low", "high", "min", "max", "note"}
	return csv.NewWriter(w).WriteAll(append([][]string{head}, mapped(rows, func(row csvRow) []string {
		words := mapped([]string{r.Model, r.Suite, row.id, row.metric, row.unit, row.statistic, row.baseline}, inert)
		return append(words, row.n, row.value, row.low, row.high, row.min, row.max, inert(row.note))
	})...))
}
