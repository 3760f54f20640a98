// Package report holds a benchmark's results: raw samples, the summary computed from them, and the files that show both.
//
// A suite fills a Report and calls Finish before it is saved or shown. Its JSON is kept by users, so a field
// may be added, but a change of meaning needs a new Format. docs/reports.md gives the format and the method.
//
// The package knows no suite: labels, units, comparisons and charts are all in the report.
package report

import (
	"math"
	"time"
)

// Format is the newest version of report.json that this build reads, and the one that it writes.
const Format = 1

// Report is one run of one suite.
type Report struct {
	Format   int       `json:"format"` // set by Finish
	Suite    string    `json:"suite"`
	Model    string    `json:"model"`
	PackHash string    `json:"pack_hash"`
	Started  time.Time `json:"started"`
	Seconds  float64   `json:"seconds"`
	Partial  string    `json:"partial,omitempty"` // why the run ended early

	Machine    []Fact   `json:"machine"`    // the chip first; then memory, OS, versions
	Settings   []Fact   `json:"settings"`   // what all cases share
	Conditions []Fact   `json:"conditions"` // memory, swap and heat during the run
	Method     []string `json:"method"`     // paragraphs of plain text

	Metrics     []Metric     `json:"metrics"`
	Cases       []Case       `json:"cases"`
	Comparisons []Comparison `json:"comparisons"`
	Charts      []Chart      `json:"charts"`

	Samples []Sample `json:"samples"` // in the order in which they were taken
	Summary Summary  `json:"summary"` // set by Finish
}

// Fact is a named text or number. With neither it is unavailable; with both, the text is a remark on the number.
type Fact struct {
	Name  string   `json:"name"`
	Text  string   `json:"text,omitempty"`
	Value *float64 `json:"value,omitempty"`
	Unit  string   `json:"unit,omitempty"`
}

// Text makes a fact in words, which is unavailable if they are empty.
func Text(name, text string) Fact { return Fact{Name: name, Text: text} }

// Number makes a numeric fact.
func Number(name string, value float64, unit string) Fact {
	return Fact{Name: name, Value: Value(value), Unit: unit}
}

// Value is a measurement. NaN and the infinities are unavailable.
func Value(x float64) *float64 {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return nil
	}
	return &x
}

// Units that are scaled for display. Any other is shown as it is.
const (
	Bytes    = "bytes"
	Fraction = "fraction" // shown as a percentage
	Millis   = "ms"
)

// Values of Metric.Better.
const (
	Higher = "higher"
	Lower  = "lower"
)

// Metric describes one key of Sample.Values or Sample.Checks.
type Metric struct {
	ID     string `json:"id"`
	Label  string `json:"label"`
	Unit   string `json:"unit,omitempty"`
	Better string `json:"better,omitempty"` // Higher, Lower, or empty for neither
	About  string `json:"about,omitempty"`  // its definition, in a sentence
}

// Case is one configuration. Its ID is the same in every run of the suite, so that two reports can be compared.
type Case struct {
	ID         string `json:"id"`
	Label      string `json:"label"`
	Group      string `json:"group,omitempty"` // the title of its section, in a report of several suites
	Parameters []Fact `json:"parameters,omitempty"`
	Skipped    string `json:"skipped,omitempty"` // why it was not run
}

// Sample is one run of one case, and one line of samples.jsonl.
type Sample struct {
	Case   string              `json:"case"`
	Repeat int                 `json:"repeat"`
	Warmup bool                `json:"warmup"`            // left out of the summary
	Values map[string]*float64 `json:"values"`            // null is unavailable; an absent metric does not apply
	Gaps   []float64           `json:"gaps_ms,omitempty"` // between consecutive tokens
	Checks map[string]bool     `json:"checks,omitempty"`  // true is a pass
}

// Comparison asks how a metric of one case differs from the baseline case's.
type Comparison struct {
	Metric   string `json:"metric"`
	Case     string `json:"case"`
	Baseline string `json:"baseline"`
	Paired   bool   `json:"paired,omitempty"` // each sample is set against the baseline's of the same repeat
}

// Values of Chart.Kind.
const (
	Bars  = "bars"  // a bar for each case and metric, with its interval and samples
	Lines = "lines" // one metric against the parameter X, with a line for each value of the parameter Series
	Stack = "stack" // a bar for each case, made of the metrics' medians
)

// Chart asks for a plot of metrics that share a unit. Cases without them are left out, and so is an empty chart.
type Chart struct {
	Title   string   `json:"title"`
	Kind    string   `json:"kind"`
	Metrics []string `json:"metrics"`
	Group   string   `json:"group,omitempty"`  // whose cases are drawn
	Cases   []string `json:"cases,omitempty"`  // of that group; all if there are none
	X       string   `json:"x,omitempty"`      // the name of a numeric parameter
	Series  string   `json:"series,omitempty"` // the name of a parameter
}

// Summary is what the samples say. It depends on nothing else but the list of comparisons.
type Summary struct {
	Figures     []Figure     `json:"figures"`
	Gaps        []Gaps       `json:"gaps"`
	Checks      []Check      `json:"checks"`
	Differences []Difference `json:"differences"`
}

// Estimate is a statistic with its 95% bootstrap interval. Null is unavailable; one sample gives no interval.
type Estimate struct {
	Value *float64 `json:"value"`
	Low   *float64 `json:"low"`
	High  *float64 `json:"high"`
}

// Figure is one metric of one case.
type Figure struct {
	Case   string   `json:"case"`
	Metric string   `json:"metric"`
	N      int      `json:"n"` // samples that have a value
	Median Estimate `json:"median"`
	Min    *float64 `json:"min"`
	Max    *float64 `json:"max"`
}

// Gaps is the time between tokens, in milliseconds, over all of a case's samples.
type Gaps struct {
	Case  string   `json:"case"`
	N     int      `json:"n"`     // samples that have gaps
	Count int      `json:"count"` // of gaps
	P50   Estimate `json:"p50"`
	P95   Estimate `json:"p95"`
	P99   Estimate `json:"p99"`
}

// Check counts the samples of a case that passed a check. Warm-ups count, since a wrong answer is wrong in them too.
type Check struct {
	Case   string `json:"case"`
	Metric string `json:"metric"`
	Passed int    `json:"passed"`
	Of     int    `json:"of"`
}

// Values of Difference.Verdict, besides Higher and Lower.
const (
	NoClearDifference = "no clear difference"
	TooFewSamples     = "too few samples"
	Unavailable       = "unavailable"
)

// Difference answers a Comparison: by contrasting the medians, or if it is paired, by the median of the pairs' contrasts.
type Difference struct {
	Comparison
	N          int      `json:"n"`          // the smaller of the two sides' counts, or the pairs
	Difference Estimate `json:"difference"` // case minus baseline
	Ratio      Estimate `json:"ratio"`      // case over baseline
	Verdict    string   `json:"verdict"`
}
