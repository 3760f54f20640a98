package storage

import (
	"fmt"
	"slices"
)

// expertWeights is what an expert's record holds, as in [Expert.Matrices].
type expertWeights []weight

// experts finds a layer's experts in whichever of the known layouts the checkpoint has.
func (f *finder) experts(spec ExpertSpec) ([]expertWeights, error) {
	if spec.Count < 1 {
		return nil, fmt.Errorf("config.json gives layer %d no experts: %s", spec.Layer, mismatchRemedy)
	}
	module := spec.Module + "."
	for _, prefix := range []string{module + "switch_mlp.", module + "experts.switch_glu.", module + "experts."} {
		if f.has(prefix+"gate_proj.weight") || f.has(prefix+"down_proj.weight") {
			return f.stackedExperts(spec, prefix)
		}
	}
	gateUp, down := module+"experts.gate_up_proj", module+"experts.down_proj"
	switch {
	case f.has(module+"input_linear.weight") || f.has(module+"output_linear.weight"):
		return f.fusedExperts(spec, module+"input_linear.weight", module+"output_linear.weight")
	case slices.ContainsFunc([]string{gateUp, down, gateUp + "_blocks", down + "_blocks"}, f.has):
		return f.fusedExperts(spec, gateUp, down)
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

// projections finds the gate, up and down under a prefix, and any biases: one expert's, or with a count a stack of them.
func (f *finder) projections(spec ExpertSpec, prefix string, count ...int) (expertWeights, error) {
	inward, outward := []int{spec.Width, spec.Hidden}, []int{spec.Hidden, spec.Width}
	shapes := [3][]int{inward, inward, outward}
	var matrices, biases expertWeights
	for i, name := range []string{"gate_proj", "up_proj", "down_proj"} {
		found, err := f.matrix(prefix+name+".weight", slices.Concat(count, shapes[i])...)
		if matrices = append(matrices, found); err == nil && spec.Biased {
			found, err = f.plain(prefix+name+".bias", slices.Concat(count, shapes[i][:1])...)
			biases = append(biases, found)
		}
		if err != nil {
			return nil, err
		}
	}
	return append(matrices, biases...), nil
}

func (f *finder) stackedExperts(spec ExpertSpec, prefix string) ([]expertWeights, error) {
	stacks, err := f.projections(spec, prefix, spec.Count)
	if err != nil {
		return nil, err
	}
	return unstack(stacks, spec.Count), nil
}

// unstack gives each expert its share of each stack.
func unstack(stacks []weight, count int) []expertWeights {
	experts := make([]expertWeights, count)
	for e := range experts {
		experts[e] = make(expertWeights, len(stacks))
		for i, stack := range stacks {
			experts[e][i] = stack.rows(e*(stack.Rows/count), stack.Rows/count)
		}
	}
	return experts
}

// fusedExperts splits a stack that has both gate and up, in halves or alternating, and a stack of down.
func (f *finder) fusedExperts(spec ExpertSpec, gateUpName, downName string) ([]expertWeights, error) {
	names, outputs, inputs := []string{gateUpName, downName}, []int{2 * spec.Width, spec.Hidden}, []int{spec.Hidden, spec.Width}
	inBlocks := f.has(gateUpName+"_blocks") || f.has(downName+"_blocks")
	transposed := spec.Interleaved && !inBlocks
	var stacks, biases []weight
	for i, name := range names {
		var found weight
		var err error
		switch {
		case inBlocks:
			found, err = f.mxfp4Blocks(name, spec.Count, outputs[i], inputs[i])
		case transposed:
			found, err = f.matrix(name, spec.Count, inputs[i], outputs[i])
		default:
			found, err = f.matrix(name, spec.Count, outputs[i], inputs[i])
		}
		if stacks = append(stacks, found); err == nil && spec.Biased {
			found, err = f.plain(name+"_bias", spec.Count, outputs[i])
			biases = append(biases, found)
		}
		if err != nil {
			return nil, err
		}
	}

	experts := unstack(append(stacks, biases...), spec.Count)
	for e, fused := range experts {
		switch gateUp, down := fused[0], fused[1]; {
		case transposed:
			experts[e] = expertWeights{gateUp.columnsAsRows(0, 2), gateUp.columnsAsRows(1, 2), down.columnsAsRows(0, 1)}
		case spec.Interleaved:
			experts[e] = expertWeights{gateUp.cut(Cut{HeadRows: 2, Count: 1}), gateUp.cut(Cut{HeadRows: 2, First: 1, Count: 1}), down}
		default:
			experts[e] = expertWeights{gateUp.rows(0, spec.Width), gateUp.rows(spec.Width, spec.Width), down}
		}
		switch {
		case spec.Biased && spec.Interleaved:
			experts[e] = append(experts[e], fused[2].columns(0, 2), fused[2].columns(1, 2), fused[3])
		case spec.Biased:
			halves := fused[2]
			halves.Rows, halves.Cols = 2, spec.Width
			experts[e] = append(experts[e], halves.rows(0, 1), halves.rows(1, 1), fused[3])
		}
	}
	return experts, nil
}

// mxfp4Blocks finds a stack in gpt-oss's form, whose bytes are those of MLX's mxfp4.
func (f *finder) mxfp4Blocks(name string, count, rows, cols int) (weight, error) {
	format := Format{DType: f.computesIn, Bits: 4, Group: 32, Mode: MXFP4}
	if cols%format.Group != 0 {
		return weight{}, fmt.Errorf("%s cannot have %d columns in mxfp4: %s", name, cols, mismatchRemedy)
	}
	codes, err := f.bytes(name+"_blocks", count, rows, cols/format.Group, format.Group/2)
	if err != nil {
		return weight{}, err
	}
	scales, err := f.bytes(name+"_scales", count, rows, cols/format.Group)
	return weight{Matrix: Matrix{count * rows, cols, format}, parts: []region{codes, scales}}, err
}
