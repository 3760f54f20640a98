package storage

import (
	"sluice/storage/internal/checkpoint"
	"sluice/storage/internal/quantize"
)

// weight is a matrix as the checkpoint stores it. A stack of matrices counts as one with all their rows.
type weight struct {
	Matrix
	parts []region // as in PartSizes; for FP8, the codes and any block scales

	fp8   *fp8Scales // if the values are FP8 codes; Matrix is then what they decode to
	view  *view      // if the model wants only some of the values, or in another order
	less1 bool       // each value is 1 less than the model uses
	scale float32    // of a table's shard: what its values are multiplied by when they are read, or 0
}

// region is a byte range of a tensor.
type region struct {
	tensor         *checkpoint.Tensor
	offset, length int64 // offset is from the start of the tensor's file
}

func (r region) end() int64 { return r.offset + r.length }

func whole(tensor *checkpoint.Tensor) region { return region{tensor, tensor.Offset, tensor.Size} }

func (m Matrix) elements() int64 { return int64(m.Rows) * int64(m.Cols) }

// sizesOf returns the bytes that each part takes for so many weights, a whole number of groups.
func (f Format) sizesOf(weights int64) []int64 {
	return Matrix{Rows: 1, Cols: int(weights), Format: f}.PartSizes()
}

func (f Format) packed() quantize.Packed {
	return quantize.Packed{Float: quantize.Float(f.DType), Bits: f.Bits, Group: f.Group, Mode: string(f.Mode)}
}

// span returns where each part has count weights from first on.
func (w weight) span(first, count int64) []region {
	if w.fp8 != nil {
		return w.fp8.withScales(region{w.parts[0].tensor, w.parts[0].offset + first, count})
	}
	skipped, sizes := w.sizesOf(first), w.sizesOf(count)
	regions := make([]region, len(w.parts))
	for i, part := range w.parts {
		regions[i] = region{part.tensor, part.offset + skipped[i], sizes[i]}
	}
	return regions
}

// weightsIn returns how many weights so many bytes of the first part hold.
func (w weight) weightsIn(bytes int64) int64 {
	switch {
	case w.fp8 != nil:
		return bytes
	case w.Quantized():
		return bytes * 8 / int64(w.Bits)
	}
	return bytes / int64(w.DType.Size())
}

// rows returns count rows from first on.
func (w weight) rows(first, count int) weight {
	w.parts, w.Rows = w.span(int64(first)*int64(w.Cols), int64(count)*int64(w.Cols)), count
	return w
}

// wanted returns the matrix that the model gets if nothing is quantized further.
func (w weight) wanted() Matrix {
	m := w.Matrix
	if w.view != nil {
		m.Rows, m.Cols = w.view.counts[0]*w.view.counts[1], w.view.counts[2]
	}
	if w.losesCodes() {
		m.Format = Format{DType: m.DType}
	}
	if w.less1 {
		m.DType = F32 // in which the sum is what the vendor's code computes
	}
	return m
}

// losesCodes reports whether the view breaks up the groups of a quantized weight, which must then be decoded.
func (w weight) losesCodes() bool {
	return w.Quantized() && w.view != nil && (w.view.strides[2] != 1 || w.view.counts[2] != w.Cols)
}

// view picks values by three nested loops. The outer two make the rows and the inner one the columns.
type view struct {
	first           int
	counts, strides [3]int
}

// cut returns the same rows of each head, or their transposes.
func (w weight) cut(c Cut) weight {
	heads := w.Rows / c.HeadRows
	w.view = &view{c.First * w.Cols, [3]int{heads, c.Count, w.Cols}, [3]int{c.HeadRows * w.Cols, w.Cols, 1}}
	if c.Transposed {
		w.view.counts, w.view.strides = [3]int{heads, w.Cols, c.Count}, [3]int{c.HeadRows * w.Cols, 1, w.Cols}
	}
	return w
}

// columnsAsRows returns the transpose of every step-th column from first on.
func (w weight) columnsAsRows(first, step int) weight {
	w.view = &view{first, [3]int{1, w.Cols / step, w.Rows}, [3]int{0, step, w.Cols}}
	return w
}

// columns returns every step-th column from first on.
func (w weight) columns(first, step int) weight {
	w.view = &view{first, [3]int{1, w.Rows, w.Cols / step}, [3]int{0, w.Cols, step}}
	return w
}

// ofRows returns a view of whole rows of this length, with a row as its element.
func (v view) ofRows(cols int) view {
	return view{v.first / cols, [3]int{1, v.counts[0], v.counts[1]}, [3]int{0, v.strides[0] / cols, v.strides[1] / cols}}
}

// gather copies the elements that the view picks, of size bytes each.
func (v view) gather(into, from []byte, size int) {
	for a := range v.counts[0] {
		for b := range v.counts[1] {
			at := (v.first + a*v.strides[0] + b*v.strides[1]) * size
			for range v.counts[2] {
				if size == 2 { // spares a call for each weight of a transposed model
					*(*[2]byte)(into) = [2]byte(from[at:])
				} else {
					copy(into[:size], from[at:])
				}
				into, at = into[size:], at+v.strides[2]*size
			}
		}
	}
}
