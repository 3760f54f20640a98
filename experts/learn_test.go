package experts

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// heldOutRecall trains a learner on a prompt in which layer 1 chooses by a rule, and judges it on later tokens.
func heldOutRecall(predictor Predictor, rule func(before, previous int32) int32) float64 {
	const count, training, judged = 16, 1500, 200
	learner, random := predictor.NewLearner(count), rand.New(rand.NewPCG(3, 4))
	var first, second []int32
	for previous := int32(0); len(first) < training+judged; {
		before := random.Int32N(count)
		previous = rule(before, previous) % count
		first, second = append(first, before), append(second, previous)
	}
	learner.Record(0, first[:training], 1)
	learner.Record(1, second[:training], 1)
	right := 0
	for token := training; token < len(first); token++ {
		learner.Record(0, first[token:token+1], 1)
		if learner.Predict(1, 1)[0] == second[token] {
			right++
		}
		learner.Record(1, second[token:token+1], 1)
	}
	return float64(right) / judged
}

func TestLearnersFindWhatTheirCluesShowAndNothingElse(t *testing.T) {
	noise := rand.New(rand.NewPCG(5, 6))
	for name, c := range map[string]struct {
		rule   func(before, previous int32) int32
		learnt []Predictor
	}{
		"the layer before":   {func(before, _ int32) int32 { return before*5 + 3 }, []Predictor{Transition, Probe}},
		"the previous token": {func(_, previous int32) int32 { return previous + 1 }, []Predictor{Probe}},
		"chance":             {func(_, _ int32) int32 { return noise.Int32() }, nil},
	} {
		for _, predictor := range []Predictor{Transition, Probe} {
			recall := heldOutRecall(predictor, c.rule)
			if learns := slices.Contains(c.learnt, predictor); learns && recall < 0.95 || !learns && recall > 0.2 {
				t.Errorf("%s, on choices made by %s, has a recall of %.2f", predictor, name, recall)
			}
		}
	}
}

func TestAPredictionPutsTheLikeliestFirst(t *testing.T) {
	learner := Transition.NewLearner(8)
	learner.Record(0, []int32{1, 1, 1, 1, 1, 1}, 1)
	learner.Record(1, []int32{2, 6, 4, 6, 4, 6}, 1)
	learner.Record(0, []int32{1}, 1)
	if got := learner.Predict(1, 3); !slices.Equal(got, []int32{6, 4, 2}) {
		t.Errorf("got %v", got)
	}
}
