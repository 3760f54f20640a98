package engine

import (
	"context"
	"slices"
	"time"
)

// A cold sample is short, since reading is nearly all of its time. Its prompt still needs most of a layer's experts.
const coldPrompt, coldReply = 32, 8

// Sample is one run of a [Specimen].
type Sample struct {
	Took     time.Duration
	Outputs  []float32 // valid until the next run
	Numerics string    // the backend's, under that tuning
}

// Prefill times the layers on the prompt. If it is cold, every expert is read from the pack. Like the other runs, it
// refuses a tuning that has no room with a [BudgetError], and starts again if the guard takes memory meanwhile.
func (sp *Specimen) Prefill(ctx context.Context, t Tuning, cold bool) (Sample, error) {
	return sp.sample(ctx, t, cold, func(ctx context.Context) (time.Duration, error) {
		if cold {
			return sp.prefill(ctx, coldPrompt, cold)
		}
		return sp.prefill(ctx, sp.prompt, cold)
	})
}

// Decode times the layers on the tokens after the prompt, one by one. If it is cold, each reads all of its experts.
func (sp *Specimen) Decode(ctx context.Context, t Tuning, cold bool) (Sample, error) {
	for {
		if !sp.isPrimed() {
			if _, err := sp.Prefill(ctx, sp.loaded, false); err != nil {
				return Sample{}, err
			}
			sp.primed = true
		}
		sample, err := sp.sample(ctx, t, cold, func(ctx context.Context) (time.Duration, error) {
			if !sp.isPrimed() { // it has been unloaded
				return 0, nil
			}
			return sp.decode(ctx, cold)
		})
		if err != nil || sp.isPrimed() {
			sample.Outputs = sample.Outputs[min(sp.prompt*sp.width, len(sample.Outputs)):]
			return sample, err
		}
	}
}

func (sp *Specimen) isPrimed() bool { return sp.primed && len(sp.session.tokens) == sp.prompt }

// Whole gives the whole model's logits after the text, and after one token more. It is not timed.
func (sp *Specimen) Whole(ctx context.Context, t Tuning) (Sample, error) {
	s, m := sp.session, sp.session.model
	defer sp.reset()
	if err := m.tune(t); err != nil {
		return Sample{}, err
	}
	if err := sp.readWhole(ctx); err != nil {
		return Sample{}, err
	}
	logits := slices.Clone(s.logits)
	err := s.decodeLast(ctx, reading{tokens: slices.Concat(sp.tokens, sp.tokens[:1]), prompt: len(sp.tokens), uncached: true})
	return Sample{Outputs: append(logits, s.logits...), Numerics: m.backend.Numerics()}, err
}

// sample gives the outputs up to the last position that work has written.
func (sp *Specimen) sample(ctx context.Context, t Tuning, cold bool, work func(context.Context) (time.Duration, error)) (sample Sample, err error) {
	m := sp.session.model
	if err := m.tune(t); err != nil {
		return sample, err
	}
	err = m.obeying(func() error {
		if err := sp.makeRoom(ctx, !cold); err != nil {
			return err
		}
		return m.control.untilShrunk(ctx, func(ctx context.Context) (err error) {
			if sample.Took, err = work(ctx); err != nil {
				sp.reset()
			}
			return err
		})
	})
	sample.Outputs, sample.Numerics = sp.outputs, m.backend.Numerics()
	return sample, err
}

// prefill reads some of the prompt as a session would: a chunk at a time if the layers are resident, or else in one pass.
func (sp *Specimen) prefill(ctx context.Context, tokens int, cold bool) (total time.Duration, err error) {
	s, m := sp.session, sp.session.model
	sp.reset()
	length := m.backend.ChunkTokens()
	if slices.ContainsFunc(m.routed[sp.first:sp.end], func(l *routedLayer) bool { return l != nil && (cold || !l.slots.Resident()) }) {
		length = tokens
	}
	for len(s.tokens) < tokens {
		took, err := sp.pass(ctx, min(length, tokens-len(s.tokens)), cold)
		if err != nil {
			return 0, err
		}
		total += took
		m.backend.ReleaseScratch()
	}
	return total, nil
}

// decode leaves the states as it found them.
func (sp *Specimen) decode(ctx context.Context, cold bool) (total time.Duration, err error) {
	s, steps := sp.session, specimenReply
	if cold {
		steps = 1 + coldReply
	}
	for _, states := range s.states[sp.first:sp.end] {
		before := states.Snapshot()
		defer before.Free()
		defer states.Restore(before)
	}
	defer func() { s.tokens = s.tokens[:sp.prompt] }()
	for step := range steps {
		took, err := sp.pass(ctx, 1, cold)
		if err != nil {
			return 0, err
		}
		if step > 0 {
			total += took
		}
	}
	return total, nil
}

// pass times the next tokens through the layers, apart from copying their activations in and out.
func (sp *Specimen) pass(ctx context.Context, count int, cold bool) (took time.Duration, err error) {
	s, backend, start := sp.session, sp.session.model.backend, len(sp.session.tokens)
	p := s.newPass(sp.tokens[start:start+count], nil)
	defer p.free(backend)
	input := sp.input[start*sp.width:]
	for i, embedded := range p.hidden {
		rows, _ := embedded.Shape()
		backend.Free(embedded)
		backend.Scope(func() { p.hidden[i] = backend.Keep(backend.Upload(input[:rows*sp.width], rows)) })
		input = input[rows*sp.width:]
	}
	for _, layer := range s.model.routed[sp.first:sp.end] {
		if cold && layer != nil {
			layer.slots.Empty()
		}
	}
	err = backend.Settle(p.hidden...)

	began := time.Now()
	for p.layer = sp.first; err == nil && p.layer < sp.end; {
		if err = s.runLayer(ctx, p); err == nil && (count > 1 || p.layer == sp.end) {
			err = backend.Settle(p.hidden...)
		}
	}
	if took = time.Since(began); err != nil {
		return 0, err
	}
	sp.outputs = sp.outputs[:(start+count)*sp.width]
	err = sp.readHidden(p, sp.outputs)
	s.tokens = append(s.tokens, p.tokens...)
	return took, err
}
