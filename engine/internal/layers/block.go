package layers

import "sluice/engine/tensor"

// Block is one layer of a decoder: a mixer, and then a feed-forward layer, each on a branch of the residual stream.
//
// It runs in two steps, Begin and End, with the feed-forward layer between them. That lets the engine begin every chunk
// of a long prompt before it reads any expert, and run the MLP while it reads.
type Block struct {
	Weights Weights

	Memory      *NGramMemory // optional
	MixerBranch Branch
	Mixer       Mixer
	FeedBranch  Branch
	MLP         *MLP // one of these two, or both, whose outputs are then added
	MoE         *MoE
	OutputScale *Weight // optional

	states []stateSpec
	work   tensor.Work
}

// Module returns the block's module, which has that path.
func (b *Block) Module(path string) Module {
	m := b.Weights.Module(path)
	m.states = &b.states
	return m
}

// Midway is a chunk after its mixer.
type Midway struct {
	Stream  tensor.Tensor
	Carried tensor.Tensor // by the feed-forward branch; may be nil
	Input   tensor.Tensor // of the feed-forward layer; End does not need it
}

// Begin takes a chunk through the mixer. seen ends with the chunk's tokens, after [LookBack] more if there were so many.
func (b *Block) Begin(ops tensor.Maths, stream tensor.Tensor, states States, seen []int32) (mid Midway, err error) {
	if b.Memory != nil {
		if stream, err = b.Memory.Forward(ops, stream, states, seen); err != nil {
			return mid, err
		}
	}
	input, carried := b.MixerBranch.Leave(ops, stream)
	mid.Stream = b.MixerBranch.Join(ops, stream, b.Mixer.Forward(ops, input, states), carried)
	mid.Input, mid.Carried = b.FeedBranch.Leave(ops, mid.Stream)
	return mid, nil
}

// Foresee returns what the block's router would choose if the stream reached it as it is now, in an earlier block.
func (b *Block) Foresee(ops tensor.Maths, stream tensor.Tensor) tensor.Routing {
	input, _ := b.FeedBranch.Leave(ops, stream)
	_, routing := b.MoE.Route(ops, input)
	return routing
}

// End returns the block's output, given the MLP's and the weighted sum of the experts'. Each is nil if the block has none.
func (b *Block) End(ops tensor.Maths, mid Midway, dense, routed tensor.Tensor) tensor.Tensor {
	fed := dense
	if routed != nil {
		if fed = b.MoE.finish(ops, routed); dense != nil {
			fed = ops.AddScaled(fed, dense, 1)
		}
	}
	stream := b.FeedBranch.Join(ops, mid.Stream, fed, mid.Carried)
	if b.OutputScale != nil {
		stream = ops.ScaleBy(stream, b.OutputScale.loaded)
	}
	return stream
}

// Forward runs the whole block, with a function that runs experts at once.
func (b *Block) Forward(ops tensor.Maths, stream tensor.Tensor, states States, seen []int32,
	experts func(tensor.Tensor, tensor.Routing) tensor.Tensor,
) (tensor.Tensor, error) {
	mid, err := b.Begin(ops, stream, states, seen)
	if err != nil {
		return nil, err
	}
	var dense, routed tensor.Tensor
	if b.MLP != nil {
		dense = b.MLP.Forward(ops, mid.Input)
	}
	if b.MoE != nil {
		routed = experts(b.MoE.Route(ops, mid.Input))
	}
	return b.End(ops, mid, dense, routed), nil
}
