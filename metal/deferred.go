//go:build cgo

package metal

import (
	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

// rowNorm is the norm of a single row that is not yet in the graph, since attention may take it into its own kernel.
type rowNorm struct {
	input   *value // to which the scope has a reference of its own
	run     int
	gain    mlx.Array
	epsilon float32
	depth   int // of that scope
}

func (b *backend) deferNorm(v *value, run int, gain mlx.Array, epsilon float32) *value {
	norm := &rowNorm{input: elementwise(b.g.Share(v.array), v), run: run, gain: gain, epsilon: epsilon, depth: b.g.Depth()}
	return &value{rows: v.rows, cols: v.cols, deferred: norm}
}

// value returns x with an array. One that is built in an inner scope dies with it, and so is not remembered.
func (b *backend) value(x tensor.Tensor) *value {
	v := x.(*value)
	n := v.deferred
	if n == nil {
		return v
	}
	built := b.norm(n.input, n.run, n.gain, n.epsilon)
	if n.depth == b.g.Depth() {
		*v = *built
	}
	return built
}
