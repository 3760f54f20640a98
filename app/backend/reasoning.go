package backend

import (
	"strings"
	"unicode"
)

const thinkOpen, thinkClose = "<think>", "</think>"

// splitter divides a streamed reply into a leading <think>…</think> and the text after it, wherever the deltas divide
// the tags. White space next to the tags is dropped. A reply that does not start with the tag passes unchanged.
type splitter struct {
	reasoning, text func(delta string)

	stage   splitStage
	held    string // what cannot be given to either yet
	trimmed bool   // whether this stage is past its leading white space
}

type splitStage int

const (
	undecided splitStage = iota
	thinking
	replying
)

// opened says that the prompt ended inside the tag.
func (s *splitter) opened() { s.stage = thinking }

func (s *splitter) push(delta string) {
	s.held += delta
	bare := strings.TrimLeftFunc(s.held, unicode.IsSpace)
	if !s.trimmed && s.stage != replying {
		if rest, found := strings.CutPrefix(bare, thinkOpen); found {
			s.stage, s.held = thinking, ""
			s.push(rest)
			return
		}
		if strings.HasPrefix(thinkOpen, bare) {
			return
		}
	}
	if s.stage == undecided {
		s.stage, s.trimmed = replying, true
	}
	if !s.trimmed {
		s.held, s.trimmed = bare, bare != ""
	}
	if s.stage == replying {
		s.give(s.text, len(s.held))
		return
	}

	thought, rest, closed := strings.Cut(s.held, thinkClose)
	if tag := strings.LastIndexByte(thought, '<'); !closed && tag >= 0 && strings.HasPrefix(thinkClose, thought[tag:]) {
		thought = thought[:tag]
	}
	s.give(s.reasoning, len(strings.TrimRightFunc(thought, unicode.IsSpace)))
	if closed {
		s.stage, s.held, s.trimmed = replying, "", false
		s.push(rest)
	}
}

// flush gives out what was held back, once the reply has ended.
func (s *splitter) flush() {
	if s.stage != thinking {
		s.give(s.text, len(s.held))
	} else if strings.TrimSpace(s.held) != "" {
		s.give(s.reasoning, len(s.held))
	}
}

func (s *splitter) give(to func(string), bytes int) {
	if bytes > 0 {
		to(s.held[:bytes])
		s.held = s.held[bytes:]
	}
}
