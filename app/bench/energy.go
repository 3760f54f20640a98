package bench

import (
	"context"
	"errors"
	"time"

	"sluice/app/bench/internal/sensors"
	"sluice/app/bench/report"
)

const (
	energyPromptTokens = 96
	// meteredSeconds is the least span that a reply is sized for, since a sensor may update only once a second.
	meteredSeconds = 2.0
	// settleTime lets the clocks fall after a reply, before the baseline is taken.
	settleTime = 500 * time.Millisecond
	idleTime   = 2 * time.Second
)

// energyReplies are the lengths to choose from. The last fits any budget.
var energyReplies = []int{16, 32, 64, 128, 256, 384}

// meter is a [sensors.Meter].
type meter interface {
	Mark() sensors.Mark
	Idle(context.Context, time.Duration) (sensors.Energy, error)
	Close()
}

func openMeter() (meter, error) { return sensors.OpenMeter() }

var energySuite = suite{
	Suite: Suite{
		Name: "energy", Title: "Energy", Duration: "about a minute",
		Description: "Joules for each decoded token, gross and net of an idle baseline, and mean watts, where the machine has a sensor.",
	},
	repeats: 4,
	work: func(repeats int) work {
		return asking(energyPromptTokens, 0).plus(work{seconds: 1.5*meteredSeconds + (settleTime + idleTime).Seconds()}).times(2 * repeats).cold()
	},
	declare: declareEnergy,
}

type energy struct {
	*run
	prose, code string
	repeats     int

	meter   meter  // nil if there is none
	source  string // of the readings
	problem error  // why the last reading that failed did
}

func declareEnergy(r *run, repeats int) func(context.Context) error {
	e := &energy{run: r, prose: r.addCase("prose", "Prose"), code: r.addCase("code", "Code"), repeats: repeats}
	r.addChart(report.Chart{Title: "Energy for each token", Kind: report.Bars, Metrics: []string{grossEnergy, netEnergy}})
	r.addChart(report.Chart{Title: "Power", Kind: report.Bars, Metrics: []string{meanPower, idlePower}})
	r.addChart(report.Chart{Title: "Decode", Kind: report.Bars, Metrics: []string{decodeSpeed}})
	r.addMethod("in one process, the sensor is read when a reply's first text arrives and when the reply ends, so the prompt is "+
		"left out. Before each reply the loaded model rests for %.1f s, of which the last %.0f s are the idle baseline. A warm-up "+
		"sets the replies' length. A sensor counts other programs too, and only the parts of the machine that its name lists.",
		(settleTime + idleTime).Seconds(), idleTime.Seconds())
	return e.measure
}

func (e *energy) measure(ctx context.Context) error {
	if e.meter, e.problem = e.openMeter(); e.problem == nil {
		defer e.meter.Close()
	} else {
		e.meter = nil
	}
	sensor := len(e.report.Settings)
	e.report.Settings = append(e.report.Settings, report.Fact{Name: "Energy sensor"})
	defer func() {
		if e.report.Settings[sensor].Text = e.source; e.problem != nil {
			e.report.Settings = append(e.report.Settings, report.Text("Energy could not be read", e.problem.Error()))
		}
	}()

	warmUp := e.coldStep(placed{id: e.prose}, question{prompt: firstQuestion.prompt, tokens: energyReplies[0]}, 0, decodeSpeed, peakMemory)
	if err := e.take(ctx, []step{warmUp}, e.part().work(e.repeats)); err != nil {
		return err
	}
	if e.skipped(e.prose) {
		return misfit(e.caseOf(e.prose).Skipped)
	}
	tokens := 0
	for _, tokens = range energyReplies {
		if e.pace.write.of(float64(tokens)) >= meteredSeconds {
			break
		}
	}
	var steps []step
	for repeat := 1; repeat <= e.repeats; repeat++ {
		steps = append(steps, rotated([]step{e.step(e.prose, prose, tokens, repeat), e.step(e.code, code, tokens, repeat)}, repeat)...)
	}
	return e.take(ctx, steps, work{})
}

func (e *energy) step(id string, k kind, tokens, repeat int) step {
	q := question{prompt: prompt{kind: k, length: energyPromptTokens}, tokens: tokens, seed: repeat}
	s := step{id: id, repeat: repeat, work: q.work(), take: func(ctx context.Context) (*reply, error) {
		a, err := e.metered(ctx, q)
		if err != nil {
			return nil, err
		}
		for _, id := range []string{grossEnergy, netEnergy, meanPower, idlePower} {
			if _, read := a.values[id]; !read {
				a.values[id] = nil
			}
		}
		return a.with(decodeSpeed, peakMemory), nil
	}}
	if e.meter != nil {
		s.work.seconds = (settleTime + idleTime).Seconds()
	}
	return s
}

// metered gives a reply the energy values that could be read.
func (e *energy) metered(ctx context.Context, q question) (*reply, error) {
	if e.meter == nil {
		return e.ask(ctx, q, manner{})
	}
	_, _ = e.meter.Idle(ctx, settleTime) // only a wait
	idle, unread := e.meter.Idle(ctx, idleTime)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var first sensors.Mark
	a, err := e.ask(ctx, q, manner{shown: func() { first = e.meter.Mark() }})
	if err != nil {
		return nil, err
	}
	last := e.meter.Mark()
	if unread == nil {
		a.values[idlePower] = report.Value(idle.Watts())
	} else {
		idle, e.problem = sensors.Energy{}, unread
	}
	tokens := a.tokensAfterShown()
	if tokens == 0 {
		e.problem = errors.New("a reply showed no text before its end, so the start of its decoding is not known")
		return a, nil
	}
	used, err := first.Until(last)
	if err != nil {
		e.problem = err
		return a, nil
	}
	e.source = used.Source
	a.values[grossEnergy], a.values[netEnergy] = used.PerToken(tokens, idle)
	a.values[meanPower], a.values[meteredTokens] = report.Value(used.Watts()), count(tokens)
	a.values[meteredEnergy], a.values[meteredTime] = report.Value(used.Joules), report.Value(1000*used.Seconds)
	return a, nil
}
