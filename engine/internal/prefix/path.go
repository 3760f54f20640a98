// Package prefix keeps the states of token sequences that a model has read, in memory and in a [Store].
//
// There are two kinds of entry. A span holds some consecutive tokens of every state that appends, and never crosses a
// block of tensor.SaveTokens. A checkpoint holds every other state, whole, at one position. An entry has one part for
// each of its states.
//
// Entries do not point at each other. Each is named by all the tokens up to its end, so sequences that start alike find
// the same ones, and one that is evicted or damaged only shortens what can be reused.
package prefix

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"

	"sluice/engine/tensor"
)

// An entry's id, with numbers in little-endian:
//
//	group    32 bytes  SHA-256 of the previous block's group and tokens; the first block's is of the model's key
//	kind      1 byte
//	variant   4 bytes  0, or the prompt's length if the entry goes past Path.Exact
//	first     2 bytes  of a span, from the start of its block
//	tokens    4 each   from the start of the block to the entry's end
const (
	blockTokens = tensor.SaveTokens
	headerBytes = sha256.Size + 7
)

// Kind is a kind of entry.
type Kind uint8

// The kinds.
const (
	Span Kind = iota
	Checkpoint
)

// Entry names some saved states.
type Entry struct {
	id         string
	Kind       Kind
	First, End int // a checkpoint's First is 0

	Shared           int // its tokens are those of the path that found it up to here
	InMemory, Stored bool
}

// Path is a sequence of tokens, as one model read it.
type Path struct {
	Tokens []int32
	// The states of the first Exact tokens depend on those tokens alone. Later ones also depend on where the Prompt ended.
	Exact, Prompt int

	groups []string // by block, as far as they have been needed
}

// NewPath returns a path for the model of this key, which names all that its bits depend on.
func NewPath(key string, tokens []int32, exact, prompt int) *Path {
	first := sha256.Sum256([]byte(key))
	return &Path{Tokens: tokens, Exact: exact, Prompt: prompt, groups: []string{string(first[:])}}
}

func (p *Path) group(block int) string {
	for last := len(p.groups) - 1; last < block; last++ {
		next := sha256.Sum256(appendTokens([]byte(p.groups[last]), p.Tokens[last*blockTokens:][:blockTokens]))
		p.groups = append(p.groups, string(next[:]))
	}
	return p.groups[block]
}

func appendTokens(to []byte, tokens []int32) []byte {
	for _, token := range tokens {
		to = binary.LittleEndian.AppendUint32(to, uint32(token))
	}
	return to
}

// entry names the path's states up to end.
func (p *Path) entry(kind Kind, first, end int) Entry {
	block, variant := (end-1)/blockTokens, 0
	if end > p.Exact {
		variant = p.Prompt
	}
	id := binary.LittleEndian.AppendUint32(append([]byte(p.group(block)), byte(kind)), uint32(variant))
	id = binary.LittleEndian.AppendUint16(id, uint16(first%blockTokens))
	id = appendTokens(id, p.Tokens[block*blockTokens:end])
	return Entry{id: string(id), Kind: kind, First: first, End: end, Shared: end}
}

// match reads an id of one of the path's groups. It reports false if the entry is of no use to the path.
func (p *Path) match(id string, block int) (Entry, bool) {
	start, tokens := block*blockTokens, (len(id)-headerBytes)/4
	if tokens < 1 || tokens > blockTokens {
		return Entry{}, false
	}
	header, text := []byte(id[sha256.Size:headerBytes]), []byte(id[headerBytes:])
	e, limit := Entry{id: id, Kind: Kind(header[0]), End: start + tokens, Shared: start}, len(p.Tokens)
	if variant := int(binary.LittleEndian.Uint32(header[1:])); variant == 0 {
		limit = min(limit, p.Exact)
	} else if variant != p.Prompt {
		return e, false
	}
	for e.Shared < min(e.End, limit) && int32(binary.LittleEndian.Uint32(text[4*(e.Shared-start):])) == p.Tokens[e.Shared] {
		e.Shared++
	}
	if e.Kind == Checkpoint {
		return e, e.Shared == e.End
	}
	e.First = start + int(binary.LittleEndian.Uint16(header[5:]))
	return e, e.Kind == Span && e.Shared > e.First
}

// rank orders the entries of one turn by their worth. A span needs all those before it, so the earliest is worth most.
// A checkpoint needs the spans, and the latest saves the most reading.
func (e Entry) rank(turn int64) int64 {
	if e.Kind == Checkpoint {
		return turn<<turnShift | int64(e.End)
	}
	return turn<<turnShift | spanBit | (spanBit - 1 - int64(e.End))
}

const (
	turnShift = 32
	spanBit   = 1 << (turnShift - 1)
)

// better orders entries by how far they take a path, and then by how quickly.
func better(a, b Entry) int {
	speed := func(e Entry) int {
		if e.InMemory {
			return 1
		}
		return 0
	}
	return cmp.Or(cmp.Compare(a.Shared, b.Shared), cmp.Compare(speed(a), speed(b)), cmp.Compare(a.First, b.First), cmp.Compare(a.id, b.id))
}
