package report

import (
	"encoding/csv"
	"encoding/json"
	"encoding/xml"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

// lines gives every row of a view, with its cells joined by bars.
func lines(v View) string {
	text := strings.Join(v.Warnings, "\n")
	for _, s := range v.Sections {
		for _, table := range s.Tables {
			for _, cells := range table.Rows {
				text += "\n" + strings.Join(mapped(cells, Cell.String), "|")
			}
		}
	}
	return text
}

func TestNumbersReadWell(t *testing.T) {
	for want, f := range map[string]Fact{
		"23.5 tokens/s": Number("", 23.456, "tokens/s"), "0.00123": Number("", 0.001234, ""), "10.0": Number("", 9.9999, ""),
		"16,384": Number("", 16384, ""), "−1.50 s": Number("", -1500, Millis), "999 ms": Number("", 999, Millis),
		"1.50 GiB": Number("", 3<<29, Bytes), "0 bytes": Number("", 0, Bytes), "87.3%": Number("", 0.8731, Fraction),
		"1.00×": Number("", 1, "×"), "2.00e-09": Number("", 2e-9, ""), "unavailable": {},
	} {
		if got := f.cell().Text; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestWhatIsMissingSaysSo(t *testing.T) {
	r := madeUp(3)
	r.Partial, r.Samples = "cancelled", r.Samples[:5]
	r.Samples[4].Checks["equal"] = false
	finished(t, r)
	contains(t, lines(r.View()), "Energy|unavailable|unavailable", "Thermal state|unavailable", "Swap added|0 bytes",
		"Resident|not reached", "Large|skipped: it does not fit the budget", "tokens/s (one sample)", "NO (failed 1 of 2)")
	files := exported(r)
	for _, text := range []string{files["report.html"], files["report.md"], r.Text()} {
		contains(t, text, "Partial report: cancelled", "“Same tokens” failed in 1 of 2 runs of “16 slots”")
	}
	contains(t, files["summary.csv"], ",partial,,,,,,,,cancelled\n", "few,joules,J/token,median,,0,unavailable,,,unavailable,unavailable,")
	contains(t, files["samples.jsonl"], `"joules":null`)
	if titles := mapped(r.View().Sections[0].Plots, func(p Plot) string { return p.Title }); slices.Contains(titles, "Energy") {
		t.Errorf("a plot of nothing is among %v", titles)
	}
}

func TestAFigureTellsOfItsMissingRuns(t *testing.T) {
	r := madeUp(3)
	r.Samples[3].Values["speed"] = nil
	contains(t, lines(finished(t, r).View()), "†, 2 of 3 runs)|", "|0 ms\n")
}

func TestFewSamplesAreMarkedRough(t *testing.T) {
	contains(t, finished(t, madeUp(5)).Markdown(), roughMark+")", "From fewer than 6 samples")
	if text := finished(t, madeUp(6)).Markdown(); strings.Contains(text, roughMark) {
		t.Errorf("six samples are marked:\n%s", text)
	}
}

func TestTextStaysText(t *testing.T) {
	const name = `=1+1;@x <b>"a"</b> | *c* [d](e) #1`
	r := madeUp(2)
	r.Model, r.Cases[0].Label, r.Charts[0].Title, r.Metrics[0].Unit, r.Metrics[1].Label, r.Partial = name, name, name, name, name, name
	files := exported(finished(t, r))
	if page := files["report.html"]; strings.Contains(page, "<b>") || strings.Contains(page, `"a"`) {
		t.Errorf("markup got into:\n%s", page)
	}
	contains(t, files["report.html"], "&lt;b&gt;")
	contains(t, files["report.md"], `| Model | =1+1;@<!---->x \<b\>"a"\</b\> \| \*c\* \[d\](e) \#<!---->1 |`)
	rows := must(csv.NewReader(strings.NewReader(files["summary.csv"])).ReadAll())
	if want := `'=1+1;'@x <b>"a"</b> | *c* [d](e) #1`; rows[1][0] != want || rows[1][13] != want {
		t.Errorf("row %q", rows[1])
	}
	for text, want := range map[string]string{
		"1. one\n\n- two": `1\. one - two`, "- one": `\- one`, "a: b at 15:04 UTC": "a: b at 15:04 UTC",
		"www.a.test :smile:!": "www<!---->.a.test :<!---->smile:<!---->!",
	} {
		if got := paragraph(text); got != want {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestMarkdownFitsAnIssue(t *testing.T) {
	r := madeUp(1)
	for i := range 300 {
		s := r.Samples[3]
		s.Case, s.Gaps = strconv.Itoa(i), nil
		r.Cases, r.Samples = append(r.Cases, Case{ID: s.Case, Label: s.Case}), append(r.Samples, s)
	}
	text := finished(t, r).Markdown()
	if contains(t, text, "| 299 |", "“Every figure” is too long"); len(text) > 65536 {
		t.Errorf("%d bytes", len(text))
	}
}

func TestABarIsAsLongAsItsValue(t *testing.T) {
	bar := func(x *float64) row { return row{"a", []mark{{Estimate: Estimate{Value: x}, applies: true}}} }
	plot := drawing{}.bars([]row{bar(Value(30)), bar(nil), bar(Value(-10))})
	var svg struct {
		Bars []struct {
			X     float64 `xml:"x,attr"`
			Width float64 `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(plot.SVG), &svg); err != nil || len(svg.Bars) != 2 {
		t.Fatalf("%v in %s", err, plot.SVG)
	}
	long, short := svg.Bars[0], svg.Bars[1]
	if near := func(a, b float64) bool { return a-b < 0.3 && b-a < 0.3 }; !near(long.Width, 3*short.Width) || !near(short.X+short.Width, long.X) {
		t.Errorf("bars %v", svg.Bars)
	}
	contains(t, plot.SVG, ">unavailable<")
}

func TestAnySamplesMakeASoundView(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	odd := []*float64{nil, Value(0), Value(-3), Value(1e-9), Value(5), Value(1e13)}
	previous := finished(t, madeUp(1))
	for range 20 {
		r := madeUp(2)
		r.Samples = r.Samples[:random.IntN(len(r.Samples)+1)]
		choices := odd[:1+random.IntN(len(odd))]
		for _, s := range r.Samples {
			for _, m := range r.Metrics[:4] {
				s.Values[m.ID] = choices[random.IntN(len(choices))]
			}
		}
		for _, v := range []View{finished(t, r).View(), Compare(previous, r)} {
			text := string(must(json.Marshal(v)))
			if strings.Contains(text, "NaN") || strings.Contains(text, "Inf") || strings.Contains(text, "null") {
				t.Fatal(text)
			}
		}
		exported(r)
		previous = r
	}
}

func TestCompareMatchesCasesByID(t *testing.T) {
	a, b := madeUp(6), madeUp(6)
	b.Cases[3] = Case{ID: "other", Label: "Other"}
	slices.Reverse(b.Cases)
	b.Machine[0].Text, b.Partial = "Another", "cancelled"
	for _, s := range b.Samples {
		if s.Case == "few" {
			*s.Values["speed"] *= 2
		}
	}
	text := lines(Compare(finished(t, a), finished(t, b)))
	contains(t, text, "B: Partial report: cancelled", "|2.00× (", "no clear difference", "Chip|None|Another",
		"Large|skipped: it does not fit the budget|not in this report", "Other|not in this report|not reached")
	if strings.Count(text, "better")+strings.Count(text, "worse") != 1 || !strings.Contains(text, "higher, better") || strings.Contains(text, "Memory|") {
		t.Errorf("only one speed and the chip differ:\n%s", text)
	}
}
