package engine

import (
	"cmp"

	"sluice/engine/internal/layers"
	"sluice/engine/tensor"
	"sluice/experts"
)

// foresight is what a model keeps to guess a token's next experts, and to run ahead of its routing.
type foresight struct {
	predictor experts.Predictor
	learner   *experts.Learner // nil unless the predictor learns
	race      experts.Race     // for Auto
	reach     experts.Reach
	table     []uint32 // room for a layer that runs ahead
}

// streams reports whether a block has experts that are not in memory.
func (m *Model) streams(layer int) bool {
	return m.routed[layer] != nil && !m.routed[layer].slots.Resident()
}

// nextStreamed returns the first block after this one that streams, or -1.
func (m *Model) nextStreamed(layer int) int {
	for layer++; layer < len(m.routed); layer++ {
		if m.streams(layer) {
			return layer
		}
	}
	return -1
}

// guessing reports whether the next token's layers should be guessed.
func (f *foresight) guessing() bool {
	return f.predictor != experts.None && (f.predictor != experts.Auto || f.race.Guessing())
}

// noteClues puts aside what the predictor needs of a chunk, in the chunk's scope, and reports whether it needs anything.
func (m *Model) noteClues(p *pass, mid layers.Midway, chosen tensor.Routing) bool {
	if m.ahead.learner == nil {
		next := m.nextStreamed(p.layer)
		if !p.guessing || next < 0 {
			return false
		}
		chosen = m.decoder.Blocks[next].Foresee(m.backend, mid.Stream)
	}
	m.backend.Note(chosen)
	return true
}

// guessNext takes a layer's clues and makes a guess for the next one that streams. If the layer has failed, it drops them.
func (m *Model) guessNext(p *pass, failure error) error {
	noted, err := m.backend.Noted()
	if err = cmp.Or(failure, err); err != nil {
		return err
	}
	learner, next := m.ahead.learner, m.nextStreamed(p.layer)
	if learner != nil {
		learner.Record(p.layer, noted, m.topK(p.layer))
	}
	if !p.guessing || next < 0 {
		return nil
	}
	if learner != nil {
		noted = learner.Predict(next, m.topK(next))
	}
	m.routed[next].slots.Guess(noted)
	return nil
}

func (l *layout) topK(layer int) int { return l.decoder.Blocks[layer].MoE.Router.TopK }

// widestLayer returns the most experts that any layer has, and that a token chooses in any.
func (l *layout) widestLayer() (count, topK int) {
	for _, stored := range l.expertLayers {
		count, topK = max(count, len(stored.Checksums)), max(topK, l.topK(stored.Layer))
	}
	return count, topK
}

// predictorBytes covers a learner's tables, and a pass's trace on its way to them.
func (l *layout) predictorBytes(predictor experts.Predictor) int64 {
	const traceCopies, choiceBytes = 4, 4
	count, topK := l.widestLayer()
	tables := predictor.LearnerBytes(len(l.expertLayers), count)
	if tables == 0 {
		return 0
	}
	return tables + traceCopies*choiceBytes*maxPassTokens*int64(topK)
}
