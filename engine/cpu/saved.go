package cpu

// #include "api.h"
import "C"

import (
	"fmt"
	"iter"
	"unsafe"
)

// span is the positions from first to end.
type span struct{ first, end int }

// byPage cuts spans where pages end.
func byPage(spans []span) iter.Seq[span] {
	return func(yield func(span) bool) {
		for _, s := range spans {
			for first := s.first; first < s.end; first = roundUp(first+1, pageTokens) {
				if !yield(span{first, min(s.end, roundUp(first+1, pageTokens))}) {
					return
				}
			}
		}
	}
}

func checkSavedSize(saved []byte, want int) error {
	if len(saved) != want {
		return fmt.Errorf("a saved state has %d bytes where its shape needs %d", len(saved), want)
	}
	return nil
}

type direction bool

const saving, loading direction = false, true

func (s *kvState) describeSpan(tokens span) C.sluice_attention {
	job := s.layout
	job.start, job.tokens = C.int(tokens.first), C.int(tokens.end-tokens.first)
	return job
}

func (s *kvState) spanBytes(spans ...span) (bytes int) {
	for tokens := range byPage(spans) {
		bytes += int(C.sluice_saved_bytes(s.describeSpan(tokens)))
	}
	return bytes
}

func (s *kvState) copySpans(way direction, saved []byte, spans ...span) error {
	if err := checkSavedSize(saved, s.spanBytes(spans...)); err != nil {
		return err
	}
	for tokens := range byPage(spans) {
		job, page := s.describeSpan(tokens), s.pages[s.pageIndex(tokens.first)]
		C.sluice_copy_saved(job, (*C.uint8_t)(unsafe.Pointer(&page.bytes[0])), (*C.uint8_t)(unsafe.Pointer(&saved[0])), C.bool(way))
		saved = saved[C.sluice_saved_bytes(job):]
	}
	return nil
}

func (s *kvState) SavedBytes(first, end int) int { return s.spanBytes(span{first, end}) }

func (s *kvState) Save(first, end int, into []byte) error {
	if end > s.length {
		panic("cpu: saving tokens that a state has not seen")
	}
	return s.copySpans(saving, into, span{first, end})
}

func (s *kvState) Load(first, end int, from []byte) error {
	if first != s.length {
		panic("cpu: loading tokens that do not follow a state's own")
	}
	if err := s.copySpans(loading, from, span{first, end}); err != nil {
		return err
	}
	s.length = end
	return nil
}

// needed returns what the tokens from end on will see of those before.
func (s *windowState) needed(end int) []span {
	return []span{{0, min(s.sink, end)}, {s.oldestSeen(end), end}}
}

func (s *windowState) SavedBytes(_, end int) int { return s.spanBytes(s.needed(end)...) }

func (s *windowState) Save(_, end int, into []byte) error {
	if end != s.length {
		panic("cpu: saving a window at another length than its own")
	}
	return s.copySpans(saving, into, s.needed(end)...)
}

func (s *windowState) Load(_, end int, from []byte) error {
	if err := checkSavedSize(from, s.SavedBytes(0, end)); err != nil {
		return err
	}
	s.Free()
	s.dropped, s.intact = s.droppable(end), s.oldestSeen(end)
	for range pageCount(end) - s.dropped {
		if err := s.addPages(1, pageBytes(s.layout)); err != nil {
			s.Free()
			return err
		}
	}
	s.length = end
	return s.copySpans(loading, from, s.needed(end)...)
}

func (s *summary) SavedBytes(_, end int) int {
	if end == 0 {
		return 0
	}
	return s.size
}

func (s *summary) Save(_, end int, into []byte) error {
	if end != s.length {
		panic("cpu: saving a recurrent state at another length than its own")
	}
	err := checkSavedSize(into, s.SavedBytes(0, end))
	if err == nil && end > 0 {
		copy(into, s.memory.bytes)
	}
	return err
}

func (s *summary) Load(_, end int, from []byte) error {
	if err := checkSavedSize(from, s.SavedBytes(0, end)); err != nil {
		return err
	}
	if end > 0 {
		if err := s.Reserve(end); err != nil {
			return err
		}
		copy(s.memory.bytes, from)
	}
	s.length = end
	return nil
}
