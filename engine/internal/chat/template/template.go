// Package template renders a model's Jinja chat template as transformers does, within limits.
//
// Templates arrive with models, and the Jinja library has no limits of its own: a macro that calls itself overflows the
// stack, which Go cannot recover from. So the source is rewritten before it is compiled (scan.go, instrument.go), to
// call a guard after every operand, before every call and in every turn of a loop. The guard (guard.go) ends a render
// that goes too deep, runs too long or holds too much, and sizes the results of operations that can multiply their
// input before they run (growth.go).
//
// The rewriting follows the grammar of the library's pinned version. The tests render every template that the library
// ships both with and without it.
package template

import (
	"fmt"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// MaxSourceBytes limits a template. The longest published ones have about 30 KB.
const MaxSourceBytes = 256 << 10

// Template is a compiled chat template. It is safe for concurrent use.
type Template struct {
	compiled *jinja.Template
	source   string
}

// Compile parses a template.
func Compile(source string) (_ *Template, err error) {
	defer recoverAsError(&err)
	if len(source) > MaxSourceBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(source), MaxSourceBytes)
	}
	guarded, err := instrument(normalizeLines(source))
	if err != nil {
		return nil, err
	}
	compiled, err := jinja.Compile(guarded)
	if err != nil {
		return nil, err
	}
	return &Template{compiled: compiled, source: source}, nil
}

// normalizeLines does what Jinja2's lexer does first: every line ends in \n, except the last.
func normalizeLines(source string) string {
	return strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
}

// Mentions reports whether the template's source has a word.
func (t *Template) Mentions(word string) bool { return strings.Contains(t.source, word) }

// Render returns the prompt for a conversation, with the opening of the assistant's next turn.
func (t *Template) Render(conversation Conversation) (_ string, err error) {
	defer recoverAsError(&err)
	values := conversation.variables()
	guard := newGuard(conversation, len(t.source))
	guard.install(values)
	text, err := t.compiled.RenderValues(values)
	if err != nil {
		return "", err
	}
	if err := guard.checkSize(len(text)); err != nil {
		return "", err
	}
	return strings.ToValidUTF8(text, "\uFFFD"), nil
}

var timeLayouts = []string{
	"%Y", "2006", "%y", "06", "%m", "01", "%-m", "1", "%B", "January", "%b", "Jan", "%d", "02", "%-d", "2", "%e", "_2",
	"%j", "002", "%A", "Monday", "%a", "Mon", "%H", "15", "%I", "03", "%-I", "3", "%M", "04", "%S", "05", "%p", "PM",
	"%F", time.DateOnly, "%T", time.TimeOnly,
}

// strftime formats each directive alone, since Go would read the words and digits between them as a layout too.
func strftime(now time.Time, format string) string {
	pairs := []string{"%%", "%", "%Z", "", "%z", ""} // Python's datetime.now() has no zone
	for i := 0; i < len(timeLayouts); i += 2 {
		pairs = append(pairs, timeLayouts[i], now.Format(timeLayouts[i+1]))
	}
	return strings.NewReplacer(pairs...).Replace(format)
}

// recoverAsError contains the library's panics, such as an index out of range on an odd argument.
func recoverAsError(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%v", cause)
	}
}
