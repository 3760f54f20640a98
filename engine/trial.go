package engine

import (
	"context"
	"errors"
	"fmt"

	"sluice/engine/generate"
	"sluice/engine/internal/chat"
	"sluice/engine/tensor"
	"sluice/storage"
)

// trialTokens is enough to exercise attention and the routers, and few enough to read only some of the experts.
const trialTokens = 4

// Trial shows that a pack works: it renders and tokenizes a chat, and takes its last tokens through every layer to
// finite logits. It holds one layer's weights at a time, so that it needs far less memory than running the model does.
func Trial(ctx context.Context, pack *storage.Pack, backend tensor.Opener) error {
	m, err := open(pack, Options{Backend: backend})
	if err != nil {
		return err
	}
	defer m.Close()
	tokens, err := m.trialPrompt()
	if err != nil {
		return err
	}

	if err := m.decoder.Input.Load(m.backend, pack, m.dense); err != nil {
		return err
	}
	s := m.NewSession()
	p := s.newPass(tokens, nil)
	if m.decoder.Head != m.decoder.Embedding {
		m.decoder.Input.Free()
	}
	for err == nil && p.layer < len(s.states) {
		err = s.tryLayer(ctx, p)
	}
	if err == nil {
		err = m.decoder.Output.Load(m.backend, pack, m.dense)
	}
	if err != nil {
		p.free(m.backend)
		return err
	}
	return s.finishPass(p, true)
}

// trialPrompt checks the tokenizer and the template, and returns the last tokens of a chat.
func (m *Model) trialPrompt() ([]int32, error) {
	if size := m.codec.Size(); size > m.decoder.Vocab {
		return nil, fmt.Errorf("tokenizer.json has %d tokens, but config.json has a vocab_size of %d: "+
			"put the model's own tokenizer.json in its folder", size, m.decoder.Vocab)
	}
	tokens, err := m.Tokenize(&generate.Request{Messages: []generate.Message{{Role: "user", Content: "Hello."}}})
	if errors.Is(err, chat.ErrNoTemplate) {
		tokens, err = m.Tokenize(&generate.Request{Prompt: "Hello."})
	}
	if err != nil {
		return nil, err
	}
	tokens = tokens[max(0, len(tokens)-min(trialTokens, m.decoder.Context)):]
	return tokens, m.checkTokens(tokens)
}

// tryLayer loads a pass's next layer, runs it and frees it.
func (s *Session) tryLayer(ctx context.Context, p *pass) error {
	m := s.model
	weights, routed := &m.decoder.Blocks[p.layer].Weights, m.routed[p.layer]
	defer weights.Free()
	if err := errors.Join(weights.Load(m.backend, m.pack, m.dense), s.states[p.layer].Reserve(len(p.tokens))); err != nil {
		return err
	}
	if routed != nil {
		defer func(index int) {
			routed.pool.Free()
			m.routed[index] = nil
		}(p.layer)
		if err := routed.slots.Resize(ctx, 1); err != nil {
			return err
		}
	}
	if err := s.runLayer(ctx, p); err != nil {
		return err
	}
	return m.backend.Settle(p.hidden...)
}
