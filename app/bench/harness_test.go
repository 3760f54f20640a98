package bench

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"sluice/app/backend"
	"sluice/app/bench/report"
	"sluice/app/internal/clitest"
)

var executable string

func TestMain(m *testing.M) { clitest.Main(m, &executable) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open returns a backend with one model, "tiny", whose context is 4,096 tokens.
func open(t *testing.T, architecture string, config backend.Config) *backend.Backend {
	config.Home, config.Worker = t.TempDir(), executable
	b := must(backend.Open(config))
	t.Cleanup(b.Close)
	must(b.Import(t.Context(), backend.ImportRequest{Source: clitest.Tiny(architecture), Name: "tiny"}, nil))
	return b
}

// onCPU has a budget and no guard, so that what else runs on the machine changes nothing.
var onCPU = backend.LoadOptions{Backend: "cpu", Budget: 1 << 30, Threads: 1}

// prepare returns a run on a machine without an energy sensor.
func prepare(b *backend.Backend, repeats int, suites ...string) *run {
	r := must(newRun(b, Options{Model: "tiny", Suites: suites, Repeats: repeats, Load: onCPU}, nil))
	r.openMeter = func() (meter, error) { return nil, errors.New("there is no sensor") }
	return r
}

type results struct {
	*testing.T
	*report.Report
}

func completed(t *testing.T, r *run) results {
	t.Helper()
	outcome, err := r.complete(t.Context())
	if check(t, err); outcome.Report.Partial != "" {
		t.Errorf("the report is partial: %s", outcome.Report.Partial)
	}
	return results{t, outcome.Report}
}

// atStep calls do as each step whose words start so begins.
func (r *run) atStep(words string, do func()) {
	last := ""
	r.progress.tell = func(p Progress) {
		if p.Step != last && strings.HasPrefix(p.Step, words) {
			do()
		}
		last = p.Step
	}
}

// samples leaves the warm-ups out, and wants so many.
func (r results) samples(id string, want int) []report.Sample {
	r.Helper()
	samples := slices.DeleteFunc(slices.Clone(r.Samples), func(s report.Sample) bool { return s.Case != id || s.Warmup })
	if len(samples) != want {
		r.Fatalf("%s has %d samples, want %d; the cases are %+v", id, len(samples), want, r.Cases)
	}
	return samples
}

// order lists the samples' cases without their suite, and marks warm-ups with a star.
func (r results) order() string {
	var names []string
	for _, s := range r.Samples {
		_, name, _ := strings.Cut(s.Case, "-")
		if s.Warmup {
			name += "*"
		}
		names = append(names, name)
	}
	return strings.Join(names, " ")
}

func (r results) wantOrder(want string) {
	r.Helper()
	if got := r.order(); got != want {
		r.Errorf("the samples came as\n%s\nwant\n%s", got, want)
	}
}

func (r results) wantPositive(s report.Sample, metrics ...string) {
	r.Helper()
	for _, id := range metrics {
		if value := s.Values[id]; value == nil || *value <= 0 {
			r.Errorf("%s has no positive %s", s.Case, id)
		}
	}
}

func (r results) wantSameTokens(samples ...report.Sample) {
	r.Helper()
	for _, s := range samples {
		if !s.Checks[sameTokens] {
			r.Errorf("%s, repeat %d, has the checks %v", s.Case, s.Repeat, s.Checks)
		}
	}
}

func (r results) wantSkipped(id, words string) {
	r.Helper()
	if !slices.ContainsFunc(r.Cases, func(c report.Case) bool { return c.ID == id && strings.Contains(c.Skipped, words) }) {
		r.Errorf("%s is not skipped for %q in %+v", id, words, r.Cases)
	}
}

func (r results) fact(name string) report.Fact {
	r.Helper()
	for _, fact := range slices.Concat(r.Machine, r.Settings, r.Conditions) {
		if fact.Name == name {
			return fact
		}
	}
	r.Fatalf("the report has no %q", name)
	return report.Fact{}
}

func cancellable(t *testing.T) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	return ctx, cancel
}
