//go:build cgo

package metal

import (
	"encoding/binary"
	"math"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

var _ tensor.Lazy = (*backend)(nil)

func (b *backend) RunAt(of tensor.Pool, x tensor.Tensor, chosen tensor.Routing, slots []uint32) tensor.Tensor {
	p, v, r := of.(*pool), b.value(x), chosen.(*routing)
	p.placed.set(b.g, slots)
	return p.combine(p.lookUp(b.g.Reshape(v.array, 1, 1, v.cols), r), mlx.Array{}, r)
}

func (b *backend) Mark(state tensor.State) tensor.Snapshot {
	s, attends := state.(*kv)
	switch {
	case !attends:
		return state.Snapshot()
	case s.passes(s.length + 1): // the next token overwrites an entry of the ring
		return nil
	default: // a window that slides for a token keeps all that this token sees
		return tensor.Position(s.length)
	}
}

// picked is a [tensor.Picked]. Both arrays have one element, and are held.
type picked struct {
	b     *backend
	token mlx.Array
	zero  mlx.Array // in the activation type; not a number unless every logit is finite
}

func (b *backend) Pick(logits tensor.Tensor) tensor.Picked {
	g, v, p := b.g, b.value(logits), &picked{b: b}
	g.Set(&p.token, func() mlx.Array { return g.Argmax(v.array) })
	g.Set(&p.zero, func() mlx.Array { return g.Total(g.Subtract(v.array, v.array)) })
	b.queue.add(&p.zero, 1)
	b.queue.addResult(&p.token, 1)
	b.queue.hurry()
	return p
}

func (p *picked) Embed(table tensor.Weight) tensor.Tensor {
	return p.b.embed(table.(*weight), p.token, 1)
}

func (p *picked) Wait() (token int32, finite bool, err error) {
	g := p.b.g
	word, zero := g.Bytes(p.token, 4), g.Finished(p.zero, p.b.dtype.Size())
	if err := g.Err(); err != nil {
		return 0, false, err
	}
	return int32(binary.LittleEndian.Uint32(word)), !math.IsNaN(float64(get(zero, 0, p.b.dtype))), nil
}

func (p *picked) Free() {
	p.b.g.Drop(&p.token)
	p.b.g.Drop(&p.zero)
}
