//go:build cgo

package metal

import (
	"cmp"
	"fmt"

	"sluice/engine/tensor"
)

// The two ways to run a long chunk's experts. Sorting the pairs by slot lets MLX tile them, and costs a copy of the input.
const sortedKernels, unsortedKernels = "sorted", "unsorted"

// Tune implements [tensor.Backend].
func (b *backend) Tune(t tensor.Tuning) error {
	switch err := t.Check(); {
	case err != nil:
		return err
	case t.Kernels != "" && t.Kernels != sortedKernels && t.Kernels != unsortedKernels:
		return fmt.Errorf("MLX has no %q kernels: choose %s or %s", t.Kernels, sortedKernels, unsortedKernels)
	}
	b.ReleaseScratch()
	b.unsorted, b.compiles = t.Kernels == unsortedKernels, b.opened.compiles && !t.Uncompiled
	b.chunkTokens = cmp.Or(t.PrefillChunk, b.opened.chunkTokens)
	return b.g.Err()
}

// Choices implements [tensor.Backend]. There is no MLP chunk, since the count of a chunk's pairs picks their kernel.
func (b *backend) Choices() tensor.Choices {
	standard := b.opened.chunkTokens
	choices := tensor.Choices{
		Kernels:      tensor.Offer(b.expertKernels(), sortedKernels, unsortedKernels),
		PrefillChunk: tensor.Offer(b.chunkTokens, standard/2, standard, 2*standard),
	}
	if b.opened.compiles {
		choices.Uncompiled = []bool{!b.compiles, b.compiles}
	}
	return choices
}

func (p profile) expertKernels() string {
	if p.unsorted {
		return unsortedKernels
	}
	return sortedKernels
}
