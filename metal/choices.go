//go:build cgo

package metal

import (
	"encoding/binary"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

// choices is a routing's experts on their way to the host.
type choices struct {
	array mlx.Array // held
	pairs int
}

// send queues a routing's experts, to be read after the queue is drained.
func (b *backend) send(r *routing) *choices {
	c := &choices{pairs: r.pairs()}
	if r.rows == 1 { // they lie side by side already
		c.array = b.g.Hold(r.experts)
	} else {
		b.g.Set(&c.array, func() mlx.Array { return b.g.Contiguous(r.experts) })
	}
	b.queue.add(&c.array, r.rows)
	return c
}

// appendTo appends the experts, or nothing after a failure.
func (c *choices) appendTo(g *mlx.Graph, experts []int32) []int32 {
	for words := g.Finished(c.array, 4*c.pairs); len(words) > 0; words = words[4:] {
		experts = append(experts, int32(binary.LittleEndian.Uint32(words)))
	}
	return experts
}

func (b *backend) Note(chosen tensor.Routing) { b.noted = append(b.noted, b.send(chosen.(*routing))) }

func (b *backend) Noted() (experts []int32, err error) {
	b.queue.drain()
	for _, c := range b.noted {
		experts = c.appendTo(b.g, experts)
		b.g.Drop(&c.array)
	}
	b.noted = b.noted[:0]
	return experts, b.g.Err()
}
