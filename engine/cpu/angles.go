package cpu

// #include "api.h"
import "C"

import (
	"math"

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

// describeRotary puts the rotations of some positions on the stack.
func (b *backend) describeRotary(shape tensor.Attention, start, tokens int) C.sluice_rotary {
	pairs, rounded := len(shape.Rotary.Frequencies), min(max(firstExact(shape)-start, 0), tokens)
	frequencies := allocate[float32](&b.stack, pairs)
	copy(frequencies, shape.Rotary.Frequencies)
	table := func() *C.float { return floats(allocate[float32](&b.stack, tokens*pairs)) }
	r := C.sluice_rotary{pairs: C.int(pairs), adjacent: C.bool(shape.Rotary.Adjacent), start: C.int(start), cos: table(), sin: table()}
	C.sluice_fill_rotary(b.machine(0), r, floats(frequencies), C.float(shape.Rotary.Amplitude), C.int(tokens), C.int(rounded))
	return r
}
