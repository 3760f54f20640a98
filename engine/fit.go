package engine

import "sluice/storage"

// Fit says what a model takes of a budget when it has just loaded. The sizes are bytes.
type Fit struct {
	Least   int64 // the smallest budget that it loads in
	Fixed   int64 // all but the slots
	Experts int64 // a slot for every expert

	Parameters       int64
	ActiveParameters int64 // that one token uses
	ContextTokens    int
}

// Measure does what [Load] does up to its first allocation, and returns the arithmetic. It reads no weights, so the
// pack may be a preview's. It refuses a tokenizer or a template that [Trial] would.
func Measure(pack *storage.Pack, options Options) (*Fit, error) {
	m, err := open(pack, options)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	p := newPlanner(m.layout, m.backend, options)
	if _, err := m.trialPrompt(); err != nil {
		return nil, err
	}
	least, blueprint := p.least(p.fresh(leastContext, 0)), m.decoder.Blueprint()
	fit := &Fit{
		Least: least.Least(), Fixed: least.sum() - least.Slots, Experts: p.slotBytes(p.evenSlots(everySlot)),
		Parameters: blueprint.Parameters(), ContextTokens: m.decoder.Context,
	}
	for i, spec := range blueprint.Experts {
		blueprint.Experts[i].Count = m.decoder.Blocks[spec.Layer].MoE.Router.TopK
	}
	blueprint.Tables = nil
	fit.ActiveParameters = blueprint.Parameters()
	return fit, nil
}
