//go:build cgo

package metal

import (
	_ "embed"

	"sluice/metal/internal/mlx"
)

//go:embed kernels/tile.inc
var tileBody string

const (
	// tileHeight is the rows of CUDA's shortest tile, which MLX spends on each single pair.
	tileHeight = 16
	// tileThreads is the size of the one block that deals pairs out.
	tileThreads = 512
	// mostTiledExperts keeps that block's counts within its shared memory.
	mostTiledExperts = 8192
)

// tiles reports whether a chunk of this many pairs is dealt into tiles here. Metal's own kernel does that for a sorted batch.
func (p *pool) tiles(pairs int) bool {
	return p.b.device == mlx.CUDA && p.b.compiles && p.count <= mostTiledExperts && p.sorts(pairs)
}

// tileCount returns the most tiles that some pairs take, if they have no more than this many experts among them.
func tileCount(pairs, experts int) int {
	return min(pairs, (pairs+experts*(tileHeight-1))/tileHeight)
}

// computeTiled is compute for pairs in any order. It returns outputs [places, 1, hidden], and each pair's place.
func (p *pool) computeTiled(x mlx.Array, batch gather, tiles int) (outputs, places mlx.Array) {
	b, g, hidden := p.b, p.b.g, p.expert.Down.Rows
	sizes := [...]size{{"SLOTS", p.count}, {"HEIGHT", tileHeight}, {"THREADS", tileThreads}}
	dealt := b.kernel(sizes, func() mlx.Source {
		return sourceFor(b.device, mlx.Source{
			Name: "tile", Body: tileBody,
			Inputs: []string{"rows", "slots", "tile_count"}, Outputs: []string{"tile_rows", "tile_slots", "places"},
		}, sizes[:]...)
	}).Apply(mlx.Launch{
		Element: mlx.Uint32, Grid: [3]int{tileThreads, 1, 1}, Group: [3]int{tileThreads, 1, 1},
		Outputs: []mlx.Output{
			{DType: mlx.Uint32, Shape: []int{tiles * tileHeight}},
			{DType: mlx.Uint32, Shape: []int{tiles}},
			{DType: mlx.Uint32, Shape: []int{batch.pairs}},
		},
	}, batch.rows, batch.slots, mlx.Copy(g, []uint32{uint32(tiles)}, mlx.Uint32, 1))
	outputs = p.compute(g.Reshape(g.Take(x, dealt[0]), tiles, tileHeight, -1), gather{slots: dealt[1], pairs: tiles, tiled: true})
	return g.Reshape(outputs, tiles*tileHeight, 1, hidden), dealt[2]
}
