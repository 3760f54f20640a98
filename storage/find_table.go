package storage

import (
	"context"
	"fmt"
	"strings"

	"sluice/storage/internal/quantize"
)

// table finds a table's shards, in the order of their rows. They may share one scale, as FP8 ones do.
func (f *finder) table(ctx context.Context, spec TableSpec) ([]weight, error) {
	module := strings.TrimSuffix(spec.Name, ".weight")
	names := f.shardNames(module)
	if len(names) == 0 {
		return nil, missingTensor(spec.Name)
	}
	scale, isFP8 := float32(1), f.tensors[names[0]].DType == fp8Type
	if isFP8 || f.has(module+".weight_scale") {
		found, err := f.plain(module+".weight_scale", 1)
		if err != nil {
			return nil, err
		}
		values, err := f.read(ctx, found)
		if err != nil {
			return nil, err
		}
		if scale = values[0]; scale == 0 {
			return nil, fmt.Errorf("the table %s has a weight_scale of 0: download the model again", module)
		}
	}

	shards, rows := make([]weight, len(names)), 0
	for i, name := range names {
		tensor, shape := f.tensors[name], []int{spec.Rows, spec.Cols}
		if len(tensor.Shape) == 2 {
			shape[0] = int(tensor.Shape[0])
		}
		var err error
		switch {
		case tensor.DType != f.tensors[names[0]].DType:
			err = unlike(tensor, tensor.DType, f.tensors[names[0]].DType)
		case isFP8:
			shards[i], err = f.fp8Codes(name, shape)
			shards[i].fp8 = &fp8Scales{factor: scale}
		default:
			if shards[i], err = f.matrix(name, shape...); scale != 1 {
				shards[i].scale = scale
			}
		}
		if err == nil && shards[i].Format != shards[0].Format {
			err = unlike(tensor, shards[i].Format, shards[0].Format)
		}
		if err != nil {
			return nil, err
		}
		rows += shards[i].Rows
	}
	if rows != spec.Rows {
		return nil, fmt.Errorf("the table %s has %d rows up to %s, but config.json calls for %d: %s",
			module, rows, f.tensors[names[len(names)-1]].Name, spec.Rows, mismatchRemedy)
	}
	return shards, nil
}

// shardNames knows the vendor's way to number shards, and mlx-vlm's.
func (f *finder) shardNames(module string) (names []string) {
	if f.has(module + ".weight") {
		return []string{module + ".weight"}
	}
	for _, prefix := range []string{".shard_", ".shards."} {
		name := func() string { return fmt.Sprintf("%s%s%d.weight", module, prefix, len(names)) }
		for f.has(name()) {
			names = append(names, name())
		}
	}
	return names
}

// read returns the values of a small, plain tensor.
func (f *finder) read(ctx context.Context, w weight) ([]float32, error) {
	tensor, float := w.parts[0].tensor, quantize.Float(w.DType)
	data, err := tensor.Read(ctx, f.source)
	if err != nil {
		return nil, err
	}
	if !float.Finite(data) {
		return nil, notFinite(tensor)
	}
	values := make([]float32, w.elements())
	float.Decode(values, data)
	return values, nil
}
