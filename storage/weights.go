package storage

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sluice/storage/internal/checkpoint"
)

// weight is a matrix as the checkpoint stores it. A stack of matrices counts as one with all their rows.
type weight struct {
	Matrix
	parts []region // as in PartSizes
}

// region is a byte range of a tensor.
type region struct {
	tensor         *checkpoint.Tensor
	offset, length int64 // offset is from the start of the tensor's file
}

// rows returns count rows from first on.
func (w weight) rows(first, count int) weight {
	slice := weight{Matrix: Matrix{Rows: count, Cols: w.Cols, Format: w.Format}}
	for _, part := range w.parts {
		stride := part.length / int64(w.Rows)
		slice.parts = append(slice.parts, region{part.tensor, part.offset + int64(first)*stride, int64(count) * stride})
	}
	return slice
}

// expertWeights is an expert's gate, up and down.
type expertWeights [3]weight

var floatTypes = map[string]DType{"BF16": BF16, "F16": F16, "F32": F32}

// missingTensor is the name of a tensor that the config calls for and the checkpoint lacks.
type missingTensor string

func (m missingTensor) Error() string { return "the checkpoint lacks the tensor " + string(m) }

// finder looks weights up in a checkpoint, and keeps track of the tensors that nothing has asked for.
type finder struct {
	tensors      map[string]*checkpoint.Tensor
	quantization checkpoint.Quantization
	used         map[string]bool
}

// modelWeights holds the weights of a blueprint, in its order.
type modelWeights struct {
	dense   []weight
	experts [][]expertWeights
}

// findAll finds every weight of a blueprint and checks its type and shape.
func (f *finder) findAll(blueprint *Blueprint) (*modelWeights, error) {
	var found modelWeights
	var missing []string
	fatal := func(err error) bool {
		if name, ok := errors.AsType[missingTensor](err); ok {
			missing = append(missing, string(name))
			return false
		}
		return err != nil
	}
	for _, spec := range blueprint.Dense {
		dense, err := f.dense(spec)
		if fatal(err) {
			return nil, err
		}
		found.dense = append(found.dense, dense)
	}
	for _, spec := range blueprint.Experts {
		experts, err := f.experts(spec)
		if fatal(err) {
			return nil, err
		}
		found.experts = append(found.experts, experts)
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("the weights lack %s, which config.json calls for: %s", someOf(missing), mismatchRemedy)
	}
	return &found, nil
}

const mismatchRemedy = "check that the config and the weights come from the same release, or download them again"

// someOf lists the first few names and counts the rest.
func someOf(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

func (f *finder) has(name string) bool { return f.tensors[name] != nil }

func (f *finder) dense(spec DenseSpec) (weight, error) {
	name := spec.Name
	if i := slices.IndexFunc(spec.Aliases, f.has); i >= 0 && !f.has(name) {
		name = spec.Aliases[i]
	}
	if spec.Role == RoleVector {
		return f.plain(name, spec.Cols)
	}
	return f.matrix(name, spec.Rows, spec.Cols)
}

// experts finds a layer's experts in whichever of the known layouts the checkpoint has.
func (f *finder) experts(spec ExpertSpec) ([]expertWeights, error) {
	if spec.Count < 1 {
		return nil, fmt.Errorf("config.json gives layer %d no experts: %s", spec.Layer, mismatchRemedy)
	}
	module := spec.Module + "."
	switch {
	case f.has(module+"input_linear.weight") || f.has(module+"output_linear.weight"):
		return f.fusedExperts(spec, module+"input_linear.weight", module+"output_linear.weight")
	case f.has(module+"experts.gate_up_proj") || f.has(module+"experts.down_proj"):
		return f.fusedExperts(spec, module+"experts.gate_up_proj", module+"experts.down_proj")
	case f.has(module+"switch_mlp.gate_proj.weight") || f.has(module+"switch_mlp.down_proj.weight"):
		stacks, err := f.projections(spec, module+"switch_mlp.", spec.Count)
		if err != nil {
			return nil, err
		}
		experts := make([]expertWeights, spec.Count)
		for e := range experts {
			for i, stack := range stacks {
				rows := stack.Rows / spec.Count
				experts[e][i] = stack.rows(e*rows, rows)
			}
		}
		return experts, nil
	}
	var experts []expertWeights
	for e := range spec.Count {
		expert, err := f.projections(spec, fmt.Sprintf("%sexperts.%d.", module, e))
		if err != nil {
			return nil, err
		}
		experts = append(experts, expert)
	}
	return experts, nil
}

// projections finds the gate, up and down under a prefix: one expert's, or with a count a stack of them.
func (f *finder) projections(spec ExpertSpec, prefix string, count ...int) (found expertWeights, err error) {
	inward, outward := []int{spec.Width, spec.Hidden}, []int{spec.Hidden, spec.Width}
	shapes := [3][]int{inward, inward, outward}
	for i, name := range []string{"gate_proj", "up_proj", "down_proj"} {
		if found[i], err = f.matrix(prefix+name+".weight", slices.Concat(count, shapes[i])...); err != nil {
			break
		}
	}
	return found, err
}

// fusedExperts splits [experts, gate rows then up rows, hidden] and [experts, hidden, width].
func (f *finder) fusedExperts(spec ExpertSpec, gateUpName, downName string) ([]expertWeights, error) {
	gateUp, err := f.matrix(gateUpName, spec.Count, 2*spec.Width, spec.Hidden)
	if err != nil {
		return nil, err
	}
	down, err := f.matrix(downName, spec.Count, spec.Hidden, spec.Width)
	if err != nil {
		return nil, err
	}
	experts := make([]expertWeights, spec.Count)
	for e := range experts {
		experts[e] = expertWeights{
			gateUp.rows(2*e*spec.Width, spec.Width),
			gateUp.rows((2*e+1)*spec.Width, spec.Width),
			down.rows(e*spec.Hidden, spec.Hidden),
		}
	}
	return experts, nil
}

// matrix finds a plain or an MLX affine tensor. shape counts weights, not packed words.
func (f *finder) matrix(name string, shape ...int) (weight, error) {
	module := strings.TrimSuffix(name, ".weight")
	codes := f.tensors[name]
	if codes == nil || codes.DType != "U32" {
		return f.plain(name, shape...)
	}
	layout, ok := f.quantization.Of(module)
	if !ok {
		return weight{}, fmt.Errorf("tensor %s is quantized, but config.json does not say how: %s", name, mismatchRemedy)
	}
	leading, cols := shape[:len(shape)-1], shape[len(shape)-1]
	packed := slices.Concat(leading, []int{cols * layout.Bits / 32})
	groups := slices.Concat(leading, []int{cols / layout.Group})
	if cols%layout.Group != 0 || !hasShape(codes, packed) {
		return weight{}, fmt.Errorf("tensor %s has shape %v, but config.json calls for %v "+
			"(%v at %d bits in groups of %d): %s", name, codes.Shape, packed, shape, layout.Bits, layout.Group, mismatchRemedy)
	}
	scales, err := f.plain(module+".scales", groups...)
	if err != nil {
		return weight{}, err
	}
	biases, err := f.plain(module+".biases", groups...)
	if err != nil {
		return weight{}, err
	}
	if scales.DType != biases.DType {
		return weight{}, fmt.Errorf("%s has %s scales but %s biases: convert the model again",
			module, scales.DType, biases.DType)
	}
	f.used[name] = true
	return weight{
		Matrix: Matrix{Rows: scales.Rows, Cols: cols, Format: Format{DType: scales.DType, Bits: layout.Bits, Group: layout.Group}},
		parts:  []region{{codes, codes.Offset, codes.Size}, scales.parts[0], biases.parts[0]},
	}, nil
}

// plain finds a floating-point tensor.
func (f *finder) plain(name string, shape ...int) (weight, error) {
	tensor := f.tensors[name]
	if tensor == nil {
		return weight{}, missingTensor(name)
	}
	dtype, ok := floatTypes[tensor.DType]
	if !ok {
		return weight{}, fmt.Errorf("tensor %s has the type %s, which is not supported: "+
			"import the bf16, f16 or f32 release, or an MLX affine one", name, tensor.DType)
	}
	if !hasShape(tensor, shape) || tensor.Size == 0 {
		return weight{}, fmt.Errorf("tensor %s has shape %v, but config.json calls for %v: %s",
			name, tensor.Shape, shape, mismatchRemedy)
	}
	f.used[name] = true
	cols := shape[len(shape)-1]
	return weight{
		Matrix: Matrix{Rows: int(tensor.Size) / dtype.Size() / cols, Cols: cols, Format: Format{DType: dtype}},
		parts:  []region{{tensor, tensor.Offset, tensor.Size}},
	}, nil
}

func hasShape(tensor *checkpoint.Tensor, shape []int) bool {
	return slices.EqualFunc(tensor.Shape, shape, func(have int64, want int) bool { return have == int64(want) })
}

// unused lists the tensors that nothing asked for, apart from those that only repeat what the model has: a tied
// model's output layer, and rotary frequencies.
func (f *finder) unused() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f.tensors)), func(name string) bool {
		return f.used[name] || strings.HasPrefix(name, "lm_head.") || strings.HasSuffix(name, ".inv_freq")
	})
}
