package cpu

// #include "api.h"
import "C"

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"

	"sluice/engine/tensor"
)

// tuned is the choices that change the speed, and no bit.
type tuned struct {
	kernels                                *C.sluice_kernels
	threadCount, chunkTokens, batchChoices int
}

func (b *backend) Tune(t tensor.Tuning) error {
	if err := t.Check(); err != nil {
		return err
	}
	next := tuned{
		kernels: b.opened.kernels, threadCount: cmp.Or(t.Threads, b.opened.threadCount),
		chunkTokens: cmp.Or(t.PrefillChunk, b.opened.chunkTokens), batchChoices: cmp.Or(t.MLPChunk, b.opened.batchChoices),
	}
	if t.Kernels != "" {
		index := slices.Index(kernelNames(), t.Kernels)
		if index < 0 {
			return fmt.Errorf("this processor has no %q kernels: choose from %v", t.Kernels, kernelNames())
		}
		next.kernels = usableKernels()[index]
	}
	if next.threadCount != b.threadCount {
		threads, err := startThreads(next.threadCount)
		if err != nil {
			return err
		}
		C.sluice_threads_stop(b.threads)
		b.threads = threads
	}
	b.ReleaseScratch()
	b.tuned = next
	return nil
}

// Choices has more threads than it was opened with only if there are cores for them, such as a Mac's efficiency cores.
func (b *backend) Choices() tensor.Choices {
	threads := b.opened.threadCount
	return tensor.Choices{
		Kernels:      tensor.Offer(kernelsName(b.kernels), kernelNames()...),
		MLPChunk:     tensor.Offer(b.batchChoices, batchChoices/4, batchChoices, 4*batchChoices),
		PrefillChunk: tensor.Offer(b.chunkTokens, chunkTokens/2, chunkTokens, 2*chunkTokens, 4*chunkTokens),
		Threads:      tensor.Offer(b.threadCount, (threads+1)/2, max(threads*3/4, 1), threads, min(2*threads, runtime.NumCPU())),
	}
}

func kernelNames() (names []string) {
	for _, kernels := range usableKernels() {
		names = append(names, kernelsName(kernels))
	}
	return names
}
