//go:build cgo

package metal

import (
	_ "embed"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

//go:embed kernels/combine.inc
var combineBody string

// combine weights the outputs of a chunk's pairs, and sums each row's. Pair i's is outputs[places[i]], or with no places
// outputs[i].
func (p *pool) combine(outputs, places mlx.Array, r *routing) tensor.Tensor {
	b, g, hidden := p.b, p.b.g, p.expert.Down.Rows
	sums := &value{rows: r.rows, cols: hidden}
	if !b.compiles {
		if places.Valid() {
			outputs = g.Take(outputs, places)
		}
		sums.array = g.Sum(g.Multiply(g.Reshape(outputs, r.rows, r.topK, hidden), r.weights), 1)
		return sums
	}

	if !places.Valid() {
		b.pairs.fit(g, r)
		places = b.pairs.count
	}
	sizes := [...]size{{"HIDDEN", hidden}, {"TOP_K", r.topK}}
	sums.array = b.kernel(sizes, func() mlx.Source {
		return sourceFor(b.device, mlx.Source{
			Name: "combine", Body: combineBody, Inputs: []string{"outputs", "places", "weights"}, Outputs: []string{"sums"},
		}, sizes[:]...)
	}).Apply(mlx.Launch{
		Element: b.element(), Grid: [3]int{hidden, r.rows, 1}, Group: [3]int{min(hidden, 256), 1, 1},
		Outputs: []mlx.Output{{DType: b.element(), Shape: []int{r.rows, hidden}}},
	}, outputs, places, r.weights)[0]
	return sums
}
