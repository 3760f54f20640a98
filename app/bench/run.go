package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"sluice/app/backend"
	"sluice/app/bench/report"
	"sluice/storage"
)

// The report is saved before a step that would end saveInterval after the last save, or later if saving, which grows
// with the samples, would take over one part in saveShare of the run.
const (
	saveInterval = 2 * time.Second
	saveShare    = 20
)

// run is one report being made.
type run struct {
	backend *backend.Backend
	options Options
	pack    *storage.Pack
	parts   []part

	// Tests replace these.
	openMeter func() (meter, error)
	patience  time.Duration

	rig      backend.Rig
	current  int             // of parts
	loaded   *backend.Loaded // as of the last load
	prompts  prompter
	pace     pace
	progress tracker
	watch    watch

	report  report.Report
	replies []reply // beside report.Samples
	outcome Outcome
	saveDue time.Time
}

// part is a suite within a run.
type part struct {
	suite
	repeats int
	measure func(context.Context) error

	reference string // the case whose tokens the others' must equal, if there is one
}

func newRun(b *backend.Backend, options Options, progress func(Progress)) (*run, error) {
	chosen, err := options.chosen()
	if err != nil {
		return nil, err
	}
	info, err := b.Info(options.Model)
	if err == nil {
		err = info.NeedLocal("a benchmark")
	}
	if err != nil {
		return nil, err
	}
	pack, err := storage.NewLibrary(filepath.Dir(info.Folder)).Open(filepath.Base(info.Folder))
	if err != nil {
		return nil, err
	}
	if options.Out != "" {
		if err := report.CheckFolder(options.Out); err != nil {
			pack.Close()
			return nil, err
		}
	}
	o := options.Load
	options.Load = backend.LoadOptions{Backend: o.Backend, Budget: o.Budget, Threads: o.Threads, Guard: o.Guard, Predictor: o.Predictor}
	r := &run{backend: b, options: options, pack: pack, openMeter: openMeter, patience: pausePatience}
	r.progress.tell = progress
	r.report = report.Report{
		Model: options.Model, PackHash: packHash(pack), Started: time.Now().UTC(), Metrics: metrics,
		Machine: machineFacts(), Settings: append(modelFacts(info), predictorFacts(chosen, o.Predictor)...), Method: slices.Clone(commonMethod),
	}
	var names []string
	for i, s := range chosen {
		r.current, r.parts = i, append(r.parts, part{suite: s, repeats: cmp.Or(options.Repeats, s.repeats)})
		r.parts[i].measure, names = s.declare(r, r.parts[i].repeats), append(names, s.Name)
	}
	r.current, r.report.Suite = 0, strings.Join(names, "+")
	return r, nil
}

func (r *run) part() *part { return &r.parts[r.current] }

// addCase returns the case's id.
func (r *run) addCase(name, label string, parameters ...report.Fact) string {
	id := r.part().Name + "-" + name
	r.report.Cases = append(r.report.Cases, report.Case{ID: id, Label: label, Group: r.part().Title, Parameters: parameters})
	return id
}

func (r *run) addChart(chart report.Chart) {
	chart.Group = r.part().Title
	r.report.Charts = append(r.report.Charts, chart)
}

func (r *run) addComparisons(id, baseline string, metrics ...string) {
	for _, metric := range metrics {
		r.report.Comparisons = append(r.report.Comparisons, report.Comparison{Metric: metric, Case: id, Baseline: baseline})
	}
}

// addPairedComparisons is for two cases that answer the same question in each repeat, one soon after the other.
func (r *run) addPairedComparisons(id, baseline string, metrics ...string) {
	for _, metric := range metrics {
		r.report.Comparisons = append(r.report.Comparisons, report.Comparison{Metric: metric, Case: id, Baseline: baseline, Paired: true})
	}
}

// addMethod adds a paragraph on the current suite.
func (r *run) addMethod(format string, args ...any) {
	r.report.Method = append(r.report.Method, r.part().Title+": "+fmt.Sprintf(format, args...))
}

func (r *run) caseOf(id string) *report.Case {
	return &r.report.Cases[slices.IndexFunc(r.report.Cases, func(c report.Case) bool { return c.ID == id })]
}

func (r *run) skipped(id string) bool { return r.caseOf(id).Skipped != "" }

// misfit says why a case cannot run here.
type misfit string

func (m misfit) Error() string { return string(m) }

// skipIfMisfit returns any other error.
func (r *run) skipIfMisfit(err error, cases ...string) error {
	_, stated := errors.AsType[misfit](err)
	_, noRoom := errors.AsType[backend.NoRoomError](err)
	_, full := errors.AsType[*backend.FullError](err)
	if !stated && !noRoom && !full && !errors.Is(err, storage.ErrNoRoom) {
		return err
	}
	for _, id := range cases {
		r.caseOf(id).Skipped = cmp.Or(r.caseOf(id).Skipped, err.Error())
	}
	return nil
}

// measure runs every suite. A misfit that a suite returns skips all of its cases.
func (r *run) measure(ctx context.Context, rig backend.Rig) error {
	r.rig, r.prompts.count = rig, rig.CountTokens
	r.begin("starting", work{}, r.part().work(r.part().repeats))
	defer r.watch.start(rig, r.progress.report)()
	native, err := rig.Machine(ctx)
	if err != nil {
		return err
	}
	r.report.Machine = append(r.report.Machine, nativeFacts(native)...)
	for r.current = range r.parts {
		p := r.part()
		r.begin("loading the model", work{loads: 1}, p.work(p.repeats))
		err := p.measure(ctx)
		var cases []string
		for _, c := range r.report.Cases {
			if c.Group == p.Title {
				cases = append(cases, c.ID)
			}
		}
		if err := r.skipIfMisfit(err, cases...); err != nil {
			return err
		}
	}
	return nil
}

// begin tells of some work, and of what the suite has left after it.
func (r *run) begin(what string, now, rest work) {
	for _, later := range r.parts[r.current+1:] {
		rest = rest.plus(later.work(later.repeats))
	}
	expected, known := r.pace.seconds(now)
	if !known || expected >= time.Until(r.saveDue).Seconds() {
		_ = r.save("it was still going when this was saved, or was killed") // the last save tells of a problem
	}
	after, _ := r.pace.seconds(rest)
	r.progress.begin(r.part().Name, what, expected, after, known)
}

// step takes one sample.
type step struct {
	id     string // of the case
	repeat int    // from 1
	warmup bool
	work   work
	take   func(context.Context) (*reply, error)
}

// take runs steps in order, but for those of skipped cases. The suite has some other work left after them.
func (r *run) take(ctx context.Context, steps []step, rest work) error {
	for i, s := range steps {
		if r.skipped(s.id) {
			continue
		}
		left := rest
		for _, later := range steps[i+1:] {
			if !r.skipped(later.id) {
				left = left.plus(later.work)
			}
		}
		what := fmt.Sprintf("%s, repeat %d", r.caseOf(s.id).Label, s.repeat)
		if s.warmup {
			what = "warming up"
		}
		r.begin(what, s.work, left)
		began, before := time.Now(), r.backend.Status().Guard
		taken, err := s.take(ctx)
		if err = cmp.Or(ctx.Err(), err); err == nil {
			r.keep(s, taken, r.undisturbed(began, before))
		} else if err := r.skipIfMisfit(err, s.id); err != nil {
			return err
		}
	}
	return nil
}

// undisturbed reports whether the guard has left the model alone since a moment, at which it stood so.
func (r *run) undisturbed(since time.Time, before backend.GuardStatus) bool {
	calm := func(s backend.GuardStatus) bool { return s.State == "watching" || s.State == "unavailable" }
	return calm(before) && calm(r.backend.Status().Guard) && len(guardActions(r.backend, since)) == 0
}

func guardActions(b *backend.Backend, since time.Time) []backend.LogEntry {
	return slices.DeleteFunc(b.GuardLog(), func(e backend.LogEntry) bool { return e.Time < since.UnixMilli() || e.Kind == "unavailable" })
}

func (r *run) keep(s step, taken *reply, undisturbed bool) {
	taken.values[promptTokens], taken.values[replyTokens] = count(taken.PromptTokens), count(len(taken.TokenIDs))
	r.report.Samples = append(r.report.Samples, report.Sample{
		Case: s.id, Repeat: s.repeat, Warmup: s.warmup, Values: taken.values, Gaps: taken.gaps(),
		Checks: map[string]bool{guardQuiet: undisturbed},
	})
	r.replies = append(r.replies, *taken)
	r.compareTokens()
}

// compareTokens checks each of the suite's replies against the reference case's to the same question, once both are in.
func (r *run) compareTokens() {
	references := map[question]int{}
	for i, sample := range slices.Backward(r.report.Samples) {
		if sample.Case == r.part().reference {
			references[r.replies[i].question] = i
		}
	}
	for i, sample := range r.report.Samples {
		if reference, asked := references[r.replies[i].question]; asked && reference != i && r.caseOf(sample.Case).Group == r.part().Title {
			sample.Checks[sameTokens] = slices.Equal(r.replies[i].TokenIDs, r.replies[reference].TokenIDs)
		}
	}
}

// save writes the report as it stands.
func (r *run) save(partial string) error {
	now, began := r.report, time.Now()
	now.Partial, now.Seconds = partial, time.Since(now.Started).Seconds()
	now.Conditions = r.watch.facts(r.replies, guardActions(r.backend, now.Started))
	if err := now.Finish(); err != nil {
		return err
	}
	id, err := Shelf(r.backend).Save(&now)
	r.outcome.Report, r.outcome.ID = &now, cmp.Or(id, r.outcome.ID)
	if r.options.Out != "" {
		earlier, unwritten := now.WriteFolder(r.options.Out)
		r.outcome.Exported, r.outcome.Earlier, err = unwritten == nil, cmp.Or(earlier, r.outcome.Earlier), errors.Join(err, unwritten)
	}
	debug.FreeOSMemory() // this process may be under the budget
	r.saveDue = time.Now().Add(max(saveInterval, saveShare*time.Since(began)))
	return err
}

// rotated starts each repeat with another case, so that none always follows the same one.
func rotated[T any](cases []T, repeat int) []T {
	first := (repeat - 1) % len(cases)
	return slices.Concat(cases[first:], cases[:first])
}
