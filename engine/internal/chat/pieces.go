package chat

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// maxTokenID keeps the piece table small whatever ids a file claims. The largest vocabularies have 262,144 tokens.
const maxTokenID = 1<<21 - 1

// pieceTable holds the bytes that each token adds to a reply. The native library decodes only to whole, NUL-free
// strings, so the decoder's steps are applied here, once for each token.
type pieceTable struct {
	bytes []byte
	spans [][2]uint32 // by id, a range of bytes; empty for special tokens and unused ids

	byteLevel    bool   // each character of a token stands for one byte
	byteFallback bool   // <0x0A> stands for one byte
	space        string // what stands for a space
	dummySpace   bool   // the encoder puts a space before text, which the decoder takes off
}

func newPieceTable(decoder []stage) (*pieceTable, error) {
	if len(decoder) == 0 {
		return nil, errors.New("it has no decoder")
	}
	t := &pieceTable{}
	for _, step := range decoder {
		switch {
		case step.Type == "ByteLevel":
			t.byteLevel = true
		case step.Type == "ByteFallback":
			t.byteFallback = true
		case step.Type == "Fuse":
		case step.Type == "Replace" && step.Pattern.String != "" && step.Content == " ":
			t.space = step.Pattern.String
		case step.Type == "Strip" && step.Content == " " && step.Start <= 1 && step.Stop == 0:
			t.dummySpace = step.Start == 1
		case step.Type == "Metaspace":
			t.space = step.Replacement
			t.dummySpace = step.PrependScheme != "never" && (step.AddPrefixSpace == nil || *step.AddPrefixSpace)
		default:
			return nil, fmt.Errorf("its %s decoder is not supported", step.Type)
		}
	}
	return t, nil
}

// set records the token that is spelled text in the vocabulary.
func (t *pieceTable) set(id int64, text string) error {
	if id < 0 || id > maxTokenID {
		return fmt.Errorf("token id %d is outside 0 to %d", id, maxTokenID)
	}
	if missing := int(id) + 1 - len(t.spans); missing > 0 {
		t.spans = append(t.spans, make([][2]uint32, missing)...)
	}
	start := len(t.bytes)
	t.bytes = t.appendDecoded(t.bytes, text)
	t.spans[id] = [2]uint32{uint32(start), uint32(len(t.bytes))}
	return nil
}

func (t *pieceTable) get(id int32) []byte {
	if id < 0 || int(id) >= len(t.spans) {
		return nil
	}
	return t.bytes[t.spans[id][0]:t.spans[id][1]]
}

func (t *pieceTable) appendDecoded(dst []byte, text string) []byte {
	if t.byteFallback && len(text) == len("<0x00>") && strings.HasPrefix(text, "<0x") && text[5] == '>' {
		if value, err := strconv.ParseUint(text[3:5], 16, 8); err == nil {
			return append(dst, byte(value))
		}
	}
	if t.space != "" {
		text = strings.ReplaceAll(text, t.space, " ")
	}
	if !t.byteLevel {
		return append(dst, text...)
	}
	start := len(dst)
	for _, char := range text {
		value, ok := byteLevelValue(char)
		if !ok {
			return append(dst[:start], text...) // an added token, spelled as plain text
		}
		dst = append(dst, value)
	}
	return dst
}

// byteLevelValue inverts GPT-2's alphabet, in which printable Latin-1 stands for itself and the other 68 bytes take
// the characters from U+0100 on, in order.
func byteLevelValue(char rune) (byte, bool) {
	switch {
	case '!' <= char && char <= '~', 0xA1 <= char && char <= 0xFF && char != 0xAD:
		return byte(char), true
	case 0x100 <= char && char <= 0x120:
		return byte(char - 0x100), true
	case 0x121 <= char && char <= 0x142:
		return byte(char - 0x121 + 0x7F), true
	}
	return 0xAD, char == 0x143
}
