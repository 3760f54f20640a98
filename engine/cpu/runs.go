package cpu

// #include "api.h"
import "C"

import "sluice/engine/tensor"

// run returns one of the equal runs into which all the values are cut, at this many a row.
func (a *activation) run(index, runs int) []float32 {
	size := a.cols / runs
	return a.values[index*size : (index+1)*size]
}

// copyRows takes each slice with the floats from one of its rows to the next.
func (b *backend) copyRows(out []float32, outStride int, x []float32, xStride, rows, cols int) {
	if cols > 0 {
		C.sluice_copy_rows(b.machine(0), floats(x), C.size_t(xStride), floats(out), C.size_t(outStride), C.size_t(rows), C.int(cols))
	}
}

func (b *backend) LastRow(x tensor.Tensor) tensor.Tensor {
	in := x.(*activation)
	return &activation{rows: 1, cols: in.cols, values: in.row(in.rows - 1)}
}

func (b *backend) Columns(x tensor.Tensor, runs, first, count int) tensor.Tensor {
	in := x.(*activation)
	out := b.newActivation(in.rows, runs*count)
	b.copyRows(out.values, count, in.values[first:], in.cols/runs, in.rows*runs, count)
	return out
}

func (b *backend) Join(runs int, xs ...tensor.Tensor) tensor.Tensor {
	rows, cols := xs[0].(*activation).rows, 0
	for _, x := range xs {
		cols += x.(*activation).cols
	}
	out := b.newActivation(rows, cols)
	rest := out.values
	for _, x := range xs {
		in := x.(*activation)
		b.copyRows(rest, cols/runs, in.values, in.cols/runs, rows*runs, in.cols/runs)
		rest = rest[in.cols/runs:]
	}
	return out
}

func (b *backend) AddRuns(x tensor.Tensor, runs int) tensor.Tensor {
	in := x.(*activation)
	out := b.newActivation(in.rows, in.cols/runs)
	C.sluice_weighted_sum(b.machine(0), floats(in.values), nil, C.int(runs), floats(out.values), C.int(out.rows), C.int(out.cols))
	return out
}

func (b *backend) SumEachRun(x tensor.Tensor, runs int) tensor.Tensor {
	in := x.(*activation)
	out := b.newActivation(in.rows, runs)
	for i := range out.values {
		var sum float64
		for _, value := range in.run(i, runs) {
			sum += float64(value)
		}
		out.values[i] = float32(sum)
	}
	return out
}
