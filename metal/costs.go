//go:build cgo

package metal

import (
	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

const (
	// bufferSlack is what a buffer can exceed its array by: it is rounded up to a page, and may be a cached one of up
	// to two pages more. Neither doubles it.
	bufferSlack = 3 * tensor.Alignment
	// mixerBuffers bounds the buffers that attention and the experts allocate in one scope, and operationBuffers those
	// of any other operation.
	mixerBuffers, operationBuffers = 48, 3
	// singleScopes bounds the single-token scopes that hold memory: those in flight, the batch being submitted, and
	// one whose completion handler has yet to run.
	singleScopes = (batchesInFlight + 2) * scopesPerBatch
)

// WeightBytes implements [tensor.Costs].
func (p profile) WeightBytes(m tensor.Matrix) int64 {
	if p.rounds(m) {
		return p.arrayBytes(m) + int64(pageUp(4*m.Cols))
	}
	return p.arrayBytes(m)
}

// arrayBytes is the size of a matrix's parts. It pays for rounding and aligning, as a pool may have one slot.
func (p profile) arrayBytes(m tensor.Matrix) (total int64) {
	for _, t := range p.parts(m) {
		total += int64(pageUp(t.bytes(m.Rows)))
		if p.device == mlx.CPU && !p.upload {
			total += tensor.Alignment
		}
	}
	return total
}

// SlotBytes implements [tensor.Costs].
func (p profile) SlotBytes(e tensor.Expert) (total int64) {
	for _, m := range e.Matrices() {
		total += p.arrayBytes(m)
	}
	return total
}

// KVBytes implements [tensor.Costs].
func (p profile) KVBytes(a tensor.Attention, tokens int) int64 {
	return p.trackBytes(a, kvRoom(a, tokens))
}

// trackBytes is the size of an attention state's arrays with this much room.
func (p profile) trackBytes(a tensor.Attention, room int) (total int64) {
	for _, t := range p.tracks(a) {
		total += int64(pageUp(t.bytes(t.entries(room))))
		if !a.Appends() && room > 0 {
			total += bufferSlack // it is copied into cached buffers
		}
	}
	return total
}

// ConvolutionBytes implements [tensor.Costs]. Like a delta rule's, the state is a new buffer after each step.
func (p profile) ConvolutionBytes(c tensor.Convolution) int64 {
	return p.size(history(c), c.Channels) + bufferSlack + tensor.Alignment // by which a contiguous copy may be too large
}

// DeltaBytes implements [tensor.Costs].
func (p profile) DeltaBytes(d tensor.Delta) int64 {
	return 4*int64(d.ValueHeads*d.ValueDim)*int64(d.KeyDim) + bufferSlack
}

// ScratchBytes implements [tensor.Costs].
func (p profile) ScratchBytes(w tensor.Work) int64 {
	// Loading comes before any pass. No matrix is larger than the embedding table, or than all those of a layer.
	load := p.transferBytes(1, tensor.Matrix{Rows: max(w.Vocab, w.Scope), Cols: w.Hidden, Format: p.embedding})
	return max(p.passBytes(w), load, p.stateLoadBytes(w)) + p.cacheBytes + p.workspaceBytes()
}

// stateLoadBytes bounds saved states on their way in: several small pieces or one large one, and the copy that becomes a
// recurrent state. Saving takes less than a scope, and waits until none is in flight.
func (p profile) stateLoadBytes(w tensor.Work) int64 {
	piece := p.KVBytes(w.Attention, w.Context) + 2*(p.ConvolutionBytes(w.Convolution)+p.DeltaBytes(w.Delta))
	return uploadBytes + piece
}

// passBytes bounds the arrays of a pass. It assumes that MLX reuses no input's buffer for an output.
func (p profile) passBytes(w tensor.Work) int64 {
	rows := min(w.Tokens, p.chunkTokens)
	chunks := int64(w.Tokens/p.chunkTokens + 2) // a pass may start and end inside a chunk

	// What lasts for a layer: the kept tensors and a mixture's input, outputs and routing, in eight buffers a chunk.
	pass := p.size(w.Tokens, w.Kept+(1+w.TopK)*w.Hidden) + 16*int64(w.Tokens*w.TopK) + 8*chunks*bufferSlack
	pass += singleScopes * p.scopeBytes(w, 1)
	if rows > 1 {
		pass += p.scopeBytes(w, rows)
	}
	pass += 6 * (p.size(w.Vocab) + bufferSlack) // made, scaled, capped in three steps and read
	pass += p.KVBytes(w.Attention, w.Context)   // a state that is growing, or is appended to while it is being read
	return pass + p.transferBytes(w.Reads, w.Expert.Matrices()...)
}

// size returns the bytes of an array of activations.
func (p profile) size(shape ...int) int64 {
	bytes := int64(p.dtype.Size())
	for _, n := range shape {
		bytes *= int64(n)
	}
	return bytes
}

// scopeBytes bounds what one layer's operations on a chunk allocate.
func (p profile) scopeBytes(w tensor.Work, rows int) int64 {
	copies, gating := 3, 3 // an operation's result, a contiguous copy of its input and an intermediate
	if !p.compiles {
		copies, gating = 5, 7 // formulas are composed of plain operations, as are norms and rotations on the CPU
	}
	// A pair's input, output, output in router order and weighted output; its gate, its up and the steps of gating.
	pair := 4*w.Hidden + (2+gating)*w.Expert.Gate.Rows
	if w.Expert.Bias != "" {
		pair += 2*w.Hidden + 4*w.Expert.Gate.Rows // each bias, and each sum
	}
	if p.device == mlx.CUDA && p.compiles && rows > 1 {
		pair *= 3 // tiles have up to five places a pair, with under half as many arrays
	}
	arrays := p.size(rows, copies, w.Scope) + p.size(rows, w.TopK, pair) + p.attentionBytes(w.Attention, rows, w.Context) +
		p.convolveBytes(w.Convolution, rows) + p.recurBytes(w.Delta, rows)
	return arrays + min(arrays, int64(mixerBuffers+operationBuffers*w.Operations)*bufferSlack)
}

// convolveBytes bounds the intermediates of a layer's convolutions, of which there are two at most.
func (p profile) convolveBytes(c tensor.Convolution, rows int) int64 {
	if c.Channels == 0 {
		return 0
	}
	bytes := 2 * p.ConvolutionBytes(c) // the old state and the new
	if !p.compiles || history(c) == 0 {
		// In float32: the tokens joined and cast, the taps, a running sum and a product, and SiLU's steps.
		bytes += 4 * int64(c.Channels) * int64(2*(history(c)+rows)+c.Taps+(c.Taps+3)*rows)
	}
	return 2 * bytes
}

// recurBytes bounds the intermediates of a delta rule.
func (p profile) recurBytes(d tensor.Delta, rows int) int64 {
	if d.ValueHeads == 0 {
		return 0
	}
	if p.hasDeltaKernel(d) {
		return 2 * p.DeltaBytes(d) // the old state and the new
	}
	// Five states a token in flight. For every token, float32 copies of the inputs and outputs and the steps between.
	columns := 6*2*d.KeyHeads*d.KeyDim + 4*d.ValueHeads*d.ValueDim + 12*d.ValueHeads
	return int64(1+5*min(rows, twinTokens))*p.DeltaBytes(d) + 4*int64(rows*columns) + int64(rows/twinTokens)*bufferSlack
}

// attentionBytes bounds the intermediates of attention, for any context up to this one.
func (p profile) attentionBytes(a tensor.Attention, rows, context int) (bytes int64) {
	if a.Heads == 0 {
		return 0
	}
	if a.Bound.Window > 0 && context >= span(a.Bound) {
		context = span(a.Bound)
		bytes += p.wrapBytes(a, rows)
	}
	if a.Window > 0 {
		context = min(context, a.Window-1+rows)
		bytes += p.KVBytes(a, context+windowSlack) // the arrays that it slides into
		if rows > 1 {
			bytes += p.trackBytes(a, tightRoom(context)) + 3*int64(rows*context) // longer ones for the chunk, and its mask
		}
	}
	bytes += p.partialBytes(a, rows, context)
	if p.fuses(a, rows) {
		if rows == 1 && a.Heads <= 32*a.KVHeads {
			return bytes
		}
		rows = min(rows, shortRows)
	} else if rows > 1 {
		bytes += p.size(3, rows, a.Heads, a.HeadDim) // the queries folded and scaled, and the slabs' results
	}

	// For each query and key of a slab: the scores, masked, joined to the sinks and normalised; and the masks.
	pairs := int64(min(rows*context, max(p.slabScores/scoredHeads(a), context)))
	bytes += pairs*(p.size(3, a.Heads)+int64(a.Heads/a.KVHeads+4)) + 16*int64(context)
	if x := a.Indexer; x.Heads > 0 {
		bytes += 4 * (pairs/int64(x.Block) + int64(rows)) * int64(2*x.Heads+10)      // the blocks' scores, and their sorting
		bytes += 4 * 12 * int64((rows+x.Block)*(x.Heads+1)*x.Dim)                    // queries and new blocks' keys
		bytes += p.size(2, a.KVHeads, min(context, (x.Blocks+1)*x.Block), a.HeadDim) // the tokens of the chosen blocks
	}
	return bytes
}

// wrapBytes bounds what attention takes past its bound, beside what it would take up to there.
func (p profile) wrapBytes(a tensor.Attention, rows int) int64 {
	rotation := 2 // a copy of the input, and the result
	if p.device == mlx.CPU {
		rotation = 8 // it is composed of plain operations
	}
	bytes := p.size(rotation, a.KVHeads, a.Bound.Sink+1, a.HeadDim) // a single token turns the first keys
	if rows == 1 {
		return bytes
	}
	keys := span(a.Bound) + rows
	bytes += p.KVBytes(a, keys) + p.size(2, a.KVHeads, keys, a.HeadDim) // the ring, written while it is read; and in order

	// Queries and keys in float32: turned, aimed twice, folded and mixed.
	bytes += 4 * int64((3*rotation+10)*rows*(a.Heads+a.KVHeads)*a.HeadDim)

	// For each query and key of a slab: the scores, masked, joined, normalised and cut; and the masks.
	pairs := int64(min(rows*keys, max(p.slabScores/a.Heads, keys)))
	return bytes + pairs*(p.size(5, a.Heads)+3) + 16*int64(keys)
}

// partialBytes bounds the partial sums of the GPU kernels for short chunks, which split a long context into blocks.
func (p profile) partialBytes(a tensor.Attention, rows, context int) int64 {
	if p.device == mlx.CPU || context < 1024 {
		return 0
	}
	blocks := min(max(128, context/32), 1024)
	return p.size(a.Heads, min(rows, shortRows), blocks, a.HeadDim+4)
}

// transferBytes bounds the memory of this many transfers of the matrices at once.
func (p profile) transferBytes(transfers int, matrices ...tensor.Matrix) int64 {
	var staged, arrays int64
	for _, m := range matrices {
		for _, t := range p.parts(m) {
			staged += int64(p.stagedBytes(t, m.Rows))
			arrays += int64(t.bytes(m.Rows)) + bufferSlack
		}
	}
	total := int64(transfers) * (staged + tensor.Alignment)
	if p.upload {
		total += 2 * min(arrays, uploadBytes+12*bufferSlack) // MLX's copy, and a small array that is replaced whole
	}
	return total
}

// workspaceBytes is what a GPU's matrix kernels allocate for themselves: Metal's partial sums when it splits a short
// chunk's product, and the workspaces of cuBLAS and cuDNN, beside what uploads to CUDA take on the host.
func (p profile) workspaceBytes() int64 {
	switch p.device {
	case mlx.Metal:
		return 16 << 20
	case mlx.CUDA:
		return 128<<20 + 2*mlx.PipeBytes
	default:
		return 0
	}
}
