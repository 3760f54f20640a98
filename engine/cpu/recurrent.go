package cpu

// #include "api.h"
import "C"

import (
	"unsafe"

	"sluice/engine/tensor"
)

// summary is a state of fixed size, whatever it has seen. A snapshot is a copy of it.
type summary struct {
	size   int     // of its values
	memory *region // may be nil while it is empty
	length int
}

func (s *summary) Len() int { return s.length }

func (s *summary) Reserve(tokens int) (err error) {
	if max(tokens, s.length) == 0 {
		s.Free()
	} else if s.memory == nil {
		s.memory, err = newRegion(s.size)
	}
	return err
}

// advance returns the values, for a kernel that is about to take them through these many tokens.
func (s *summary) advance(tokens int) *C.float {
	must(s.Reserve(tokens))
	if s.length == 0 {
		clear(s.memory.bytes)
	}
	s.length += tokens
	return (*C.float)(unsafe.Pointer(&s.memory.bytes[0]))
}

func (s *summary) Snapshot() tensor.Snapshot {
	copied := &summary{size: s.size}
	copied.Restore(s)
	return copied
}

func (s *summary) Restore(to tensor.Snapshot) {
	from := to.(*summary)
	if s.length = from.length; s.length > 0 {
		must(s.Reserve(s.length))
		copy(s.memory.bytes, from.memory.bytes)
	}
}

func (s *summary) Trim(tokens int) bool {
	if tokens == 0 {
		s.length = 0
	}
	return tokens >= s.length
}

func (s *summary) Free() {
	if s.memory != nil {
		s.memory.free()
	}
	s.memory, s.length = nil, 0
}

type convolutionState struct {
	summary
	shape tensor.Convolution
}

func historyBytes(shape tensor.Convolution) int {
	rows := max(1, (shape.Taps-1)*shape.Dilation) // a region cannot be empty
	return rows * shape.Channels * floatBytes
}

func (b *backend) NewConvolution(shape tensor.Convolution) tensor.State {
	return &convolutionState{summary{size: historyBytes(shape)}, shape}
}

func (b *backend) Convolve(x tensor.Tensor, kernel tensor.Weight, state tensor.State) tensor.Tensor {
	in, s, out := x.(*activation), state.(*convolutionState), b.newActivation(x.Shape())
	job := C.sluice_convolution{
		channels: C.int(s.shape.Channels), taps: C.int(s.shape.Taps), dilation: C.int(s.shape.Dilation), tokens: C.int(in.rows),
		kernel: floats(vector(kernel)), x: floats(in.values), history: s.advance(in.rows), out: floats(out.values),
	}
	C.sluice_convolve(b.machine(C.sluice_convolve_scratch(job.taps)), job)
	return out
}

type deltaState struct {
	summary
	shape tensor.Delta
}

func (b *backend) NewDelta(shape tensor.Delta) tensor.State {
	return &deltaState{summary{size: int(C.sluice_delta_bytes(describeDelta(shape, 0)))}, shape}
}

func describeDelta(shape tensor.Delta, tokens int) C.sluice_delta {
	return C.sluice_delta{
		key_heads: C.int(shape.KeyHeads), value_heads: C.int(shape.ValueHeads),
		key_dim: C.int(shape.KeyDim), value_dim: C.int(shape.ValueDim), tokens: C.int(tokens),
	}
}

func (b *backend) Recur(step tensor.DeltaStep, state tensor.State) tensor.Tensor {
	qkv, s := step.QKV.(*activation), state.(*deltaState)
	out, job := b.newActivation(qkv.rows, s.shape.ValueHeads*s.shape.ValueDim), describeDelta(s.shape, qkv.rows)
	job.qkv, job.out, job.state = floats(qkv.values), floats(out.values), s.advance(qkv.rows)
	job.strength, job.time = floats(step.Strength.(*activation).values), floats(step.Time.(*activation).values)
	job.log_rate, job.time_bias = floats(vector(step.LogRate)), floats(vector(step.TimeBias))
	b.Scope(func() {
		job.prepared = floats(allocate[float32](&b.stack, int(C.sluice_delta_floats(job))))
		C.sluice_recur(b.machine(0), job)
	})
	return out
}
