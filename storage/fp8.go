package storage

import (
	"fmt"
	"slices"

	"sluice/storage/internal/checkpoint"
	"sluice/storage/internal/quantize"
)

const fp8Type = "F8_E4M3"

// fp8Scales says what a tensor's E4M3 codes are multiplied by: a scale for each block of each matrix in the stack, or
// else one factor. The blocks at a matrix's edges may be partial.
type fp8Scales struct {
	blocks               *checkpoint.Tensor
	blockRows, blockCols int64
	rows, cols           int64 // of one matrix
	factor               float32
}

func divideUp[T int | int64](a, b T) T { return (a + b - 1) / b }

// scaleBytes has the size of each type of block scale. One byte is a power of two.
var scaleBytes = map[string]int64{"F32": 4, "BF16": 2, "F16": 2, "F8_E8M0": 1, "U8": 1}

// blockFP8 finds the scales of a tensor of FP8 codes.
func (f *finder) blockFP8(name string, shape []int) (weight, error) {
	codes, block := f.tensors[name], f.quantization.Block
	if block[0] == 0 || len(shape) < 2 {
		return weight{}, fmt.Errorf("tensor %s has the type %s, but config.json gives it no FP8 blocks: %s",
			codes.Name, codes.DType, checkpoint.Supported)
	}
	found, err := f.fp8Codes(name, shape)
	if err != nil {
		return weight{}, err
	}
	leading, rows, cols := shape[:len(shape)-2], shape[len(shape)-2], shape[len(shape)-1]
	scales, err := f.take(name+"_scale_inv", slices.Concat(leading, []int{divideUp(rows, block[0]), divideUp(cols, block[1])}))
	if err != nil {
		return weight{}, err
	}
	if scaleBytes[scales.DType] == 0 {
		return weight{}, unsupportedType(scales)
	}
	found.fp8 = &fp8Scales{blocks: scales, blockRows: int64(block[0]), blockCols: int64(block[1]), rows: int64(rows), cols: int64(cols)}
	found.parts = append(found.parts, whole(scales))
	return found, nil
}

func (f *finder) fp8Codes(name string, shape []int) (weight, error) {
	codes, err := f.take(name, shape)
	if err != nil {
		return weight{}, err
	}
	f.sawFP8 = true
	return weight{Matrix: stacked(shape, Format{DType: BF16}), parts: []region{whole(codes)}}, nil
}

// scaleRow returns the row of the scales that the tensor's code at an index uses.
func (s *fp8Scales) scaleRow(index int64) int64 {
	row := index / s.cols
	return row/s.rows*divideUp(s.rows, s.blockRows) + row%s.rows/s.blockRows
}

func (s *fp8Scales) scaleRowBytes() int64 {
	return divideUp(s.cols, s.blockCols) * scaleBytes[s.blocks.DType]
}

// withScales returns a range of codes and the rows of scales that it needs, of which its neighbours may need one too.
func (s *fp8Scales) withScales(codes region) []region {
	if s.blocks == nil {
		return []region{codes}
	}
	index := codes.offset - codes.tensor.Offset
	first, last := s.scaleRow(index), s.scaleRow(index+codes.length-1)
	return []region{codes, {s.blocks, s.blocks.Offset + first*s.scaleRowBytes(), (last + 1 - first) * s.scaleRowBytes()}}
}

// decode fills values from the code at first on. parts is what withScales gave for a range that starts at the
// tensor's code number start.
func (s *fp8Scales) decode(values []float32, parts [][]byte, start int64, first int) {
	if s.blocks == nil {
		quantize.DecodeFP8(values, parts[0][first:], s.factor)
		return
	}
	size, rowBytes, firstRow := scaleBytes[s.blocks.DType], s.scaleRowBytes(), s.scaleRow(start)
	float := quantize.Float(floatTypes[s.blocks.DType])
	for len(values) > 0 {
		index := start + int64(first)
		col := index % s.cols
		count := int(min(s.blockCols-col%s.blockCols, s.cols-col, int64(len(values))))
		stored := parts[1][(s.scaleRow(index)-firstRow)*rowBytes+col/s.blockCols*size:]
		scale := [1]float32{quantize.E8M0(stored[0])}
		if size > 1 {
			float.Decode(scale[:], stored)
		}
		quantize.DecodeFP8(values[:count], parts[0][first:], scale[0])
		values, first = values[count:], first+count
	}
}
