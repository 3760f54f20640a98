package engine

import (
	"context"
	"slices"

	"sluice/engine/internal/layers"
	"sluice/engine/tensor"
	"sluice/experts"
)

// pass is consecutive tokens on their way through the layers.
type pass struct {
	tokens []int32
	hidden []tensor.Tensor // kept: each chunk's input to the next layer, [chunk tokens, hidden]
	layer  int             // layers finished
	before mark            // the session before the pass, if it may be cancelled
}

// newPass embeds the tokens that follow the session's, cut wherever the position is a multiple of the chunk size.
func (s *Session) newPass(tokens []int32) *pass {
	backend, p := s.model.backend, &pass{tokens: slices.Clone(tokens)}
	for position, chunk := len(s.tokens), backend.ChunkTokens(); len(tokens) > 0; {
		count := min(len(tokens), chunk-position%chunk)
		backend.Scope(func() { p.hidden = append(p.hidden, backend.Keep(s.model.decoder.Embed(backend, tokens[:count]))) })
		tokens, position = tokens[count:], position+count
	}
	return p
}

func (p *pass) free(ops tensor.Ops) {
	freeAll(ops, p.hidden)
	p.before.free()
}

func freeAll(ops tensor.Ops, kept []tensor.Tensor) {
	for _, x := range kept {
		ops.Free(x)
	}
}

// runLayer takes a pass through its next layer. After an error the pass is as it was, but the layer's state is not.
func (s *Session) runLayer(ctx context.Context, p *pass) error {
	m := s.model
	block, state, routed := m.decoder.Blocks[p.layer], s.states[p.layer], m.routed[p.layer]
	run := m.runStreamed
	if routed == nil || routed.slots.Resident() {
		run = m.runResident
	}
	if err := run(ctx, p, block, state); err != nil {
		return err
	}
	p.layer++
	return nil
}

// runResident runs a block whose weights are all in memory, chunk by chunk, without waiting for the backend.
func (m *Model) runResident(ctx context.Context, p *pass, block *layers.Block, state tensor.State) error {
	ops := m.backend
	var outputs []tensor.Tensor
	for _, x := range p.hidden {
		if err := ctx.Err(); err != nil {
			freeAll(ops, outputs)
			return err
		}
		ops.Scope(func() {
			residual, input := block.Begin(ops, x, state)
			var fed tensor.Tensor
			if block.MoE != nil {
				fed = m.routed[p.layer].pool.Run(input, block.MoE.Route(ops, input))
			} else {
				fed = block.MLP.Forward(ops, input)
			}
			outputs = append(outputs, ops.Keep(block.End(ops, residual, fed)))
		})
	}
	freeAll(ops, p.hidden)
	p.hidden = outputs
	return nil
}

// runStreamed routes every chunk first, so that each expert is needed once, for all of its tokens together.
func (m *Model) runStreamed(ctx context.Context, p *pass, block *layers.Block, state tensor.State) error {
	ops, routed := m.backend, m.routed[p.layer]
	mixture := routed.pool.Begin(len(p.tokens))
	defer mixture.Free()
	var residuals []tensor.Tensor
	defer func() { freeAll(ops, residuals) }()

	for _, x := range p.hidden {
		if err := ctx.Err(); err != nil {
			return err
		}
		ops.Scope(func() {
			residual, input := block.Begin(ops, x, state)
			residuals = append(residuals, ops.Keep(residual))
			mixture.Add(input, block.MoE.Route(ops, input))
		})
	}
	demand, err := mixture.Demand()
	if err != nil {
		return err
	}
	if err := routed.slots.Serve(ctx, demand, len(p.tokens), runner{mixture}); err != nil {
		return err
	}
	for chunk, residual := range residuals {
		ops.Free(p.hidden[chunk])
		ops.Scope(func() { p.hidden[chunk] = ops.Keep(block.End(ops, residual, mixture.Result(chunk))) })
	}
	return nil
}

// runner lets the expert cache drive a mixture.
type runner struct{ tensor.Mixture }

func (r runner) Run(wave []experts.Placement) {
	placements := make([]tensor.Placement, len(wave))
	for i, p := range wave {
		placements[i] = tensor.Placement{Expert: int(p.Expert), Slot: int(p.Slot)}
	}
	r.Mixture.Run(placements)
}
