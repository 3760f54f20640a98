package bench

import (
	"fmt"
	"slices"

	"sluice/app/bench/report"
	"sluice/experts"
)

// predictorLevels is how many of the sweep's slot counts the predictors are tried at.
const predictorLevels = 2

var (
	// learners need routing to learn from before they are judged.
	learners = []experts.Predictor{experts.Transition, experts.Probe}
	// training shares no passage with residencyQuestion, and fits the shortest context that a budget leaves. Its one token
	// needs no decoding, so the process is no warmer at that than an untrained one.
	training = question{prompt: prompt{kind: prose, length: 384}, tokens: 1}

	guessMetrics = []string{recall, wastedBytes, guessingShare}
)

// predictorsWork is of one repeat.
func predictorsWork() work {
	level := residencyQuestion.work().cold().times(len(experts.Predictors) - 1).plus(training.work().times(len(learners)))
	return level.times(predictorLevels)
}

// addPredictors tries each predictor at the largest slot counts that fit and hold at most half of the experts: with more,
// little is left to read. The sweep's case with the default policy is the one with no predictor.
func (s *residency) addPredictors() {
	baselines := slices.DeleteFunc(slices.Clone(s.cases), func(c placed) bool {
		return c.policy != policies[0] || 2*c.slots > s.expertsPerLayer() || s.skipped(c.id)
	})
	if len(baselines) == 0 {
		return
	}
	var compared []string
	for _, baseline := range baselines[:min(len(baselines), predictorLevels)] {
		compared = append(compared, s.addPredictorsBeside(baseline)...)
	}
	slices.SortStableFunc(s.cases, func(a, b placed) int { return b.slots - a.slots })

	bars := func(title, metric string) {
		s.addChart(report.Chart{Title: title, Kind: report.Bars, Metrics: []string{metric}, Cases: compared})
	}
	bars("Decode, by predictor", decodeSpeed)
	bars("Recall", recall)
	bars("Wasted for each token", wastedBytes)
	s.addMethod("each predictor is compared with none, at the same slots and policy, repeat by repeat. Transition and probe learn from "+
		"all that their process reads, and a guess is judged before it is learnt from. They first read %d tokens of essays; since every "+
		"sample has a process of its own, none has met its prompt or reply before. The policy forgets those essays within the "+
		"measured prompt, though they may change which experts the slots hold when decoding starts.", training.length)
}

// addPredictorsBeside returns the ids of the baseline and of the cases that it adds.
func (s *residency) addPredictorsBeside(baseline placed) []string {
	ids, label := []string{baseline.id}, s.caseOf(baseline.id).Label
	s.caseOf(baseline.id).Label = fmt.Sprintf("%s, %s", label, experts.None)
	s.metrics[baseline.id] = slices.Concat(s.metrics[baseline.id], guessMetrics)
	for _, predictor := range experts.Predictors {
		if predictor == experts.None {
			continue
		}
		c := baseline
		if c.predictor = predictor; slices.Contains(learners, predictor) {
			c.training = &training
		}
		c.id = s.addCase(fmt.Sprintf("%d-%s", c.slots, predictor), fmt.Sprintf("%s, %s", label, predictor), s.parameters(c.placement)...)
		// Only figures of decoding, since a training text would be in the others.
		s.metrics[c.id] = slices.Concat([]string{decodeSpeed, hitRate, bytesPerToken}, guessMetrics, s.breakdown())
		s.addPairedComparisons(c.id, baseline.id, decodeSpeed, hitRate)
		s.cases, ids = append(s.cases, c), append(ids, c.id)
	}
	return ids
}
