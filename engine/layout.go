package engine

import (
	"fmt"

	"sluice/engine/internal/arch"
	"sluice/engine/internal/layers"
	"sluice/engine/tensor"
	"sluice/storage"
)

// Architectures lists the model types that the engine runs.
func Architectures() []string { return arch.Supported() }

// Describe lists the weights that a config.json calls for, or says why the engine cannot run it.
func Describe(config []byte) (*storage.Blueprint, error) {
	modelType, decoder, err := arch.Build(config)
	if err != nil {
		return nil, err
	}
	blueprint := decoder.Blueprint()
	blueprint.ModelType = modelType
	return blueprint, nil
}

// layout is a pack and the decoder of its config, known to agree on every shape. The kernels trust those shapes.
type layout struct {
	pack    *storage.Pack
	decoder *layers.Decoder
	dense   map[string]tensor.Matrix
	experts map[int]tensor.Expert // by block

	expertLayers []storage.ExpertLayer // the pack's, each numbered by its block

	// Of a split, the decoder has only this machine's blocks. They are numbered from 0, and from firstLayer in the pack.
	partial            bool
	firstLayer, layers int // the latter of the whole model
}

func readLayout(pack *storage.Pack) (*layout, error) {
	config, err := pack.ReadFile("config.json")
	if err != nil {
		return nil, err
	}
	l := &layout{pack: pack, dense: map[string]tensor.Matrix{}, experts: map[int]tensor.Expert{}}
	if _, l.decoder, err = arch.Build(config); err != nil {
		return nil, err
	}
	l.expertLayers, l.layers = pack.Experts, len(l.decoder.Blocks)
	for _, record := range pack.Dense {
		l.dense[record.Name] = record.Matrix
	}
	blueprint := l.decoder.Blueprint()
	for _, spec := range blueprint.Dense {
		if stored := l.dense[spec.Name]; stored.Rows != spec.Rows || stored.Cols != spec.Cols {
			return nil, l.damaged("%s is [%d, %d], but its config calls for [%d, %d]",
				spec.Name, stored.Rows, stored.Cols, spec.Rows, spec.Cols)
		}
	}
	if len(pack.Experts) != len(blueprint.Experts) {
		return nil, l.damaged("it has %d layers of experts, but its config calls for %d", len(pack.Experts), len(blueprint.Experts))
	}
	for i, spec := range blueprint.Experts {
		stored := pack.Experts[i]
		got := [...]int{stored.Layer, len(stored.Checksums), stored.Gate.Rows, stored.Gate.Cols,
			stored.Up.Rows, stored.Up.Cols, stored.Down.Cols, stored.Down.Rows}
		if got != [...]int{spec.Layer, spec.Count, spec.Width, spec.Hidden, spec.Width, spec.Hidden, spec.Width, spec.Hidden} {
			return nil, l.damaged("layer %d does not have the %d experts of [%d, %d] that its config calls for",
				spec.Layer, spec.Count, spec.Width, spec.Hidden)
		}
		if spec.Biased != (stored.Bias != "") {
			return nil, l.damaged("layer %d's experts and its config disagree about biases", spec.Layer)
		}
		l.experts[spec.Layer] = stored.Expert
	}
	for _, spec := range blueprint.Tables {
		if rows, cols := pack.TableShape(spec.Name); rows != spec.Rows || cols != spec.Cols {
			return nil, l.damaged("%s is [%d, %d], but its config calls for [%d, %d]", spec.Name, rows, cols, spec.Rows, spec.Cols)
		}
	}
	return l, nil
}

// keepOnly leaves a range of the layers. The embedding and the head go with the first.
func (l *layout) keepOnly(first, end int) {
	whole := l.expertLayers
	l.partial, l.firstLayer, l.expertLayers, l.experts = true, first, nil, map[int]tensor.Expert{}
	for _, stored := range whole {
		if first <= stored.Layer && stored.Layer < end {
			stored.Layer -= first
			l.expertLayers, l.experts[stored.Layer] = append(l.expertLayers, stored), stored.Expert
		}
	}
	if l.decoder.Blocks = l.decoder.Blocks[first:end]; first > 0 {
		l.decoder.Input, l.decoder.Output = layers.Weights{}, layers.Weights{}
	}
}

func (l *layout) damaged(format string, args ...any) error {
	return fmt.Errorf("model %s is %w: %s; remove it and import it again",
		l.pack.Name, storage.ErrCorrupt, fmt.Sprintf(format, args...))
}

func (l *layout) weightBytes(costs tensor.Costs, weights *layers.Weights) int64 {
	var total int64
	for _, spec := range weights.Specs() {
		total += costs.WeightBytes(l.dense[spec.Name])
	}
	return total
}

// choices returns how many experts one token runs, over all the layers.
func (l *layout) choices() int {
	total := 0
	for index := range l.experts {
		total += l.topK(index)
	}
	return total
}
