//go:build cgo

package metal

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"sluice/engine/tensor"
)

// convert changes the type of the first count values of memory in place. It has room for them in either type.
func convert(memory []byte, count int, from, to tensor.DType) {
	switch {
	case from == to:
	case from == tensor.BF16 && to == tensor.F32: // the logits of every token, so worth a loop of its own
		for i := count - 1; i >= 0; i-- {
			binary.LittleEndian.PutUint32(memory[4*i:], uint32(binary.LittleEndian.Uint16(memory[2*i:]))<<16)
		}
	case to.Size() > from.Size(): // backwards, to stay clear of the values not yet read
		for i := count - 1; i >= 0; i-- {
			put(memory, i, to, get(memory, i, from))
		}
	default:
		for i := range count {
			put(memory, i, to, get(memory, i, from))
		}
	}
}

func get(memory []byte, i int, dtype tensor.DType) float32 {
	switch dtype {
	case tensor.BF16:
		return math.Float32frombits(uint32(binary.LittleEndian.Uint16(memory[2*i:])) << 16)
	case tensor.F16:
		return float16.Frombits(binary.LittleEndian.Uint16(memory[2*i:])).Float32()
	default:
		return math.Float32frombits(binary.LittleEndian.Uint32(memory[4*i:]))
	}
}

// put rounds to the nearest value, and to even on a tie.
func put(memory []byte, i int, dtype tensor.DType, v float32) {
	bits := math.Float32bits(v)
	switch dtype {
	case tensor.BF16:
		binary.LittleEndian.PutUint16(memory[2*i:], uint16((bits+0x7fff+bits>>16&1)>>16))
	case tensor.F16:
		binary.LittleEndian.PutUint16(memory[2*i:], float16.Fromfloat32(v).Bits())
	default:
		binary.LittleEndian.PutUint32(memory[4*i:], bits)
	}
}
