package engine

import (
	"context"
	"slices"

	"sluice/engine/internal/layers"
	"sluice/engine/tensor"
	"sluice/experts"
)

// noMark is a position that no pass has.
const noMark = -1

// pass is consecutive tokens on their way through the layers.
type pass struct {
	tokens []int32
	seen   [][]int32       // for each chunk: a few tokens before the pass, and then those up to the chunk's end
	hidden []tensor.Tensor // kept: each chunk's input to the next layer
	layer  int             // layers finished
	before mark            // the session before the pass, if it may be cancelled

	prompt      *mark // filled in layer by layer, if it lies in this pass
	promptChunk int   // the chunk that follows it
}

// newPass embeds the tokens that follow the session's. They are cut wherever the position is a multiple of the chunk
// size, and at markAt, where the states are recorded in passing.
func (s *Session) newPass(tokens []int32, markAt int) *pass {
	backend, start := s.model.backend, len(s.tokens)
	seen := slices.Concat(s.tokens[max(0, start-layers.LookBack):], tokens)
	p := &pass{tokens: seen[len(seen)-len(tokens):]}
	for position, chunk := start, backend.ChunkTokens(); len(tokens) > 0; {
		count := min(len(tokens), chunk-position%chunk)
		if position < markAt {
			count = min(count, markAt-position)
		} else if position == markAt {
			p.prompt, p.promptChunk = &mark{markAt, make([]layers.Snapshots, len(s.states))}, len(p.hidden)
		}
		backend.Scope(func() { p.hidden = append(p.hidden, backend.Keep(s.model.decoder.Embed(backend, tokens[:count]))) })
		tokens, position = tokens[count:], position+count
		p.seen = append(p.seen, seen[:len(seen)-len(tokens)])
	}
	return p
}

func (p *pass) free(ops tensor.Ops) {
	freeAll(ops, p.hidden...)
	if p.before.free(); p.prompt != nil {
		p.prompt.free()
	}
}

func freeAll(ops tensor.Ops, kept ...tensor.Tensor) {
	for _, x := range kept {
		if x != nil {
			ops.Free(x)
		}
	}
}

// eachChunk calls run in a scope for each chunk, in order, while the layer's states advance.
func (p *pass) eachChunk(ctx context.Context, ops tensor.Ops, states layers.States, run func(x tensor.Tensor, seen []int32) error) error {
	for chunk, x := range p.hidden {
		err := ctx.Err()
		if err == nil && p.prompt != nil && chunk == p.promptChunk {
			p.prompt.snapshots[p.layer].Free() // of a try that was cancelled
			p.prompt.snapshots[p.layer] = states.Snapshot()
		}
		if err == nil {
			ops.Scope(func() { err = run(x, p.seen[chunk]) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// runLayer takes a pass through its next layer. After an error the pass is as it was, but the layer's states are not.
func (s *Session) runLayer(ctx context.Context, p *pass) error {
	m := s.model
	run := m.runStreamed
	if routed := m.routed[p.layer]; routed == nil || routed.slots.Resident() {
		run = m.runResident
	}
	if err := run(ctx, p, m.decoder.Blocks[p.layer], s.states[p.layer]); err != nil {
		return err
	}
	p.layer++
	return nil
}

// runResident runs a block whose weights are all in memory, chunk by chunk, without waiting for the backend.
func (m *Model) runResident(ctx context.Context, p *pass, block *layers.Block, states layers.States) error {
	ops := m.backend
	run := func(x tensor.Tensor, routing tensor.Routing) tensor.Tensor {
		return m.routed[p.layer].pool.Run(x, routing)
	}
	var outputs []tensor.Tensor
	err := p.eachChunk(ctx, ops, states, func(x tensor.Tensor, seen []int32) error {
		output, err := block.Forward(ops, x, states, seen, run)
		if err == nil {
			outputs = append(outputs, ops.Keep(output))
		}
		return err
	})
	if err != nil {
		freeAll(ops, outputs...)
		return err
	}
	freeAll(ops, p.hidden...)
	p.hidden = outputs
	return nil
}

// runStreamed routes every chunk first, so that each expert is needed once, for all of its tokens together.
func (m *Model) runStreamed(ctx context.Context, p *pass, block *layers.Block, states layers.States) error {
	ops, routed := m.backend, m.routed[p.layer]
	s := &streamedBlock{Mixture: routed.pool.Begin(len(p.tokens)), ops: ops, block: block}
	defer s.free()
	err := p.eachChunk(ctx, ops, states, func(x tensor.Tensor, seen []int32) error {
		mid, err := block.Begin(ops, x, states, seen)
		if err == nil {
			s.add(mid)
		}
		return err
	})
	if err != nil {
		return err
	}
	demand, err := s.Demand()
	if err != nil {
		return err
	}
	if err := routed.slots.Serve(ctx, demand, len(p.tokens), s); err != nil {
		return err
	}
	for chunk, c := range s.chunks {
		ops.Free(p.hidden[chunk])
		ops.Scope(func() { p.hidden[chunk] = ops.Keep(block.End(ops, c.Midway, c.dense, s.Result(chunk))) })
	}
	return nil
}

// streamedBlock is a block's feed-forward layer in one pass. It lets the expert cache drive the mixture.
type streamedBlock struct {
	tensor.Mixture
	ops    tensor.Ops
	block  *layers.Block
	chunks []streamedChunk
}

// streamedChunk holds kept tensors, or nil. Input lasts only until the MLP has made dense of it.
type streamedChunk struct {
	layers.Midway
	dense tensor.Tensor
}

func (s *streamedBlock) add(mid layers.Midway) {
	kept := layers.Midway{Stream: s.ops.Keep(mid.Stream)}
	if mid.Carried != nil {
		kept.Carried = s.ops.Keep(mid.Carried)
	}
	if s.block.MLP != nil {
		kept.Input = s.ops.Keep(mid.Input)
	}
	s.chunks = append(s.chunks, streamedChunk{Midway: kept})
	s.Add(s.block.MoE.Route(s.ops, mid.Input))
}

// Meanwhile runs the shared expert.
func (s *streamedBlock) Meanwhile(ctx context.Context) {
	for i := 0; s.block.MLP != nil && i < len(s.chunks) && ctx.Err() == nil; i++ {
		c := &s.chunks[i]
		s.ops.Scope(func() { c.dense = s.ops.Keep(s.block.MLP.Forward(s.ops, c.Input)) })
		s.ops.Free(c.Input)
		c.Input = nil
		s.Mixture.Run(nil)
	}
}

func (s *streamedBlock) Run(wave []experts.Placement) {
	placements := make([]tensor.Placement, len(wave))
	for i, p := range wave {
		placements[i] = tensor.Placement{Expert: int(p.Expert), Slot: int(p.Slot)}
	}
	s.Mixture.Run(placements)
}

func (s *streamedBlock) free() {
	for _, c := range s.chunks {
		freeAll(s.ops, c.Stream, c.Carried, c.Input, c.dense)
	}
	s.Free()
}
