package cpu

// #include "api.h"
import "C"

import "sluice/engine/tensor"

func (b *backend) WeightBytes(m tensor.Matrix) int64 {
	if m.Rows == 1 {
		return int64(floatBytes*m.Cols + cacheLine) // with malloc's header
	}
	return int64(paddedSize(m.PartSizes()))
}

func (b *backend) SlotBytes(expert tensor.Expert) int64 { return int64(paddedSize(expert.PartSizes())) }

func heldPages(shape tensor.Attention, tokens int) int {
	if shape.Appends() {
		return pageCount(tokens)
	}
	return min(pageCount(tokens), pageCount(shape.Bound.Sink)+pageCount(windowOf(shape)-1)+1)
}

func (b *backend) KVBytes(shape tensor.Attention, tokens int) int64 {
	return int64(heldPages(shape, tokens)) * int64(pageBytes(b.describeAttention(shape)))
}

func (b *backend) ConvolutionBytes(shape tensor.Convolution) int64 {
	return int64(roundUp(historyBytes(shape), tensor.Alignment))
}

func (b *backend) DeltaBytes(shape tensor.Delta) int64 {
	return roundUp(int64(C.sluice_delta_bytes(describeDelta(shape, 0))), tensor.Alignment)
}

func (b *backend) ScratchBytes(work tensor.Work) int64 {
	chunk := min(work.Tokens, b.chunkTokens)

	// The logits are projected and scaled, and capping them takes three steps more.
	scope := (chunk*(work.Scope+2*work.TopK)+5*work.Vocab)*floatBytes + 3*work.Operations*cacheLine
	stack := scope + max(b.productBytes(work, chunk), b.attendBytes(work, chunk), b.recurBytes(work, chunk))

	workspace := 0
	if work.TopK > 0 {
		workspace = work.Tokens * (work.TopK*(work.Hidden+3) + 2*work.Hidden) * floatBytes
	}
	return int64(keptBytes(work, b.chunkTokens) + stack + workspace + 4*arenaStep)
}

// keptBytes allows for a tensor of Hidden that exists twice while it is replaced, in each size of chunk: the whole, the
// pass's two ends, and the two sides of each cut. A cut chunk's pieces add up to no more than it.
func keptBytes(work tensor.Work, chunk int) int {
	const sizes, tensors = 3 + tensor.MaxCuts, 4
	chunks := min(work.Tokens, work.Tokens/chunk+2+tensor.MaxCuts)
	values := work.Tokens*work.Kept + min(work.Tokens, sizes*chunk)*work.Hidden
	return values*floatBytes + (tensors+1)*chunks*tensor.Alignment
}

// The next three are what an operation takes of the stack while it runs.

func (b *backend) productBytes(work tensor.Work, chunk int) int {
	// An operand is no larger than the floats that it was made from, and a weight has up to three matrices.
	width := work.Expert.Gate.Rows
	widest := max(work.Widest, work.Hidden, width)
	batch := min(work.Tokens*work.TopK, b.batchChoices) * (4*width*floatBytes + 6*cacheLine)
	dense := chunk * (3*widest*floatBytes + (3+work.Attention.Heads)*(cacheLine+C.sizeof_sluice_product))
	return max(batch, dense) + b.threadCount*int(C.sluice_multiply_scratch(C.int(widest)))
}

func (b *backend) attendBytes(work tensor.Work, chunk int) int {
	shape := simplified(work.Attention)
	if shape.Heads == 0 {
		return 0
	}
	job := b.describeAttention(shape)
	job.tokens = C.int(chunk)
	threads := b.threadCount * int(C.sluice_attend_scratch(job, C.int(work.Context)))
	picked := chunk * pickedRoom(shape.Indexer, work.Context)
	job.tokens = 1
	parts := b.partsFloats(job, work.Context) * floatBytes
	return threads + parts + 4*picked + 8*heldPages(shape, work.Context) + angleBytes(shape, chunk)
}

func (b *backend) recurBytes(work tensor.Work, chunk int) int {
	return max(int(C.sluice_delta_floats(describeDelta(work.Delta, chunk)))*floatBytes,
		b.threadCount*int(C.sluice_convolve_scratch(C.int(work.Convolution.Taps))))
}

// angleBytes is the size of a chunk's cosines and sines, with those of its block's start or its bound's end, and of
// the frequencies for each.
func angleBytes(shape tensor.Attention, chunk int) int {
	if shape.Rotary == nil {
		return 0
	}
	return (chunk + shape.Indexer.Block + 2) * 2 * len(shape.Rotary.Frequencies) * floatBytes
}
