package mlx

// #include "calls.h"
import "C"

import "unsafe"

// Array is a reference to an MLX array. The zero value refers to none.
type Array struct{ c C.mlx_array }

// Valid reports whether a refers to an array.
func (a Array) Valid() bool { return a.c.ctx != nil }

// Graph makes and evaluates arrays on one stream.
type Graph struct {
	Operations int64 // asked of MLX so far, including views
	Waits      int64 // for a result, or for all work to end

	stream C.mlx_stream
	device Device
	pipe   pipe
	out    *C.mlx_array // where C leaves each result; empty between calls
	scoped []Array      // what the open scopes own, innermost last
	depth  int          // open scopes
	held   int          // references from Hold that are not yet dropped
	busy   bool         // work has been submitted since Synchronize
	err    error
}

// NewGraph returns a graph on the device that [Probe] found.
func NewGraph(device Device) (*Graph, error) {
	g := &Graph{device: device, out: new(C.mlx_array)}
	if device == CPU {
		g.stream = C.mlx_default_cpu_stream_new()
	} else {
		g.stream = C.mlx_default_gpu_stream_new()
	}
	if g.stream.ctx == nil {
		return nil, lastError()
	}
	return g, nil
}

// Close ends the graph, whose work must have finished.
func (g *Graph) Close() {
	g.pipe.close(g)
	g.check(C.mlx_stream_free(g.stream))
	g.stream = C.mlx_stream{}
}

// Fail records err, unless there is an earlier failure.
func (g *Graph) Fail(err error) {
	if g.err == nil {
		g.err = err
	}
}

// Err returns the first failure since it was last called.
func (g *Graph) Err() error {
	err := g.err
	g.err = nil
	return err
}

func (g *Graph) check(status C.int) bool {
	if status != 0 {
		g.Fail(lastError())
	}
	return status == 0
}

// take empties g.out, which a call with this status has just filled.
func (g *Graph) take(status C.int) Array {
	g.check(status)
	a := Array{*g.out}
	*g.out = C.mlx_array{}
	return a
}

// result counts an operation, and gives what it left in g.out to the innermost scope.
func (g *Graph) result(status C.int) Array {
	g.Operations++
	return g.own(status)
}

func (g *Graph) own(status C.int) Array {
	if g.depth == 0 {
		panic("mlx: an operation outside any scope")
	}
	a := g.take(status)
	g.scoped = append(g.scoped, a)
	return a
}

// Scope runs body and drops the arrays that it made.
func (g *Graph) Scope(body func()) {
	first := len(g.scoped)
	g.depth++
	defer func() {
		for _, a := range g.scoped[first:] {
			g.check(C.mlx_array_free(a.c))
		}
		g.scoped = g.scoped[:first]
		g.depth--
	}()
	body()
}

// Hold returns a new reference to a that no scope owns.
func (g *Graph) Hold(a Array) Array {
	held := g.take(C.mlx_array_set(g.out, a.c))
	if held.Valid() {
		g.held++
	}
	return held
}

// Depth returns the number of open scopes.
func (g *Graph) Depth() int { return g.depth }

// Share returns a new reference to a, which the innermost scope owns.
func (g *Graph) Share(a Array) Array { return g.own(C.mlx_array_set(g.out, a.c)) }

// Adopt hands a reference from Hold to the innermost scope.
func (g *Graph) Adopt(held Array) Array {
	defer g.Drop(&held)
	return g.Share(held)
}

// Drop gives up a reference from Hold, if *a is one, and clears *a.
func (g *Graph) Drop(a *Array) {
	if a.Valid() {
		g.check(C.mlx_array_free(a.c))
		g.held--
		*a = Array{}
	}
}

// Set makes *held the only reference to what body returns, and drops the one that it was. If body fails, *held stays.
// A slice update that replaces its own input in this way can work in place.
func (g *Graph) Set(held *Array, body func() Array) {
	g.Scope(func() {
		if a := body(); a.Valid() {
			a = g.Hold(a)
			g.Drop(held)
			*held = a
		}
	})
}

// Live returns the number of references that scopes and holders own.
func (g *Graph) Live() int { return len(g.scoped) + g.held }

// Submit starts computing the arrays. It allocates their buffers and those of all their intermediates before it returns.
func (g *Graph) Submit(arrays ...Array) {
	if len(arrays) == 0 {
		return
	}
	g.busy = true
	g.withList(arrays, func(list C.mlx_vector_array) { g.check(C.mlx_async_eval(list)) })
}

// withList lends the arrays, of which there is at least one, as a list. It does not call use if any has failed.
func (g *Graph) withList(arrays []Array, use func(C.mlx_vector_array)) {
	list := C.mlx_vector_array_new_data(&arrays[0].c, C.size_t(len(arrays)))
	if list.ctx == nil {
		g.Fail(lastError())
		return
	}
	use(list)
	g.check(C.mlx_vector_array_free(list))
}

// elements gives the first arrays of a list to the innermost scope.
func (g *Graph) elements(list C.mlx_vector_array, count int) []Array {
	arrays := make([]Array, count)
	for i := range arrays {
		arrays[i] = g.own(C.mlx_vector_array_get(g.out, list, C.size_t(i)))
	}
	return arrays
}

// Pace holds the host back until a submitted array is computed. The device has later work, so this counts as no wait.
func (g *Graph) Pace(a Array) { g.check(C.mlx_array_eval(a.c)) }

// Synchronize returns once all submitted work has finished and let go of its inputs.
func (g *Graph) Synchronize() {
	if g.busy {
		g.Waits++
		g.busy = false
		g.check(C.mlx_synchronize(g.stream))
	}
}

// Bytes waits for a row-contiguous array of this many bytes and returns its memory, which lives as long as the array,
// or nil on failure. On CUDA this moves the buffer to managed memory for good.
func (g *Graph) Bytes(a Array, size int) []byte {
	g.Waits++
	g.busy = true
	return g.Finished(a, size)
}

// Finished is Bytes for an array whose submission has been waited for.
func (g *Graph) Finished(a Array, size int) []byte {
	if !g.check(C.mlx_array_eval(a.c)) {
		return nil
	}
	data := C.mlx_array_data_uint8(a.c)
	if data == nil {
		g.Fail(lastError())
		return nil
	}
	return unsafe.Slice((*byte)(data), size)
}
