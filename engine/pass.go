package engine

import (
	"context"
	"slices"

	"sluice/engine/internal/layers"
	"sluice/engine/internal/prefix"
	"sluice/engine/tensor"
	"sluice/experts"
)

// pass is consecutive tokens on their way through the layers.
type pass struct {
	tokens []int32
	seen   [][]int32          // for each chunk: a few tokens before the pass, and then those up to the chunk's end
	hidden []tensor.Tensor    // kept: each chunk's input to the next layer
	layer  int                // layers finished
	before []layers.Snapshots // by block: the session before the pass, if it may be cancelled

	logits tensor.Tensor // kept, if a token that ran ahead has started them; or nil

	guessing bool // the pass is one token, and each streamed layer starts the reads of the next

	checkpoints map[int]prefix.Entry // by the chunk that follows each; they are saved layer by layer
}

// newPass embeds the tokens that follow the session's. They are cut wherever the position is a multiple of the chunk
// size, and at the checkpoints, which are in order.
func (s *Session) newPass(tokens []int32, checkpoints []prefix.Entry) *pass {
	backend, start := s.model.backend, len(s.tokens)
	seen := slices.Concat(s.tokens[max(0, start-layers.LookBack):], tokens)
	p := &pass{tokens: seen[len(seen)-len(tokens):], checkpoints: map[int]prefix.Entry{}}
	for position, chunk := start, backend.ChunkTokens(); len(tokens) > 0; {
		count := min(len(tokens), chunk-position%chunk)
		for ; len(checkpoints) > 0 && checkpoints[0].End <= position; checkpoints = checkpoints[1:] {
			if checkpoints[0].End == position {
				p.checkpoints[len(p.hidden)] = checkpoints[0]
			}
		}
		if len(checkpoints) > 0 {
			count = min(count, checkpoints[0].End-position)
		}
		backend.Scope(func() { p.hidden = append(p.hidden, backend.Keep(s.enter(tokens[:count], position-start))) })
		tokens, position = tokens[count:], position+count
		p.seen = append(p.seen, seen[:len(seen)-len(tokens)])
	}
	return p
}

// enter returns the first block's input for a chunk, which starts at this row of its pass.
func (s *Session) enter(tokens []int32, row int) tensor.Tensor {
	m := s.model
	if m.follows() {
		return m.backend.Upload(s.incoming[row*m.decoder.Width():][:len(tokens)*m.decoder.Width()], len(tokens))
	}
	return m.decoder.Embed(m.backend, tokens)
}

func (p *pass) free(ops tensor.Ops) {
	freeAll(ops, p.hidden...)
	freeAll(ops, p.logits)
	for _, snapshots := range p.before {
		snapshots.Free()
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
func (s *Session) eachChunk(ctx context.Context, p *pass, run func(x tensor.Tensor, seen []int32) error) error {
	for chunk, x := range p.hidden {
		err := ctx.Err()
		if checkpoint, due := p.checkpoints[chunk]; due && err == nil {
			_, err = s.put(ctx, checkpoint, p.layer, p.layer+1)
		}
		if err == nil {
			s.model.backend.Scope(func() { err = run(x, p.seen[chunk]) })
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
	defer clock(&m.spent.layers)()
	run := s.runResident
	if m.streams(p.layer) {
		run = s.runStreamed
	}
	if err := run(ctx, p, m.decoder.Blocks[p.layer], s.states[p.layer]); err != nil {
		return err
	}
	p.layer++
	return nil
}

// runResident runs a block whose weights are all in memory, chunk by chunk, without waiting for the backend.
func (s *Session) runResident(ctx context.Context, p *pass, block *layers.Block, states layers.States) error {
	m, ops := s.model, s.model.backend
	run := func(x tensor.Tensor, routing tensor.Routing) tensor.Tensor {
		return m.routed[p.layer].pool.Run(x, routing)
	}
	var outputs []tensor.Tensor
	err := s.eachChunk(ctx, p, func(x tensor.Tensor, seen []int32) error {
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
func (s *Session) runStreamed(ctx context.Context, p *pass, block *layers.Block, states layers.States) error {
	m, ops, routed := s.model, s.model.backend, s.model.routed[p.layer]
	b := &streamedBlock{Mixture: routed.pool.Begin(len(p.tokens)), ops: ops, block: block}
	defer b.free()
	noted := false
	err := s.eachChunk(ctx, p, func(x tensor.Tensor, seen []int32) error {
		mid, err := block.Begin(ops, x, states, seen)
		if err == nil {
			noted = m.noteClues(p, mid, b.add(mid))
		}
		return err
	})
	stop := clock(&m.spent.routing)
	var demand []int
	if err == nil {
		demand, err = b.Demand()
	}
	if noted {
		err = m.guessNext(p, err)
	}
	if stop(); err != nil {
		return err
	}
	if len(p.tokens) == 1 {
		m.ahead.reach.Observe(routed.slots.Had(demand))
	}
	stop = clock(&m.spent.serving)
	err = routed.slots.Serve(ctx, demand, len(p.tokens), b)
	if stop(); err != nil {
		return err
	}
	for chunk, c := range b.chunks {
		ops.Free(p.hidden[chunk])
		ops.Scope(func() { p.hidden[chunk] = ops.Keep(block.End(ops, c.Midway, c.dense, b.Result(chunk))) })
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

func (s *streamedBlock) add(mid layers.Midway) tensor.Routing {
	kept := layers.Midway{Stream: s.ops.Keep(mid.Stream)}
	if mid.Carried != nil {
		kept.Carried = s.ops.Keep(mid.Carried)
	}
	if s.block.MLP != nil {
		kept.Input = s.ops.Keep(mid.Input)
	}
	s.chunks = append(s.chunks, streamedChunk{Midway: kept})
	x, routing := s.block.MoE.Route(s.ops, mid.Input)
	s.Add(x, routing)
	return routing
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
