package report

import (
	"encoding/json"
	"math"
	"reflect"
	"strings"
	"testing"
)

func TestSummaryFollowsFromTheSamplesFile(t *testing.T) {
	files := exported(finished(t, madeUp(4)))
	var stated struct{ Summary Summary }
	if err := json.Unmarshal([]byte(files["report.json"]), &stated); err != nil {
		t.Fatal(err)
	}
	var samples []Sample
	for line := range strings.Lines(files["samples.jsonl"]) {
		var s Sample
		if err := json.Unmarshal([]byte(line), &s); err != nil {
			t.Fatal(err)
		}
		samples = append(samples, s)
	}
	asked := mapped(stated.Summary.Differences, func(d Difference) Comparison { return d.Comparison })
	if got := summarize(samples, asked); len(got.Figures) != 12 || !reflect.DeepEqual(got, stated.Summary) {
		t.Errorf("the samples give %s", must(json.Marshal(got)))
	}
}

func TestWarmupsCountOnlyInChecks(t *testing.T) {
	sample := func(x *float64, gaps ...float64) Sample {
		return Sample{Case: "c", Values: map[string]*float64{"m": x}, Gaps: gaps, Checks: map[string]bool{"k": true}}
	}
	warmup := sample(Value(1000), 1000)
	warmup.Warmup, warmup.Checks["k"] = true, false
	s := summarize([]Sample{warmup, sample(Value(7), 1, 2), sample(nil), sample(Value(3), 3)}, nil)
	if f := s.Figures[0]; f.N != 2 || *f.Median.Value != 5 || *f.Min != 3 || *f.Max != 7 {
		t.Errorf("figure %s", must(json.Marshal(f)))
	}
	if g := s.Gaps[0]; g.N != 2 || g.Count != 3 || *g.P50.Value != 2 || math.Abs(*g.P95.Value-2.9) > 1e-12 {
		t.Errorf("gaps %s", must(json.Marshal(g)))
	}
	if s.Checks[0] != (Check{"c", "k", 3, 4}) {
		t.Errorf("check %v", s.Checks[0])
	}
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		values, baseline []float64
		want             string
	}{
		{[]float64{11, 12, 13}, []float64{1, 2, 3}, "higher, worse (on only 3 samples)"},
		{[]float64{1, 2, 3, 1, 2, 3}, []float64{11, 12, 13, 11, 12, 13}, "lower, better"},
		{[]float64{2, 3, 4}, []float64{1, 2, 3}, "no clear difference"},
		{[]float64{5, 5, 5}, []float64{5, 5, 5}, "no clear difference"},
		{[]float64{1, 3}, []float64{2, 4}, "no clear difference"},
		{[]float64{11, 12}, []float64{1, 2, 3}, "too few samples"},
		{[]float64{11}, []float64{1, 2, 3}, "too few samples"},
		{nil, []float64{1, 2, 3}, "unavailable"},
	} {
		d := differenceOf(Comparison{}, c.values, c.baseline)
		if got := d.cells(Metric{Better: Lower})[2].String(); got != c.want || d.Difference.hasInterval() != (len(c.values) > 1) {
			t.Errorf("%v against %v: %q, %s", c.values, c.baseline, got, must(json.Marshal(d)))
		}
	}
}

func TestPairingSeesAGainThatTheRepeatsSpreadHides(t *testing.T) {
	var samples []Sample
	for repeat, speed := range []float64{10, 40, 20, 80, 30} {
		for id, gain := range map[string]float64{"base": 1, "case": 1.25} {
			samples = append(samples, Sample{Case: id, Repeat: repeat + 1, Values: map[string]*float64{"m": Value(gain * speed)}})
		}
	}
	lone := Sample{Case: "case", Repeat: 9, Values: map[string]*float64{"m": Value(1)}}
	comparisons := []Comparison{{"m", "case", "base", false}, {"m", "case", "base", true}}
	d := summarize(append([]Sample{lone}, samples...), comparisons).Differences
	if d[0].Verdict != NoClearDifference || d[1].Verdict != Higher || d[1].N != 5 || *d[1].Ratio.Low != 1.25 || *d[1].Difference.Value != 7.5 {
		t.Errorf("got %s", must(json.Marshal(d)))
	}
	if few := summarize(samples[:6], comparisons).Differences[1]; few.Verdict != TooFewSamples {
		t.Errorf("three pairs give %q", few.Verdict)
	}
}

func TestEveryFormSaysThatAComparisonIsPaired(t *testing.T) {
	r := madeUp(4)
	r.Comparisons[0].Paired = true
	files := exported(finished(t, r))
	files["terminal"] = r.Text()
	for name, want := range map[string]string{
		"terminal": "paired against Resident", "report.html": "paired against Resident", "report.md": "paired against Resident",
		"summary.csv": ",paired_ratio,resident,4,", "report.json": `"paired"`,
	} {
		if !strings.Contains(files[name], want) {
			t.Errorf("%s lacks %q", name, want)
		}
	}
}

func TestAChartDrawsOnlyTheCasesThatItNames(t *testing.T) {
	r := finished(t, madeUp(2))
	svg := r.plot(Chart{Kind: Bars, Metrics: []string{"speed"}, Cases: []string{"few"}}, r.Cases).SVG
	if !strings.Contains(svg, "4 slots") || strings.Contains(svg, "16 slots") {
		t.Errorf("the plot is %s", svg)
	}
}

func TestFinishLeavesTheOriginalOfACopy(t *testing.T) {
	r := madeUp(2)
	r.Cases[3].Skipped = "open /data/x: no"
	infinite := math.Inf(1)
	r.Samples[3].Values["speed"] = &infinite
	snapshot := *r
	if finished(t, &snapshot).Samples[3].Values["speed"] != nil {
		t.Error("an infinity was kept")
	}
	if r.Cases[3].Skipped != "open /data/x: no" || r.Samples[3].Values["speed"] == nil || r.Format != 0 {
		t.Error("the original changed")
	}
}

func TestFinishRefusesWhatIsNotDeclared(t *testing.T) {
	for want, spoil := range map[string]func(*Report){
		`case "x" is not declared`:     func(r *Report) { r.Comparisons[0].Baseline = "x" },
		`metric "x" is not declared`:   func(r *Report) { r.Samples[0].Checks["x"] = true },
		`case "few" is declared twice`: func(r *Report) { r.Cases[3].ID = "few" },
		`case "y" is not declared`:     func(r *Report) { r.Charts[0].Cases = []string{"y"} },
		`has no metric`:                func(r *Report) { r.Charts[0].Metrics = nil },
		`is not a number`:              func(r *Report) { r.Samples[0].Gaps[0] = math.NaN() },
	} {
		r := madeUp(1)
		spoil(r)
		if err := r.Finish(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
