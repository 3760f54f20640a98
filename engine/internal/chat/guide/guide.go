// Package guide says which tokens a grammar allows next. It is the only caller of llguidance.
//
// A [Trie] is made once for a vocabulary, and a [Matcher] for each reply. Both hold native memory until they are closed,
// and know how much. llguidance catches its own panics, so whatever goes wrong in it is an error here.
package guide

/*
#cgo CFLAGS: -I${SRCDIR}/../../../../build/native/include
#cgo LDFLAGS: -L${SRCDIR}/../../../../build/native/lib -ltokenizers -ldl -lm
#include <llguidance.h>

// From build/tokenizer/lib.rs.
typedef struct { int64_t kept, peak; } Growth;
Growth sluice_take_growth(void);

static LlgTokenizer *new_trie(uint32_t size, const uint32_t *lengths, const uint8_t *bytes, char *error, size_t room) {
	// Tokens that this matches are allowed all at once inside a string. Each such slice costs two more copies of the trie.
	const char *slices[] = {"[^\"\\\\\\x00-\\x1F\\x7F]{1,16}", NULL};
	LlgTokenizerInit init = {
		.vocab_size = size, .tok_eos = size - 1, .token_lens = lengths, .token_bytes = bytes, .slices = slices,
		.use_approximate_greedy_tokenize_fn = true, // so no token is forced: the model picks among all that fit
	};
	return llg_new_tokenizer(&init, error, room);
}
*/
import "C"

import (
	"bytes"
	"errors"
	"regexp"
	"runtime"
	"strings"
	"unsafe"
)

// Memory is the native memory of a trie or a matcher, in bytes.
type Memory struct{ Held, Peak int64 }

// count runs native calls, and adds what they keep.
func (m *Memory) count(calls func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	C.sluice_take_growth()
	calls()
	growth := C.sluice_take_growth()
	m.Held, m.Peak = m.Held+int64(growth.kept), max(m.Peak, m.Held+int64(growth.peak))
}

// Trie is a vocabulary, indexed by its tokens' bytes.
type Trie struct {
	Memory
	native *C.LlgTokenizer
	end    int32 // an id past the vocabulary, which stands for all the end tokens
}

// NewTrie indexes the tokens below size. One whose piece is empty is allowed only where a grammar names its id.
func NewTrie(size int, piece func(token int32) []byte) (*Trie, error) {
	lengths, all := make([]C.uint32_t, size+1), []byte{}
	for token := range int32(size) {
		// To llguidance this byte begins a token's id. No valid UTF-8 has it.
		if text := piece(token); bytes.IndexByte(text, 0xFF) < 0 {
			lengths[token], all = C.uint32_t(len(text)), append(all, text...)
		}
	}
	t := &Trie{end: int32(size)}
	var message [256]C.char
	t.count(func() {
		t.native = C.new_trie(C.uint32_t(len(lengths)), &lengths[0], (*C.uint8_t)(unsafe.SliceData(all)), &message[0], C.size_t(len(message)))
	})
	if t.native == nil {
		return nil, cause(&message[0])
	}
	return t, nil
}

// Close frees the trie, or leaves that to the last of its matchers.
func (t *Trie) Close() {
	C.llg_free_tokenizer(t.native)
	t.native = nil
}

// Matcher follows one text through a grammar. It belongs to one goroutine, and is of no use after an error.
type Matcher struct {
	Memory
	native *C.LlgMatcher
	end    int32
	mask   []uint32
}

// Compile starts a matcher for a grammar in llguidance's Lark syntax.
func (t *Trie) Compile(grammar string) (*Matcher, error) {
	var init C.LlgConstraintInit
	C.llg_constraint_init_set_defaults(&init, t.native)
	init.log_stderr_level, init.limits.verbose_errors = 0, false // either would quote the reply
	init.limits.precompute_large_lexemes = false
	// A row has items for each tool, and for each optional property that may come next.
	init.limits.max_items_in_row, init.limits.step_max_items = 20_000, 500_000

	syntax, text := C.CString("lark"), C.CString(grammar)
	defer C.free(unsafe.Pointer(syntax))
	defer C.free(unsafe.Pointer(text))
	m := &Matcher{end: t.end, mask: make([]uint32, t.end/32+1)}
	m.count(func() { m.native = C.llg_new_matcher(&init, syntax, text) })
	if _, _, err := m.Allowed(); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// Allowed returns a bit for each token that may come next, valid until the next call, and whether the text may end here.
func (m *Matcher) Allowed() (mask []uint32, mayEnd bool, err error) {
	err = m.call(func() C.int32_t {
		return C.llg_matcher_compute_mask_into(m.native, (*C.uint32_t)(&m.mask[0]), C.size_t(4*len(m.mask)))
	})
	word, bit := &m.mask[m.end/32], uint32(1)<<(m.end%32)
	mayEnd, *word = *word&bit != 0, *word&^bit
	return m.mask, mayEnd, err
}

// Take moves past a token, which must be allowed.
func (m *Matcher) Take(token int32) error {
	return m.call(func() C.int32_t { return C.llg_matcher_consume_token(m.native, C.uint32_t(token)) })
}

func (m *Matcher) call(native func() C.int32_t) (err error) {
	m.count(func() {
		if native() != 0 {
			err = cause(C.llg_matcher_get_error(m.native))
		}
	})
	return err
}

// Close frees the matcher.
func (m *Matcher) Close() {
	C.llg_free_matcher(m.native)
	m.native = nil
}

var (
	// surroundings are where in the grammar an error arose, and the stack of a panic. Neither is the user's.
	surroundings = regexp.MustCompile(`^at \d+\(\d+\): (failed to compile JSON schema: )?|(?s:\n( *\d+ \| |<non-verbose/>|<backtrace>).*)`)
	// reworded are the messages that advise an option which is not on offer, or say nothing.
	reworded = [][2]string{
		{"oneOf constraints", "the options of a oneOf may overlap (anyOf allows that)"},
		{"NoExtensionBias", "no token can continue the text"},
	}
)

func cause(message *C.char) error {
	const mostBytes = 300 // it may quote a whole pattern
	text := strings.Join(strings.Fields(surroundings.ReplaceAllString(C.GoString(message), "")), " ")
	for _, pair := range reworded {
		if strings.Contains(text, pair[0]) {
			text = pair[1]
		}
	}
	if len(text) > mostBytes {
		text = strings.ToValidUTF8(text[:mostBytes/2]+"…"+text[len(text)-mostBytes/2:], "")
	}
	return errors.New(text)
}
