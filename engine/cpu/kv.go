package cpu

// #include "api.h"
import "C"

import (
	"slices"

	"sluice/engine/tensor"
)

const pageTokens = C.SLUICE_KV_PAGE

func pageCount(tokens int) int { return (tokens + pageTokens - 1) / pageTokens }

func pageBytes(layout C.sluice_attention) int {
	return roundUp(int(C.sluice_page_bytes(layout)), tensor.Alignment)
}

// page holds the keys and values of pageTokens positions, for a state and any snapshots that share it.
type page struct {
	*region
	holders int
}

// history is the pages from some position on. Tokens are only ever written after its length, so a copy stays true
// until the state goes back before it, and a snapshot need copy no memory.
type history struct {
	firstPage int
	pages     []*page
	length    int
}

func (h *history) Len() int { return h.length }

func (h *history) addPage(bytes int) error {
	memory, err := newRegion(bytes)
	if err == nil {
		h.pages = append(h.pages, &page{region: memory, holders: 1})
	}
	return err
}

// release lets go of pages[from:to].
func (h *history) release(from, to int) {
	for _, p := range h.pages[from:to] {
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
	return &history{firstPage: h.firstPage, pages: slices.Clone(h.pages), length: h.length}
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
	state := kvState{shape: shape, layout: b.describeAttention(shape)}
	if shape.Window > 0 {
		return &windowState{state}
	}
	return &state
}

// kvState keeps every token, in pages of their own, so that growing copies nothing.
type kvState struct {
	history
	shape  tensor.Attention
	layout C.sluice_attention
}

func (s *kvState) admit(tokens int) (*kvState, int) { return s, tokens }

func (s *kvState) Reserve(tokens int) error {
	wanted := pageCount(max(tokens, s.length))
	s.release(min(wanted, len(s.pages)), len(s.pages))
	for len(s.pages) < wanted {
		if err := s.addPage(pageBytes(s.layout)); err != nil {
			return err
		}
	}
	return nil
}

func (s *kvState) Snapshot() tensor.Snapshot  { return tensor.Position(s.length) }
func (s *kvState) Restore(to tensor.Snapshot) { s.length = int(to.(tensor.Position)) }

func (s *kvState) Trim(tokens int) bool {
	s.length = min(s.length, tokens)
	return true
}

// windowState holds the page of its last token, and those that the window of that page's first token reaches.
type windowState struct{ kvState }

// oldestPage returns the first page that the token at this position sees.
func (s *windowState) oldestPage(position int) int {
	return max(0, position+1-s.shape.Window) / pageTokens
}

func (s *windowState) admit(tokens int) (*kvState, int) {
	if s.length%pageTokens == 0 {
		passed := s.oldestPage(s.length) - s.firstPage
		s.release(0, passed)
		s.firstPage += passed
		must(s.addPage(pageBytes(s.layout)))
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
	case tokens == 0:
		s.Free()
	case s.oldestPage(tokens) < s.firstPage:
		return false
	default:
		s.length = tokens
		s.release(pageCount(tokens)-s.firstPage, len(s.pages))
	}
	return true
}
