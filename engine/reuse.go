package engine

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"sluice/engine/internal/prefix"
)

// prefixKey names the pack by its contents, so that a renamed or moved one finds its prefixes.
func (m *Model) prefixKey(options Options) string {
	digest := sha256.New()
	_ = json.NewEncoder(digest).Encode([]any{m.pack.Files, m.pack.Dense, m.pack.Experts, m.pack.Tables}) // they were read as JSON
	return fmt.Sprintf("%x %q %q sink %d window %d", digest.Sum(nil), options.Build, m.backend.Numerics(), options.Sink, options.Window)
}

// exact returns how many tokens of a sequence leave the bits that they would at the start of any prompt.
func (m *Model) exact(tokens, prompt int) int {
	if grid := m.backend.ResumeTokens(); grid > 1 {
		return min(tokens, prompt) / grid * grid
	}
	return tokens
}

func (m *Model) path(tokens []int32, prompt int) *prefix.Path {
	return prefix.NewPath(m.key, tokens, m.exact(len(tokens), prompt), prompt)
}

// resumable returns the last position, up to this one, at which a reading can go on. Its last token is always read, for
// its logits.
func (m *Model) resumable(r reading, position int) int {
	if position = min(position, len(r.tokens)-1-r.again); position >= r.prompt {
		return position
	}
	return m.exact(position, r.prompt)
}

// rewind takes the session back to what it shares with a reading. If it is leaving its conversation, it saves that first.
func (s *Session) rewind(ctx context.Context, r reading) {
	m, common := s.model, 0
	for common < min(len(s.tokens), len(r.tokens)) && s.tokens[common] == r.tokens[common] {
		common++
	}
	shared := common
	if s.prompt != r.prompt {
		shared = m.exact(shared, min(s.prompt, r.prompt))
	}
	shared = m.resumable(r, shared)

	if shared < len(s.tokens) || !s.pendingSuits(r) {
		s.abandon()
	}
	if common < min(len(s.tokens), s.prompt-replyLead) {
		s.saveFrom(ctx, shared)
	}
	if s.prompt = r.prompt; shared == len(s.tokens) {
		return
	}
	s.trim(shared)
}

// trim takes the states back to a position. Those that cannot go there are left for a checkpoint to restore.
func (s *Session) trim(position int) {
	s.tokens = s.tokens[:position]
	for _, states := range s.states {
		for _, state := range states {
			s.lacking = !state.Trim(position) || s.lacking
		}
	}
	if s.lacking {
		for _, place := range s.model.memory.shapes.places[prefix.Checkpoint] {
			s.state(place).Trim(0)
		}
	}
}

// pendingSuits reports whether the pending pass is the next part of a reading, and ends where one of its chunks does.
func (s *Session) pendingSuits(r reading) bool {
	if s.pending == nil {
		return true
	}
	start, end := len(s.tokens), len(s.tokens)+len(s.pending.tokens)
	return end <= s.chunked(r) && slices.Equal(r.tokens[start:end], s.pending.tokens) &&
		(end == r.prompt || s.model.exact(end, r.prompt) == end)
}

// route is the cached entries that take a session as far as it can go without reading.
type route struct {
	entries []prefix.Entry
	end     int
}

func (s *Session) planRoute(r reading) route {
	m, shapes, held := s.model, &s.model.memory.shapes, len(s.tokens)
	best, furthest := route{end: held}, m.resumable(r, len(r.tokens))
	if s.lacking {
		best.end = 0
	}
	if s.pending != nil || best.end == furthest || r.uncached {
		return best
	}
	path := m.path(r.tokens, r.prompt)
	var spans []prefix.Entry
	if shapes.has(prefix.Span) {
		spans, furthest = m.saved.Spans(path, held, furthest)
	}
	found := route{end: m.resumable(r, furthest)}
	if shapes.has(prefix.Checkpoint) {
		checkpoint, ok := m.saved.LastCheckpoint(path, best.end, found.end, func(at int) bool { return m.resumable(r, at) == at })
		if !ok {
			return best
		}
		found = route{entries: []prefix.Entry{checkpoint}, end: checkpoint.End}
	}
	if found.end <= best.end {
		return best
	}
	for i := 0; i < len(spans) && held < found.end; i++ {
		found.entries, held = append(found.entries, spans[i]), spans[i].Shared
	}
	if !s.forgotten {
		m.saved.Use(s.owner, found.entries)
	}
	return found
}

// follow restores a route's entries, for which there is room. If one cannot be read, the model plans again without it.
func (s *Session) follow(ctx context.Context, r reading, to route) error {
	if len(to.entries) == 0 {
		if s.lacking {
			s.reset()
		}
		return nil
	}
	shapes := &s.model.memory.shapes
	var pieces []prefix.Piece
	for _, entry := range to.entries {
		pieces = append(pieces, shapes.pieces(entry)...)
	}
	reached := len(s.tokens) // by every state that appends
	err := s.model.saved.Read(ctx, pieces, func(piece prefix.Piece, data []byte) error {
		state := s.state(shapes.places[piece.Kind][piece.Part])
		if piece.Kind == prefix.Checkpoint {
			return state.Load(0, piece.End, data)
		}
		state.Trim(piece.First)
		if piece.Part == piece.Parts-1 {
			reached = min(piece.Shared, to.end)
		}
		return state.Load(piece.First, piece.End, data)
	})
	missed := errors.Is(err, prefix.ErrMiss)
	switch {
	case err == nil:
		reached = to.end
	case shapes.has(prefix.Checkpoint) || !missed && !errors.Is(err, ctx.Err()):
		s.reset()
		reached = 0
	default:
		reached = s.model.resumable(r, reached)
	}
	for _, place := range shapes.places[prefix.Span] {
		s.state(place).Trim(reached)
	}
	s.tokens, s.lacking = append(s.tokens[:0], r.tokens[:reached]...), false
	if missed {
		return errOrders
	}
	return err
}
