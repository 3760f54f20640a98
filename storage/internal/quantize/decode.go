package quantize

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"
)

var e2m1 = [16]float32{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}

var e4m3 = func() (table [256]float32) {
	for code := range 127 {
		exponent, fraction := code>>3, code&7
		if exponent > 0 {
			fraction += 8
		}
		table[code] = float32(math.Ldexp(float64(fraction), max(exponent, 1)-10))
		table[128+code] = -table[code]
	}
	table[127], table[255] = float32(math.NaN()), float32(math.NaN())
	return table
}()

// E8M0 returns the power of two that a one-byte scale stands for.
func E8M0(code byte) float32 {
	switch code {
	case 0:
		return 0x1p-127
	case 255:
		return float32(math.NaN())
	}
	return math.Float32frombits(uint32(code) << 23)
}

// DecodeFP8 sets values to the first len(values) E4M3 codes times a scale.
func DecodeFP8(values []float32, codes []byte, scale float32) {
	for i := range values {
		values[i] = e4m3[codes[i]] * scale
	}
}

// Packed is any of MLX's quantized forms. Mode is "mxfp4", "mxfp8", "nvfp4", or empty for affine.
type Packed struct {
	Float       Float // of affine scales and biases
	Bits, Group int
	Mode        string
}

// Decode fills values, a whole number of groups, from the weight at first on. parts is the codes, scales and any biases.
func (p Packed) Decode(values []float32, parts [][]byte, first int) {
	for g := first / p.Group; len(values) > 0; g, values = g+1, values[p.Group:] {
		group, codes := values[:p.Group], parts[0][g*p.Group*p.Bits/8:]
		switch p.Mode {
		case "mxfp8":
			DecodeFP8(group, codes, E8M0(parts[1][g]))
		case "mxfp4":
			decodeFP4(group, codes, E8M0(parts[1][g]))
		case "nvfp4":
			decodeFP4(group, codes, e4m3[parts[1][g]])
		default:
			var scale, bias [1]float32
			p.Float.Decode(scale[:], parts[1][g*p.Float.size():])
			p.Float.Decode(bias[:], parts[2][g*p.Float.size():])
			decodeAffine(group, codes, p.Bits, scale[0], bias[0])
		}
	}
}

func decodeFP4(values []float32, codes []byte, scale float32) {
	for i := range values {
		values[i] = e2m1[codes[i/2]>>(i%2*4)&15] * scale
	}
}

func decodeAffine(values []float32, codes []byte, bits int, scale, bias float32) {
	pending, held := 0, 0
	for i := range values {
		if held < bits {
			pending, held, codes = pending|int(codes[0])<<held, held+8, codes[1:]
		}
		values[i] = float32(scale*float32(pending&(1<<bits-1))) + bias
		pending, held = pending>>bits, held-bits
	}
}

// Encode writes the nearest values of this type. Unlike Store it lets an overflow become infinite, for Finite to find.
func (f Float) Encode(data []byte, values []float32) {
	switch f {
	case BF16:
		for i, value := range values {
			bits := math.Float32bits(value)
			binary.LittleEndian.PutUint16(data[2*i:], uint16((bits+0x7fff+bits>>16&1)>>16))
		}
	case F16:
		for i, value := range values {
			binary.LittleEndian.PutUint16(data[2*i:], float16.Fromfloat32(value).Bits())
		}
	default:
		for i, value := range values {
			binary.LittleEndian.PutUint32(data[4*i:], math.Float32bits(value))
		}
	}
}
