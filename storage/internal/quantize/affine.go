// Package quantize turns floating-point weights into MLX's affine form, in which a weight is scale*code + bias, and
// turns any of MLX's forms, and FP8, back into floats.
//
// The output is the same on every platform. Go may fuse a product and a sum into one instruction, and does on arm64,
// unless the product is converted first: hence the float64(...) around every product that feeds a sum.
package quantize

import "math"

// MaxGroup is the largest number of weights that can share a scale and a bias.
const MaxGroup = 128

// Affine says how to quantize: Bits is 4 or 8, and Group is even. Scales and biases take the weights' type.
type Affine struct {
	Float Float
	Bits  int
	Group int
}

// Quantize converts finite weights, a whole number of groups, into codes, scales and biases.
func (a Affine) Quantize(weights, codes, scales, biases []byte) {
	var buffer [MaxGroup]float32
	group, size := buffer[:a.Group], a.Float.size()
	for g := range len(weights) / (a.Group * size) {
		a.Float.Decode(group, weights[g*a.Group*size:])
		low, high := bounds(group)
		var scale, bias float64
		if a.Bits == 4 && high > low {
			fit := fitLevels(group, low, high)
			bias = a.Float.Store(biases[g*size:], fit.bias)
			scale = a.Float.Store(scales[g*size:], fit.scaleFor(bias))
		} else {
			bias = a.Float.Store(biases[g*size:], low)
			scale = a.Float.Store(scales[g*size:], (high-bias)/float64(int(1)<<a.Bits-1))
		}
		a.encode(codes[g*a.Group*a.Bits/8:], group, scale, bias)
	}
}

func bounds(group []float32) (low, high float64) {
	// As integers that sort like the floats, the comparisons need no branches.
	flip := func(bits int32) int32 { return bits ^ bits>>31&math.MaxInt32 }
	least, most := int32(math.MaxInt32), int32(math.MinInt32)
	for _, weight := range group {
		key := flip(int32(math.Float32bits(weight)))
		least, most = min(least, key), max(most, key)
	}
	return float64(math.Float32frombits(uint32(flip(least)))), float64(math.Float32frombits(uint32(flip(most))))
}

// encode writes each weight's nearest code under the scale and bias as they are stored, that is after rounding.
func (a Affine) encode(codes []byte, group []float32, scale, bias float64) {
	inverse := 0.0
	if scale != 0 {
		inverse = 1 / scale
	}
	top := int64(1)<<a.Bits - 1
	nearest := func(weight float32) byte {
		return byte(max(0, min(int64(float64((float64(weight)-bias)*inverse)+0.5), top)))
	}
	if a.Bits == 8 {
		for i, weight := range group {
			codes[i] = nearest(weight)
		}
		return
	}
	for i := 0; i < len(group); i += 2 {
		codes[i/2] = nearest(group[i]) | nearest(group[i+1])<<4
	}
}
