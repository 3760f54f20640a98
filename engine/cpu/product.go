package cpu

// #include "api.h"
import "C"

import (
	"unsafe"

	"sluice/engine/tensor"
)

// operands are activation rows in the form that one kind of matrix multiplies.
type operands struct {
	bytes  []C.uint8_t
	stride int
}

func sameOperands(a, b C.sluice_matrix) bool {
	return a.bits == b.bits && a.group == b.group && a.mode == b.mode
}

func newOperands(memory *arena, w C.sluice_matrix, rows int) operands {
	stride := int(C.sluice_operand_bytes(w))
	return operands{bytes: allocate[C.uint8_t](memory, rows*stride), stride: stride}
}

func (o operands) row(index int) *C.uint8_t { return &o.bytes[index*o.stride] }

// prepare writes the rows of x into o, from its row first on.
func (b *backend) prepare(o operands, first int, w C.sluice_matrix, x []float32) {
	C.sluice_prepare(b.machine(0), w, floats(x), C.int(len(x))/w.cols, o.row(first))
}

// product describes w times some tokens; rows says where each token's input is and where its output goes.
func (b *backend) product(w C.sluice_matrix, tokens int, rows func(token int) (*C.uint8_t, []float32)) C.sluice_product {
	// Addresses are stored as integers: the garbage collector must not read what this memory held before.
	addresses := allocate[uintptr](&b.stack, 2*tokens)
	for token := range tokens {
		in, out := rows(token)
		addresses[token], addresses[tokens+token] = uintptr(unsafe.Pointer(in)), uintptr(unsafe.Pointer(&out[0]))
	}
	return C.sluice_product{
		w: w, tokens: C.int(tokens),
		in:  (**C.uint8_t)(unsafe.Pointer(&addresses[0])),
		out: (**C.float)(unsafe.Pointer(&addresses[tokens])),
	}
}

// newProducts returns room for this many, off Go's heap, where cgo would check each of their pointers on every call.
func (b *backend) newProducts(count int) []C.sluice_product {
	memory := allocate[byte](&b.stack, count*C.sizeof_sluice_product)
	clear(memory) // the garbage collector reads a pointer that is overwritten
	return unsafe.Slice((*C.sluice_product)(unsafe.Pointer(&memory[0])), count)[:0]
}

// multiply runs products whose matrices have equally many columns, as one job for the threads.
func (b *backend) multiply(products []C.sluice_product) {
	C.sluice_multiply(b.machine(C.sluice_multiply_scratch(products[0].w.cols)), &products[0], C.int(len(products)))
}

func (b *backend) Project(x tensor.Tensor, w tensor.Weight) []tensor.Tensor {
	in, matrices := x.(*activation), w.(*weight).matrices
	if C.int(in.cols) != matrices[0].cols {
		panic("cpu: an activation's width is not its matrix's")
	}
	outs := make([]tensor.Tensor, len(matrices))
	for i, m := range matrices {
		outs[i] = b.newActivation(in.rows, int(m.rows))
	}
	b.Scope(func() {
		products := b.newProducts(len(matrices))
		var prepared operands
		for i, m := range matrices {
			if i == 0 || !sameOperands(m, matrices[i-1]) {
				prepared = newOperands(&b.stack, m, in.rows)
				b.prepare(prepared, 0, m, in.values)
			}
			out := outs[i].(*activation)
			products = append(products, b.product(m, in.rows, func(token int) (*C.uint8_t, []float32) {
				return prepared.row(token), out.row(token)
			}))
		}
		b.multiply(products)
	})
	return outs
}

func (b *backend) ProjectHeads(x tensor.Tensor, w tensor.Weight, heads int) tensor.Tensor {
	in, m := x.(*activation), w.(*weight).matrices[0]
	if in.cols != heads*int(m.cols) {
		panic("cpu: a head's width is not its matrix's")
	}
	out, each := b.newActivation(in.rows, int(m.rows)), int(m.rows)/heads
	b.Scope(func() {
		prepared := newOperands(&b.stack, m, in.rows*heads)
		b.prepare(prepared, 0, m, in.values)
		products := b.newProducts(heads)
		for head := range heads {
			own := C.sluice_rows(m, C.int(head*each), C.int(each))
			products = append(products, b.product(own, in.rows, func(token int) (*C.uint8_t, []float32) {
				return prepared.row(token*heads + head), out.row(token)[head*each:]
			}))
		}
		b.multiply(products)
	})
	return out
}
