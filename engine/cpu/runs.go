package cpu

// #include "api.h"
import "C"

import "sluice/engine/tensor"

// run returns one of the equal runs into which all the values are cut, at this many a row.
func (a *activation) run(index, runs int) []float32 {
	size := a.cols / runs
	return a.values[index*size : (index+1)*size]
}

func (b *backend) LastRow(x tensor.Tensor) tensor.Tensor {
	in := x.(*activation)
	return &activation{rows: 1, cols: in.cols, values: in.row(in.rows - 1)}
}

func (b *backend) Columns(x tensor.Tensor, runs, first, count int) tensor.Tensor {
	in := x.(*activation)
	out := b.newActivation(in.rows, runs*count)
	for i := range in.rows * runs {
		copy(out.run(i, runs), in.run(i, runs)[first:])
	}
	return out
}

func (b *backend) Join(runs int, xs ...tensor.Tensor) tensor.Tensor {
	rows, cols := xs[0].(*activation).rows, 0
	for _, x := range xs {
		cols += x.(*activation).cols
	}
	out := b.newActivation(rows, cols)
	rest := out.values
	for i := range rows * runs {
		for _, x := range xs {
			rest = rest[copy(rest, x.(*activation).run(i, runs)):]
		}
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
