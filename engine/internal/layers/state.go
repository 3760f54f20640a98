package layers

import (
	"errors"
	"slices"

	"sluice/engine/tensor"
	"sluice/storage"
)

// HeldSnapshots is how many snapshots of a state its cost allows for.
const HeldSnapshots = 2

// stateSpec is a declared state.
type stateSpec struct {
	make  func(tensor.Backend) tensor.State
	bytes func(costs tensor.Costs, tokens int) int64
	trims bool // to any length, so that its snapshots hold no memory
	shape any  // a tensor.Attention, Convolution or Delta
}

// stateID is a state's place among its block's.
type stateID int

func (m Module) declareState(spec stateSpec) stateID {
	*m.states = append(*m.states, spec)
	return stateID(len(*m.states) - 1)
}

func (m Module) kv(shape tensor.Attention) stateID {
	return m.declareState(stateSpec{
		make:  func(b tensor.Backend) tensor.State { return b.NewKV(shape) },
		bytes: func(c tensor.Costs, tokens int) int64 { return c.KVBytes(shape, tokens) },
		trims: shape.Window == 0, shape: shape,
	})
}

func (m Module) delta(shape tensor.Delta) stateID {
	return m.declareState(stateSpec{
		make:  func(b tensor.Backend) tensor.State { return b.NewDelta(shape) },
		bytes: func(c tensor.Costs, _ int) int64 { return c.DeltaBytes(shape) },
		shape: shape,
	})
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
		state: m.declareState(stateSpec{
			make:  func(b tensor.Backend) tensor.State { return b.NewConvolution(shape) },
			bytes: func(c tensor.Costs, _ int) int64 { return c.ConvolutionBytes(shape) },
			shape: shape,
		}),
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

// StateBytes is the most that the block's states take with room for this many tokens, with their [HeldSnapshots].
func (b *Block) StateBytes(costs tensor.Costs, tokens int) (total int64) {
	for _, spec := range b.states {
		if spec.trims {
			total += spec.bytes(costs, tokens)
		} else if tokens > 0 {
			total += (1 + HeldSnapshots) * spec.bytes(costs, tokens)
		}
	}
	return total
}

// Trims reports whether every state can always be cut back to any length.
func (d *Decoder) Trims() bool {
	return !slices.ContainsFunc(d.Blocks, func(b *Block) bool {
		return slices.ContainsFunc(b.states, func(spec stateSpec) bool { return !spec.trims })
	})
}

// Reserve sets each state's room.
func (s States) Reserve(tokens int) (err error) {
	for _, state := range s {
		err = errors.Join(err, state.Reserve(tokens))
	}
	return err
}

// Trim may have trimmed some of the states when it reports false.
func (s States) Trim(tokens int) bool {
	return !slices.ContainsFunc(s, func(state tensor.State) bool { return !state.Trim(tokens) })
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
