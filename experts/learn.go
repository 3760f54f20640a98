package experts

import (
	"cmp"
	"math"
	"slices"
)

const (
	// TraceTokens is how many of a pass's last tokens a [Learner] learns from, which bounds what it adds to a long prompt.
	TraceTokens = 2048
	// probeRate is the step of a probe's gradient descent.
	probeRate = 0.15
	// mostCount is where a row of transitions is halved, so that it follows the text.
	mostCount = 4096
)

// Learner guesses for [Transition] and [Probe], from the routing traces that it has recorded since the model was loaded.
//
// Each layer has a table with a row of scores for each clue. The clues are the experts that the token chose in the
// layer before; a probe also has those that the previous token chose in this one, and a constant. A guess is the
// highest of the sum of its clues' rows.
type Learner struct {
	probe  bool
	count  int // the most experts of any layer
	layers map[int]*table

	trace      []int32 // [tokens, topK]: the choices of the layer that was last recorded
	traceLayer int
	traceTopK  int

	clues  []int
	scores []float32
}

type table struct {
	rows     []float32 // [clues, count]
	totals   []float32 // of each row of transitions
	previous []int32   // the last token's choices
}

// NewLearner returns a learner for layers of at most count experts, or nil if the predictor does not learn.
func (p Predictor) NewLearner(count int) *Learner {
	if p.LearnerBytes(1, count) == 0 {
		return nil
	}
	return &Learner{probe: p == Probe, count: count, layers: map[int]*table{}, scores: make([]float32, count)}
}

// LearnerBytes returns the memory of the predictor's tables.
func (p Predictor) LearnerBytes(layers, count int) int64 {
	if p != Transition && p != Probe {
		return 0
	}
	return int64(layers) * int64(clueCount(p == Probe, count)) * int64(count+1) * 4
}

func clueCount(probe bool, count int) int {
	if probe {
		return 2*count + 1
	}
	return count
}

func (l *Learner) table(layer int) *table {
	t := l.layers[layer]
	if t == nil {
		clues := clueCount(l.probe, l.count)
		t = &table{rows: make([]float32, clues*l.count), totals: make([]float32, clues)}
		l.layers[layer] = t
	}
	return t
}

// Record learns from what the tokens of a pass chose in a layer, [tokens, topK]. A pass's layers come in order.
func (l *Learner) Record(layer int, choices []int32, topK int) {
	choices = choices[max(0, len(choices)-TraceTokens*topK):]
	t, tokens := l.table(layer), len(choices)/topK
	follows := l.traceLayer < layer && len(l.trace) == tokens*l.traceTopK
	for token := range tokens {
		chosen := choices[token*topK:][:topK]
		if follows && len(l.trace) > 0 {
			l.gatherClues(t, l.trace[token*l.traceTopK:][:l.traceTopK])
			if l.probe {
				l.descend(t, chosen)
			} else {
				l.tally(t, chosen)
			}
		}
		t.previous = append(t.previous[:0], chosen...)
	}
	l.trace, l.traceLayer, l.traceTopK = append(l.trace[:0], choices...), layer, topK
}

// Predict returns the topK likeliest choices in a layer, for the token that was last recorded in the one before.
func (l *Learner) Predict(layer, topK int) []int32 {
	t := l.table(layer)
	l.gatherClues(t, l.trace[len(l.trace)-l.traceTopK:])
	l.score(t)
	best := make([]int32, 0, topK+1)
	for expert, score := range l.scores {
		if len(best) == topK && score <= l.scores[best[topK-1]] {
			continue
		}
		place, _ := slices.BinarySearchFunc(best, score, func(other int32, score float32) int {
			return cmp.Compare(score, l.scores[other])
		})
		best = slices.Insert(best, place, int32(expert))
		best = best[:min(len(best), topK)]
	}
	return best
}

func (l *Learner) gatherClues(t *table, before []int32) {
	l.clues = l.clues[:0]
	for _, expert := range before {
		l.clues = append(l.clues, int(expert))
	}
	if l.probe {
		for _, expert := range t.previous {
			l.clues = append(l.clues, l.count+int(expert))
		}
		l.clues = append(l.clues, 2*l.count)
	}
}

func (l *Learner) row(t *table, clue int) []float32 { return t.rows[clue*l.count:][:l.count] }

// score adds up the clues' rows. A row of transitions counts as shares of its total.
func (l *Learner) score(t *table) {
	clear(l.scores)
	for _, clue := range l.clues {
		weight := 1 / (1 + t.totals[clue])
		for expert, value := range l.row(t, clue) {
			l.scores[expert] += weight * value
		}
	}
}

func (l *Learner) tally(t *table, chosen []int32) {
	for _, clue := range l.clues {
		row := l.row(t, clue)
		for _, expert := range chosen {
			row[expert]++
		}
		if t.totals[clue]++; t.totals[clue] >= mostCount {
			t.totals[clue] /= 2
			for expert := range row {
				row[expert] /= 2
			}
		}
	}
}

// descend takes a step of logistic regression for each expert, from the odds that it would have by chance.
func (l *Learner) descend(t *table, chosen []int32) {
	l.score(t)
	odds := float64(max(1, l.count-len(chosen))) / float64(len(chosen))
	for expert, score := range l.scores {
		l.scores[expert] = -probeRate / float32(1+odds*math.Exp(-float64(score)))
	}
	for _, expert := range chosen {
		l.scores[expert] += probeRate
	}
	for _, clue := range l.clues {
		row := l.row(t, clue)
		for expert, step := range l.scores {
			row[expert] += step
		}
	}
}
