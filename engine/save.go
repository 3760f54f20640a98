package engine

import (
	"context"
	"errors"
	"slices"

	"sluice/engine/internal/layers"
	"sluice/engine/internal/prefix"
	"sluice/engine/tensor"
)

const (
	// replyLead is more tokens than any template puts after the last message to open a reply. The next turn's prompt may
	// spell those differently, so a prompt's last checkpoint lies before them.
	replyLead = 16
	// questionLead is a generous question. A long prompt has a checkpoint before it, for the next about the same document.
	questionLead = 128
	// checkpointInterval is the most that an edit inside a long message reads again.
	checkpointInterval = 2048
)

// place says where a state is in a session.
type place struct{ block, index int }

func (s *Session) state(at place) tensor.State { return s.states[at.block][at.index] }

// savedShapes describes the parts of each kind of entry.
type savedShapes struct {
	places   [2][]place
	sizers   [2][]tensor.State // which stay empty
	interval int               // between checkpoints
}

func newSavedShapes(decoder *layers.Decoder, backend tensor.Backend) savedShapes {
	shapes := savedShapes{interval: checkpointInterval}
	for b, block := range decoder.Blocks {
		for i, state := range block.NewStates(backend) {
			kind := prefix.Checkpoint
			if block.Appends(i) {
				kind = prefix.Span
			}
			shapes.places[kind], shapes.sizers[kind] = append(shapes.places[kind], place{b, i}), append(shapes.sizers[kind], state)
		}
		for shapes.interval < block.Work().Attention.Bound.Window { // or each token would be written many times over
			shapes.interval *= 2
		}
	}
	return shapes
}

func (s *savedShapes) has(kind prefix.Kind) bool { return len(s.places[kind]) > 0 }

func (s *savedShapes) pieces(entry prefix.Entry) (pieces []prefix.Piece) {
	sizers := s.sizers[entry.Kind]
	for part, sizer := range sizers {
		pieces = append(pieces, prefix.Piece{Entry: entry, Part: part, Parts: len(sizers), Bytes: sizer.SavedBytes(entry.First, entry.End)})
	}
	return pieces
}

// bytes returns the room that an entry takes, and that its largest part does.
func (s *savedShapes) bytes(kind prefix.Kind, end int) (whole, largest int64) {
	for _, sizer := range s.sizers[kind] {
		size := prefix.PartBytes(sizer.SavedBytes(0, end))
		whole, largest = whole+size, max(largest, size)
	}
	return whole, largest
}

// least returns the room that lets a context's next turn go on from memory and its spans pass to the store, and the
// buffers that reading from the store takes.
func (s *savedShapes) least(context int) (room, buffers int64) {
	checkpoint, spanPart, largestPart := s.sizes(context)
	return checkpoint + 2*spanPart, prefix.Readers * largestPart
}

// sizes returns the room that a context's checkpoint takes, and the most that a part of a span and of any entry does.
func (s *savedShapes) sizes(context int) (checkpoint, spanPart, largestPart int64) {
	checkpoint, statePart := s.bytes(prefix.Checkpoint, max(context, 1))
	_, spanPart = s.bytes(prefix.Span, tensor.SaveTokens)
	return checkpoint, spanPart, max(statePart, spanPart)
}

// put saves an entry's states of the blocks from first to end, and reports whether the cache took them.
func (s *Session) put(ctx context.Context, entry prefix.Entry, first, end int) (bool, error) {
	shapes := &s.model.memory.shapes
	for _, piece := range shapes.pieces(entry) {
		at := shapes.places[entry.Kind][piece.Part]
		if at.block < first || at.block >= end {
			continue
		}
		if s.forgotten || ctx.Err() != nil {
			return false, ctx.Err()
		}
		kept, err := s.model.saved.Put(ctx, piece, s.owner, func(into []byte) error {
			return s.state(at).Save(entry.First, entry.End, into)
		})
		if !kept {
			return false, err
		}
	}
	return true, nil
}

// planCheckpoints returns, in order, the checkpoints that the rest of a prompt should leave and that do not exist yet:
// after its last few messages, and at intervals.
func (s *Session) planCheckpoints(r reading) (missing []prefix.Entry) {
	m, shapes, start := s.model, &s.model.memory.shapes, max(len(s.tokens), 1)
	if !shapes.has(prefix.Checkpoint) || start >= r.prompt || s.forgotten {
		return nil
	}
	var positions []int
	lead := max(start, r.prompt-replyLead)
	if !slices.ContainsFunc(r.tokens[lead-1:r.prompt-1], m.codec.EndsMessage) {
		positions = append(positions, lead)
	}
	for at := r.prompt - 1; at >= start && len(positions) < tensor.MaxCuts; at-- {
		if m.codec.EndsMessage(r.tokens[at-1]) {
			positions = append(positions, at)
		}
	}
	if chunk := m.backend.ChunkTokens(); r.prompt-start > 2*chunk {
		positions = append(positions, (r.prompt-questionLead)/chunk*chunk)
	}
	for at := (r.prompt - 1) / shapes.interval * shapes.interval; at >= start; at -= shapes.interval {
		positions = append(positions, at)
	}
	for i, at := range positions {
		positions[i] = m.exact(at, r.prompt)
	}
	slices.Sort(positions)

	path := m.path(r.tokens, r.prompt)
	var existing []prefix.Entry
	for _, at := range slices.Compact(positions) {
		if at < start {
			continue
		}
		if entry := m.saved.CheckpointAt(path, at); entry.InMemory || entry.Stored {
			existing = append(existing, entry)
		} else {
			missing = append(missing, entry)
		}
	}
	m.saved.Use(s.owner, existing)
	return missing
}

// saving says what is wanted of a save.
type saving struct {
	from       int  // the tokens before this stay in the session
	checkpoint bool // at the session's end
	copies     bool // in memory, of what is only in the store
	reply      bool // it is to go on, so its own tokens are saved even where a prompt could not use them
}

// save puts what the cache lacks of the session's states into it.
func (s *Session) save(ctx context.Context, wanted saving) error {
	m, shapes, tokens := s.model, &s.model.memory.shapes, s.tokens
	if !wanted.reply {
		tokens = tokens[:m.exact(len(tokens), s.prompt)]
	}
	if s.forgotten || len(tokens) <= wanted.from {
		return nil
	}
	path := m.path(tokens, s.prompt)
	var entries []prefix.Entry
	if shapes.has(prefix.Span) {
		lastMessage := min(s.prompt, len(tokens))
		for lastMessage > 0 && !m.codec.EndsMessage(tokens[lastMessage-1]) {
			lastMessage--
		}
		entries = m.saved.Cover(path, lastMessage)
	}
	if wanted.checkpoint && shapes.has(prefix.Checkpoint) && len(tokens) == len(s.tokens) && s.pending == nil && !s.lacking {
		entries = append(entries, m.saved.CheckpointAt(path, len(tokens)))
	}
	m.saved.Use(s.owner, entries)
	hasStore := m.saved.HasStore()
	for _, entry := range entries {
		if entry.End <= wanted.from || entry.Stored && (entry.InMemory || !wanted.copies) || entry.InMemory && !hasStore {
			continue
		}
		kept, err := s.put(ctx, entry, 0, len(s.states))
		if err != nil {
			return err
		}
		wanted.copies = wanted.copies && kept
	}
	return nil
}

// saveFrom saves what is about to be trimmed, and has not been saved in idle time. Failing that it is only read again.
func (s *Session) saveFrom(ctx context.Context, position int) {
	m := s.model
	size, _ := m.memory.shapes.bytes(prefix.Checkpoint, len(s.tokens))
	if checkpoint := s.repliedAtLength() && 0 < size && size <= m.saved.Spare(); s.unsaved || checkpoint {
		_ = m.control.untilShrunk(ctx, func(ctx context.Context) error { return s.save(ctx, saving{from: position, checkpoint: checkpoint}) })
	}
}

// repliedAtLength reports whether the session is far enough past its prompt's last checkpoint to be worth another.
func (s *Session) repliedAtLength() bool { return len(s.tokens) > s.prompt+replyLead }

// putAway saves the session and empties it.
func (s *Session) putAway(ctx context.Context) {
	s.abandon()
	s.saveFrom(ctx, 0)
	s.reset()
}

// Save returns once the store has all that the sessions hold, or has refused it.
func (m *Model) Save(ctx context.Context) error {
	defer m.report()
	defer m.tellOthers(ctx, call{Save: true})
	return m.obeying(func() error { return m.control.untilOrders(ctx, m.saveAll) })
}

// saveAll takes no more memory than the cache has or needs, since it is not for use in this process.
func (m *Model) saveAll(ctx context.Context) (err error) {
	if !m.saved.HasStore() {
		return nil
	}
	_, _, largestPart := m.memory.shapes.sizes(m.need.context)
	m.saved.SetRoom(ctx, max(m.saved.Stats().Held, 2*largestPart))
	m.divided = Allowance{}
	for s := range m.sessions {
		failure := s.save(ctx, saving{checkpoint: s.replying || s.repliedAtLength(), reply: s.replying})
		s.unsaved, err = s.unsaved && failure != nil, errors.Join(err, failure)
	}
	return errors.Join(err, m.saved.Flush(ctx))
}

func (m *Model) forget(conversation string) {
	for s := range m.sessions {
		if s.owner == conversation {
			s.forget()
		}
	}
	m.saved.Forget(conversation)
	m.tellOthers(context.Background(), call{Forget: conversation})
}

func (m *Model) forgetAll() {
	for s := range m.sessions {
		s.forget()
	}
	m.saved.Clear()
	m.tellOthers(context.Background(), call{ForgetAll: true})
}

func (s *Session) forget() {
	if s.forgotten = true; !s.replying {
		s.reset()
	}
}
