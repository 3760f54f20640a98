package engine

import (
	"cmp"

	"sluice/engine/internal/layers"
	"sluice/engine/tensor"
)

// unchecked is a layer that has run before its routing was known, and what it takes to undo it.
type unchecked struct {
	input tensor.Tensor // kept
	marks layers.Snapshots
}

// reach returns how many layers the next token should run between two checks, or 0 if it should not run ahead.
func (s *Session) reach(lazy tensor.Lazy) int {
	reach := s.model.ahead.reach.Layers(len(s.states))
	if reach == 0 {
		return 0
	}
	marks := s.markAll(lazy)
	if freeMarks(marks); marks == nil {
		return 0
	}
	return reach
}

// runAhead takes one token through at most this many layers with no wait, as if every expert were in its slot. Then it
// looks at the routing, and undoes the layers from the first that lacked one. It reports whether it stopped at a layer
// that must be run the ordinary way. After an error the states are not to be trusted.
func (s *Session) runAhead(lazy tensor.Lazy, p *pass, reach int) (stopped bool, err error) {
	m, first := s.model, p.layer
	defer clock(&m.spent.layers)()
	var ran []unchecked
	defer func() {
		for _, layer := range ran {
			freeAll(m.backend, layer.input)
			layer.marks.Free()
		}
	}()
	for ; err == nil && p.layer < min(first+reach, len(s.states)); p.layer++ {
		table := m.slotTable(p.layer)
		if stopped = table == nil && m.streams(p.layer); stopped {
			break
		}
		marks, marked := s.states[p.layer].Mark(lazy)
		if stopped = !marked; stopped {
			break
		}
		ran = append(ran, unchecked{p.hidden[0], marks})
		p.hidden[0], err = s.runUnchecked(lazy, p, table)
	}
	if len(ran) == 0 {
		return stopped, nil
	}
	if err == nil && p.layer == len(s.states) && m.split == nil { // so that the device does not idle between the check and the head
		m.backend.Scope(func() { p.logits = m.backend.Keep(m.decoder.Logits(m.backend, p.hidden[0])) })
	}

	stop := clock(&m.spent.routing)
	noted, notedErr := m.backend.Noted()
	stop()
	if err = cmp.Or(err, notedErr); err != nil {
		return false, err
	}
	missed := m.firstMiss(first, p.layer, noted)
	if missed == p.layer {
		return stopped, nil
	}
	freeAll(m.backend, p.logits)
	p.logits = nil
	for layer := missed; layer < p.layer; layer++ {
		s.states[layer].Restore(ran[layer-first].marks)
	}
	p.layer, p.hidden[0], ran[missed-first].input = missed, ran[missed-first].input, p.hidden[0]
	return true, nil
}

// slotTable returns nil unless the layer streams and holds some expert. The result lasts until the next call.
func (m *Model) slotTable(layer int) []uint32 {
	if !m.streams(layer) {
		return nil
	}
	m.ahead.table = m.routed[layer].slots.Table(m.ahead.table)
	return m.ahead.table
}

// runUnchecked returns the kept output of the pass's layer, which has a table if it streams.
func (s *Session) runUnchecked(lazy tensor.Lazy, p *pass, table []uint32) (output tensor.Tensor, err error) {
	m, ops := s.model, s.model.backend
	run := func(x tensor.Tensor, routing tensor.Routing) tensor.Tensor {
		pool := m.routed[p.layer].pool
		if table == nil {
			return pool.Run(x, routing)
		}
		ops.Note(routing)
		return lazy.RunAt(pool, x, routing, table)
	}
	ops.Scope(func() {
		if output, err = m.decoder.Blocks[p.layer].Forward(ops, p.hidden[0], s.states[p.layer], p.seen[0], run); err == nil {
			output = ops.Keep(output)
		}
	})
	return output, err
}

// firstMiss returns the first of some layers that lacked an expert, or else end. It counts the choices of those before.
func (m *Model) firstMiss(first, end int, noted []int32) int {
	for layer := first; layer < end; layer++ {
		if !m.streams(layer) {
			continue
		}
		chosen := noted[:m.topK(layer)]
		if noted = noted[len(chosen):]; !m.routed[layer].slots.Hit(chosen) {
			return layer
		}
		if m.ahead.reach.Observe(true); m.ahead.learner != nil {
			m.ahead.learner.Record(layer, chosen, len(chosen))
		}
	}
	return end
}
