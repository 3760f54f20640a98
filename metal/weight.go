//go:build cgo

package metal

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

// part is the layout of a matrix's codes, scales, biases or plain values.
type part struct {
	cols     int // elements in a row
	element  mlx.DType
	from, to tensor.DType // in the pack and in the array; both empty for words of codes and one-byte scales
}

func (p profile) parts(m tensor.Matrix) []part {
	values := part{cols: m.Cols, element: p.element(), from: m.DType, to: p.dtype}
	if !m.Quantized() {
		return []part{values}
	}
	values.cols = m.Cols / m.Group
	codes := part{cols: m.Cols * m.Bits / 32, element: mlx.Uint32}
	if m.Mode != "" { // not affine
		return []part{codes, {cols: values.cols, element: mlx.Uint8}}
	}
	return []part{codes, values, values}
}

// width returns the bytes of an element that is stored as from or to.
func (p part) width(stored tensor.DType) int {
	switch p.element {
	case mlx.Uint8:
		return 1
	case mlx.Uint32:
		return 4
	default:
		return stored.Size()
	}
}

// bytes returns the size of some rows in the array, and packBytes in the pack.
func (p part) bytes(rows int) int     { return rows * p.cols * p.width(p.to) }
func (p part) packBytes(rows int) int { return rows * p.cols * p.width(p.from) }

// block is matrices of one format, stacked by rows so that one product serves them all. Each of its parts is one
// array: [rows, cols], or [slots, rows, cols] in a pool.
type block struct {
	mlx.Matrix
	rows   int
	layout []part
	memory [3][]byte // of each part; nil where arrays are filled by upload
}

// member is a matrix and its place in a block.
type member struct {
	tensor.Matrix
	block    *block
	firstRow int
}

func (m member) fused() bool { return m.Rows != m.block.rows }

// weight is a [tensor.Weight], or the same matrices of every slot of a pool.
type weight struct {
	b       *backend
	blocks  []*block
	members []member
	lead    []int     // the axes before rows: none, or the slots
	flat    mlx.Array // a vector's view without the row axis, made at first use
	exact   mlx.Array // a vector in float32, if the activation type would round it
}

// newWeight plans the blocks of matrices that take the same input. It allocates nothing.
func (b *backend) newWeight(matrices ...tensor.Matrix) *weight {
	w := &weight{b: b}
	for _, m := range matrices {
		coding := mlx.Coding{Bits: m.Bits, Group: m.Group, Mode: cmp.Or(string(m.Mode), "affine")}
		i := slices.IndexFunc(w.blocks, func(k *block) bool { return k.Coding == coding })
		if i < 0 {
			i = len(w.blocks)
			w.blocks = append(w.blocks, &block{Matrix: mlx.Matrix{Coding: coding}, layout: b.parts(m)})
		}
		w.members = append(w.members, member{Matrix: m, block: w.blocks[i], firstRow: w.blocks[i].rows})
		w.blocks[i].rows += m.Rows
	}
	return w
}

func (b *backend) Load(matrices []tensor.Matrix, fill func(index int, parts [][]byte) error) (tensor.Weight, error) {
	w := b.newWeight(matrices...)
	err := w.allocate()
	for i := 0; err == nil && i < len(matrices); i++ {
		t := b.beginTransfer(target{weight: w, member: i})
		if err = fill(i, t.parts); err != nil {
			t.abandon()
			break
		}
		if len(matrices) == 1 && b.rounds(matrices[0]) {
			w.keepExact(t.parts[0])
		}
		t.finish()
		b.ReleaseScratch()
		err = b.g.Err()
	}
	if err != nil {
		w.Free()
		return nil, err
	}
	return w, nil
}

// rounds reports whether m may be a vector that the activation type cannot hold. Only its use tells whether that matters.
func (p profile) rounds(m tensor.Matrix) bool {
	return m.Rows == 1 && !m.Quantized() && m.DType != p.dtype && p.dtype != tensor.F32
}

// keepExact makes the float32 copy of a vector, from its bytes in the pack.
func (w *weight) keepExact(stored []byte) {
	g, m := w.b.g, w.members[0]
	memory := make([]byte, 4*m.Cols)
	copy(memory, stored)
	convert(memory, m.Cols, m.DType, tensor.F32)
	g.Set(&w.exact, func() mlx.Array { return mlx.Upload(g, memory, mlx.Float32, m.Cols) })
}

// allocate makes the arrays, with these axes before the rows.
func (w *weight) allocate(lead ...int) error {
	b, copies := w.b, 1
	for _, size := range lead {
		copies *= size
	}
	w.lead = lead
	b.ReleaseScratch() // a cached buffer could be too large, or on CUDA managed memory
	for _, m := range w.members {
		if err := b.checkSize(m.Matrix, copies*m.block.rows); err != nil {
			return err
		}
	}
	for _, k := range w.blocks {
		for i, p := range k.layout {
			shape, size := append(slices.Clone(lead), k.rows, p.cols), copies*p.bytes(k.rows)
			if b.realigns(p.bytes(k.rows)) {
				k.memory[i] = b.allocateAligned(&k.Parts[i], p, shape, size)
				continue
			}
			b.g.Set(&k.Parts[i], func() mlx.Array { return b.g.Zeros(p.element, shape...) })
			b.queue.add(&k.Parts[i], 0)
			if !b.upload {
				k.memory[i] = b.g.Bytes(k.Parts[i], size)
			}
		}
	}
	b.queue.drain()
	return b.g.Err()
}

// checkSize refuses an array of this many of m's rows if the device's kernels would overflow their offsets in it.
// Metal's are 64 bits wide, and MLX itself refuses a buffer that is too long for it.
func (p profile) checkSize(m tensor.Matrix, rows int) error {
	weights, elements := rows*m.Cols, rows*p.parts(m)[0].cols
	if p.device == mlx.CUDA && weights > 1<<32 || p.device == mlx.CPU && elements > math.MaxInt32-tensor.Alignment {
		return fmt.Errorf("MLX cannot address %d weights in one array on this device (%s); "+
			"use fewer slots or the CPU backend", weights, p.device)
	}
	return nil
}

// realigns reports whether an array of matrices of this size is moved onto tensor.Alignment, so that reads are direct.
// Metal's buffers start on a page already, and those of MLX's CPU build 8 bytes past what malloc returns.
func (p profile) realigns(matrixBytes int) bool {
	return p.device == mlx.CPU && !p.upload && matrixBytes%tensor.Alignment == 0
}

// allocateAligned sets held to an aligned view of a longer buffer, and returns its memory.
func (b *backend) allocateAligned(held *mlx.Array, p part, shape []int, size int) (memory []byte) {
	g, width := b.g, p.width(p.to)
	g.Set(held, func() mlx.Array {
		buffer := g.Zeros(p.element, (size+tensor.Alignment)/width)
		skip := misalignment(g.Bytes(buffer, size))
		view := g.Reshape(g.Slice(buffer, []int{skip / width}, []int{(skip + size) / width}), shape...)
		memory = g.Bytes(view, size)
		return view
	})
	return memory
}

func (w *weight) Free() {
	w.b.queue.drain()
	w.b.g.Drop(&w.flat)
	w.b.g.Drop(&w.exact)
	for _, k := range w.blocks {
		for i := range k.Parts {
			w.b.g.Drop(&k.Parts[i])
			k.memory[i] = nil
		}
	}
	w.b.ReleaseScratch()
}

// vector returns the values of a weight that is one row, and their number.
func (w *weight) vector() (mlx.Array, int) {
	g, width := w.b.g, w.members[0].Cols
	if !w.flat.Valid() {
		g.Set(&w.flat, func() mlx.Array { return g.Reshape(w.blocks[0].Parts[0], width) })
	}
	return w.flat, width
}

// unrounded returns a vector at the precision of the pack, in float32 or in the activation type.
func (w *weight) unrounded() mlx.Array {
	if w.exact.Valid() {
		return w.exact
	}
	values, _ := w.vector()
	return values
}

// products calls multiply once for each block, and returns each member's columns of the results, whose other axes
// have these sizes.
func (w *weight) products(sizes []int, multiply func(mlx.Matrix) mlx.Array) []mlx.Array {
	results := make([]mlx.Array, len(w.members))
	for _, k := range w.blocks {
		product := multiply(k.Matrix)
		for i, m := range w.members {
			switch {
			case m.block != k:
			case m.fused():
				start := append(make([]int, len(sizes)), m.firstRow)
				results[i] = w.b.g.Slice(product, start, append(slices.Clone(sizes), m.firstRow+m.Rows))
			default:
				results[i] = product
			}
		}
	}
	return results
}
