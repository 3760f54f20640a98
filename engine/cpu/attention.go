package cpu

// #include "api.h"
import "C"

import (
	"math"
	"unsafe"

	"sluice/engine/tensor"
)

const pageTokens = C.SLUICE_KV_PAGE

// kvState keeps keys and values in pages of their own, so that growing copies nothing.
type kvState struct {
	shape     tensor.Attention
	pageBytes int
	pages     []*region
	length    int
}

func (b *backend) NewKV(shape tensor.Attention) tensor.State {
	return &kvState{shape: shape, pageBytes: b.pageBytes(shape)}
}

func (b *backend) pageBytes(shape tensor.Attention) int {
	elementBytes := 4
	if b.halfKV {
		elementBytes = 2
	}
	return roundUp(2*shape.KVHeads*pageTokens*shape.HeadDim*elementBytes, tensor.Alignment)
}

func pageCount(tokens int) int { return (tokens + pageTokens - 1) / pageTokens }

func (s *kvState) Len() int { return s.length }

func (s *kvState) Reserve(tokens int) error {
	wanted := pageCount(max(tokens, s.length))
	for len(s.pages) > wanted {
		s.pages[len(s.pages)-1].free()
		s.pages = s.pages[:len(s.pages)-1]
	}
	for len(s.pages) < wanted {
		page, err := newRegion(s.pageBytes)
		if err != nil {
			return err
		}
		s.pages = append(s.pages, page)
	}
	return nil
}

func (s *kvState) Snapshot() tensor.Snapshot  { return tensor.Position(s.length) }
func (s *kvState) Restore(to tensor.Snapshot) { s.length = int(to.(tensor.Position)) }

func (s *kvState) Trim(tokens int) bool {
	s.length = min(s.length, tokens)
	return true
}

func (s *kvState) Free() {
	s.length = 0
	must(s.Reserve(0))
}

func (b *backend) Attend(q, k, v tensor.Tensor, kv tensor.State, _ tensor.AttendExtras) tensor.Tensor {
	state, queries := kv.(*kvState), q.(*activation)
	shape, end := state.shape, state.length+queries.rows
	out := b.newActivation(queries.rows, queries.cols)
	b.Scope(func() {
		pages := allocate[uintptr](&b.stack, pageCount(end))
		for i := range pages {
			pages[i] = uintptr(unsafe.Pointer(&state.pages[i].bytes[0]))
		}
		cos, sin := b.angles.lookUp(shape.Rotary, state.length, queries.rows)
		job := C.sluice_attention{
			pages: (**C.uint8_t)(unsafe.Pointer(&pages[0])),
			heads: C.int(shape.Heads), kv_heads: C.int(shape.KVHeads), dim: C.int(shape.HeadDim),
			half: C.bool(b.halfKV), scale: C.float(shape.Scale),
			start: C.int(state.length), tokens: C.int(queries.rows),
			q: floats(queries.values), k: floats(k.(*activation).values), v: floats(v.(*activation).values),
			cos: b.push(cos), sin: b.push(sin), out: floats(out.values),
		}
		C.sluice_attend(b.machine(C.sluice_attend_scratch(job.dim, C.int(end))), job)
	})
	state.length = end
	return out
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
	cos, sin      []float32 // [tokens, head dim / 2]
}

func (t *angleTable) lookUp(rotary *tensor.Rotary, start, tokens int) (cos, sin []float32) {
	if t.rotary != rotary || t.start != start || t.tokens != tokens {
		*t = angleTable{rotary: rotary, start: start, tokens: tokens, cos: t.cos[:0], sin: t.sin[:0]}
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
