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
	size := roundUp(floatBytes*len(kept.values), tensor.Alignment)
	if spare := b.spare[size]; len(spare) > 0 {
		kept.kept, b.spare[size] = spare[len(spare)-1], spare[:len(spare)-1]
	} else {
		var err error
		kept.kept, err = newRegion(size)
		must(err)
		b.keptBytes += size
	}
	values := unsafe.Slice((*float32)(unsafe.Pointer(&kept.kept.bytes[0])), len(kept.values))
	b.copyRows(values, kept.cols, kept.values, kept.cols, kept.rows, kept.cols)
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
	for _, token := range tokens {
		if token < 0 || C.int(token) >= m.rows {
			panic("cpu: a token is outside the embedding table")
		}
	}
	b.Scope(func() {
		rows := allocate[int32](&b.stack, len(tokens))
		copy(rows, tokens)
		C.sluice_read_rows(b.machine(0), m, (*C.int32_t)(unsafe.SliceData(rows)), C.int(len(rows)), floats(out.values))
	})
	return out
}

func (b *backend) Upload(values []float32, rows int) tensor.Tensor {
	out := b.newActivation(rows, len(values)/rows)
	copy(out.values, values)
	return out
}
