package mlx

// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"slices"
	"unsafe"
)

// Source is a custom kernel in the language of the graph's GPU. MLX writes the signature: a pointer to each input and
// output, in row-major order, the sizes NAME_shape of any input that the body asks for, and the type T.
type Source struct {
	Name            string // the same only for the same text
	Inputs, Outputs []string
	Header, Body    string
}

// Kernel is a custom kernel. It is compiled, and any mistake in it reported, when its first result is computed.
type Kernel struct {
	g *Graph
	c C.sluice_mlx_kernel
}

// NewKernel returns a kernel. The graph must be on a GPU.
func (g *Graph) NewKernel(source Source) *Kernel {
	var texts []*C.char
	for _, text := range slices.Concat([]string{source.Name, source.Body, source.Header}, source.Inputs, source.Outputs) {
		texts = append(texts, C.CString(text))
	}
	var made C.sluice_mlx_kernel
	g.check(C.sluice_mlx_kernel_new(&made, g.device == Metal, texts[0], &texts[3],
		C.size_t(len(source.Inputs)), C.size_t(len(source.Outputs)), texts[1], texts[2]))
	for _, text := range texts {
		C.free(unsafe.Pointer(text))
	}
	return &Kernel{g: g, c: made}
}

// Output describes a result of a kernel, of up to four axes.
type Output struct {
	DType DType
	Shape []int
}

// Launch says how to run a kernel.
type Launch struct {
	Element     DType  // T
	Grid, Group [3]int // threads in all, which CUDA rounds up to whole groups, and in a group
	Outputs     []Output
}

// Apply returns the kernel's outputs.
func (k *Kernel) Apply(launch Launch, inputs ...Array) []Array {
	how := C.sluice_mlx_launch{element: C.mlx_dtype(launch.Element)}
	for axis := range launch.Grid {
		how.grid[axis], how.group[axis] = C.int(launch.Grid[axis]), C.int(launch.Group[axis])
	}
	outputs := make([]C.sluice_mlx_output, len(launch.Outputs))
	for i, output := range launch.Outputs {
		outputs[i].dtype, outputs[i].axes = C.mlx_dtype(output.DType), C.size_t(len(output.Shape))
		for axis, size := range output.Shape {
			outputs[i].shape[axis] = C.int(size)
		}
	}
	return k.g.call(inputs, len(outputs), func(results *C.mlx_vector_array, list C.mlx_vector_array) C.int {
		return C.sluice_mlx_kernel_apply(results, k.c, list, &outputs[0], C.size_t(len(outputs)), how, k.g.stream)
	})
}

// Free releases the kernel.
func (k *Kernel) Free() { C.sluice_mlx_kernel_free(k.c) }
