package layers

import (
	"cmp"
	"slices"

	"sluice/engine/tensor"
)

// Branch is how a layer leaves the residual stream and joins it again.
type Branch interface {
	// Leave returns the layer's input, [tokens, hidden], and whatever Join needs of the stream as it was, or nil.
	Leave(ops tensor.Maths, stream tensor.Tensor) (input, carried tensor.Tensor)
	// Join returns the stream with the layer's output in it.
	Join(ops tensor.Maths, stream, output, carried tensor.Tensor) tensor.Tensor
}

// Residual is the usual branch: stream + Scale*After(layer(Before(stream))). Every field is optional.
type Residual struct {
	Before, After Norm
	Scale         float32
}

// Leave implements [Branch].
func (r Residual) Leave(ops tensor.Maths, stream tensor.Tensor) (input, carried tensor.Tensor) {
	return r.Before.Forward(ops, stream), nil
}

// Join implements [Branch].
func (r Residual) Join(ops tensor.Maths, stream, output, _ tensor.Tensor) tensor.Tensor {
	return ops.AddScaled(stream, r.After.Forward(ops, output), cmp.Or(r.Scale, 1))
}

// Streams describes a residual stream that is several, side by side.
type Streams struct {
	Count, Hidden int
	Rank          int // of the network that mixes them
	Epsilon       float32
}

func (s Streams) width() int { return s.Count * s.Hidden }

func repeat(ops tensor.Maths, x tensor.Tensor, times int) tensor.Tensor {
	if times <= 1 {
		return x
	}
	return ops.Join(1, slices.Repeat([]tensor.Tensor{x}, times)...)
}

// HyperConnection is a branch of several streams. A layer reads their gated mean, and writes to each with its own weight.
type HyperConnection struct {
	count    int
	norm     Norm
	down, up Linear
	inject   *Weight // nil if nothing joins again
}

// StreamMixer declares a hyper-connection that is only left, as the model's head does.
func (m Module) StreamMixer(s Streams) *HyperConnection {
	return &HyperConnection{
		count: s.Count, norm: m.streamNorm("hc_norm", s),
		down: m.Linear(s.width(), false, Output{"input_mix_weight_down", s.Rank}),
		up:   m.Linear(s.Rank, false, Output{"input_mix_weight_up", s.width()}),
	}
}

// HyperConnection declares a whole branch.
func (m Module) HyperConnection(s Streams) *HyperConnection {
	h := m.StreamMixer(s)
	h.inject = m.Exact().Matrix("block_inject_weight", s.Count, s.width())
	return h
}

// Leave implements [Branch]. It carries half of each stream's weight: [tokens, streams].
func (h *HyperConnection) Leave(ops tensor.Maths, stream tensor.Tensor) (input, carried tensor.Tensor) {
	share, normed := 1/float32(h.count), h.norm.Forward(ops, stream)
	low := ops.Apply(ops.Scale(h.down.Forward(ops, normed)[0], share), tensor.SiLU) // [tokens, rank]
	gated := ops.Gate(h.up.Forward(ops, low)[0], normed, sigmoidGate)               // [tokens, streams*hidden]
	if h.inject != nil {
		carried = ops.Apply(ops.Scale(ops.Project(normed, h.inject.loaded)[0], share), tensor.Sigmoid)
	}
	return ops.Scale(ops.AddRuns(gated, h.count), share), carried
}

// Join implements [Branch].
func (h *HyperConnection) Join(ops tensor.Maths, stream, output, carried tensor.Tensor) tensor.Tensor {
	return ops.AddScaled(stream, ops.Multiply(repeat(ops, output, h.count), carried), 2)
}
