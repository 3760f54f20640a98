package cpu

// #include "api.h"
import "C"

import (
	"math"
	"slices"

	"sluice/engine/tensor"
)

// trainedPositions is the longest context of any model with a sliding window. Only a bounded chat goes further.
const trainedPositions = 1 << 18

// firstExact returns the position from which angles are exact. Before it they are rounded to float32, as they were when
// the model was trained. A window needs only their differences, which rounding would ruin as they grow without end.
func firstExact(shape tensor.Attention) int {
	switch {
	case shape.Appends():
		return math.MaxInt
	case shape.Window > 0:
		return trainedPositions
	}
	return shape.Bound.Sink + shape.Bound.Window
}

// angleTable remembers the last rotations asked for, which in decoding every layer asks for again.
type angleTable struct {
	rotary                 *tensor.Rotary
	start, tokens, rounded int
	cos, sin               []float32 // [tokens, pairs]
}

func (t *angleTable) lookUp(shape tensor.Attention, start, tokens int) (cos, sin []float32) {
	rotary, rounded := shape.Rotary, min(max(firstExact(shape)-start, 0), tokens)
	if t.rotary == rotary && t.start == start && t.tokens == tokens && t.rounded == rounded {
		return t.cos, t.sin
	}
	size := tokens * len(rotary.Frequencies)
	*t = angleTable{rotary, start, tokens, rounded, slices.Grow(t.cos[:0], size), slices.Grow(t.sin[:0], size)}
	for position := start; position < start+tokens; position++ {
		for _, frequency := range rotary.Frequencies {
			angle := float64(position) * float64(frequency)
			if position < start+rounded {
				angle = float64(float32(position) * frequency)
			}
			sin, cos := math.Sincos(angle)
			t.cos = append(t.cos, float32(cos)*rotary.Amplitude)
			t.sin = append(t.sin, float32(sin)*rotary.Amplitude)
		}
	}
	return t.cos, t.sin
}

// describeRotary puts the rotations of some positions on the stack, where C may point at them.
func (b *backend) describeRotary(table *angleTable, shape tensor.Attention, start, tokens int) C.sluice_rotary {
	cos, sin := table.lookUp(shape, start, tokens)
	return C.sluice_rotary{
		pairs: C.int(len(shape.Rotary.Frequencies)), adjacent: C.bool(shape.Rotary.Adjacent),
		start: C.int(start), cos: b.push(cos), sin: b.push(sin),
	}
}

func (b *backend) push(values []float32) *C.float {
	pushed := allocate[float32](&b.stack, len(values))
	copy(pushed, values)
	return floats(pushed)
}
