package cpu

// #include "api.h"
import "C"

import "sluice/engine/tensor"

// pool keeps slots one after another, each laid out like a record, in a region that grows and shrinks in place.
type pool struct {
	backend *backend
	expert  tensor.Expert
	gating  tensor.Gating
	count   int
	memory  *region
	slots   []slot
}

type slot struct {
	parts          [][]byte
	gate, up, down linear
}

// linear is one of an expert's matrices, with its bias or nil.
type linear struct {
	w    C.sluice_matrix
	bias *C.uint8_t
}

func newSlot(expert tensor.Expert, parts [][]byte) slot {
	s := slot{parts: parts}
	linears := []*linear{&s.gate, &s.up, &s.down}
	for i, m := range expert.Matrices() {
		if i < len(linears) {
			linears[i].w = describe(m, parts)
		} else {
			linears[i-len(linears)].bias = describe(m, parts).weights
		}
		parts = parts[len(m.PartSizes()):]
	}
	return s
}

func (b *backend) NewPool(expert tensor.Expert, gating tensor.Gating, count int) tensor.Pool {
	return &pool{backend: b, expert: expert, gating: gating, count: count}
}

func (p *pool) Resize(slots int) (kept int, err error) {
	sizes := p.expert.PartSizes()
	stride := paddedSize(sizes)
	if p.memory == nil {
		if p.memory, err = reserve(p.count * stride); err != nil {
			return 0, err
		}
	}
	if err := p.memory.resize(slots * stride); err != nil {
		return 0, err
	}
	kept = min(slots, len(p.slots))
	p.slots = p.slots[:kept]
	for len(p.slots) < slots {
		p.slots = append(p.slots, newSlot(p.expert, carve(p.memory.bytes[len(p.slots)*stride:], sizes)))
	}
	return kept, nil
}

func (p *pool) Parts(slot int) [][]byte { return p.slots[slot].parts }

// Install has nothing to do: the read went into the slot itself.
func (p *pool) Install(int) {}

func (p *pool) Abandon(int) {}

func (p *pool) Run(x tensor.Tensor, r tensor.Routing) tensor.Tensor {
	rows, _ := x.Shape()
	m := &mixture{pool: p, tokens: rows}
	defer m.Free()
	m.Add(x, r)
	m.sortByExpert()
	var placements []tensor.Placement
	for expert := range p.count {
		if len(m.choicesOf(expert)) > 0 {
			placements = append(placements, tensor.Placement{Expert: expert, Slot: expert})
		}
	}
	m.Run(placements)
	return m.Result(0)
}

func (p *pool) Begin(tokens int) tensor.Mixture { return &mixture{pool: p, tokens: tokens} }

func (p *pool) Free() {
	if p.memory != nil {
		p.memory.free()
	}
}
