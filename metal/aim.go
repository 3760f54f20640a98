//go:build cgo

package metal

import (
	_ "embed"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

//go:embed kernels/aim.inc
var aimBody string

// aim returns queries and keys by head, rotated to the positions that follow the state's tokens. If both are a single
// row whose norm is deferred, one kernel does all of that.
func (s *kv) aim(q, k tensor.Tensor) (queries, keys mlx.Array) {
	b := s.b
	queryNorm, keyNorm := s.headNorm(q), s.headNorm(k)
	if !b.compiles || queryNorm == nil || keyNorm == nil || queryNorm.epsilon != keyNorm.epsilon {
		return b.rotate(b.byHead(q, s.Heads), s.Rotary, s.length, 1), b.rotate(b.byHead(k, s.KVHeads), s.Rotary, s.length, 1)
	}

	type key struct {
		*tensor.Rotary
		epsilon float32
	}
	numbers := b.constant(key{s.Rotary, queryNorm.epsilon}, func() mlx.Array {
		return mlx.Upload(b.g, append([]float32{queryNorm.epsilon}, s.Rotary.Frequencies...), mlx.Float32, 1+len(s.Rotary.Frequencies))
	})
	b.position.set(b.g, []uint32{uint32(s.length)})
	sizes := [...]size{
		{"HEADS", s.Heads}, {"DIM", s.HeadDim}, {"QUERY_RUN", queryNorm.run}, {"KEY_RUN", keyNorm.run},
		{"PAIRS", len(s.Rotary.Frequencies)}, flag("ADJACENT", s.Rotary.Adjacent), {"LANES", lanes},
	}
	results := b.kernel(sizes, func() mlx.Source {
		return sourceFor(b.device, mlx.Source{
			Name: "aim", Body: aimBody,
			Inputs:  []string{"queries", "keys", "query_gain", "key_gain", "numbers", "position"},
			Outputs: []string{"turned_queries", "turned_keys"},
		}, sizes[:]...)
	}).Apply(mlx.Launch{
		Element: b.element(), Grid: [3]int{lanes, s.Heads + s.KVHeads, 1}, Group: [3]int{lanes, 1, 1},
		Outputs: []mlx.Output{
			{DType: b.element(), Shape: []int{1, s.Heads, 1, s.HeadDim}}, {DType: b.element(), Shape: []int{1, s.KVHeads, 1, s.HeadDim}},
		},
	}, queryNorm.input.array, keyNorm.input.array, queryNorm.gain, keyNorm.gain, numbers, b.position.array)
	return results[0], results[1]
}

// headNorm returns the deferred norm that x is, if there is one and its runs are whole heads.
func (s *kv) headNorm(x tensor.Tensor) *rowNorm {
	if n := x.(*value).deferred; n != nil && n.run%s.HeadDim == 0 {
		return n
	}
	return nil
}
