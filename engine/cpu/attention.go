package cpu

// #include "api.h"
import "C"

import (
	"unsafe"

	"sluice/engine/tensor"
)

// simplified drops the indexer of bounded attention, which would pick every block.
func simplified(shape tensor.Attention) tensor.Attention {
	if shape.Bound.Window > 0 {
		shape.Indexer = tensor.Indexer{}
	}
	return shape
}

// describeAttention returns the part of a job that is the same for every call.
func (b *backend) describeAttention(shape tensor.Attention) C.sluice_attention {
	x := simplified(shape).Indexer
	if x.Heads > 0 && pageTokens%x.Block != 0 {
		panic("cpu: an indexer's blocks straddle pages")
	}
	return C.sluice_attention{
		heads: C.int(shape.Heads), kv_heads: C.int(shape.KVHeads), dim: C.int(shape.HeadDim),
		sink: C.int(shape.Bound.Sink), window: C.int(windowOf(shape)), latent: C.int(shape.Latent),
		half: C.bool(b.halfKV), scale: C.float(shape.Scale),
		indexer: C.sluice_indexer{
			heads: C.int(x.Heads), dim: C.int(x.Dim), block: C.int(x.Block), blocks: C.int(x.Blocks), epsilon: C.float(x.Epsilon),
		},
	}
}

// pickedRoom is the room for one token's picked positions, which none needs while the context is short.
func pickedRoom(x tensor.Indexer, context int) int {
	if room := (x.Blocks + 1) * x.Block; context >= room {
		return room
	}
	return 0
}

func (b *backend) partsFloats(job C.sluice_attention, context int) int {
	return int(C.sluice_parts_floats(job, C.int(context), C.int(b.threadCount)))
}

func (b *backend) Attend(q, k, v tensor.Tensor, kv tensor.State, extras tensor.AttendExtras) tensor.Tensor {
	rows, _ := q.Shape()
	var out *activation
	for done := 0; done < rows; {
		state, tokens := kv.(attentionState).admit(rows - done)
		if out == nil {
			out = b.newActivation(rows, state.shape.Heads*state.shape.ValueDim())
		}
		rest := func(x tensor.Tensor) *C.float {
			if x == nil {
				return nil
			}
			return floats(x.(*activation).row(done))
		}
		job := state.layout
		job.q, job.k, job.v, job.out, job.sinks = rest(q), rest(k), rest(v), rest(out), floats(vector(extras.Sinks))
		job.indexer.q, job.indexer.k = rest(extras.IndexQueries), rest(extras.IndexKeys)
		job.indexer.gain = floats(vector(extras.IndexGain))
		b.Scope(func() { b.attend(job, state, tokens) })
		done += tokens
	}
	return out
}

// attend completes a job that has its tensors, and runs it.
func (b *backend) attend(job C.sluice_attention, state *kvState, tokens int) {
	shape, start, end := state.shape, state.length, state.length+tokens
	pages := allocate[uintptr](&b.stack, pageCount(end)-state.dropped)
	for i := range pages {
		pages[i] = uintptr(unsafe.Pointer(&state.pages[i].bytes[0]))
	}
	job.pages, job.dropped = (**C.uint8_t)(unsafe.Pointer(&pages[0])), C.int(state.dropped)
	job.start, job.tokens = C.int(start), C.int(tokens)
	if x := shape.Indexer; x.Heads > 0 {
		job.indexer.picked = unsafe.SliceData(allocate[C.int](&b.stack, tokens*pickedRoom(x, end)))
		start -= start % x.Block
	}
	job.rotary = b.describeRotary(shape, start, end-start)
	switch bound := shape.Bound.Sink + shape.Bound.Window; {
	case end <= bound:
		job.sink, job.window = 0, 0
	case job.sink > 0:
		job.sink_rotary = b.describeRotary(shape, bound-1, 1)
	}
	job.parts = floats(allocate[float32](&b.stack, b.partsFloats(job, end)))
	C.sluice_attend(b.machine(C.sluice_attend_scratch(job, C.int(end))), job)
	state.length = end
}
