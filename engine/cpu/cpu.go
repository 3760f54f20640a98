// Package cpu is the backend that needs no GPU: C kernels on a thread pool, reading packs in their stored layout.
//
// Activations are float32. For a quantized product they are rounded to int8, in the weights' groups, and the dot
// products are exact integers; only mxfp8 multiplies floats. Keys and values are float16 when the model is quantized,
// else float32. Recurrent states are float32.
//
// The kernel sets (AVX-512 with and without VNNI, AVX2, NEON, plain) give the same bits as each other, at any batch size
// and thread count; kernels.h says how. The fastest that the processor can run is chosen when the backend opens.
//
// Nothing that C points at lives on Go's heap. Large memory is mapped directly, so that freeing it returns it to the
// system at once, and a scope's tensors are a stack that the scope's end pops.
package cpu

/*
#cgo CFLAGS: -std=c11 -O3 -Wall
#cgo LDFLAGS: -lm -pthread
#include "api.h"
*/
import "C"

import (
	"fmt"

	"sluice/engine/tensor"
)

// chunkTokens is enough rows to repay unpacking each expert once, in scratch memory that a small budget can spare.
const chunkTokens = 256

type backend struct {
	tuned
	opened  tuned // before any tuning
	threads *C.sluice_threads
	halfKV  bool

	stack     arena             // scoped tensors, and the kernels' scratch above them
	workspace arena             // the current mixture
	spare     map[int][]*region // freed kept tensors by size, so that decoding maps no memory
	keptBytes int               // mapped for kept tensors, those included
	peakBytes int               // of all of these, up to when they were last released
	noted     []int32
}

// Opener returns a way to open the backend with this many threads, the caller's included.
func Opener(threads int) tensor.Opener {
	return func(format tensor.Format) (tensor.Backend, error) {
		return open(usableKernels()[0], threads, format)
	}
}

// Kernels names the kernel set that this processor runs.
func Kernels() string { return kernelsName(usableKernels()[0]) }

// usableKernels lists the kernel sets that this processor can run, fastest first and the plain one last.
func usableKernels() []*C.sluice_kernels {
	var usable []*C.sluice_kernels
	for {
		kernels := C.sluice_kernels_at(C.int(len(usable)))
		if kernels == nil {
			return usable
		}
		usable = append(usable, kernels)
	}
}

func kernelsName(kernels *C.sluice_kernels) string { return C.GoString(C.sluice_kernels_name(kernels)) }

func open(kernels *C.sluice_kernels, threads int, format tensor.Format) (tensor.Backend, error) {
	started, err := startThreads(threads)
	if err != nil {
		return nil, err
	}
	standard := tuned{kernels: kernels, threadCount: threads, chunkTokens: chunkTokens, batchChoices: batchChoices}
	return &backend{tuned: standard, opened: standard, threads: started, halfKV: format.Quantized(), spare: map[int][]*region{}}, nil
}

func startThreads(count int) (*C.sluice_threads, error) {
	threads := C.sluice_threads_start(C.int(count))
	if threads == nil {
		return nil, fmt.Errorf("the system refused %d threads: ask for fewer with --threads", count)
	}
	return threads, nil
}

func (b *backend) Name() string      { return "cpu" }
func (b *backend) ChunkTokens() int  { return b.chunkTokens }
func (b *backend) ResumeTokens() int { return 1 }

func (b *backend) Counts() tensor.Counts { return tensor.Counts{} }

// Numerics leaves out all that can be tuned, which changes no bit.
func (b *backend) Numerics() string {
	if b.halfKV {
		return "cpu, float16 keys and values"
	}
	return "cpu, float32 keys and values"
}

// WatchActivations looks only when scratch is released, since nothing else shrinks it.
func (b *backend) WatchActivations() (stop func() (int64, error)) {
	b.ReleaseScratch()
	b.peakBytes = 0
	return func() (int64, error) {
		b.notePeak()
		return int64(b.peakBytes), nil
	}
}

func (b *backend) notePeak() {
	b.peakBytes = max(b.peakBytes, b.stack.size()+b.workspace.size()+b.keptBytes)
}

func (b *backend) ReleaseScratch() {
	b.notePeak()
	b.stack.release()
	b.workspace.release()
	for _, regions := range b.spare {
		for _, r := range regions {
			b.keptBytes -= len(r.bytes)
			r.free()
		}
	}
	clear(b.spare)
}

func (b *backend) Close() {
	b.ReleaseScratch()
	C.sluice_threads_stop(b.threads)
}

// machine returns the kernels and threads, with scratch for each thread that is valid until the stack next grows.
func (b *backend) machine(scratchBytes C.size_t) C.sluice_machine {
	m := C.sluice_machine{kernels: b.kernels, threads: b.threads, thread_count: C.int(b.threadCount), scratch_stride: scratchBytes}
	if scratchBytes > 0 {
		top := b.stack.used
		m.scratch = &allocate[C.uint8_t](&b.stack, b.threadCount*int(scratchBytes))[0]
		b.stack.used = top
	}
	return m
}
