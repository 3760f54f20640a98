package engine

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sort"

	"sluice/engine/generate"
	"sluice/engine/internal/chat"
	"sluice/storage"
)

// textBytesPerToken is typical of prose and code. It stands in only where a text is not at hand, or cannot be counted.
const textBytesPerToken = 4

// textRoom is what a request's text takes of the budget. A short one fits in the headroom.
func textRoom(textBytes int) int64 { return int64(textBytes) * bytesPerTextByte / mebibyte * mebibyte }

// fresh describes a context that is read from its start.
func (p *planner) fresh(tokens, textBytes int) need {
	return need{context: (tokens + roomStep - 1) / roomStep * roomStep, pass: p.chunkTokens, other: textRoom(textBytes)}
}

// BudgetTokens returns the longest context that the budget holds with the fewest slots, at most [Model.ContextTokens].
// Of a split, it is the least of the machines'.
func (m *Model) BudgetTokens() int {
	p, most := &m.memory, m.decoder.Context
	if m.leads() && m.split.budgetTokens > 0 {
		most = m.split.budgetTokens
	}
	return sort.Search(most, func(held int) bool {
		return p.least(p.fresh(held+1, (held+1)*textBytesPerToken)).sum() > p.budget
	})
}

// overContext refuses a prompt that no budget would hold.
func (m *Model) overContext(tokens int, about string) *generate.FullError {
	return &generate.FullError{Tokens: tokens, Limit: m.BudgetTokens(), Message: fmt.Sprintf(
		"the prompt has %s%d tokens, but %s reads at most %d: shorten it, or start a new conversation",
		about, tokens, m.pack.Name, m.decoder.Context)}
}

// overBudget says what would hold a context that was refused. Another budget starts with no KV, so it must hold a whole pass.
func (s *Session) overBudget(tokens int) *generate.FullError {
	m := s.model
	least := m.memory.least(s.need(tokens, m.memory.chunkTokens))
	return &generate.FullError{
		Tokens: tokens, Limit: min(m.BudgetTokens(), tokens-1), LeastBudget: least.Least(), Message: least.Error(),
	}
}

// Expect takes room from the slots, or failing that from the KV, for a text that is yet to arrive, and for the bytes
// that other processes under the budget hold outside [Options.Footprint]. If even then there is none, the text is refused
// with a [generate.FullError]. No room is given back before the next [Session.Tokenize].
func (s *Session) Expect(ctx context.Context, textBytes int, outside int64) error {
	s.outside = outside
	if textRoom(textBytes)+outside+s.guideBytes <= s.textBytes {
		return nil
	}
	return s.holdText(ctx, textBytes)
}

// Tokenize returns the tokens of a request, after taking room for its text as [Session.Expect] does.
func (s *Session) Tokenize(ctx context.Context, request *generate.Request) ([]int32, error) {
	if err := s.holdText(ctx, request.TextBytes()); err != nil {
		return nil, err
	}
	return s.model.Tokenize(request)
}

func (s *Session) holdText(ctx context.Context, textBytes int) (err error) {
	before := s.textBytes
	if s.textBytes = textRoom(textBytes) + s.outside + s.guideBytes; s.textBytes <= before {
		return nil
	}
	defer func() {
		if err != nil {
			s.textBytes, s.outside = before, 0
		}
	}()
	// The KV is not given up for a text that would have no room even so.
	if s.model.takeOrders(); s.checkBudget(1) != nil {
		return s.overText(textBytes)
	}
	return s.model.obeying(func() error {
		tokens := min(s.room, len(s.tokens)+s.pendingTokens())
		if s.checkBudget(tokens) != nil {
			s.putAway(ctx)
			tokens = 1
		}
		if n := s.need(tokens, 1); !s.model.mayRun(n) {
			s.model.active = s
			return s.model.giveWay(ctx, n) // only a reply waits, since it can say so
		}
		return s.makeRoom(ctx, tokens, 1)
	})
}

// overText refuses a text that has no room to be counted in.
func (s *Session) overText(textBytes int) *generate.FullError {
	tokens := textBytes/textBytesPerToken + 1
	if tokens > s.model.decoder.Context {
		return s.model.overContext(tokens, "about ")
	}
	return s.overBudget(tokens)
}

func isOverBudget(err error) bool {
	_, over := errors.AsType[*BudgetError](err)
	return over
}

// CountTokens returns how many tokens a pack's model would read for a request. It loads no weights.
func CountTokens(pack *storage.Pack, request *generate.Request) (int, error) {
	codec, err := chat.Open(pack.ReadFile)
	if err != nil {
		return 0, err
	}
	defer codec.Close()
	tokens, err := encode(codec, request)
	return len(tokens), err
}

// ThinkingChoices returns what [Model.ThinkingChoices] would for a pack. It loads neither weights nor tokenizer.
func ThinkingChoices(pack *storage.Pack) ([]generate.Thinking, error) {
	return chat.ReadThinkingChoices(pack.ReadFile)
}

// ThinkingChoices returns the thinking choices that the model allows beside its default.
func (m *Model) ThinkingChoices() []generate.Thinking { return m.codec.ThinkingChoices() }

func encode(codec *chat.Codec, request *generate.Request) (tokens []int32, err error) {
	switch {
	case len(request.Messages) > 0:
		tokens, err = codec.EncodeChat(request)
	case len(request.PromptIDs) > 0:
		tokens, err = request.PromptIDs, checkIDs(slices.Values(request.PromptIDs), codec.Size())
	default:
		tokens, err = codec.EncodeText(request.Prompt)
	}
	return tokens, generate.Blame(request.TextField(), err)
}

// checkIDs refuses a token that a caller chose, and that the vocabulary lacks.
func checkIDs(tokens iter.Seq[int32], vocabulary int) error {
	for token := range tokens {
		if token < 0 || int(token) >= vocabulary {
			return fmt.Errorf("there is no token %d: give ids of this model's own tokenizer, from 0 to %d", token, vocabulary-1)
		}
	}
	return nil
}
