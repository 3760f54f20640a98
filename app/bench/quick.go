package bench

import (
	"context"
	"math"
	"time"

	"sluice/app/bench/report"
)

const (
	quickSeconds = 60.0
	// fewestQuickRepeats give an interval. The sizes are chosen so that this many fit.
	fewestQuickRepeats = 3
	mostQuickRepeats   = 20
	// warmUpPatience cuts short the warm-up's reply, from its first text, on a slow model.
	warmUpPatience = 2 * time.Second
)

// size is the tokens of a prompt and of its reply.
type size struct{ prompt, reply int }

// quickSizes are in order of preference.
var quickSizes = []size{{512, 128}, {384, 96}, {256, 64}, {128, 32}, {64, 16}, {48, 8}, {48, 4}}

// firstQuestion is what a new process is asked before it counts as warm.
var firstQuestion = question{prompt: prompt{kind: mixed, length: 48}, tokens: 4}

var quickSuite = suite{
	Suite: Suite{
		Name: "quick", Title: "Quick", Duration: "about a minute",
		Description: "Load time, first token, prefill, decode and memory, on prose and on code.",
	},
	work: func(repeats int) work {
		return work{seconds: quickSeconds * max(1, float64(repeats)/(2*fewestQuickRepeats))}
	},
	declare: declareQuick,
}

func (s size) round() work {
	return firstQuestion.work().cold().plus(asking(s.prompt, s.reply).times(2))
}

// quickSize returns the largest size that the model holds and that leaves time for enough repeats, or else the smallest.
func quickSize(p *pace, contextTokens int, secondsLeft float64) size {
	for _, s := range quickSizes {
		if seconds, _ := p.seconds(s.round().times(fewestQuickRepeats)); seconds <= secondsLeft && s.prompt+s.reply < contextTokens {
			return s
		}
	}
	return quickSizes[len(quickSizes)-1]
}

// quickRoundsLeft returns how many more repeats end nearest to the minute. Too few are worth running over it by half.
func quickRoundsLeft(done int, roundSeconds, secondsLeft float64) int {
	rounds := int(math.Round(secondsLeft / roundSeconds))
	overtime := int((secondsLeft + quickSeconds/2) / roundSeconds)
	return min(max(rounds, min(overtime, fewestQuickRepeats-done), 1-done, 0), mostQuickRepeats-done)
}

type quick struct {
	*run
	cold, prose, code string
	repeats           int // 0 for as many as fit
}

func declareQuick(r *run, repeats int) func(context.Context) error {
	q := quick{r, r.addCase("cold", "Cold start"), r.addCase("prose", "Prose"), r.addCase("code", "Code"), repeats}
	r.addComparisons(q.code, q.prose, decodeSpeed, prefillSpeed)
	r.addChart(report.Chart{Title: "Decode", Kind: report.Bars, Metrics: []string{decodeSpeed}})
	r.addChart(report.Chart{Title: "Prefill", Kind: report.Bars, Metrics: []string{prefillSpeed}})
	r.addChart(report.Chart{Title: "Loading and the first token", Kind: report.Bars, Metrics: []string{loadTime, firstToken}})
	r.addMethod("each repeat loads the model and asks a short question (the cold start), then asks for prose and for code in that " +
		"process. Warm-ups set the lengths, so that a slow model too takes about a minute.")
	return q.measure
}

func (q quick) measure(ctx context.Context) error {
	began := time.Now()
	left := func() float64 { return quickSeconds - time.Since(began).Seconds() }
	warmUp := step{id: q.cold, warmup: true, work: firstQuestion.work().cold(), take: q.warmUp}
	for first := true; ; first = false {
		if err := q.takeColdStart(ctx, warmUp, q.part().work(q.repeats)); err != nil {
			return err
		}
		if !first || q.loaded.Backend != "mlx" || left() >= quickSeconds/2 {
			break
		}
		q.pace, began = pace{}, time.Now() // MLX's first use compiles kernels, which says nothing of its pace
	}
	if err := q.gaugePrefill(ctx); err != nil {
		return err
	}
	s := quickSize(&q.pace, q.loaded.BudgetTokens, left())
	q.report.Settings = append(q.report.Settings, number("Quick: prompt", &s.prompt, "tokens"), number("Quick: reply", &s.reply, "tokens"))
	for done := 0; ; done++ {
		rounds := q.repeats - done
		if seconds, _ := q.pace.seconds(s.round()); q.repeats == 0 {
			rounds = quickRoundsLeft(done, seconds, left())
		}
		if rounds == 0 {
			return nil
		}
		steps := q.round(done+1, s)
		if err := q.takeColdStart(ctx, steps[0], asking(s.prompt, s.reply).times(2).plus(s.round().times(rounds-1))); err != nil {
			return err
		}
		if err := q.take(ctx, steps[1:], s.round().times(rounds-1)); err != nil {
			return err
		}
	}
}

// takeColdStart ends the suite if the step is skipped, since the other cases need its process.
func (q quick) takeColdStart(ctx context.Context, cold step, rest work) error {
	if err := q.take(ctx, []step{cold}, rest); err != nil || !q.skipped(q.cold) {
		return err
	}
	return misfit(q.caseOf(q.cold).Skipped)
}

func (q quick) warmUp(ctx context.Context) (*reply, error) {
	millis, err := q.load(ctx, placement{})
	if err != nil {
		return nil, err
	}
	ctx, cut := context.WithCancel(ctx)
	defer cut()
	a, err := q.ask(ctx, question{prompt: firstQuestion.prompt, tokens: 16}, manner{shown: func() { time.AfterFunc(warmUpPatience, cut) }})
	if err == nil {
		a.values[loadTime] = millis
	}
	return a.with(firstToken, prefillSpeed, decodeSpeed, peakMemory), err
}

// gaugePrefill times a longer prompt, if that is cheap. A process's first one also pays for kernels and empty slots, and
// would make a fast model seem slow.
func (q quick) gaugePrefill(ctx context.Context) error {
	asked := question{prompt: prompt{kind: prose, length: 192}, tokens: 2}
	if seconds, _ := q.pace.seconds(asked.work()); seconds > quickSeconds/5 {
		return nil
	}
	gauge := step{id: q.prose, warmup: true, work: asked.work(), take: func(ctx context.Context) (*reply, error) {
		q.pace.read = rate{}
		a, err := q.ask(ctx, asked, manner{})
		return a.with(firstToken, prefillSpeed), err
	}}
	return q.take(ctx, []step{gauge}, q.part().work(q.repeats))
}

func (q quick) round(repeat int, s size) []step {
	first := firstQuestion
	first.seed = repeat
	cold := step{id: q.cold, repeat: repeat, work: first.work().cold(), take: func(ctx context.Context) (*reply, error) {
		a, err := q.askCold(ctx, placement{}, first)
		return a.with(firstToken, peakMemory), err
	}}
	warm := func(id string, k kind) step {
		asked := question{prompt: prompt{kind: k, length: s.prompt}, tokens: s.reply, seed: repeat}
		return step{id: id, repeat: repeat, work: asked.work(), take: func(ctx context.Context) (*reply, error) {
			a, err := q.ask(ctx, asked, manner{})
			if len(q.pack.Experts) > 0 {
				a.with(hitRate)
			}
			return a.with(decodeSpeed, prefillSpeed, firstToken, peakMemory), err
		}}
	}
	return append([]step{cold}, rotated([]step{warm(q.prose, prose), warm(q.code, code)}, repeat)...)
}
