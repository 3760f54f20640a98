//go:build cgo

package metal

import (
	"sluice/metal/internal/mlx"
)

// uploadBytes is the most that one slice update copies, so that a large matrix is never held twice by MLX.
const uploadBytes = 8 << 20

// target names a matrix to fill: a member of a weight, in one of its slots if it has any.
type target struct {
	weight       *weight
	member, slot int
}

// piece is one part of a target.
type piece struct {
	target
	part
	index  int    // among the parts of its block
	home   []byte // its place in the array; nil where arrays are filled by upload
	memory []byte // where it is read: home, or a stage
}

// transfer is matrices on their way from the pack into their arrays.
type transfer struct {
	b      *backend
	parts  [][]byte // what the caller fills
	pieces []piece
	stage  stage
}

// stagedBytes returns the staging memory that some rows of a part take, which is none if they are read into their array.
func (p profile) stagedBytes(t part, rows int) int {
	if !p.upload && t.packBytes(rows) <= t.bytes(rows) {
		return 0
	}
	return pageUp(max(t.packBytes(rows), t.bytes(rows)))
}

func (b *backend) beginTransfer(targets ...target) *transfer {
	t, staged := &transfer{b: b}, 0
	for _, to := range targets {
		m := to.weight.members[to.member]
		for i, p := range b.parts(m.Matrix) {
			next := piece{target: to, part: p, index: i}
			if array := m.block.memory[i]; array != nil {
				size := p.bytes(m.Rows)
				next.home = array[p.bytes(to.slot*m.block.rows+m.firstRow):][:size:size] // a neighbour follows
			}
			t.pieces = append(t.pieces, next)
			staged += b.stagedBytes(p, m.Rows)
		}
	}
	if staged > 0 {
		t.stage = b.staging.borrow(staged)
	}
	rest := t.stage.memory
	for i := range t.pieces {
		p := &t.pieces[i]
		p.memory = p.home
		if size := b.stagedBytes(p.part, p.rows()); size > 0 {
			p.memory, rest = rest[:size:size], rest[size:]
		}
		t.parts = append(t.parts, p.memory[:p.packBytes(p.rows())])
	}
	return t
}

func (p *piece) rows() int { return p.weight.members[p.member].Rows }

// abandon ends a transfer whose parts were not filled.
func (t *transfer) abandon() { t.b.staging.giveBack(t.stage) }

// finish makes what the caller wrote the content of the targets.
func (t *transfer) finish() {
	b := t.b
	if b.upload {
		b.queue.drain() // an update would copy the whole array while any work still reads it
	}
	uploaded := 0
	for _, p := range t.pieces {
		convert(p.memory, p.rows()*p.cols, p.from, p.to)
		if !b.upload {
			if b.stagedBytes(p.part, p.rows()) > 0 {
				copy(p.home, p.memory)
			}
			continue
		}
		step := max(1, uploadBytes/p.bytes(1))
		for row := 0; row < p.rows(); row += step {
			rows := min(step, p.rows()-row)
			if uploaded += p.bytes(rows); uploaded > uploadBytes {
				b.queue.drain()
				uploaded = p.bytes(rows)
			}
			b.uploadRows(p, row, rows)
		}
	}
	if b.upload {
		b.queue.submit()
	}
	b.staging.giveBack(t.stage)
}

// uploadRows queues the update of some rows of a piece.
func (b *backend) uploadRows(p piece, first, rows int) {
	g, m := b.g, p.weight.members[p.member]
	held, data := &m.block.Parts[p.index], p.memory[p.bytes(first):p.bytes(first+rows)]
	first += m.firstRow
	shape, start, stop := []int{rows, p.cols}, []int{first, 0}, []int{first + rows, p.cols}
	whole := rows == m.block.rows
	if lead := p.weight.lead; len(lead) > 0 {
		shape, start, stop = []int{1, rows, p.cols}, []int{p.slot, first, 0}, []int{p.slot + 1, first + rows, p.cols}
		whole = whole && lead[0] == 1
	}
	if !whole {
		g.Set(held, func() mlx.Array { return g.Update(*held, mlx.Copy(g, data, p.element, shape...), start, stop) })
		b.queue.add(held, 0)
		return
	}
	// MLX would reduce an update of everything to the host's copy itself.
	g.Set(held, func() mlx.Array { return mlx.Upload(g, data, p.element, shape...) })
}
