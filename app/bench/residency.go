package bench

import (
	"context"
	"fmt"
	"slices"

	"sluice/app/bench/report"
	"sluice/experts"
)

const (
	// leastSlots is the fewest that a budget gives a layer.
	leastSlots = 2
	// fewestLevels make a curve. If fewer fit, the sweep goes on downwards.
	fewestLevels = 3

	shareParameter  = "Experts in memory"
	policyParameter = "Policy"
)

var (
	residencyQuestion = question{prompt: prompt{kind: mixed, length: 128}, tokens: 32}
	residencyEighths  = []int{8, 6, 4, 2, 1}
	policies          = []experts.Policy{experts.Decay, experts.LRU}

	errDense = misfit("the model is dense: it has no experts to stream")
)

var residencySuite = suite{
	Suite: Suite{
		Name: "residency", Title: "Residency", Duration: "a few minutes",
		Description: "Speed, hit rate, stalls and reads as fewer experts stay in memory, for each eviction policy, and what each predictor gains.",
	},
	repeats:   4,
	predictor: "each case names its own",
	work: func(repeats int) work {
		sweep := residencyQuestion.work().cold().times(1 + repeats*(1+(len(residencyEighths)-1)*len(policies)))
		return sweep.plus(predictorsWork().times(repeats))
	},
	declare: func(r *run, repeats int) func(context.Context) error { return newResidency(r, repeats).measure },
}

// placed is a case that differs from its suite's others in where the experts are.
type placed struct {
	id string
	placement
	training *question // asked first, in the same process; may be nil
}

// expertsPerLayer is 0 for a dense model.
func (r *run) expertsPerLayer() (most int) {
	for _, layer := range r.pack.Experts {
		most = max(most, len(layer.Checksums))
	}
	return most
}

// roomForSlots loads the model as the budget would have it, cuts a prompt with it, and returns how many slots each layer got.
func (r *run) roomForSlots(ctx context.Context, p prompt) (int, error) {
	if len(r.pack.Experts) == 0 {
		return 0, errDense
	}
	if _, err := r.load(ctx, placement{}); err != nil {
		return 0, err
	}
	_, err := r.prompts.request(ctx, p)
	const rounding = 1e-9
	return int(*r.loaded.ResidentShare*float64(r.expertsPerLayer()) + rounding), err
}

// coldStep asks a question of a new process, with the repeat as its seed. Repeat 0 is a warm-up, with the seed of the first.
func (r *run) coldStep(c placed, q question, repeat int, metrics ...string) step {
	q.seed = max(repeat, 1)
	w := q.work().cold()
	if c.training != nil {
		w = w.plus(c.training.work())
	}
	return step{id: c.id, repeat: repeat, warmup: repeat == 0, work: w, take: func(ctx context.Context) (*reply, error) {
		_, err := r.load(ctx, c.placement)
		if err == nil && c.training != nil {
			_, err = r.ask(ctx, *c.training, manner{})
		}
		if err != nil {
			return nil, err
		}
		a, err := r.ask(ctx, q, manner{})
		return a.with(metrics...), err
	}}
}

type residency struct {
	*run
	cases   []placed            // from the most slots to the fewest
	metrics map[string][]string // by case
	repeats int
}

func newResidency(r *run, repeats int) *residency {
	s := &residency{run: r, metrics: map[string][]string{}, repeats: repeats}
	for _, eighths := range residencyEighths {
		s.addLevel(r.expertsPerLayer() * eighths / 8)
	}
	return s
}

// addLevel adds the cases of a slot count, unless the sweep has reached it.
func (s *residency) addLevel(slots int) {
	all := s.expertsPerLayer()
	if slots = min(max(slots, leastSlots), all); len(s.cases) > 0 && slots >= s.cases[len(s.cases)-1].slots {
		return
	}
	for _, policy := range policies {
		name, label := fmt.Sprintf("%d-%s", slots, policy), fmt.Sprintf("%d of %d, %s", slots, all, policy)
		if slots == all {
			name, label = "resident", "Resident"
		}
		at := placement{slots: slots, policy: policy, predictor: experts.None} // or guesses would hide a policy's misses
		if s.cases = append(s.cases, placed{id: s.addCase(name, label, s.parameters(at)...), placement: at}); slots == all {
			return // nothing is evicted
		}
	}
}

func (s *residency) parameters(at placement) []report.Fact {
	return []report.Fact{
		report.Number(shareParameter, float64(at.slots)/float64(s.expertsPerLayer()), report.Fraction), number("Slots a layer", &at.slots, ""),
		report.Text(policyParameter, string(at.policy)), report.Text("Predictor", string(at.predictor)),
	}
}

func (s *residency) measure(ctx context.Context) error {
	room, err := s.roomForSlots(ctx, residencyQuestion.prompt)
	if err != nil {
		return err
	}
	return s.sweep(ctx, room)
}

// sweep measures the cases that have room.
func (s *residency) sweep(ctx context.Context, room int) error {
	s.fitSweep(room)
	s.addCurves()
	s.addPredictors()
	s.addChart(report.Chart{Title: "Where a token's time goes", Kind: report.Stack, Metrics: hostTimes})
	for _, c := range s.cases { // the first that runs is the reference
		if err := s.take(ctx, []step{s.coldStep(c, residencyQuestion, 0, s.metrics[c.id]...)}, s.part().work(s.repeats)); err != nil {
			return err
		}
		if !s.skipped(c.id) {
			s.compareWith(c)
			break
		}
	}
	var steps []step
	for repeat := 1; repeat <= s.repeats; repeat++ {
		order := slices.Clone(s.cases)
		if repeat%2 == 0 { // so that a drift favours neither end of the curve
			slices.Reverse(order)
		}
		for _, c := range order {
			steps = append(steps, s.coldStep(c, residencyQuestion, repeat, s.metrics[c.id]...))
		}
	}
	return s.take(ctx, steps, work{})
}

// fitSweep skips the cases that need more slots than there is room for, and adds smaller ones in their place.
func (s *residency) fitSweep(room int) {
	lowest := s.cases[len(s.cases)-1].slots
	fitting := func() int {
		return len(slices.DeleteFunc(slices.Clone(s.cases), func(c placed) bool { return c.slots > room }))
	}
	for ; lowest > leastSlots && fitting() < fewestLevels*len(policies); lowest /= 2 {
		s.addLevel(lowest / 2)
	}
	for _, c := range s.cases {
		if c.slots > room {
			s.caseOf(c.id).Skipped = fmt.Sprintf("it takes %d slots a layer, and the budget of %d MiB, under the guard, holds %d", c.slots, s.loaded.Budget>>20, room)
		}
	}
}

// addCurves says what the sweep's cases report, and draws it.
func (s *residency) addCurves() {
	var ids []string
	for _, c := range s.cases {
		ids = append(ids, c.id)
		s.metrics[c.id] = append([]string{decodeSpeed, prefillSpeed, hitRate, bytesPerToken, bytesRead, peakMemory}, s.breakdown()...)
	}
	curve := func(title, metric string) {
		s.addChart(report.Chart{Title: title, Kind: report.Lines, Metrics: []string{metric}, Cases: ids, X: shareParameter, Series: policyParameter})
	}
	curve("Decode", decodeSpeed)
	curve("Hit rate", hitRate)
	curve("Read for each token", bytesPerToken)
	s.addMethod("each sample loads the model with a fixed number of slots in every layer, and asks it to explain some code. " +
		"The prompt has filled the slots when decoding starts. Shares and policies are compared with no predictor. The order of the " +
		"cases is reversed in every other repeat.")
}

func (s *residency) compareWith(reference placed) {
	s.part().reference = reference.id
	compared := "the resident run's"
	if reference.slots < s.expertsPerLayer() {
		compared = fmt.Sprintf("those of the case with the most slots that fits (%s), since the model does not fit resident", s.caseOf(reference.id).Label)
	}
	s.report.Settings = append(s.report.Settings, report.Text("Residency: tokens are compared with", compared))
	s.addMethod("tokens are compared with %s.", compared)
	for i, c := range s.cases {
		switch {
		case c == reference || s.skipped(c.id) || c.predictor != experts.None:
		case c.policy == policies[0]:
			s.addComparisons(c.id, reference.id, decodeSpeed)
		default:
			s.addPairedComparisons(c.id, s.cases[i-1].id, decodeSpeed, hitRate)
		}
	}
}
