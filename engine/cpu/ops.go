package cpu

// #include "api.h"
import "C"

import (
	"unsafe"

	"sluice/engine/tensor"
)

// activation is the backend's tensor.
type activation struct {
	rows, cols int
	values     []float32 // [rows, cols]
	kept       *region   // set when it outlives scopes
}

func (a *activation) Shape() (rows, cols int) { return a.rows, a.cols }

func (a *activation) row(index int) []float32 { return a.values[index*a.cols : (index+1)*a.cols] }

func (b *backend) newActivation(rows, cols int) *activation {
	return &activation{rows: rows, cols: cols, values: allocate[float32](&b.stack, rows*cols)}
}

func (b *backend) Scope(body func()) {
	top := b.stack.used
	body()
	b.stack.used = top
}

func (b *backend) Keep(x tensor.Tensor) tensor.Tensor {
	kept := *x.(*activation)
	size := roundUp(4*len(kept.values), tensor.Alignment)
	if spare := b.spare[size]; len(spare) > 0 {
		kept.kept, b.spare[size] = spare[len(spare)-1], spare[:len(spare)-1]
	} else {
		var err error
		kept.kept, err = newRegion(size)
		must(err)
	}
	values := unsafe.Slice((*float32)(unsafe.Pointer(&kept.kept.bytes[0])), len(kept.values))
	copy(values, kept.values)
	kept.values = values
	return &kept
}

func (b *backend) Free(kept tensor.Tensor) {
	a := kept.(*activation)
	b.spare[len(a.kept.bytes)] = append(b.spare[len(a.kept.bytes)], a.kept)
	*a = activation{}
}

func (b *backend) Settle(...tensor.Tensor) error { return nil }

func (b *backend) Read(x tensor.Tensor, values []float32) error {
	copy(values, x.(*activation).values)
	return nil
}

func (b *backend) Embed(table tensor.Weight, tokens []int32) tensor.Tensor {
	m := table.(*weight).matrices[0]
	out := b.newActivation(len(tokens), int(m.cols))
	for i, token := range tokens {
		if token < 0 || C.int(token) >= m.rows {
			panic("cpu: a token is outside the embedding table")
		}
		C.sluice_read_row(m, C.int(token), floats(out.row(i)))
	}
	return out
}

func (b *backend) AddBias(x tensor.Tensor, bias tensor.Weight) tensor.Tensor {
	in, vector := x.(*activation), bias.(*weight).vector
	out := b.newActivation(in.rows, in.cols)
	for r := range in.rows {
		from, to := in.row(r), out.row(r)
		for i := range to {
			to[i] = from[i] + vector[i]
		}
	}
	return out
}

func (b *backend) RMSNorm(x tensor.Tensor, gain tensor.Weight, epsilon float32) tensor.Tensor {
	in, vector := x.(*activation), gain.(*weight).vector
	out := b.newActivation(in.rows, in.cols)
	C.sluice_rms_norm(b.machine(0), floats(in.values), floats(vector), C.float(epsilon), floats(out.values),
		C.int(len(in.values)/len(vector)), C.int(len(vector)))
	return out
}

func (b *backend) Scale(x tensor.Tensor, factor float32) tensor.Tensor {
	return b.addScaled(nil, x.(*activation), factor)
}

func (b *backend) AddScaled(x, y tensor.Tensor, factor float32) tensor.Tensor {
	return b.addScaled(x.(*activation).values, y.(*activation), factor)
}

func (b *backend) addScaled(x []float32, y *activation, factor float32) *activation {
	out := b.newActivation(y.rows, y.cols)
	C.sluice_add_scaled(b.machine(0), floats(x), floats(y.values), C.float(factor), floats(out.values),
		C.size_t(len(out.values)))
	return out
}

func (b *backend) Gate(gate, up tensor.Tensor, _ tensor.Gating) tensor.Tensor {
	out := b.newActivation(gate.Shape())
	b.swiglu(gate.(*activation).values, up.(*activation).values, out.values)
	return out
}

func (b *backend) swiglu(gate, up, out []float32) {
	C.sluice_swiglu(b.machine(0), floats(gate), floats(up), floats(out), C.size_t(len(out)))
}

func (b *backend) LastRow(x tensor.Tensor) tensor.Tensor {
	in := x.(*activation)
	return &activation{rows: 1, cols: in.cols, values: in.row(in.rows - 1)}
}
