package chat

import (
	"bytes"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Reply turns generated tokens into text as they arrive. Its deltas are valid UTF-8 and add up to the reply, which
// ends before the first stop text to be completed. Text that may yet become a stop text is held back.
type Reply struct {
	pieces    *pieceTable
	dropSpace bool // the next byte is the first, and a space there is the decoder's dummy

	partial []byte // the start of a character
	held    []byte // whole characters, which are the start of a stop text
	stops   []stopText
	stopped bool
}

// NewReply starts the text of an assistant's turn. Stop texts that are empty or not UTF-8 are ignored.
func (c *Codec) NewReply(stops []string) *Reply {
	r := c.NewContinuation(stops)
	r.dropSpace = c.pieces.dummySpace
	return r
}

// NewContinuation is NewReply for text that goes on from a raw prompt, where a leading space is always real.
func (c *Codec) NewContinuation(stops []string) *Reply {
	r := &Reply{pieces: c.pieces}
	for _, text := range stops {
		if text != "" && utf8.ValidString(text) {
			r.stops = append(r.stops, newStopText(text))
		}
	}
	return r
}

// OpensThinking reports whether a prompt ends with <think> and white space, so that its reply starts as reasoning.
func (c *Codec) OpensThinking(prompt []int32) bool {
	const tailTokens = 16 // enough for the tag and its line ends at a byte a token
	var tail []byte
	for _, token := range prompt[max(0, len(prompt)-tailTokens):] {
		tail = append(tail, c.pieces.get(token)...)
	}
	return bytes.HasSuffix(bytes.TrimSpace(tail), []byte("<think>"))
}

// Push takes the next token and returns the text that is now certain. Special tokens and ids that the tokenizer lacks
// give none. Once stopped is true it stays so, and nothing more is returned.
func (r *Reply) Push(token int32) (delta string, stopped bool) {
	if r.stopped {
		return "", true
	}
	piece := r.pieces.get(token)
	if r.dropSpace && len(piece) > 0 {
		piece, r.dropSpace = bytes.TrimPrefix(piece, []byte(" ")), false
	}
	r.partial = append(r.partial, piece...)
	return r.advance(false), r.stopped
}

// Flush ends the reply and returns what was held back. An unfinished character becomes U+FFFD.
func (r *Reply) Flush() string {
	if r.stopped {
		return ""
	}
	return r.advance(true)
}

var validUTF8 transform.Transformer = unicode.UTF8.NewDecoder() // it keeps no state

// advance moves the whole characters of partial to held, and releases what no stop text can claim.
func (r *Reply) advance(last bool) string {
	scanned, room := len(r.held), len(r.partial)*utf8.RuneLen(utf8.RuneError)
	r.held = slices.Grow(r.held, room)
	// The only error possible says that a character is unfinished, as used does.
	written, used, _ := validUTF8.Transform(r.held[scanned:scanned+room], r.partial, last)
	r.held, r.partial = r.held[:scanned+written], slices.Delete(r.partial, 0, used)

	for i := scanned; i < len(r.held); i++ {
		completed := 0
		for s := range r.stops {
			if stop := &r.stops[s]; stop.step(r.held[i]) {
				completed = max(completed, len(stop.text))
			}
		}
		if completed > 0 {
			r.stopped = true
			return string(r.held[:i+1-completed])
		}
	}
	certain := len(r.held)
	if !last {
		for _, stop := range r.stops {
			certain = min(certain, len(r.held)-stop.matched)
		}
	}
	delta := string(r.held[:certain])
	r.held = r.held[certain:]
	return delta
}

// stopText is a Knuth-Morris-Pratt matcher, so that a byte costs the same however long the reply or the stop text.
type stopText struct {
	text     string
	fallback []int // [i] is the length of the longest proper prefix of text[:i+1] that also ends it
	matched  int   // the reply so far ends with text[:matched]
}

func newStopText(text string) stopText {
	s := stopText{text: text, fallback: make([]int, len(text))}
	for i := 1; i < len(text); i++ {
		s.step(text[i])
		s.fallback[i] = s.matched
	}
	s.matched = 0
	return s
}

// step takes the next byte and reports whether it completes the text, after which step must not be called again.
func (s *stopText) step(next byte) bool {
	for s.matched > 0 && s.text[s.matched] != next {
		s.matched = s.fallback[s.matched-1]
	}
	if s.text[s.matched] == next {
		s.matched++
	}
	return s.matched == len(s.text)
}
