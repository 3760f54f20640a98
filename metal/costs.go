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
	// scopeBuffers bounds the buffers that one layer's operations allocate.
	scopeBuffers = 48
	// singleScopes bounds the single-token scopes that hold memory: those in flight, the batch being submitted, and
	// one whose completion handler has yet to run.
	singleScopes = (batchesInFlight + 2) * scopesPerBatch
)

// WeightBytes implements [tensor.Costs]. It pays for rounding and aligning, as a pool may have one slot.
func (p profile) WeightBytes(m tensor.Matrix) (total int64) {
	for _, t := range p.parts(m) {
		total += int64(pageUp(t.bytes(m.Rows)))
		if p.device == mlx.CPU && !p.upload {
			total += tensor.Alignment
		}
	}
	return total
}

// SlotBytes implements [tensor.Costs].
func (p profile) SlotBytes(e tensor.Expert) int64 {
	return p.WeightBytes(e.Gate) + p.WeightBytes(e.Up) + p.WeightBytes(e.Down)
}

// KVBytes implements [tensor.Costs].
func (p profile) KVBytes(a tensor.Attention, tokens int) int64 {
	return 2 * pageUp(p.size(kvRoom(tokens), a.KVHeads, a.HeadDim))
}

// ScratchBytes implements [tensor.Costs].
func (p profile) ScratchBytes(w tensor.Work) int64 {
	// Loading comes before any pass. No matrix is larger than the embedding table, or than all those of a layer.
	load := p.transferBytes(1, tensor.Matrix{Rows: max(w.Vocab, w.Scope), Cols: w.Hidden, Format: p.embedding})
	return max(p.passBytes(w), load) + p.cacheBytes + p.workspaceBytes()
}

// passBytes bounds the arrays of a pass. It assumes that MLX reuses no input's buffer for an output.
func (p profile) passBytes(w tensor.Work) int64 {
	rows := min(w.Tokens, p.chunkTokens)
	chunks := int64(w.Tokens/p.chunkTokens + 2) // a pass may start inside a chunk

	// What lasts for a layer: two kept tensors and a mixture's input, then its outputs and routing, in six buffers a chunk.
	pass := p.size(w.Tokens, 3+w.TopK, w.Hidden) + 16*int64(w.Tokens*w.TopK) + 6*chunks*bufferSlack
	pass += singleScopes * p.scopeBytes(w, 1)
	if rows > 1 {
		pass += p.scopeBytes(w, rows)
	}
	pass += 4 * p.size(w.Vocab)
	pass += p.KVBytes(w.Attention, w.Context) // a state that is growing, or is appended to while it is being read
	return pass + p.transferBytes(w.Reads, w.Expert.Gate, w.Expert.Up, w.Expert.Down)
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
	copies := 3 // an operation's result, a contiguous copy of its input and an intermediate
	if p.device == mlx.CPU {
		copies = 5 // norms and rotations are composed of plain operations
	}
	// A pair's input, output, output in router order and weighted output; its gate, up and SwiGLU's three steps.
	experts := p.size(rows, w.TopK, 4*w.Hidden+5*w.Expert.Gate.Rows)
	arrays := p.size(rows, copies, w.Scope) + experts + p.attentionBytes(w.Attention, rows, w.Context)
	return arrays + min(arrays, scopeBuffers*bufferSlack)
}

// attentionBytes bounds the intermediates of attention.
func (p profile) attentionBytes(a tensor.Attention, rows, context int) int64 {
	// Unfused attention holds the scores, the masked scores and the probabilities, and one mask for all heads.
	unfused := func(rows int) int64 { return p.size(3, a.Heads, rows, context) + int64((rows+4)*context) }
	fused := (a.HeadDim == 64 || a.HeadDim == 128) &&
		(p.device == mlx.Metal || p.device == mlx.CUDA && p.dtype != tensor.F32)
	if !fused {
		return unfused(rows) + p.partialBytes(a, rows, context)
	}
	if rows == 1 && a.Heads <= 32*a.KVHeads {
		return p.partialBytes(a, rows, context)
	}
	return max(unfused(min(rows, 8)), p.partialBytes(a, rows, context)) // Metal does not fuse every short chunk
}

// partialBytes bounds the partial sums of the GPU kernels for up to 8 rows, which split a long context into blocks.
func (p profile) partialBytes(a tensor.Attention, rows, context int) int64 {
	if p.device == mlx.CPU || context < 1024 {
		return 0
	}
	blocks := min(max(128, context/32), 1024)
	return p.size(a.Heads, min(rows, 8), blocks, a.HeadDim+4)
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
		total += 2 * min(arrays, uploadBytes+9*bufferSlack) // MLX's copy, and a small array that is replaced whole
	}
	return total
}

// workspaceBytes is what a GPU's matrix kernels allocate for themselves: Metal's partial sums when it splits a short
// chunk's product, and the workspaces of cuBLAS and cuDNN.
func (p profile) workspaceBytes() int64 {
	switch p.device {
	case mlx.Metal:
		return 16 << 20
	case mlx.CUDA:
		return 128 << 20
	default:
		return 0
	}
}
