package mlx

// #include "calls.h"
import "C"

import "runtime/cgo"

// Function is element-wise operations that MLX fuses into one kernel, which it generates at first use.
type Function struct {
	g       *Graph
	body    func(inputs []Array) Array
	handle  cgo.Handle
	closure C.mlx_closure
}

// Compile returns the function that body describes. MLX calls body once for each kind of input, with placeholders, so
// it must not depend on their sizes, or use any other array that it does not make itself.
func (g *Graph) Compile(body func(inputs []Array) Array) *Function {
	f := &Function{g: g, body: body}
	f.handle = cgo.NewHandle(f)
	var closure C.mlx_closure
	g.check(C.sluice_mlx_compile(&closure, C.uintptr_t(f.handle)))
	f.closure = closure
	return f
}

//export sluiceTrace
func sluiceTrace(outputs *C.mlx_vector_array, inputs C.mlx_vector_array, handle C.uintptr_t) (status C.int) {
	f := cgo.Handle(handle).Value().(*Function)
	f.g.Scope(func() {
		result := f.body(f.g.elements(inputs, int(C.mlx_vector_array_size(inputs))))
		status = C.mlx_vector_array_set_value(outputs, result.c)
	})
	return status
}

// Apply returns the function of some arrays.
func (f *Function) Apply(inputs ...Array) Array {
	return f.g.call(inputs, 1, func(outputs *C.mlx_vector_array, list C.mlx_vector_array) C.int {
		return C.mlx_closure_apply(outputs, f.closure, list)
	})[0]
}

// Free releases the function.
func (f *Function) Free() {
	f.g.check(C.mlx_closure_free(f.closure))
	f.handle.Delete()
}

// call returns the results of something that takes a list of arrays and makes another.
func (g *Graph) call(inputs []Array, count int, apply func(outputs *C.mlx_vector_array, inputs C.mlx_vector_array) C.int) []Array {
	g.Operations++
	var outputs C.mlx_vector_array
	g.withList(inputs, func(list C.mlx_vector_array) { g.check(apply(&outputs, list)) })
	results := g.elements(outputs, count)
	g.check(C.mlx_vector_array_free(outputs))
	return results
}
