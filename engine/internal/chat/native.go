package chat

/*
#cgo LDFLAGS: -L${SRCDIR}/../../../build/native/lib
*/
import "C"

import (
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/daulet/tokenizers"
)

// The native library takes C strings, and treats each as the start of a text. Both limits are lifted by codes, a
// noncharacter and a digit, which steps added to the model's normalizer take out again.
const (
	escape      = "\uFDD1"
	codeNUL     = escape + "0"
	codeLiteral = escape + "1"
)

// place says where a stretch of text stands, which decides whether it gets a dummy space. Its value is its code.
type place string

const (
	atStart    place = ""
	afterToken place = escape + "2" // a Prepend normalizer applies, and Metaspace's "first" rule does not
	midText    place = escape + "3" // neither applies
)

var escaper = strings.NewReplacer("\x00", codeNUL, escape, codeLiteral)

// wrapNormalizer surrounds the model's normalizer with the steps that remove codes. Metaspace's "first" rule looks at
// the original offset of the first character, so a place's code is deleted and the others keep their first half.
func wrapNormalizer(original json.RawMessage) any {
	replace := func(pattern, content string) any {
		return map[string]any{"type": "Replace", "pattern": map[string]string{"Regex": pattern}, "content": content}
	}
	steps := []any{replace(string(afterToken), "")}
	if original != nil && string(original) != "null" {
		steps = append(steps, original)
	}
	steps = append(steps,
		replace(`\A[^`+escape+`]*`+string(midText), ""),
		replace(escape+"(?=0)", "\x00"),
		replace(`(?<=\x00)0|(?<=`+escape+`)1`, ""),
	)
	return map[string]any{"type": "Sequence", "normalizers": steps}
}

// The library needs some 300 bytes for each byte of input, so long text goes through it in overlapping windows.
const (
	windowBytes    = 16 << 10
	overlapBytes   = 2 << 10
	maxWindowBytes = 128 << 10
)

// native is the tokenizers library, holding a normalizer, a pre-tokenizer and a BPE model.
type native struct {
	mu        sync.Mutex            // one window at a time bounds memory, and keeps close from freeing what is in use
	tokenizer *tokenizers.Tokenizer // nil once closed
}

func openNative(pipeline []byte) (*native, error) {
	// Each side's parser leaves several times what it keeps, and the memory budget counts every resident page.
	debug.FreeOSMemory()
	defer releaseFreedMemory()
	tokenizer, err := tokenizers.FromBytes(pipeline)
	if err != nil {
		return nil, err
	}
	return &native{tokenizer: tokenizer}, nil
}

func (n *native) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.tokenizer != nil {
		n.tokenizer.Close()
		n.tokenizer = nil
		releaseFreedMemory()
	}
}

// located is a token and the offset in the text at which it starts.
type located struct {
	id    int32
	start int
}

// window is the encoding of text[start:end].
type window struct {
	place      place
	start, end int
	tokens     []located
}

// between returns the tokens that start in [from, to).
func (w window) between(from, to int) []located {
	byStart := func(token located, offset int) int { return token.start - offset }
	low, _ := slices.BinarySearchFunc(w.tokens, from, byStart)
	high, _ := slices.BinarySearchFunc(w.tokens, to, byStart)
	return w.tokens[low:high]
}

// encode appends the tokens of text to ids.
//
// Two windows are joined only where they give the same tokens, well inside both. A BPE encoding is the only sequence in
// which every neighbouring pair is itself an encoding, so the joined sequence is what one pass would give.
func (n *native) encode(ids []int32, text string, place place) ([]int32, error) {
	text = escaper.Replace(text)
	current, err := n.encodeWindow(text, place, 0, windowBytes)
	done := 0 // the tokens that start before it are in ids
	for err == nil && current.end < len(text) {
		seam, seamEnd := current.end-overlapBytes/2, current.end-overlapBytes/4
		var next window
		// Starting on a token keeps the next window in step within a long run of digits or of one character.
		if lead := current.between(current.end-overlapBytes, seam); len(lead) > 0 {
			if next, err = n.encodeWindow(text, midText, lead[0].start, lead[0].start+windowBytes); err != nil {
				break
			}
		}
		if shared := current.between(seam, seamEnd); len(shared) > 0 && slices.Equal(shared, next.between(seam, seamEnd)) {
			ids = appendIDs(ids, current.between(done, seam))
			current, done = next, seam
		} else if size := current.end - current.start; size < maxWindowBytes-windowBytes {
			current, err = n.encodeWindow(text, current.place, current.start, current.end+windowBytes)
		} else {
			err = fmt.Errorf("%w: this tokenizer finds no break in a run of %d bytes; divide it with spaces",
				ErrTooLong, size)
		}
	}
	if err != nil {
		return nil, err
	}
	return appendIDs(ids, current.between(done, len(text)+1)), nil
}

func (n *native) encodeWindow(text string, place place, start, end int) (window, error) {
	w := window{place: place, start: boundary(text, start), end: boundary(text, end)}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.tokenizer == nil {
		return w, errors.New("the tokenizer is closed")
	}
	text = text[w.start:w.end]
	encoding := n.tokenizer.EncodeWithOptions(string(place)+text, false, tokenizers.WithReturnOffsets())
	if len(encoding.IDs) == 0 && strings.TrimSpace(text) != "" { // the library's only sign of an error
		return w, fmt.Errorf("the model's tokenizer has no tokens for the text %.40q; leave it out", text)
	}
	w.tokens = make([]located, len(encoding.IDs))
	for i, id := range encoding.IDs {
		w.tokens[i] = located{id: int32(id), start: w.start + max(int(encoding.Offsets[i][0])-len(place), 0)}
	}
	return w, nil
}

// boundary returns the last offset, up to the given one, that is inside neither a character nor a code.
func boundary(text string, offset int) int {
	if offset >= len(text) {
		return len(text)
	}
	for offset > 0 && (!utf8.RuneStart(text[offset]) || strings.HasSuffix(text[:offset], escape)) {
		offset--
	}
	return offset
}

func appendIDs(ids []int32, tokens []located) []int32 {
	for _, token := range tokens {
		ids = append(ids, token.id)
	}
	return ids
}
