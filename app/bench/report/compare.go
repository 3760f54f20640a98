package report

import (
	"cmp"
	"slices"
)

const compareNote = "Differences are B minus A, and ratios B over A. The two runs were not interleaved, so heat or other " +
	"work on the machine can show as a difference."

// Compare lays two finished reports side by side. Cases and metrics are matched by their IDs.
func Compare(a, b *Report) View {
	v := View{
		Title:    "A: " + a.Model + ", B: " + b.Model,
		Subtitle: "A: " + a.subtitle() + ". B: " + b.subtitle() + ".",
		Warnings: append(
			mapped(a.warnings(), func(w string) string { return "A: " + w }),
			mapped(b.warnings(), func(w string) string { return "B: " + w })...),
	}
	inBoth := func(c Case) bool { return a.measured(c) && b.measured(c) }
	shared := filtered(a.Cases, inBoth)
	if len(shared) == 0 {
		v.Warnings = append(v.Warnings, "No case was measured in both reports. Choose two runs of one suite.")
	}
	for _, group := range groupsOf(shared) {
		cases := filtered(shared, func(c Case) bool { return c.Group == group })
		v.add(Section{
			Title:  cmp.Or(group, "Results"),
			Plots:  pairedPlots(a, b, group, cases),
			Tables: mapped(cases, func(c Case) Table { return pairedTable(a, b, c) }),
			Notes:  []string{readingNote + " " + compareNote},
		})
	}

	unmatched := Table{Head: []string{"Case", "A", "B"}}
	for _, c := range slices.Concat(a.Cases, filtered(b.Cases, func(c Case) bool { _, ok := a.caseOf(c.ID); return !ok })) {
		if !inBoth(c) {
			unmatched.Rows = append(unmatched.Rows, []Cell{{Text: c.Label, Detail: c.Group}, a.standing(c.ID), b.standing(c.ID)})
		}
	}
	v.add(Section{Title: "Not compared", Tables: []Table{unmatched}})

	var tables []Table
	for i, list := range a.factLists() {
		tables = append(tables, unlikeFacts(list.title, list.facts, b.factLists()[i].facts))
	}
	for _, c := range shared {
		other, _ := b.caseOf(c.ID)
		tables = append(tables, unlikeFacts(c.fullLabel(), c.Parameters, other.Parameters))
	}
	v.add(Section{Title: "What differs", Tables: tables})
	return v
}

func (r *Report) standing(id string) Cell {
	c, ok := r.caseOf(id)
	if !ok {
		return Cell{Text: "not in this report", Tone: muted}
	}
	return Cell{Text: cmp.Or(r.absence(c), "measured")}
}

// sharedMetrics leaves out any whose unit changed between the two reports.
func sharedMetrics(a, b *Report, cases ...Case) []Metric {
	return filtered(a.Metrics, func(m Metric) bool {
		return b.metric(m.ID).Unit == m.Unit && slices.ContainsFunc(cases, func(c Case) bool {
			return a.outcome(c, m) != notApplicable || b.outcome(c, m) != notApplicable
		})
	})
}

func pairedTable(a, b *Report, c Case) Table {
	t := Table{Title: c.Label, Head: []string{"Metric", "A", "B", "Difference", "Ratio", "Verdict on B"}}
	for _, m := range sharedMetrics(a, b, c) {
		contrast := []Cell{notApplicable, notApplicable, {}}
		if _, ok := a.figure(c, m); ok {
			contrast = differenceOf(Comparison{}, valuesOf(b.Samples, c.ID, m.ID), valuesOf(a.Samples, c.ID, m.ID)).cells(m)
		}
		t.Rows = append(t.Rows, append([]Cell{{Text: m.Label}, a.outcome(c, m), b.outcome(c, m)}, contrast...))
	}
	ofA, inA := a.gaps(c)
	if ofB, inB := b.gaps(c); inA && inB {
		for i, name := range percentileNames {
			t.Rows = append(t.Rows, []Cell{
				{Text: "Time between tokens, " + name},
				ofA.percentiles()[i].cell(Millis, ofA.N), ofB.percentiles()[i].cell(Millis, ofB.N),
				notApplicable, notApplicable, {},
			})
		}
	}
	return t
}

// pairedPlots shows the first metric of each of A's charts, but for the stacks, whose parts mean little alone.
func pairedPlots(a, b *Report, group string, cases []Case) []Plot {
	metrics := filtered(sharedMetrics(a, b, cases...), func(m Metric) bool {
		return slices.ContainsFunc(a.Charts, func(c Chart) bool { return c.Group == group && c.Kind != Stack && c.Metrics[0] == m.ID })
	})
	return mapped(metrics, func(m Metric) Plot {
		return drawing{title: m.Label, unit: m.Unit, better: m.Better, series: []string{"A", "B"}}.bars(mapped(cases, func(c Case) row {
			return row{c.Label, []mark{a.mark(c, m), b.mark(c, m)}}
		}))
	})
}

func unlikeFacts(title string, a, b []Fact) Table {
	t := Table{Title: title, Head: []string{"Name", "A", "B"}}
	for _, name := range distinct(mapped(slices.Concat(a, b), func(f Fact) string { return f.Name })) {
		in := func(facts []Fact) Cell {
			if f, ok := find(facts, func(f Fact) bool { return f.Name == name }); ok {
				return f.cell()
			}
			return Cell{Text: notApplicable.Text, Tone: muted}
		}
		if in(a) != in(b) {
			t.Rows = append(t.Rows, []Cell{{Text: name}, in(a), in(b)})
		}
	}
	return t
}
