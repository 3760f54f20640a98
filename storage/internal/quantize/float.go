package quantize

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"
)

// Float is a little-endian floating-point element type.
type Float string

// The element types of weights, scales and biases.
const (
	BF16 Float = "bf16"
	F16  Float = "f16"
	F32  Float = "f32"
)

func (f Float) size() int {
	if f == F32 {
		return 4
	}
	return 2
}

// Decode converts the first len(values) elements of data.
func (f Float) Decode(values []float32, data []byte) {
	switch f {
	case BF16:
		for i := range values {
			values[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(data[2*i:])) << 16)
		}
	case F16:
		for i := range values {
			values[i] = float16.Frombits(binary.LittleEndian.Uint16(data[2*i:])).Float32()
		}
	default:
		for i := range values {
			values[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
		}
	}
}

// Store writes the nearest finite value of this type at the start of data, and returns what it wrote.
func (f Float) Store(data []byte, value float64) float64 {
	within := func(limit float64) float32 { return float32(max(-limit, min(value, limit))) }
	switch f {
	case BF16:
		bits := math.Float32bits(within(0x1.fep127))
		bits = (bits + 0x7fff + bits>>16&1) >> 16 // ties go to even
		binary.LittleEndian.PutUint16(data, uint16(bits))
		return float64(math.Float32frombits(bits << 16))
	case F16:
		half := float16.Fromfloat32(within(65504))
		binary.LittleEndian.PutUint16(data, half.Bits())
		return float64(half.Float32())
	default:
		single := within(math.MaxFloat32)
		binary.LittleEndian.PutUint32(data, math.Float32bits(single))
		return float64(single)
	}
}

// Finite reports whether data holds neither an infinity nor a NaN.
func (f Float) Finite(data []byte) bool {
	// Adding one to an exponent of all ones carries into the sign's place. Each word holds several elements.
	var exponents, ones uint64
	switch f {
	case BF16:
		exponents, ones = 0x7f807f807f807f80, 0x0080008000800080
	case F16:
		exponents, ones = 0x7c007c007c007c00, 0x0400040004000400
	default:
		exponents, ones = 0x7f8000007f800000, 0x0080000000800000
	}
	var sums uint64
	for ; len(data) >= 8; data = data[8:] {
		sums |= binary.LittleEndian.Uint64(data)&exponents + ones
	}
	var tail [8]byte
	copy(tail[:], data)
	sums |= binary.LittleEndian.Uint64(tail[:])&exponents + ones
	return sums&^exponents == 0
}
