package cpu

// #include "api.h"
import "C"

import (
	"math"
	"slices"
	"unsafe"

	"sluice/engine/tensor"
)

// describeAttention returns the part of a job that is the same for every call.
func (b *backend) describeAttention(shape tensor.Attention) C.sluice_attention {
	x := shape.Indexer
	if x.Heads > 0 && pageTokens%x.Block != 0 {
		panic("cpu: an indexer's blocks straddle pages")
	}
	return C.sluice_attention{
		heads: C.int(shape.Heads), kv_heads: C.int(shape.KVHeads), dim: C.int(shape.HeadDim),
		window: C.int(shape.Window), latent: C.int(shape.Latent), half: C.bool(b.halfKV), scale: C.float(shape.Scale),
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
	cos, sin := b.angles.lookUp(shape.Rotary, start, end-start)
	job.rotary = C.sluice_rotary{
		pairs: C.int(len(shape.Rotary.Frequencies)), adjacent: C.bool(shape.Rotary.Adjacent),
		start: C.int(start), cos: b.push(cos), sin: b.push(sin),
	}
	C.sluice_attend(b.machine(C.sluice_attend_scratch(job, C.int(end))), job)
	state.length = end
}

// push copies values from Go's heap to the stack, where C may point at them.
func (b *backend) push(values []float32) *C.float {
	pushed := allocate[float32](&b.stack, len(values))
	copy(pushed, values)
	return floats(pushed)
}

// angleTable remembers the last rotations asked for, which in decoding every layer asks for again.
type angleTable struct {
	rotary        *tensor.Rotary
	start, tokens int
	cos, sin      []float32 // [tokens, pairs]
}

func (t *angleTable) lookUp(rotary *tensor.Rotary, start, tokens int) (cos, sin []float32) {
	if t.rotary != rotary || t.start != start || t.tokens != tokens {
		size := tokens * len(rotary.Frequencies)
		*t = angleTable{rotary, start, tokens, slices.Grow(t.cos[:0], size), slices.Grow(t.sin[:0], size)}
		for position := start; position < start+tokens; position++ {
			for _, frequency := range rotary.Frequencies {
				// The angle is rounded to float32, as it was when the model was trained.
				sin, cos := math.Sincos(float64(float32(position) * frequency))
				t.cos = append(t.cos, float32(cos)*rotary.Amplitude)
				t.sin = append(t.sin, float32(sin)*rotary.Amplitude)
			}
		}
	}
	return t.cos, t.sin
}
