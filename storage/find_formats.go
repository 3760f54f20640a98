package storage

import (
	"fmt"
	"slices"
	"strings"

	"sluice/storage/internal/checkpoint"
)

// matrix finds a plain, a block FP8 or an MLX-quantized tensor. shape counts weights, not packed words.
func (f *finder) matrix(name string, shape ...int) (weight, error) {
	switch tensor := f.tensors[name]; {
	case tensor != nil && tensor.DType == "U32":
		return f.mlxQuantized(name, shape)
	case tensor != nil && tensor.DType == fp8Type:
		return f.blockFP8(name, shape)
	}
	return f.plain(name, shape...)
}

func (f *finder) mlxQuantized(name string, shape []int) (weight, error) {
	module, codes := strings.TrimSuffix(name, ".weight"), f.tensors[name]
	leading, cols := shape[:len(shape)-1], shape[len(shape)-1]
	layout := f.layoutOf(module, codes, cols)
	if !layout.Valid() {
		return weight{}, fmt.Errorf("tensor %s is quantized, but config.json does not say how: %s", codes.Name, mismatchRemedy)
	}
	packed := slices.Concat(leading, []int{cols * layout.Bits / 32})
	groups := slices.Concat(leading, []int{cols / layout.Group})
	if cols%layout.Group != 0 || !hasShape(codes, packed) {
		return weight{}, fmt.Errorf("tensor %s has shape %v, but config.json calls for %v "+
			"(%v at %d bits in groups of %d): %s", codes.Name, codes.Shape, packed, shape, layout.Bits, layout.Group, mismatchRemedy)
	}
	f.used[name], f.sawMLX = true, true
	format := Format{DType: f.computesIn, Bits: layout.Bits, Group: layout.Group, Mode: Mode(layout.Mode)}
	if format.Mode != Affine {
		scales, err := f.bytes(module+".scales", groups...)
		return weight{Matrix: stacked(shape, format), parts: []region{whole(codes), scales}}, err
	}
	scales, err := f.plain(module+".scales", groups...)
	if err != nil {
		return weight{}, err
	}
	biases, err := f.plain(module+".biases", groups...)
	if err != nil {
		return weight{}, err
	}
	if format.DType = scales.DType; scales.DType != biases.DType {
		return weight{}, fmt.Errorf("%s has %s scales but %s biases: convert the model again", module, scales.DType, biases.DType)
	}
	return weight{Matrix: stacked(shape, format), parts: []region{whole(codes), scales.parts[0], biases.parts[0]}}, nil
}

// layoutOf follows mlx-lm: an override holds, and for any other module the tensors' shapes count before the default.
func (f *finder) layoutOf(module string, codes *checkpoint.Tensor, cols int) checkpoint.Layout {
	if layout, listed := f.overrides[module]; listed {
		return layout
	}
	usual, scales := f.quantization.Default, f.tensors[module+".scales"]
	if !usual.Valid() || scales == nil || lastExtent(scales) == 0 || cols < 1 {
		return usual
	}
	shown := checkpoint.Layout{Bits: lastExtent(codes) * 32 / cols, Group: cols / lastExtent(scales)}
	for _, float := range checkpoint.FloatLayouts {
		if scales.DType == "U8" && float.Bits == shown.Bits && float.Group == shown.Group {
			return float
		}
	}
	if shown.Valid() {
		return shown
	}
	return usual
}

var floatTypes = map[string]DType{"BF16": BF16, "F16": F16, "F32": F32}

// plain finds a floating-point tensor.
func (f *finder) plain(name string, shape ...int) (weight, error) {
	if tensor := f.tensors[name]; tensor != nil && floatTypes[tensor.DType] == "" {
		return weight{}, unsupportedType(tensor)
	}
	tensor, err := f.take(name, shape)
	if err != nil {
		return weight{}, err
	}
	return weight{Matrix: stacked(shape, Format{DType: floatTypes[tensor.DType]}), parts: []region{whole(tensor)}}, nil
}

// bytes finds a tensor of one-byte scales or of packed codes.
func (f *finder) bytes(name string, shape ...int) (region, error) {
	tensor, err := f.take(name, shape)
	if err != nil {
		return region{}, err
	}
	if tensor.DType != "U8" {
		return region{}, unsupportedType(tensor)
	}
	return whole(tensor), nil
}

// take finds a tensor of any type, and counts it as used.
func (f *finder) take(name string, shape []int) (*checkpoint.Tensor, error) {
	tensor := f.tensors[name]
	if tensor == nil {
		return nil, missingTensor(name)
	}
	isScalar := len(tensor.Shape) == 0 && slices.Equal(shape, []int{1})
	if !hasShape(tensor, shape) && !isScalar || tensor.Size == 0 {
		return nil, fmt.Errorf("tensor %s has shape %v, but config.json calls for %v: %s", tensor.Name, tensor.Shape, shape, mismatchRemedy)
	}
	f.used[name] = true
	return tensor, nil
}

func unsupportedType(tensor *checkpoint.Tensor) error {
	return fmt.Errorf("tensor %s has the type %s, which is not supported there: %s", tensor.Name, tensor.DType, checkpoint.Supported)
}

func hasShape(tensor *checkpoint.Tensor, shape []int) bool {
	return slices.EqualFunc(tensor.Shape, shape, func(have int64, want int) bool { return have == int64(want) })
}

func lastExtent(tensor *checkpoint.Tensor) int {
	if len(tensor.Shape) == 0 {
		return 0
	}
	return int(tensor.Shape[len(tensor.Shape)-1])
}

// stacked returns a tensor of this shape as one matrix.
func stacked(shape []int, format Format) Matrix {
	m := Matrix{Rows: 1, Cols: shape[len(shape)-1], Format: format}
	for _, extent := range shape[:len(shape)-1] {
		m.Rows *= extent
	}
	return m
}
