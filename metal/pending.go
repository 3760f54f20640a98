//go:build cgo

package metal

import "sluice/engine/tensor"

// pending stands for the operations that no architecture uses yet.
type pending struct{ unwritten }

type unwritten interface {
	tensor.Maths
	NewConvolution(tensor.Convolution) tensor.State
	NewDelta(tensor.Delta) tensor.State
	ConvolutionBytes(tensor.Convolution) int64
	DeltaBytes(tensor.Delta) int64
}
