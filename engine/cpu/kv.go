package cpu

// #include "api.h"
import "C"

import (
	"slices"
	"sync"

	"sluice/engine/tensor"
)

const pageTokens = C.SLUICE_KV_PAGE

func pageCount(tokens int) int { return (tokens + pageTokens - 1) / pageTokens }

func pageBytes(layout C.sluice_attention) int {
	return roundUp(int(C.sluice_page_bytes(layout)), tensor.Alignment)
}

// page holds the keys and values of pageTokens positions, for a state and any snapshots that share it.
type page struct {
	bytes   []byte
	memory  *region // pages that were added together share one, and leave it last first
	offset  int
	holders int
}

func (p *page) free() {
	if p.offset == 0 {
		p.memory.free()
	} else {
		must(p.memory.resize(p.offset))
	}
}

// history is the pages that a state holds. Tokens are only ever written after its length, so a copy stays true
// until the state goes back before it, and a snapshot need copy no memory.
type history struct {
	pages   []*page
	dropped int // pages that are missing after the sink's
	intact  int // no position from here on is missing
	length  int
}

func (h *history) Len() int { return h.length }

// addPages maps them as one, so that the system can back them with huge pages that hold nothing else.
func (h *history) addPages(count, bytes int) error {
	memory, err := newRegion(count * bytes)
	if err != nil {
		return err
	}
	for offset := 0; offset < count*bytes; offset += bytes {
		h.pages = append(h.pages, &page{bytes: memory.bytes[offset:][:bytes], memory: memory, offset: offset, holders: 1})
	}
	return nil
}

// release lets go of pages[from:to].
func (h *history) release(from, to int) {
	for _, p := range slices.Backward(h.pages[from:to]) {
		if p.holders--; p.holders == 0 {
			p.free()
		}
	}
	h.pages = slices.Delete(h.pages, from, to)
}

func (h *history) share() *history {
	for _, p := range h.pages {
		p.holders++
	}
	shared := *h
	shared.pages = slices.Clone(h.pages)
	return &shared
}

func (h *history) Free() {
	h.release(0, len(h.pages))
	*h = history{}
}

// attentionState is either kind of state that Attend takes.
type attentionState interface {
	// admit returns the state, with room for at least one of these many tokens, and how many it has room for.
	admit(tokens int) (*kvState, int)
}

func (b *backend) NewKV(shape tensor.Attention) tensor.State {
	state := kvState{shape: simplified(shape), layout: b.describeAttention(shape), threads: b.threadCount}
	if shape.Appends() {
		return &state
	}
	state.pinned = pageCount(shape.Bound.Sink)
	return &windowState{state, shape.Bound.Sink, windowOf(shape)}
}

func windowOf(shape tensor.Attention) int { return max(shape.Window, shape.Bound.Window) }

// kvState keeps every token, in pages, so that growing copies nothing.
type kvState struct {
	history
	shape   tensor.Attention
	layout  C.sluice_attention
	pinned  int // pages of a sink
	threads int
}

func (s *kvState) pageIndex(position int) int {
	if position < s.pinned*pageTokens {
		return position / pageTokens
	}
	return position/pageTokens - s.dropped
}

func (s *kvState) admit(tokens int) (*kvState, int) { return s, tokens }

func (s *kvState) Reserve(tokens int) error {
	wanted := pageCount(max(tokens, s.length))
	if wanted > len(s.pages) {
		if err := s.addPages(wanted-len(s.pages), pageBytes(s.layout)); err != nil {
			return err
		}
		touch(s.pages[wanted-1].memory.bytes, s.threads)
		return nil
	}
	s.release(wanted, len(s.pages))
	return nil
}

// touch has the system back new memory now, on several threads. In a virtual machine that takes ten times as long as
// filling it, which a restore does on one.
func touch(memory []byte, threads int) {
	const smallestPage = 4 << 10
	if len(memory) <= hugePage {
		return
	}
	var touching sync.WaitGroup
	for share := range slices.Chunk(memory, roundUp(len(memory)/threads, hugePage)) {
		touching.Go(func() {
			for at := 0; at < len(share); at += smallestPage {
				share[at] = 0
			}
		})
	}
	touching.Wait()
}

func (s *kvState) Snapshot() tensor.Snapshot  { return tensor.Position(s.length) }
func (s *kvState) Restore(to tensor.Snapshot) { s.length = int(to.(tensor.Position)) }

func (s *kvState) Trim(tokens int) bool {
	s.length = min(s.length, tokens)
	return true
}

// windowState holds the pages of its sink, the page of its last token, and those that the window of that page's first
// token reaches. A sliding window is a bound with no sink.
type windowState struct {
	kvState
	sink, window int
}

// oldestSeen returns the first position past the sink that the token at this position sees.
func (s *windowState) oldestSeen(position int) int { return max(s.sink, position+1-s.window) }

// droppable returns how many pages no token from this position on sees.
func (s *windowState) droppable(position int) int {
	return max(0, s.oldestSeen(position)/pageTokens-s.pinned)
}

func (s *windowState) admit(tokens int) (*kvState, int) {
	if s.length%pageTokens == 0 {
		if passed := s.droppable(s.length) - s.dropped; passed > 0 {
			s.release(s.pinned, s.pinned+passed)
			s.dropped += passed
			s.intact = max(s.intact, (s.pinned+s.dropped)*pageTokens)
		}
		must(s.addPages(1, pageBytes(s.layout)))
	}
	if fitting := s.sink + s.window - s.length; s.sink > 0 && fitting > 0 {
		tokens = min(tokens, fitting) // a job lies on one side of the bound
	}
	return &s.kvState, min(tokens, pageTokens-s.length%pageTokens)
}

// Reserve has nothing to do: pages come and go with the tokens.
func (s *windowState) Reserve(int) error { return nil }

func (s *windowState) Snapshot() tensor.Snapshot { return s.share() }

func (s *windowState) Restore(to tensor.Snapshot) {
	s.Free()
	s.history = *to.(*history).share()
}

func (s *windowState) Trim(tokens int) bool {
	switch {
	case tokens >= s.length:
		return true
	case tokens <= s.sink:
		s.dropped, s.intact = 0, 0
	case s.oldestSeen(tokens) < s.intact:
		return false
	}
	s.length = tokens
	s.release(pageCount(tokens)-s.dropped, len(s.pages))
	return true
}
