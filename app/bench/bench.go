// Package bench measures a model of the library, through the real engine and under the guard, and leaves a report.
//
// A suite lists its cases before its first sample, and then takes its samples in steps. A step that does not fit skips its
// case; any other error ends the run, whose report is then partial. The report is saved between steps, marked partial
// until the end, so a kill loses little. Nothing else is written: the rig keeps no history and no prefixes on disk.
//
// One goroutine runs the steps and owns the report. A second watches the machine and tells of progress.
package bench

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"sluice/app/backend"
	"sluice/app/bench/report"
)

// MaxRepeats keeps a report small enough to open.
const MaxRepeats = 100

// Suite describes a set of measurements.
type Suite struct {
	Name        string `json:"name"`
	Title       string `json:"title"`
	Description string `json:"description"`
	Duration    string `json:"duration"` // in words
}

type suite struct {
	Suite
	repeats int                    // by default
	work    func(repeats int) work // a guess, until the suite has planned its steps
	// predictor is for the report's settings, if the suite does not take the run's.
	predictor string
	// declare adds the suite's cases and charts to the report, and returns what measures them.
	declare func(r *run, repeats int) func(context.Context) error
}

var suites = []suite{quickSuite, documentsSuite, residencySuite, layoutSuite, energySuite}

// Suites lists the suites, in the order in which they run.
func Suites() (all []Suite) {
	for _, s := range suites {
		all = append(all, s.Suite)
	}
	return all
}

// Options say what to measure.
type Options struct {
	Model   string              `json:"model"`
	Suites  []string            `json:"suites"`  // none means quick; one report holds them all
	Repeats int                 `json:"repeats"` // 0 for each suite's own number
	Load    backend.LoadOptions `json:"load"`    // only its backend, budget, threads, guard and predictor count
	Out     string              `json:"-"`       // a folder for the exported files, or ""
}

func (o Options) chosen() (chosen []suite, err error) {
	var names []string
	for _, s := range suites {
		if names = append(names, s.Name); slices.Contains(o.Suites, s.Name) {
			chosen = append(chosen, s)
		}
	}
	for _, name := range o.Suites {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("there is no suite %q: choose among %s", name, strings.Join(names, ", "))
		}
	}
	if o.Repeats < 0 || o.Repeats > MaxRepeats {
		return nil, fmt.Errorf("the repeat count is %d: give a number from 1 to %d", o.Repeats, MaxRepeats)
	}
	if len(chosen) == 0 {
		chosen = []suite{quickSuite}
	}
	return chosen, o.Load.Validate()
}

// Outcome is a run's report, and where it is.
type Outcome struct {
	Report   *report.Report
	ID       string // on the shelf; "" if it could not be saved there
	Exported bool   // to Options.Out
	Earlier  string // where a report that was there has moved
}

// Shelf holds the reports of past runs.
func Shelf(b *backend.Backend) report.Shelf {
	return report.Shelf{Dir: filepath.Join(b.Home(), "reports")}
}

// Run measures a model, while all other use of a model waits. Bad options are refused before anything is written. A run
// that is cancelled or fails returns its partial report beside the error. Calls of progress, which may be nil, never overlap.
func Run(ctx context.Context, b *backend.Backend, options Options, progress func(Progress)) (*Outcome, error) {
	r, err := newRun(b, options, progress)
	if err != nil {
		return nil, err
	}
	return r.complete(ctx)
}

func (r *run) complete(ctx context.Context) (*Outcome, error) {
	defer r.pack.Close()
	err := r.backend.Measuring(ctx, r.measure)
	if r.rig == (backend.Rig{}) && !errors.Is(err, context.Canceled) { // another process has a model, so no run began
		return nil, err
	}
	partial := ""
	switch {
	case errors.Is(err, context.Canceled):
		partial = "it was cancelled"
	case err != nil:
		partial = "it failed: " + err.Error()
	default:
		r.progress.finish()
	}
	if unsaved := r.save(partial); unsaved != nil {
		if errors.Is(err, context.Canceled) { // which must not hide this
			err = nil
		}
		err = errors.Join(err, fmt.Errorf("the report could not be saved: %w", unsaved))
	}
	if r.outcome.Report == nil {
		return nil, err
	}
	return &r.outcome, err
}
