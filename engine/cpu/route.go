package cpu

// #include "api.h"
import "C"

import (
	"unsafe"

	"sluice/engine/tensor"
)

// routing holds each row's choices, best first.
type routing struct {
	topK    int
	experts []int32   // [rows, topK]
	weights []float32 // [rows, topK]
}

func (b *backend) Route(logits tensor.Tensor, router tensor.Router) tensor.Routing {
	in, k := logits.(*activation), router.TopK
	r := &routing{topK: k, experts: allocate[int32](&b.stack, in.rows*k), weights: allocate[float32](&b.stack, in.rows*k)}
	job := C.sluice_routing{
		rows: C.int(in.rows), experts: C.int(in.cols), top_k: C.int(k),
		sigmoid: C.bool(router.Sigmoid), renormalize: C.bool(router.Renormalize),
		logits: floats(in.values), bias: floats(vector(router.Bias)), scales: floats(vector(router.Scales)),
		chosen: (*C.int32_t)(unsafe.SliceData(r.experts)), weights: floats(r.weights),
	}
	C.sluice_route(b.machine(C.sluice_route_scratch(job.experts)), job)
	return r
}

func (b *backend) Note(chosen tensor.Routing) {
	b.noted = append(b.noted, chosen.(*routing).experts...)
}

func (b *backend) Noted() ([]int32, error) {
	experts := b.noted
	b.noted = b.noted[:0]
	return experts, nil
}
