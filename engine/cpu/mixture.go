package cpu

// #include "api.h"
import "C"

import "sluice/engine/tensor"

// batchChoices bounds the rows between an expert's two halves, so that they stay in the cache and in the budget.
const batchChoices = 256

// mixture lives in the backend's workspace. A choice is one token's pick of one expert, numbered token*topK + rank.
type mixture struct {
	pool      *pool
	tokens    int
	chunkEnds []int // the token after each chunk's last

	routing                 // of the whole pass
	gateIn, upIn operands   // [tokens]
	outputs      activation // [choices, hidden], not yet weighted

	byExpert []int32 // the choices, sorted by expert
	starts   []int32 // [experts+1], where each expert's begin in byExpert
}

// share is some of one expert's choices.
type share struct {
	slot    *slot
	choices []int32
}

func (m *mixture) Add(x tensor.Tensor, r tensor.Routing) {
	b, in, chosen := m.pool.backend, x.(*activation), r.(*routing)
	sample := &m.pool.slots[0]
	first := 0
	if len(m.chunkEnds) == 0 {
		m.allocate(chosen.topK, sample)
	} else {
		first = m.chunkEnds[len(m.chunkEnds)-1]
	}
	m.chunkEnds = append(m.chunkEnds, first+in.rows)
	copy(m.experts[first*m.topK:], chosen.experts)
	copy(m.weights[first*m.topK:], chosen.weights)
	b.prepare(m.gateIn, first, sample.gate.w, in.values)
	if !sameOperands(sample.gate.w, sample.up.w) {
		b.prepare(m.upIn, first, sample.up.w, in.values)
	}
}

func (m *mixture) allocate(topK int, sample *slot) {
	memory, choices, hidden := &m.pool.backend.workspace, m.tokens*topK, m.pool.expert.Down.Rows
	m.routing = routing{topK: topK, experts: allocate[int32](memory, choices), weights: allocate[float32](memory, choices)}
	m.byExpert, m.starts = allocate[int32](memory, choices), allocate[int32](memory, m.pool.count+1)
	m.outputs = activation{rows: choices, cols: hidden, values: allocate[float32](memory, choices*hidden)}
	m.gateIn = newOperands(memory, sample.gate.w, m.tokens)
	m.upIn = m.gateIn
	if !sameOperands(sample.gate.w, sample.up.w) {
		m.upIn = newOperands(memory, sample.up.w, m.tokens)
	}
}

func (m *mixture) sortByExpert() {
	clear(m.starts)
	for _, expert := range m.experts {
		m.starts[expert]++
	}
	for expert := range m.pool.count {
		m.starts[expert+1] += m.starts[expert]
	}
	for choice := len(m.experts) - 1; choice >= 0; choice-- {
		start := &m.starts[m.experts[choice]]
		*start--
		m.byExpert[*start] = int32(choice)
	}
}

func (m *mixture) choicesOf(expert int) []int32 {
	return m.byExpert[m.starts[expert]:m.starts[expert+1]]
}

func (m *mixture) Demand() ([]int, error) {
	m.sortByExpert()
	demand := make([]int, m.pool.count)
	for expert := range demand {
		demand[expert] = len(m.choicesOf(expert))
	}
	return demand, nil
}

func (m *mixture) Run(experts []tensor.Placement) {
	batch, rows, most := make([]share, 0, len(experts)), 0, m.pool.backend.batchChoices
	for _, placed := range experts {
		for choices := m.choicesOf(placed.Expert); len(choices) > 0; {
			taken := min(len(choices), most)
			if rows+taken > most {
				m.runBatch(batch, rows)
				batch, rows = batch[:0], 0
			}
			batch = append(batch, share{slot: &m.pool.slots[placed.Slot], choices: choices[:taken]})
			rows, choices = rows+taken, choices[taken:]
		}
	}
	if rows > 0 {
		m.runBatch(batch, rows)
	}
}

func (m *mixture) product(l linear, tokens int, rows func(int) (*C.uint8_t, []float32)) C.sluice_product {
	p := m.pool.backend.product(l.w, tokens, rows)
	if l.bias != nil {
		p.bias, p.bias_dtype = l.bias, dtypes[m.pool.expert.Bias]
	}
	return p
}

// runBatch takes two jobs for the threads, however many experts there are: gate with up, then down.
func (m *mixture) runBatch(batch []share, rows int) {
	b, width := m.pool.backend, m.pool.expert.Gate.Rows
	b.Scope(func() {
		gate, up := b.newActivation(rows, width), b.newActivation(rows, width)
		products, first := b.newProducts(2*len(batch)), 0
		for _, s := range batch {
			widen := func(l linear, in operands, out *activation) C.sluice_product {
				return m.product(l, len(s.choices), func(i int) (*C.uint8_t, []float32) {
					return in.row(int(s.choices[i]) / m.topK), out.row(first + i)
				})
			}
			products = append(products, widen(s.slot.gate, m.gateIn, gate), widen(s.slot.up, m.upIn, up))
			first += len(s.choices)
		}
		b.multiply(products)

		gated := b.gate(gate, up.values, m.pool.gating)
		in := newOperands(&b.stack, batch[0].slot.down.w, rows)
		b.prepare(in, 0, batch[0].slot.down.w, gated.values)

		products, first = products[:0], 0
		for _, s := range batch {
			products = append(products, m.product(s.slot.down, len(s.choices), func(i int) (*C.uint8_t, []float32) {
				return in.row(first + i), m.outputs.row(int(s.choices[i]))
			}))
			first += len(s.choices)
		}
		b.multiply(products)
	})
}

// Wait has nothing to wait for: Run returns when it is done.
func (m *mixture) Wait() error { return nil }

func (m *mixture) Result(chunk int) tensor.Tensor {
	b, first := m.pool.backend, 0
	if chunk > 0 {
		first = m.chunkEnds[chunk-1]
	}
	out := b.newActivation(m.chunkEnds[chunk]-first, m.outputs.cols)
	C.sluice_weighted_sum(b.machine(0), floats(m.outputs.row(first*m.topK)), floats(m.weights[first*m.topK:]),
		C.int(m.topK), floats(out.values), C.int(out.rows), C.int(out.cols))
	return out
}

func (m *mixture) Free() { m.pool.backend.workspace.used = 0 }
