package engine

import (
	"context"
	"slices"

	"sluice/engine/internal/layers"
	"sluice/engine/tensor"
)

// mayPipeline reports whether the last of this many tokens can be read with no wait: on one lazy backend, with every expert
// in memory, and no layer that looks its tokens up on the host.
func (s *Session) mayPipeline(tokens int) bool {
	m := s.model
	_, isLazy := m.backend.(tensor.Lazy)
	return isLazy && m.split == nil && s.mayStep(tokens) && m.nextStreamed(-1) < 0 &&
		!slices.ContainsFunc(m.decoder.Blocks, func(block *layers.Block) bool { return block.Memory != nil })
}

// pipeline adds one or more greedy tokens to the reply. The device picks each, and the next step is built on that before
// the host knows it, so that the device never waits for the host. A step that proves not to be wanted is undone, which
// leaves the session as single steps would: with all but the reply's last token.
func (r *reply) pipeline(ctx context.Context) (err error) {
	m, lazy := r.model, r.model.backend.(tensor.Lazy)
	defer func() {
		if err != nil {
			r.reset()
		}
	}()
	token := r.result.TokenIDs[len(r.result.TokenIDs)-1]
	picked, err := r.pickAfter(lazy, func() tensor.Tensor { return m.decoder.Embed(m.backend, []int32{token}) })
	for err == nil {
		r.tokens, r.unsaved = append(r.tokens, token), true
		m.spent.passes++

		var next tensor.Picked
		var marks []layers.Snapshots
		if len(r.result.TokenIDs)+1 != r.request.MaxTokens && r.mayStep(len(r.tokens)+1) {
			marks = r.markAll(lazy)
		}
		if marks != nil {
			next, err = r.pickAfter(lazy, func() tensor.Tensor { return m.decoder.EmbedPicked(m.backend, picked) })
		}
		if err == nil {
			token, err = m.await(picked)
		}
		if picked.Free(); err == nil {
			m.countStep(0)
			r.addToken(token)
		}

		goesOn := next != nil && err == nil && r.result.FinishReason == "" && ctx.Err() == nil
		for layer := 0; !goesOn && layer < len(marks); layer++ {
			r.states[layer].Restore(marks[layer])
		}
		freeMarks(marks)
		if picked = next; !goesOn {
			break
		}
	}
	if picked != nil {
		picked.Free()
	}
	return err
}

// markAll returns a mark for each block, or nil if one has none to give.
func (s *Session) markAll(lazy tensor.Lazy) (all []layers.Snapshots) {
	for _, states := range s.states {
		marks, marked := states.Mark(lazy)
		if !marked {
			freeMarks(all)
			return nil
		}
		all = append(all, marks)
	}
	return all
}

func freeMarks(all []layers.Snapshots) {
	for _, marks := range all {
		marks.Free()
	}
}

// pickAfter starts one token through the whole model, and returns the greedy one that follows it.
func (s *Session) pickAfter(lazy tensor.Lazy, embed func() tensor.Tensor) (picked tensor.Picked, err error) {
	m, ops := s.model, s.model.backend
	p := &pass{hidden: make([]tensor.Tensor, 1), seen: make([][]int32, 1)}
	defer p.free(ops)
	ops.Scope(func() { p.hidden[0] = ops.Keep(embed()) })
	for p.layer < len(s.states) {
		if err := s.runLayer(context.Background(), p); err != nil {
			return nil, err
		}
	}
	defer clock(&m.spent.logits)()
	ops.Scope(func() { picked = lazy.Pick(m.decoder.Logits(ops, p.hidden[0])) })
	return picked, nil
}

func (m *Model) await(picked tensor.Picked) (int32, error) {
	defer clock(&m.spent.logits)()
	token, finite, err := picked.Wait()
	if err == nil && !finite {
		err = m.notANumber()
	}
	return token, err
}
