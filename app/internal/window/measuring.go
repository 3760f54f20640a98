package window

import (
	"context"
	"errors"
	"fmt"
	"time"

	"sluice/app/backend"
	"sluice/app/bench"
)

const (
	// measurementKey names the one measurement among the things that can be cancelled.
	measurementKey = "measurement"
	// benchmarkInterval bounds a benchmark's progress, since drawing it takes time from what is being timed.
	benchmarkInterval = time.Second
)

// Benchmarks is the page's hold on measurements, of which one runs at a time, and on their reports.
type Benchmarks struct{ app *App }

// Measurement is a benchmark, a verification or a tuning that is running, or waiting for a reply to end.
type Measurement struct {
	Kind        string   `json:"kind"` // "benchmark", "verification" or "tuning"
	Model       string   `json:"model"`
	Step        string   `json:"step"`  // in words; "" before the first
	Share       *float64 `json:"share"` // of a benchmark, or of another kind's step; nil if it is not known
	SecondsLeft *float64 `json:"seconds_left"`

	began time.Time
}

// Measured is how the last measurement ended. A benchmark that was cancelled or failed may still have a report.
type Measured struct {
	Number    int    `json:"number"` // counts from 1
	Kind      string `json:"kind"`
	Model     string `json:"model"`
	Cancelled bool   `json:"cancelled"`
	Error     string `json:"error"`

	Report       string                `json:"report"` // an ID
	Verification *backend.Verification `json:"verification"`
	Tuning       *backend.Tuning       `json:"tuning"`
}

// Suites lists what Run can measure.
func (*Benchmarks) Suites() []bench.Suite { return bench.Suites() }

// Run starts a benchmark. With 0 repeats each suite takes its own number.
func (b *Benchmarks) Run(model string, suites []string, repeats int) error {
	a := b.app
	return a.measure("benchmark", model, func(ctx context.Context, end *Measured) error {
		var last time.Time
		options := bench.Options{Model: model, Suites: suites, Repeats: repeats, Load: a.loadOptions()}
		outcome, err := bench.Run(ctx, a.backend(), options, func(p bench.Progress) {
			if time.Since(last) < benchmarkInterval {
				return
			}
			last = time.Now()
			step, share := p.Step, &p.Share
			if len(suites) > 1 {
				step = p.Suite + " · " + step
			}
			if p.SecondsLeft == nil {
				share = nil
			}
			a.advance(step, share, p.SecondsLeft)
		})
		if outcome != nil {
			end.Report = outcome.ID
		}
		return err
	})
}

// Verify starts comparing the backends on a model, with the saved sink and window if bounded is set.
func (b *Benchmarks) Verify(model string, bounded bool) error {
	a, load := b.app, b.app.loadOptions()
	options := backend.VerifyOptions{Budget: load.Budget, Threads: load.Threads}
	if settings := a.backend().Settings(); bounded && settings.Window > 0 {
		options.Sink, options.Window = settings.Sink, settings.Window
	}
	return a.measure("verification", model, func(ctx context.Context, end *Measured) (err error) {
		end.Verification, err = a.backend().Verify(ctx, model, options, paced(a.advanceStage))
		return err
	})
}

// Tune starts tuning a model. If inexact is set it also keeps choices that change the last bits.
func (b *Benchmarks) Tune(model string, inexact bool) error {
	a := b.app
	options := backend.TuneOptions{Budget: a.loadOptions().Budget, Inexact: inexact}
	return a.measure("tuning", model, func(ctx context.Context, end *Measured) (err error) {
		end.Tuning, err = a.backend().Tune(ctx, model, options, paced(a.advanceStage))
		return err
	})
}

// Cancel stops the measurement. The state says when it has ended.
func (b *Benchmarks) Cancel() { b.app.cancel(measurementKey) }

// Tunings returns what loads of a model use, at most one for each backend.
func (b *Benchmarks) Tunings(model string) ([]backend.Tuning, error) {
	return b.app.backend().Tunings(model)
}

// ForgetTuning returns a model to the defaults.
func (b *Benchmarks) ForgetTuning(model string) error {
	return b.app.backend().ForgetTuning(b.app.ctx, model)
}

// measure runs work in the background, as the state's Measuring and then its Measured.
func (a *App) measure(kind, model string, work func(context.Context, *Measured) error) error {
	ctx, cancel := context.WithCancel(a.ctx)
	var refusal error
	end := Measured{Kind: kind, Model: model}
	a.change(func(s *State) {
		if s.Measuring != nil {
			refusal = fmt.Errorf("the %s of %s is still running: wait for it, or cancel it", s.Measuring.Kind, s.Measuring.Model)
			return
		}
		a.measurements++
		end.Number, a.cancels[measurementKey] = a.measurements, cancel
		s.Measuring, s.Measured = &Measurement{Kind: kind, Model: model, began: time.Now()}, nil
	})
	if refusal != nil {
		cancel()
		return refusal
	}
	a.spawn(func() {
		defer cancel()
		err := work(ctx, &end)
		if end.Cancelled = errors.Is(err, context.Canceled); !end.Cancelled {
			end.Error = errorText(err)
		}
		a.change(func(s *State) {
			delete(a.cancels, measurementKey)
			s.Measuring, s.Measured = nil, &end
		})
	})
	return nil
}

// advance replaces the measurement, since a copy of the state may be on its way to the page.
func (a *App) advance(step string, share, secondsLeft *float64) {
	a.change(func(s *State) {
		next := *s.Measuring
		next.Step, next.Share, next.SecondsLeft = step, share, secondsLeft
		s.Measuring = &next
	})
}

func (a *App) advanceStage(p backend.Progress) {
	switch {
	case p.Stage == "paused":
		a.advance("paused until there is memory", nil, nil)
	case p.Total > 0:
		a.advance(p.Stage, new(float64(p.Done)/float64(p.Total)), nil)
	default:
		a.advance(p.Stage, nil, nil)
	}
}

// measuring returns nil if nothing is being measured.
func (a *App) measuring() *Measurement {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.state.Measuring
}
