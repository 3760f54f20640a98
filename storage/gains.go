package storage

import (
	"context"
	"slices"
	"strings"
)

// unsettledGains lists the model types whose MLX converters disagree: some add 1 to the gains and some do not, and
// their folders are alike in every name and shape.
var unsettledGains = []string{"qwen4_exp"}

const (
	gainSamples = 15
	// gainDivide lies between the typical mean of a norm's offsets, about 0.2, and that of its gains, about 1.2.
	gainDivide = 0.6
)

// markOffsetGains marks the gains that the checkpoint stores less 1.
func (f *finder) markOffsetGains(ctx context.Context, blueprint *Blueprint, dense []weight) error {
	var gains []*weight
	for i, spec := range blueprint.Dense {
		if spec.Role == RoleOffsetGain {
			gains = append(gains, &dense[i])
		}
	}
	if len(gains) == 0 {
		return nil
	}
	less1 := !f.convertedByMLX(blueprint, dense)
	if !less1 && slices.Contains(unsettledGains, blueprint.ModelType) {
		typical, err := f.typicalMean(ctx, gains)
		if err != nil {
			return err
		}
		if less1 = typical < gainDivide; less1 {
			f.note("The norms' weights average %.2f, so they were taken as offsets from 1, as in the original release.", typical)
		}
	}
	for _, gain := range gains {
		gain.less1 = less1
	}
	return nil
}

// convertedByMLX goes by a convolution's shape, which mlx-lm changes along with the gains, or failing that by names.
func (f *finder) convertedByMLX(blueprint *Blueprint, dense []weight) bool {
	for i, spec := range blueprint.Dense {
		if spec.Role == RoleKernel && spec.Taps > 1 {
			return lastExtent(dense[i].parts[0].tensor) == 1
		}
	}
	for _, tensor := range f.tensors {
		if strings.HasPrefix(tensor.Name, "language_model.") || strings.Contains(tensor.Name, ".switch_mlp.") {
			return true
		}
	}
	return f.sawMLX
}

// typicalMean returns the median of the means of a few norms from all through the model.
func (f *finder) typicalMean(ctx context.Context, gains []*weight) (float64, error) {
	means := make([]float64, min(gainSamples, len(gains)))
	for i := range means {
		values, err := f.read(ctx, *gains[i*len(gains)/len(means)])
		if err != nil {
			return 0, err
		}
		for _, value := range values {
			means[i] += float64(value) / float64(len(values))
		}
	}
	slices.Sort(means)
	return means[len(means)/2], nil
}
