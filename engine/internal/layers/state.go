package layers

import (
	"errors"
	"fmt"

	"sluice/engine/tensor"
	"sluice/storage"
)

// stateSpec is a declared state: a tensor.Attention, Convolution or Delta.
type stateSpec struct{ shape any }

func (s stateSpec) make(b tensor.Backend) tensor.State {
	switch shape := s.shape.(type) {
	case tensor.Attention:
		return b.NewKV(shape)
	case tensor.Delta:
		return b.NewDelta(shape)
	default:
		return b.NewConvolution(shape.(tensor.Convolution))
	}
}

func (s stateSpec) bytes(c tensor.Costs, tokens int) int64 {
	switch shape := s.shape.(type) {
	case tensor.Attention:
		return c.KVBytes(shape, tokens)
	case tensor.Delta:
		return c.DeltaBytes(shape)
	default:
		return c.ConvolutionBytes(shape.(tensor.Convolution))
	}
}

func (s stateSpec) appends() bool {
	shape, isAttention := s.shape.(tensor.Attention)
	return isAttention && shape.Appends()
}

// stateID is a state's place among its block's.
type stateID int

func (m Module) declareState(shape any) stateID {
	*m.states = append(*m.states, stateSpec{shape})
	return stateID(len(*m.states) - 1)
}

// convolution is a short causal convolution of each channel, followed by SiLU.
type convolution struct {
	kernel *Weight
	state  stateID
}

func (m Module) convolution(child string, shape tensor.Convolution) convolution {
	return convolution{
		kernel: m.declare(storage.DenseSpec{
			Name: m.name(child + ".weight"), Rows: 1, Cols: shape.Channels * shape.Taps, Role: storage.RoleKernel, Taps: shape.Taps,
		}),
		state: m.declareState(shape),
	}
}

func (c convolution) forward(ops tensor.Maths, x tensor.Tensor, states States) tensor.Tensor {
	return ops.Convolve(x, c.kernel.loaded, states[c.state])
}

// States is all that one block remembers. Its methods are those of a [tensor.State].
type States []tensor.State

// NewStates returns the block's states, empty.
func (b *Block) NewStates(backend tensor.Backend) States {
	var states States
	for _, spec := range b.states {
		states = append(states, spec.make(backend))
	}
	return states
}

// StateBytes is the most that the block's states take with room for this many tokens, and one snapshot of them.
func (b *Block) StateBytes(costs tensor.Costs, tokens int) (total int64) {
	for _, spec := range b.states {
		if spec.appends() {
			total += spec.bytes(costs, tokens)
		} else if tokens > 0 {
			total += 2 * spec.bytes(costs, tokens)
		}
	}
	return total
}

// Appends reports whether one of the block's states keeps every token.
func (b *Block) Appends(state int) bool { return b.states[state].appends() }

// Bound bounds all the attention that keeps every token, so that the context has no end.
func (d *Decoder) Bound(bound tensor.Bound) error {
	most := d.Context
	for _, block := range d.Blocks {
		for i, spec := range block.states {
			if !spec.appends() {
				continue
			}
			shape := spec.shape.(tensor.Attention)
			if x := shape.Indexer; x.Heads > 0 {
				most = min(most, x.Block*x.Blocks)
			}
			shape.Bound = bound
			block.states[i].shape = shape
		}
	}
	if bound.Sink < 0 || bound.Window < 1 || bound.Window > most-bound.Sink {
		return fmt.Errorf("a sink of %d and a window of %d do not suit this model: give a sink of 0 or more, a window of at least 1, "+
			"and at most %d tokens for the two together", bound.Sink, bound.Window, most)
	}
	d.Context = endless
	d.Measure()
	return nil
}

// endless is as far as positions are counted.
const endless = 1 << 30

// Reserve sets each state's room.
func (s States) Reserve(tokens int) (err error) {
	for _, state := range s {
		err = errors.Join(err, state.Reserve(tokens))
	}
	return err
}

// Free frees each state.
func (s States) Free() {
	for _, state := range s {
		state.Free()
	}
}

// Snapshots is a point to which a block's states can return.
type Snapshots []tensor.Snapshot

// Snapshot records the present states.
func (s States) Snapshot() (snapshots Snapshots) {
	for _, state := range s {
		snapshots = append(snapshots, state.Snapshot())
	}
	return snapshots
}

// Mark is Snapshot for undoing one token at no cost. It reports false if some state cannot be marked.
func (s States) Mark(backend tensor.Lazy) (Snapshots, bool) {
	marks := make(Snapshots, 0, len(s))
	for _, state := range s {
		mark := backend.Mark(state)
		if mark == nil {
			marks.Free()
			return nil, false
		}
		marks = append(marks, mark)
	}
	return marks, true
}

// Restore returns to what Snapshot recorded.
func (s States) Restore(snapshots Snapshots) {
	for i, state := range s {
		state.Restore(snapshots[i])
	}
}

// Free frees each snapshot.
func (s Snapshots) Free() {
	for _, snapshot := range s {
		snapshot.Free()
	}
}
