// Package tuning decides which values of a backend's choices to keep, from timings that its caller makes.
//
// Each value is tried against the default in rounds of one sample each, in alternating order. The values that were kept
// for earlier choices are in place on both sides. It links no model code.
package tuning

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Version is that of a [Result]'s JSON.
const Version = 1

// Tuned is the values that replace the defaults. The zero value changes nothing.
type Tuned struct {
	Kernels      string `json:"kernels,omitempty"`
	Uncompiled   bool   `json:"uncompiled,omitempty"`
	MLPChunk     int    `json:"mlp_chunk,omitempty"`     // token-expert pairs
	PrefillChunk int    `json:"prefill_chunk,omitempty"` // tokens
	Threads      int    `json:"threads,omitempty"`
	ReadDepth    int    `json:"read_depth,omitempty"`
}

// String lists the values, as in "threads 4, read depth 8".
func (t Tuned) String() string {
	var words []string
	if t.Kernels != "" {
		words = append(words, t.Kernels+" kernels")
	}
	if t.Uncompiled {
		words = append(words, "not compiled")
	}
	for i, value := range []int{t.MLPChunk, t.PrefillChunk, t.Threads, t.ReadDepth} {
		if value != 0 {
			words = append(words, fmt.Sprint([]string{"MLP chunk", "prefill chunk", "threads", "read depth"}[i], " ", value))
		}
	}
	if len(words) == 0 {
		return "the defaults"
	}
	return strings.Join(words, ", ")
}

// Result is one tuning of a model on a backend.
type Result struct {
	Version int       `json:"version"`
	Model   string    `json:"model"`
	Backend string    `json:"backend"`
	Time    time.Time `json:"time"`
	Seconds float64   `json:"seconds"`
	Inexact bool      `json:"inexact"` // values that change the last bits could be kept
	Layers  int       `json:"layers"`  // that a sample runs
	Tokens  int       `json:"tokens"`  // of a prefill sample

	Kept    Tuned    `json:"kept"`
	Choices []Choice `json:"choices"`
}

// Choice is one thing that can be tuned.
type Choice struct {
	Name    string  `json:"name"`
	Default string  `json:"default"`
	Kept    string  `json:"kept"`
	Absent  string  `json:"absent,omitempty"` // why there is no such choice here
	Trials  []Trial `json:"trials"`
}

// Verdict is what came of a trial.
type Verdict string

// The verdicts.
const (
	Kept        Verdict = "kept"
	Faster      Verdict = "faster" // but another value was kept
	NoClearGain Verdict = "no clear gain"
	Slower      Verdict = "slower"
	NotExact    Verdict = "not exact" // and so not kept, though faster
	Wrong       Verdict = "wrong"
	Skipped     Verdict = "skipped"
)

// Trial is one value against the default. The three figures are the worst of any sample. They are nil if nothing was
// compared, and the first two also if an output was not a number.
type Trial struct {
	Value   string  `json:"value"`
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason"`

	MaxAbs        *float64 `json:"max_abs"`
	RelativeRMSE  *float64 `json:"relative_rmse"`
	EqualFraction *float64 `json:"equal_fraction"` // of the outputs, to the bit

	Phases []Timing `json:"phases"`
}

// Timing is a trial's rounds in one phase. Sample i of each side is from round i.
type Timing struct {
	Name Phase `json:"name"`
	Samples
	Default Samples `json:"default"`
	Speedup float64 `json:"speedup"` // the median over the rounds of the default's time divided by the value's
}

// Samples are times in milliseconds.
type Samples struct {
	Millis []float64 `json:"samples_ms"`
	Median float64   `json:"median_ms"`
	Min    float64   `json:"min_ms"`
	Max    float64   `json:"max_ms"`
}

func (s *Samples) add(took time.Duration) {
	s.Millis = append(s.Millis, float64(max(took, 1))/float64(time.Millisecond))
	s.Median, s.Min, s.Max = median(s.Millis), slices.Min(s.Millis), slices.Max(s.Millis)
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
