//go:build cgo

package metal

import (
	"cmp"
	"fmt"
	"slices"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

// mixture is a [tensor.Mixture]. Each chunk has batches of its own, so that its kernel depends on its length alone.
type mixture struct {
	pool   *pool
	chunks []*chunk
}

// chunk is one chunk's share of a mixture. Pair i is choice i%topK of row i/topK. All its arrays are held,
// the routing's experts by chosen.
type chunk struct {
	routing
	chosen  *choices
	input   mlx.Array // [rows, 1, hidden]
	outputs mlx.Array // [pairs, 1, hidden], in the order that they were run

	byExpert [][]uint32 // the pairs of each expert
	position []uint32   // of each pair in outputs; nil if they were run together, in router order
	done     int        // pairs in outputs
}

func (p *pool) Begin(int) tensor.Mixture { return &mixture{pool: p} }

func (m *mixture) Add(x tensor.Tensor, chosen tensor.Routing) {
	b, v, r := m.pool.b, m.pool.b.value(x), chosen.(*routing)
	c := &chunk{routing: *r, chosen: b.send(r)}
	b.g.Set(&c.input, func() mlx.Array { return b.g.Reshape(b.compact(v), v.rows, 1, v.cols) })
	c.experts, c.weights = c.chosen.array, b.g.Hold(r.weights)
	for _, held := range []*mlx.Array{&c.input, &c.weights} {
		b.queue.add(held, v.rows)
	}
	m.chunks = append(m.chunks, c)
}

func (m *mixture) Demand() ([]int, error) {
	b := m.pool.b
	b.queue.drain()
	if err := b.g.Err(); err != nil {
		return nil, err
	}
	demand := make([]int, m.pool.count)
	for _, c := range m.chunks {
		c.byExpert, c.position = make([][]uint32, m.pool.count), make([]uint32, c.pairs())
		for pair, expert := range c.chosen.appendTo(b.g, nil) {
			if expert < 0 || int(expert) >= m.pool.count { // a GPU's sort can return its padding when logits are not numbers
				return nil, fmt.Errorf("the router chose expert %d of %d; the weights may be damaged", expert, m.pool.count)
			}
			c.byExpert[expert] = append(c.byExpert[expert], uint32(pair))
			demand[expert]++
		}
	}
	return demand, b.g.Err()
}

func (m *mixture) Run(experts []tensor.Placement) {
	if len(experts) == 0 {
		m.pool.b.queue.flush(0)
		return
	}
	experts = slices.SortedFunc(slices.Values(experts), func(a, b tensor.Placement) int { return cmp.Compare(a.Slot, b.Slot) })
	for _, c := range m.chunks {
		m.runChunk(c, experts)
	}
}

// runChunk submits the pairs of one chunk that chose these experts, which are in slot order.
func (m *mixture) runChunk(c *chunk, experts []tensor.Placement) {
	p, g, hidden := m.pool, m.pool.b.g, m.pool.expert.Down.Rows
	var rows, slots []uint32
	for _, placed := range experts {
		for _, pair := range c.byExpert[placed.Expert] {
			c.position[pair] = uint32(c.done + len(rows))
			rows, slots = append(rows, pair/uint32(c.topK)), append(slots, uint32(placed.Slot))
		}
	}
	wanted := len(rows)
	if wanted == 0 {
		return
	}
	if c.rows == 1 && wanted == c.pairs() {
		m.runWhole(c, experts)
		return
	}
	// Padding repeats the last pair: it keeps the order, and reads no slot that may be being filled.
	for len(rows) < p.leastBatch(c.pairs()) {
		rows, slots = append(rows, rows[wanted-1]), append(slots, slots[wanted-1])
	}

	share := float64(len(rows)) / float64(c.pairs())
	g.Set(&c.outputs, func() mlx.Array {
		batch := gather{
			rows: mlx.Copy(g, rows, mlx.Uint32, len(rows)), slots: mlx.Copy(g, slots, mlx.Uint32, len(slots)),
			pairs: len(rows), sorted: p.sorts(c.pairs()),
		}
		var computed mlx.Array
		if p.tiles(c.pairs()) {
			tiles := tileCount(wanted, len(experts))
			computed = g.Take(p.computeTiled(c.input, batch, tiles))
			share = max(share, float64(tiles)/float64(tileCount(c.pairs(), p.count)))
		} else {
			computed = g.Slice(p.compute(c.input, batch), []int{0, 0, 0}, []int{wanted, 1, hidden})
		}
		outputs := c.outputs
		if !outputs.Valid() {
			outputs = g.Zeros(p.b.element(), c.pairs(), 1, hidden)
		}
		return g.Update(outputs, computed, []int{c.done, 0, 0}, []int{c.done + wanted, 1, hidden})
	})
	c.done += wanted
	p.b.queue.add(&c.outputs, c.rows)
	if c.rows == 1 {
		p.b.queue.submit()
	} else {
		p.b.queue.submitShare(share)
	}
}

// runWhole submits a single row whose experts are all among these. While they keep their slots, nothing is uploaded.
func (m *mixture) runWhole(c *chunk, experts []tensor.Placement) {
	p, slots := m.pool, make([]uint32, m.pool.count)
	copy(slots, p.placed.values)
	for _, placed := range experts {
		slots[placed.Expert] = uint32(placed.Slot)
	}
	p.placed.set(p.b.g, slots)
	p.b.g.Set(&c.outputs, func() mlx.Array { return p.lookUp(c.input, &c.routing) })
	c.position, c.done = nil, c.pairs()
	p.b.queue.add(&c.outputs, 1)
	p.b.queue.submit()
}

func (m *mixture) Wait() error {
	m.pool.b.queue.drain()
	return m.pool.b.g.Err()
}

func (m *mixture) Result(index int) tensor.Tensor {
	g, c := m.pool.b.g, m.chunks[index]
	if c.done != c.pairs() {
		panic(fmt.Sprintf("metal: %d of a chunk's %d pairs were run", c.done, c.pairs()))
	}
	var places mlx.Array
	if c.position != nil {
		places = mlx.Copy(g, c.position, mlx.Uint32, c.pairs())
	}
	return m.pool.combine(c.outputs, places, &c.routing)
}

func (m *mixture) Free() {
	for _, c := range m.chunks {
		for _, held := range []*mlx.Array{&c.chosen.array, &c.input, &c.weights, &c.outputs} {
			m.pool.b.g.Drop(held)
		}
	}
	m.chunks = nil
}
