package engine

import (
	"cmp"

	"sluice/engine/tensor"
	"sluice/experts"
)

// Tuning holds the choices that make a model faster or slower. The zero value is the defaults.
type Tuning struct {
	tensor.Tuning
	ReadDepth int // most reads of experts in flight
}

// Choices lists the values worth trying for each field of [Tuning], with the one in use first.
type Choices struct {
	tensor.Choices
	ReadDepth []int
}

// Choices says how the model is tuned, and how else it could be.
func (m *Model) Choices() Choices {
	return Choices{m.backend.Choices(), tensor.Offer(m.cache.Depth(), 2, 4, 8, experts.MaxReads)}
}

// tune leaves the key of the prefixes as it was, so once that is made nothing may be saved under another tuning.
func (m *Model) tune(t Tuning) error {
	err := cmp.Or(m.backend.Tune(t.Tuning), m.cache.SetDepth(cmp.Or(t.ReadDepth, experts.MaxReads)))
	m.memory.chunkTokens, m.divided = m.backend.ChunkTokens(), Allowance{}
	return err
}

// WatchActivations starts to measure the memory of activations: all that the backend holds beside weights, slots and
// states. Its result ends that, and returns the peak in bytes.
func (m *Model) WatchActivations() (stop func() (int64, error)) { return m.backend.WatchActivations() }
