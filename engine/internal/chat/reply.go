package chat

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"sluice/engine/generate"
	"sluice/engine/internal/chat/format"
)

// Reply turns generated tokens into reasoning, text and tool calls as they arrive. Its deltas are valid UTF-8, and
// never empty. It ends before the first stop text to be completed in its text.
type Reply struct {
	pieces    *pieceTable
	markers   map[int32]string // as the parser reads them
	dropSpace bool             // the next byte is the first, and a space there is the decoder's dummy
	partial   []byte           // the start of a character

	parser *format.Parser // nil after a raw prompt
	text   *stopFilter
}

// NewReply starts the reply to a request, whose tokens are prompt. The observer needs Text, Reasoning and ToolCall.
// What follows a raw prompt is all text, and a leading space there is always real.
func (c *Codec) NewReply(request *generate.Request, prompt []int32, observer generate.Observer) *Reply {
	r := &Reply{pieces: c.pieces, text: newStopFilter(request.Stop, observer.Text)}
	if len(request.Messages) == 0 {
		return r
	}
	r.markers, r.dropSpace = c.markers, c.pieces.dummySpace && !request.Continue
	r.parser = c.format.NewParser(c.tail(prompt), request.Tools, generate.Observer{
		Text: r.text.write, Reasoning: unlessStopped(r.text, observer.Reasoning), ToolCall: unlessStopped(r.text, observer.ToolCall),
	})
	return r
}

func unlessStopped[T any](text *stopFilter, show func(T)) func(T) {
	return func(part T) {
		if !text.stopped {
			show(part)
		}
	}
}

// tail returns the end of a prompt as a parser reads it.
func (c *Codec) tail(prompt []int32) string {
	const tailTokens = 32 // enough for a marker and its line ends at a byte a token
	var tail strings.Builder
	for _, token := range prompt[max(0, len(prompt)-tailTokens):] {
		if marker, isMarker := c.markers[token]; isMarker {
			tail.WriteString(marker)
		} else {
			tail.Write(c.pieces.get(token))
		}
	}
	return tail.String()
}

// Push takes the next token, and reports whether a stop text has ended the reply. Special tokens that are no markers,
// and ids that the tokenizer lacks, give nothing.
func (r *Reply) Push(token int32) (stopped bool) {
	if marker, isMarker := r.markers[token]; isMarker {
		r.dropSpace = false
		r.write(r.characters(true) + marker)
		return r.text.stopped
	}
	piece := r.pieces.get(token)
	if r.dropSpace && len(piece) > 0 {
		piece, r.dropSpace = bytes.TrimPrefix(piece, []byte(" ")), false
	}
	r.partial = append(r.partial, piece...)
	r.write(r.characters(false))
	return r.text.stopped
}

// IsText reports whether the token that was last pushed is part of the text.
func (r *Reply) IsText(token int32) bool {
	_, isMarker := r.markers[token]
	return !isMarker && len(r.pieces.get(token)) > 0 && (r.parser == nil || r.parser.InText())
}

// InReasoning reports whether the token that was last pushed is part of the reasoning.
func (r *Reply) InReasoning() bool { return r.parser != nil && r.parser.InReasoning() }

// StopText returns the stop text that has ended the reply, or "".
func (r *Reply) StopText() string { return r.text.met }

// Bytes returns what a token adds to a text. That is nothing for a special one.
func (c *Codec) Bytes(token int32) []byte { return c.pieces.get(token) }

// Flush ends the reply and gives out what was held back. An unfinished character becomes U+FFFD.
func (r *Reply) Flush() {
	if r.write(r.characters(true)); r.parser != nil {
		r.parser.Flush()
	}
	r.text.flush()
}

func (r *Reply) write(text string) {
	if r.parser != nil {
		r.parser.Push(text)
	} else {
		r.text.write(text)
	}
}

var validUTF8 transform.Transformer = unicode.UTF8.NewDecoder() // it keeps no state

// characters takes the whole characters out of partial, or if last is true, everything.
func (r *Reply) characters(last bool) string {
	whole := make([]byte, len(r.partial)*utf8.RuneLen(utf8.RuneError))
	// The only error possible says that a character is unfinished, as used does.
	written, used, _ := validUTF8.Transform(whole, r.partial, last)
	r.partial = slices.Delete(r.partial, 0, used)
	return string(whole[:written])
}
