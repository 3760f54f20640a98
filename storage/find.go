package storage

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"sluice/storage/internal/checkpoint"
)

const mismatchRemedy = "check that the config and the weights come from the same release, or download them again"

// missingTensor is the name of a tensor that the config calls for and the checkpoint lacks.
type missingTensor string

func (m missingTensor) Error() string { return "the checkpoint lacks the tensor " + string(m) }

// finder looks weights up in a checkpoint, and keeps track of the tensors that nothing has asked for. It reads only
// the few small tensors that decide how others are converted.
type finder struct {
	source       checkpoint.Source
	quantization checkpoint.Quantization
	note         func(format string, args ...any)

	tensors   map[string]*checkpoint.Tensor // these three by canonical name
	overrides map[string]checkpoint.Layout
	used      map[string]bool

	computesIn     DType
	sawFP8, sawMLX bool
}

// modelWeights holds the weights of a blueprint, in its order.
type modelWeights struct {
	dense   []weight
	experts [][]expertWeights
	tables  [][]weight // each one's shards

	fromFP8, fromMLX bool // some are quantized that way
}

// findAll finds every weight of a blueprint and checks its type and shape.
func (f *finder) findAll(ctx context.Context, blueprint *Blueprint, tensors map[string]*checkpoint.Tensor) (_ *modelWeights, err error) {
	if f.tensors, err = byCanonicalName(tensors); err != nil {
		return nil, err
	}
	if err := f.setAside(blueprint.Drafts); err != nil {
		return nil, err
	}
	f.used, f.overrides, f.computesIn = map[string]bool{}, map[string]checkpoint.Layout{}, f.vectorType()
	for module, layout := range f.quantization.Modules {
		if _, hasOwn := f.overrides[canonical(module)]; !hasOwn || module != canonical(module) {
			f.overrides[canonical(module)] = layout
		}
	}

	var found modelWeights
	var missing []string
	if found.dense, err = findEach(blueprint.Dense, &missing, f.dense); err != nil {
		return nil, err
	}
	if found.experts, err = findEach(blueprint.Experts, &missing, f.experts); err != nil {
		return nil, err
	}
	table := func(spec TableSpec) ([]weight, error) { return f.table(ctx, spec) }
	if found.tables, err = findEach(blueprint.Tables, &missing, table); err != nil {
		return nil, err
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("the weights lack %s, which config.json calls for: %s", someOf(missing), mismatchRemedy)
	}
	for _, spec := range blueprint.Constants {
		if err := f.checkConstant(ctx, spec); err != nil {
			return nil, err
		}
	}
	if err := f.markOffsetGains(ctx, blueprint, found.dense); err != nil {
		return nil, err
	}
	f.noteUnused()
	found.fromFP8, found.fromMLX = f.sawFP8, f.sawMLX
	return &found, nil
}

// findEach goes on past missing tensors, so that they can be reported together.
func findEach[Spec, Found any](specs []Spec, missing *[]string, find func(Spec) (Found, error)) ([]Found, error) {
	all := make([]Found, len(specs))
	for i, spec := range specs {
		found, err := find(spec)
		if name, isMissing := errors.AsType[missingTensor](err); isMissing {
			*missing = append(*missing, string(name))
		} else if err != nil {
			return nil, err
		}
		all[i] = found
	}
	return all, nil
}

// vectorType returns the type that most of the norms and biases have.
func (f *finder) vectorType() DType {
	counts := map[DType]int64{}
	for _, tensor := range f.tensors {
		if len(tensor.Shape) == 1 {
			counts[floatTypes[tensor.DType]] += tensor.Shape[0]
		}
	}
	return slices.MaxFunc([]DType{BF16, F16, F32}, func(a, b DType) int { return int(counts[a] - counts[b]) })
}

func (f *finder) has(name string) bool { return f.tensors[name] != nil }

func (f *finder) dense(spec DenseSpec) (weight, error) {
	name := spec.Name
	if i := slices.IndexFunc(spec.Aliases, f.has); i >= 0 && !f.has(name) {
		name = spec.Aliases[i]
	}
	switch cut := spec.From; {
	case spec.Role == RoleVector || spec.Role == RoleOffsetGain:
		return f.plain(name, spec.Cols)
	case spec.Role == RoleKernel:
		return f.kernel(name, spec)
	case cut != nil && !f.has(name):
		larger, err := f.matrix(cut.Name, spec.Heads*cut.HeadRows, cut.Cols)
		if err != nil {
			return weight{}, err
		}
		return larger.cut(*cut), nil
	case spec.Heads > 0:
		return f.matrix(name, spec.Heads, spec.Rows/spec.Heads, spec.Cols)
	}
	return f.matrix(name, spec.Rows, spec.Cols)
}

// kernel takes the vendor's shape or MLX's, whose values are in the same order.
func (f *finder) kernel(name string, spec DenseSpec) (weight, error) {
	shape := []int{spec.Cols / spec.Taps, 1, spec.Taps}
	if mlx := []int{shape[0], spec.Taps, 1}; f.has(name) && hasShape(f.tensors[name], mlx) {
		shape = mlx
	}
	found, err := f.plain(name, shape...)
	found.Rows, found.Cols = 1, spec.Cols
	return found, err
}

func (f *finder) checkConstant(ctx context.Context, spec ConstantSpec) error {
	if !f.has(spec.Name) {
		return nil
	}
	tensor, err := f.take(spec.Name, []int{len(spec.Values)})
	if err != nil {
		return err
	}
	if tensor.DType != "I64" {
		return unsupportedType(tensor)
	}
	data, err := tensor.Read(ctx, f.source)
	if err != nil {
		return err
	}
	for i, want := range spec.Values {
		if have := int64(binary.LittleEndian.Uint64(data[8*i:])); have != want {
			return fmt.Errorf("tensor %s has %d at index %d, but config.json calls for %d: %s", tensor.Name, have, i, want, mismatchRemedy)
		}
	}
	return nil
}
