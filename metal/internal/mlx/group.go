package mlx

// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"fmt"
	"unsafe"
)

// Group is the processes that MLX distributed has connected. A process joins at most once, and never leaves.
type Group struct {
	c C.mlx_distributed_group
	g *Graph
}

// Join waits for the processes that MLX's environment variables name. The group works on the CPU stream of the calling
// thread, to which its goroutine must stay locked.
func Join(backend string) (*Group, error) {
	if _, _, err := Probe(); err != nil {
		return nil, err
	}
	name := C.CString(backend)
	defer C.free(unsafe.Pointer(name))
	if !C.mlx_distributed_is_available(name) {
		return nil, fmt.Errorf("MLX has no %s backend on this machine", backend)
	}
	var group C.mlx_distributed_group
	if C.mlx_distributed_init(&group, true, name) != 0 {
		return nil, lastError()
	}
	g, err := NewGraph(CPU)
	return &Group{group, g}, err
}

// Send returns once the data is on its way to a neighbour.
func (p *Group) Send(data []byte, to int) error {
	g := p.g
	g.Scope(func() {
		a := Copy(g, data, Uint8, len(data))
		g.Pace(g.result(C.mlx_distributed_send(g.out, a.c, C.int(to), p.c, g.stream)))
	})
	return g.Err()
}

// Receive waits for what a neighbour sends.
func (p *Group) Receive(into []byte, from int) error {
	g := p.g
	g.Scope(func() {
		sizes, axes := ints([]int{len(into)})
		a := g.result(C.mlx_distributed_recv(g.out, sizes, axes, C.mlx_dtype(Uint8), C.int(from), p.c, g.stream))
		copy(into, g.Finished(a, len(into)))
	})
	return g.Err()
}
