package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"sluice/app/bench/internal/stats"
)

// View is a report laid out for reading, once, for the window, HTML, Markdown and the terminal.
// Everything but Plot.SVG is plain text, and no slice is nil.
type View struct {
	Title    string    `json:"title"`
	Subtitle string    `json:"subtitle"`
	Warnings []string  `json:"warnings"`
	Sections []Section `json:"sections"`
}

// Section is shown as its plots, then its tables, then its notes.
type Section struct {
	Title  string   `json:"title"`
	Folded bool     `json:"folded"` // reference matter, which may start closed
	Plots  []Plot   `json:"plots"`
	Tables []Table  `json:"tables"`
	Notes  []string `json:"notes"`
}

// Plot is a whole svg element with no style, script or ID. Its text takes the colour of the page's.
type Plot struct {
	Title string `json:"title"`
	SVG   string `json:"svg"`
}

// Table has no head if it is a list of names and values.
type Table struct {
	Title string   `json:"title"`
	Head  []string `json:"head"`
	Rows  [][]Cell `json:"rows"`
}

// Cell is a text, with a smaller one beneath it.
type Cell struct {
	Text    string `json:"text"`
	Detail  string `json:"detail"`
	Tone    string `json:"tone"` // "good", "bad", "muted" or empty
	Numeric bool   `json:"numeric"`
}

const good, bad, muted = "good", "bad", "muted"

// mostColumns of figures fit a printed page.
const mostColumns = 5

var notApplicable = Cell{Text: "–", Tone: muted, Numeric: true}

const (
	readingNote = "Each figure is a median, with its 95% interval. One that never varied has none."
	roughNote   = roughMark + " From fewer than 6 samples: the interval is little more than their range, and holds the " +
		"true value less often than 95%. More repeats settle it."
)

var statisticsNote = "Warm-ups are left out of every figure, and nothing else is. Intervals are percentile bootstraps of " +
	humanize.Comma(stats.Resamples) + " seeded resamples; the two sides of a comparison are resampled independently, and " +
	"the gaps between tokens by whole runs. A paired comparison is the median of each repeat's own difference or ratio. An " +
	"interval describes the noise of this run on this machine. One sample gives none, and a comparison needs three on " +
	"each side, or four pairs. No allowance is made for the number of comparisons, so a few of " +
	"many will look clear by chance. Sluice's docs/reports.md shows how to recompute the summary from samples.jsonl."

// View lays out a finished report.
func (r *Report) View() View {
	v := View{Title: "Sluice benchmark: " + r.Model, Subtitle: r.subtitle(), Warnings: r.warnings()}
	for _, group := range groupsOf(r.Cases) {
		v.add(r.results(group))
	}
	v.add(Section{Title: "Machine and settings", Tables: mapped(r.factLists(), func(list factList) Table {
		return Table{Title: list.title, Rows: mapped(list.facts, func(f Fact) []Cell { return []Cell{{Text: f.Name}, f.cell()} })}
	})})
	v.add(Section{Title: "Method", Folded: true, Notes: append(copied(r.Method), statisticsNote)})
	v.add(Section{Title: "Definitions", Folded: true, Tables: []Table{r.definitions()}})
	v.add(Section{Title: "Every figure", Folded: true, Tables: append([]Table{r.caseTable()}, mapped(r.Cases, r.details)...)})
	return v
}

// add drops what is empty, and explains the mark of a rough interval wherever it appears.
func (v *View) add(s Section) {
	s.Plots = filtered(s.Plots, func(p Plot) bool { return p.SVG != "" })
	s.Tables = filtered(s.Tables, func(t Table) bool { return len(t.Rows) > 0 })
	s.Notes = copied(s.Notes)
	rough := false
	for i, table := range s.Tables {
		s.Tables[i].Head = copied(table.Head)
		rough = rough || slices.ContainsFunc(slices.Concat(table.Rows...), func(c Cell) bool {
			return c.Numeric && strings.Contains(c.String(), roughMark)
		})
	}
	if rough {
		s.Notes = append(s.Notes, roughNote)
	}
	if len(s.Plots)+len(s.Tables) > 0 || s.Folded && len(s.Notes) > 0 {
		v.Sections = append(v.Sections, s)
	}
}

func groupsOf(cases []Case) []string {
	return distinct(mapped(cases, func(c Case) string { return c.Group }))
}

func (r *Report) subtitle() string {
	took := time.Duration(r.Seconds * float64(time.Second)).Round(time.Second)
	parts := []string{r.Suite}
	for i, f := range r.Machine { // the first fact is the chip, and a size is the memory
		if cell := f.cell(); cell.Tone != muted && (i == 0 || f.Unit == Bytes) {
			parts = append(parts, cell.Text)
		}
	}
	return strings.Join(append(parts, r.Started.Format("2 January 2006, 15:04 MST"), "took "+took.String()), " · ")
}

func (r *Report) warnings() []string {
	warnings := []string{}
	if r.Partial != "" {
		warnings = append(warnings, "Partial report: "+r.Partial)
	}
	for _, check := range r.Summary.Checks {
		if c, _ := r.caseOf(check.Case); check.Passed < check.Of {
			warnings = append(warnings, fmt.Sprintf("The check “%s” failed in %d of %d runs of “%s”.",
				r.metric(check.Metric).Label, check.Of-check.Passed, check.Of, c.fullLabel()))
		}
	}
	return warnings
}

func (c Case) fullLabel() string {
	if c.Group == "" {
		return c.Label
	}
	return c.Group + ": " + c.Label
}

type factList struct {
	title string
	facts []Fact
}

func (r *Report) factLists() []factList {
	return []factList{
		{"Machine", r.Machine},
		{"During the run", r.Conditions},
		{"Settings", append([]Fact{Text("Model", r.Model), Text("Pack hash", r.PackHash)}, r.Settings...)},
	}
}

func (r *Report) results(group string) Section {
	all := filtered(r.Cases, func(c Case) bool { return c.Group == group })
	cases := filtered(all, r.measured)
	s := Section{Title: cmp.Or(group, "Results")}
	for _, chart := range r.Charts {
		if chart.Group == group {
			s.Plots = append(s.Plots, r.plot(chart, cases))
		}
	}
	s.Plots = append(s.Plots, r.gapPlot(cases))

	absent := Table{Title: "Not measured"}
	for _, c := range all {
		if why := r.absence(c); why != "" {
			absent.Rows = append(absent.Rows, []Cell{{Text: c.Label}, {Text: why, Tone: muted}})
		}
	}
	s.Tables = append(r.medians(cases), r.differences(cases), r.gapTable(cases), absent)
	if len(cases) > 0 {
		s.Notes = []string{readingNote}
	}
	return s
}

// outcome is a case's figure or check.
func (r *Report) outcome(c Case, m Metric) Cell {
	if f, ok := r.figure(c, m); ok {
		cell := f.Median.cell(m.Unit, f.N)
		if f.N > 1 && f.Min != nil && f.Max != nil && *f.Min == *f.Max {
			cell.Detail = ""
		}
		if all := r.runs(c); 1 < f.N && f.N < all {
			cell.Detail = strings.TrimPrefix(fmt.Sprintf("%s, %d of %d runs", cell.Detail, f.N, all), ", ")
		}
		return cell
	}
	check, ok := r.check(c, m)
	switch {
	case !ok:
		return notApplicable
	case check.Passed < check.Of:
		return Cell{Text: "NO", Detail: fmt.Sprintf("failed %d of %d", check.Of-check.Passed, check.Of), Tone: bad, Numeric: true}
	}
	return Cell{Text: "yes", Detail: fmt.Sprintf("%d of %d", check.Passed, check.Of), Tone: good, Numeric: true}
}

func (r *Report) metricsOf(cases ...Case) []Metric {
	return filtered(r.Metrics, func(m Metric) bool {
		return slices.ContainsFunc(cases, func(c Case) bool { return r.outcome(c, m) != notApplicable })
	})
}

// medians has a column for each case if they fit. Otherwise it has a row for each, in as many tables as the metrics need.
func (r *Report) medians(cases []Case) (tables []Table) {
	metrics := r.metricsOf(cases...)
	if len(cases) <= mostColumns {
		return []Table{{
			Title: "Medians",
			Head:  append([]string{"Metric"}, mapped(cases, func(c Case) string { return c.Label })...),
			Rows: mapped(metrics, func(m Metric) []Cell {
				return append([]Cell{{Text: m.Label}}, mapped(cases, func(c Case) Cell { return r.outcome(c, m) })...)
			}),
		}}
	}
	for title := "Medians"; len(metrics) > 0; title = "Medians, continued" {
		left := (len(metrics) + mostColumns - 1) / mostColumns
		some := metrics[:(len(metrics)+left-1)/left]
		metrics = metrics[len(some):]
		tables = append(tables, Table{
			Title: title,
			Head:  append([]string{"Case"}, mapped(some, func(m Metric) string { return m.Label })...),
			Rows: mapped(cases, func(c Case) []Cell {
				return append([]Cell{{Text: c.Label}}, mapped(some, func(m Metric) Cell { return r.outcome(c, m) })...)
			}),
		})
	}
	return tables
}

func (r *Report) differences(cases []Case) Table {
	t := Table{Title: "Comparisons", Head: []string{"Case", "Metric", "Difference", "Ratio", "Verdict"}}
	for _, d := range r.Summary.Differences {
		c, here := find(cases, func(c Case) bool { return c.ID == d.Case })
		if baseline, _ := r.caseOf(d.Baseline); here {
			m := r.metric(d.Metric)
			t.Rows = append(t.Rows, append([]Cell{{Text: c.Label, Detail: d.against(baseline)}, {Text: m.Label}}, d.cells(m)...))
		}
	}
	return t
}

func (c Comparison) against(baseline Case) string {
	if c.Paired {
		return "paired against " + baseline.Label
	}
	return "against " + baseline.Label
}

// cells are the difference, the ratio and the verdict.
func (d Difference) cells(m Metric) []Cell {
	s := d.Difference.scale(m.Unit)
	if m.Unit == Fraction {
		s.unit = "points"
	}
	difference := s.cell(d.Difference, d.N)
	if x := d.Difference.Value; x != nil && *x > 0 {
		difference.Text = "+" + difference.Text
	}
	verdict := Cell{Text: d.Verdict, Tone: muted}
	if d.Verdict == Higher || d.Verdict == Lower {
		switch m.Better {
		case "":
			verdict.Tone = ""
		case d.Verdict:
			verdict = Cell{Text: d.Verdict + ", better", Tone: good}
		default:
			verdict = Cell{Text: d.Verdict + ", worse", Tone: bad}
		}
		if d.N < leastForInterval {
			verdict.Detail = fmt.Sprintf("on only %d samples", d.N)
		}
	}
	return []Cell{difference, d.Ratio.cell("×", d.N), verdict}
}

var percentileNames = []string{"p50", "p95", "p99"}

func (g Gaps) percentiles() []Estimate { return []Estimate{g.P50, g.P95, g.P99} }

func count(n int) Cell { return Cell{Text: humanize.Comma(int64(n)), Numeric: true} }

func (r *Report) gapTable(cases []Case) Table {
	t := Table{Title: "Time between tokens", Head: slices.Concat([]string{"Case"}, percentileNames, []string{"Gaps"})}
	for _, c := range cases {
		if g, ok := r.gaps(c); ok {
			cells := mapped(g.percentiles(), func(e Estimate) Cell { return e.cell(Millis, g.N) })
			t.Rows = append(t.Rows, slices.Concat([]Cell{{Text: c.Label}}, cells, []Cell{count(g.Count)}))
		}
	}
	return t
}

func (r *Report) definitions() (t Table) {
	for _, m := range r.metricsOf(r.Cases...) {
		if m.About != "" {
			t.Rows = append(t.Rows, []Cell{{Text: m.Label}, {Text: m.About}})
		}
	}
	return t
}

func (c Case) parameters() string {
	return strings.Join(mapped(c.Parameters, func(f Fact) string { return f.Name + ": " + f.cell().String() }), "; ")
}

func (r *Report) caseTable() Table {
	return Table{Title: "Cases", Head: []string{"Case", "Parameters", "Samples", "Warm-ups"}, Rows: mapped(r.Cases, func(c Case) []Cell {
		samples := filtered(r.Samples, func(s Sample) bool { return s.Case == c.ID })
		return []Cell{{Text: c.Label, Detail: c.Group}, {Text: c.parameters()}, count(r.runs(c)), count(len(samples) - r.runs(c))}
	})}
}

func (r *Report) details(c Case) Table {
	t := Table{Title: c.fullLabel(), Head: []string{"Metric", "Median", "95% interval", "Minimum", "Maximum", "Samples"}}
	for _, m := range r.Metrics {
		f, ok := r.figure(c, m)
		if !ok {
			continue
		}
		s := f.Median.scale(m.Unit)
		row := []Cell{{Text: m.Label}, s.cell(Estimate{Value: f.Median.Value}, 0), notApplicable, notApplicable, notApplicable, count(f.N)}
		if f.Median.hasInterval() {
			row[2] = Cell{Text: s.interval(f.Median, f.N), Numeric: true}
		}
		if f.N > 0 {
			row[3], row[4] = Cell{Text: s.text(f.Min), Numeric: true}, Cell{Text: s.text(f.Max), Numeric: true}
		}
		t.Rows = append(t.Rows, row)
	}
	return t
}

// String gives the cell on one line.
func (c Cell) String() string {
	if c.Detail == "" {
		return c.Text
	}
	return c.Text + " (" + c.Detail + ")"
}
