package report

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

// madeUp is an unfinished report with invented samples, and one of everything that a report can hold.
func madeUp(repeats int) *Report {
	random := rand.New(rand.NewPCG(1, 2))
	near := func(x float64) float64 { return math.Round(x*(1+0.04*random.NormFloat64())*1000) / 1000 }
	r := &Report{
		Suite: "example", Model: "made-up", PackHash: "0123456789abcdef", Seconds: 83.4,
		Started:    time.Date(2026, 1, 2, 15, 4, 5, 0, time.FixedZone("", 3600)),
		Machine:    []Fact{Text("Chip", "None"), Number("Memory", 16<<30, Bytes)},
		Settings:   []Fact{Number("Tokens", 8, "")},
		Conditions: []Fact{Number("Swap added", 0, Bytes), {Name: "Thermal state"}},
		Method:     []string{"These samples were invented for tests."},
		Metrics: []Metric{
			{ID: "speed", Label: "Decode", Unit: "tokens/s", Better: Higher, About: "Tokens a second, after the first."},
			{ID: "stall", Label: "Stall", Unit: Millis, Better: Lower},
			{ID: "work", Label: "Work", Unit: Millis},
			{ID: "joules", Label: "Energy", Unit: "J/token", Better: Lower},
			{ID: "equal", Label: "Same tokens"},
		},
		Cases: []Case{
			{ID: "few", Label: "4 slots", Parameters: []Fact{Number("Slots", 4, ""), Text("Policy", "lru")}},
			{ID: "many", Label: "16 slots", Parameters: []Fact{Number("Slots", 16, ""), Text("Policy", "lru")}},
			{ID: "resident", Label: "Resident", Parameters: []Fact{Number("Slots", 32, "")}},
			{ID: "large", Label: "Large", Skipped: "it does not fit the budget"},
		},
		Comparisons: []Comparison{{"speed", "few", "resident", false}, {"work", "many", "resident", false}, {"joules", "few", "resident", false}},
		Charts: []Chart{
			{Title: "Speed", Kind: Bars, Metrics: []string{"speed"}},
			{Title: "Speed by slots", Kind: Lines, Metrics: []string{"speed"}, X: "Slots", Series: "Policy"},
			{Title: "Time", Kind: Stack, Metrics: []string{"work", "stall"}},
			{Title: "Energy", Kind: Bars, Metrics: []string{"joules"}},
		},
	}
	for repeat := range repeats + 1 {
		for i, c := range r.Cases[:3] {
			speed := 10 * float64(i+1)
			if repeat == 0 {
				speed /= 10
			}
			r.Samples = append(r.Samples, Sample{
				Case: c.ID, Repeat: repeat, Warmup: repeat == 0,
				Values: map[string]*float64{
					"speed": Value(near(speed)), "stall": Value(near(float64(2-i) * 300)), "work": Value(near(900)), "joules": nil,
				},
				Gaps:   []float64{near(1000 / speed), near(1000 / speed), near(2000 / speed)},
				Checks: map[string]bool{"equal": true},
			})
		}
	}
	return r
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func finished(t *testing.T, r *Report) *Report {
	t.Helper()
	if err := r.Finish(); err != nil {
		t.Fatal(err)
	}
	return r
}

// exported gives each file's text by its name.
func exported(r *Report) map[string]string {
	texts := map[string]string{}
	for _, f := range must(r.files()) {
		texts[f.name] = string(f.data)
	}
	return texts
}
