package cpu

// #include "api.h"
import "C"

import "sluice/engine/tensor"

func (b *backend) WeightBytes(m tensor.Matrix) int64 {
	size := paddedSize(m.PartSizes())
	if m.Rows == 1 {
		size += 4 * m.Cols
	}
	return int64(size)
}

func (b *backend) SlotBytes(expert tensor.Expert) int64 { return int64(paddedSize(expert.PartSizes())) }

func (b *backend) KVBytes(shape tensor.Attention, tokens int) int64 {
	return int64(pageCount(tokens)) * int64(b.pageBytes(shape))
}

func (b *backend) ScratchBytes(work tensor.Work) int64 {
	const float = 4
	chunk, width := min(work.Tokens, chunkTokens), work.Expert.Gate.Rows
	chunks := work.Tokens/chunkTokens + 2 // a pass may start and end inside one

	// Each tensor that is replaced exists twice for a moment, and there are three sizes of chunk.
	kept := (2*work.Tokens+3*chunk)*work.Hidden*float + 3*chunks*tensor.Alignment

	// An operand is no larger than the floats that it was made from, and a weight has up to three matrices.
	widest := max(work.Widest, width)
	batch := min(work.Tokens*work.TopK, batchChoices) * (4*width*float + 6*cacheLine)
	transient := max(batch, chunk*(3*widest*float+cacheLine))
	threads := b.threadCount * int(max(C.sluice_multiply_scratch(C.int(widest)),
		C.sluice_attend_scratch(C.int(work.Attention.HeadDim), C.int(work.Context))))
	stack := (chunk*(work.Scope+2*work.TopK)+2*work.Vocab)*float + transient + threads

	workspace := 0
	if work.TopK > 0 {
		workspace = work.Tokens * (work.TopK*(work.Hidden+3) + 2*work.Hidden) * float
	}
	return int64(kept + stack + workspace + 4*arenaStep)
}
