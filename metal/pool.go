//go:build cgo

package metal

import (
	"fmt"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

// MLX's rules for the kernel of a gathered product of single rows. A pair is one token with one of its experts.
const (
	// Metal tiles a batch that is sorted by matrix and has this many pairs in all, and for each matrix of the stack.
	// Otherwise it computes one matrix-vector product a pair.
	metalTiledPairs, metalTiledPairsPerSlot = 16, 4
	// CUDA tiles from this many pairs, sorted or not.
	cudaTiledPairs = 8
	// For the modes that are not affine, CUDA also has a kernel by Metal's rule, whose tiles grow with the batch up to this.
	cudaTallestTile = 64
)

// pool is a [tensor.Pool].
type pool struct {
	b            *backend
	expert       tensor.Expert
	gating       tensor.Gating
	count, slots int
	reads        map[int]*transfer // by slot, between Parts and Install
	placed       mirror            // a slot for each expert

	gateUp, down         *weight
	gateUpBias, downBias *weight   // [slots, 2, width] and [slots, 1, hidden]; nil if the experts have none
	weights              []*weight // those of the four that exist, whose members are in the order of Expert.Matrices
}

func (b *backend) NewPool(expert tensor.Expert, gating tensor.Gating, count int) tensor.Pool {
	p := &pool{
		b: b, expert: expert, gating: gating, count: count, reads: map[int]*transfer{},
		gateUp: b.newWeight(expert.Gate, expert.Up), down: b.newWeight(expert.Down),
	}
	p.weights = []*weight{p.gateUp, p.down}
	if biases := expert.Matrices()[3:]; len(biases) > 0 {
		p.gateUpBias, p.downBias = b.newWeight(biases[0], biases[1]), b.newWeight(biases[2])
		p.weights = append(p.weights, p.gateUpBias, p.downBias)
	}
	return p
}

// Resize keeps no expert, because an array cannot change size without being held twice.
func (p *pool) Resize(slots int) (kept int, err error) {
	if slots == p.slots {
		return slots, nil
	}
	p.Free()
	if slots == 0 {
		return 0, p.b.g.Err()
	}
	for _, w := range p.weights {
		if err := w.allocate(slots); err != nil {
			p.Free()
			return 0, fmt.Errorf("allocating %d expert slots: %w", slots, err)
		}
	}
	p.slots = slots
	return 0, nil
}

func (p *pool) Free() {
	p.placed.free(p.b.g)
	for _, w := range p.weights {
		w.Free()
	}
	p.slots = 0
}

func (p *pool) Parts(slot int) [][]byte {
	if slot < 0 || slot >= p.slots {
		panic(fmt.Sprintf("metal: slot %d of a pool of %d", slot, p.slots))
	}
	var targets []target
	for _, w := range p.weights {
		for member := range w.members {
			targets = append(targets, target{w, member, slot})
		}
	}
	t := p.b.beginTransfer(targets...)
	p.reads[slot] = t
	return t.parts
}

func (p *pool) Install(slot int) {
	p.reads[slot].finish()
	delete(p.reads, slot)
}

func (p *pool) Abandon(slot int) {
	p.reads[slot].abandon()
	delete(p.reads, slot)
}

// sorts reports whether a chunk of this many pairs is sorted by slot: if Metal would tile it with every expert resident.
func (p *pool) sorts(pairs int) bool {
	return !p.b.unsorted && pairs >= max(metalTiledPairs, metalTiledPairsPerSlot*p.count)
}

// leastBatch returns the size to which a part of a chunk is padded, so that MLX picks the kernel of the whole chunk.
// A chunk that is too small to be tiled needs none: its parts are smaller still.
func (p *pool) leastBatch(pairs int) int {
	allAffine := p.expert.Gate.Mode == "" && p.expert.Up.Mode == "" && p.expert.Down.Mode == ""
	switch {
	case p.tiles(pairs):
		return 1
	case p.sorts(pairs) && p.b.device == mlx.CUDA && !allAffine:
		return max(min(pairs, cudaTallestTile), metalTiledPairsPerSlot*p.slots)
	case p.sorts(pairs):
		return max(metalTiledPairs, metalTiledPairsPerSlot*p.slots)
	case p.b.device == mlx.CUDA && pairs >= cudaTiledPairs:
		return cudaTiledPairs
	default:
		return 1
	}
}

// gather is a batch of pairs for the experts of a pool.
type gather struct {
	rows, slots mlx.Array // [pairs]: each pair's row of the input, and its expert's slot
	count       mlx.Array // 0 to pairs-1, or none to have MLX compute it
	pairs       int
	sorted      bool // the slots ascend, and the tiled kernel is wanted
	tiled       bool // each pair is a tile: tileHeight rows of the input
}

// compute returns each pair's expert output, [pairs, 1, hidden], for x [rows, 1, hidden].
func (p *pool) compute(x mlx.Array, batch gather) mlx.Array {
	g := p.b.g
	if p.b.onGather != nil {
		p.b.onGather(batch)
	}
	if batch.sorted { // MLX tiles only if it is given no rows, so that pair i takes row i
		x, batch.rows, batch.count = g.Take(x, batch.rows), mlx.Array{}, mlx.Array{}
	}
	height := 1
	if batch.tiled {
		height = tileHeight
	}
	inner := p.gateUp.products([]int{batch.pairs, height}, func(stack mlx.Matrix) mlx.Array {
		return g.GatherProduct(x, stack, batch.rows, batch.slots, batch.sorted)
	})
	biased := p.gateUpBias != nil
	if biased {
		both, width := g.Take(p.gateUpBias.blocks[0].Parts[0], batch.slots), p.expert.Gate.Rows
		for i := range 2 {
			inner = append(inner, g.Slice(both, []int{0, i, 0}, []int{batch.pairs, i + 1, width}))
		}
	}
	gated := p.b.evaluate(formula{Gating: p.gating, inputs: len(inner)}, inner...)
	outputs := g.GatherProduct(gated, p.down.blocks[0].Matrix, batch.count, batch.slots, batch.sorted)
	if biased {
		return g.Add(outputs, g.Take(p.downBias.blocks[0].Parts[0], batch.slots))
	}
	return outputs
}

func (p *pool) Run(x tensor.Tensor, chosen tensor.Routing) tensor.Tensor {
	if p.slots != p.count {
		panic(fmt.Sprintf("metal: Run on %d slots for %d experts", p.slots, p.count))
	}
	g, v, r := p.b.g, p.b.value(x), chosen.(*routing)
	input := g.Reshape(v.array, v.rows, 1, v.cols)
	table := &p.b.pairs
	table.fit(g, r)
	batch := gather{rows: table.row, slots: r.experts, count: table.count, pairs: r.pairs(), sorted: p.sorts(r.pairs())}
	if p.tiles(r.pairs()) {
		outputs, places := p.computeTiled(input, batch, tileCount(r.pairs(), p.count))
		return p.combine(outputs, places, r)
	}
	if !batch.sorted {
		return p.combine(p.compute(input, batch), mlx.Array{}, r)
	}
	order := g.Argsort(r.experts)
	batch.rows, batch.slots = g.Take(batch.rows, order), g.Take(r.experts, order)
	return p.combine(p.compute(input, batch), g.Argsort(order), r)
}

// lookUp is compute for a single row, whose experts' slots the device finds in p.placed. It has too few pairs to be sorted.
func (p *pool) lookUp(x mlx.Array, r *routing) mlx.Array {
	g, table := p.b.g, &p.b.pairs
	table.fit(g, r)
	return p.compute(x, gather{rows: table.row, slots: g.Take(p.placed.array, r.experts), count: table.count, pairs: r.pairs()})
}

// pairTable holds the index arrays that every layer needs, which MLX would otherwise compute for each product.
type pairTable struct {
	count, row  mlx.Array // i and i/topK, for each pair i
	pairs, topK int
}

// fit makes the arrays those of a routing's chunk, unless they are already.
func (t *pairTable) fit(g *mlx.Graph, r *routing) {
	if t.pairs == r.pairs() && t.topK == r.topK && t.row.Valid() {
		return
	}
	t.free(g)
	t.pairs, t.topK = r.pairs(), r.topK
	g.Set(&t.count, func() mlx.Array { return g.Range(0, t.pairs) })
	g.Set(&t.row, func() mlx.Array { return g.Quotient(t.count, mlx.Copy(g, []uint32{uint32(t.topK)}, mlx.Uint32)) })
}

func (t *pairTable) free(g *mlx.Graph) {
	g.Drop(&t.count)
	g.Drop(&t.row)
}
