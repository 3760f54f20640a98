package format

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"sluice/engine/generate"
	"sluice/engine/internal/chat/schema"
)

// Rules are what a reply is held to.
type Rules struct {
	Text  *schema.Schema // nil for any text
	Tools []Callable

	Offered          bool // the parser looks for calls, even if none is allowed
	Required, Single bool // as in [generate.ToolChoice]
	Continued        bool // the prompt ends inside the reply's text
}

// Callable is a tool that may be called, with the objects that it may be given.
type Callable struct {
	generate.Tool
	Arguments *schema.Schema
}

// Parts of grammars, in llguidance's Lark syntax. A model that may pad without limit sometimes does.
const (
	anyText = `/(?s:.*)/`
	gap     = `/[ \n]{1,4}/?`
	nothing = `""`
	never   = "" // stands for a rule that no text meets
)

var (
	// callLayout keeps a value on one line, as templates write arguments.
	callLayout = map[string]any{"whitespace_flexible": false, "item_separator": ", ?", "key_separator": ": ?"}
	// textLayout allows indented lines. A model that is kept from them is left with its unlikely tokens.
	textLayout = map[string]any{"whitespace_pattern": ` |\n[ \t]{0,40}`}
)

// grammar is being written. It keeps the first error.
//
// llguidance's lexer takes the longest match and never backs up. So where two terminals may begin alike, the longer one
// must fail at the very byte after the shorter.
type grammar struct {
	*Format
	Rules
	tail string
	id   func(marker string) int32

	lines []string
	names map[string]string // of what has been defined, by its definition or by the schemas that it stands for
	parts int               // see [schema.Schema.Size]
	depth int
	err   error
}

// JSONGrammar returns a grammar for the values of a schema, with no markup.
func JSONGrammar(s *schema.Schema) string { return "start: " + gap + " %json " + s.JSON(textLayout) }

// Grammar returns a grammar for the replies to a prompt that ends with tail, short of their end token. id gives the id
// of a marker that is a token. llguidance must accept the [JSONGrammar] of each schema: see [schema.Schema.Choices].
func (f *Format) Grammar(tail string, rules Rules, id func(marker string) int32) (string, error) {
	g := &grammar{Format: f, Rules: rules, tail: tail, id: id, names: map[string]string{}}
	start := f.replyRule(g)
	return "start: " + start + "\n" + strings.Join(g.lines, "\n"), g.err
}

func (g *grammar) refuse(format string, args ...any) string {
	g.err = cmp.Or(g.err, fmt.Errorf(format, args...))
	return never
}

func (g *grammar) count(parts int) {
	if g.parts += parts; g.parts > schema.MaxSize {
		g.refuse("the request's schemas have more than %d parts together", schema.MaxSize)
	}
}

// define names a definition. Terminals have names in capitals.
func (g *grammar) define(prefix, options, definition string) string {
	key := prefix + options + ": " + definition
	if g.names[key] == "" {
		g.names[key] = fmt.Sprint(prefix, len(g.names))
		g.lines = append(g.lines, g.names[key]+options+": "+definition)
	}
	return g.names[key]
}

// rule names a sequence.
func (g *grammar) rule(items ...string) string {
	if g.err != nil || slices.Contains(items, never) {
		return never
	}
	return g.define("r", "", cmp.Or(strings.Join(items, " "), nothing))
}

// either names a choice.
func (g *grammar) either(options ...string) string {
	return g.rule(strings.Join(slices.DeleteFunc(options, func(option string) bool { return option == never }), " | "))
}

// terminal names the texts that match all the expressions.
func (g *grammar) terminal(all ...string) string { return g.define("T", "", strings.Join(all, " & ")) }

func optional(item string) string { return repeated(item, "?") }

func repeated(item, times string) string {
	if item == never {
		return nothing
	}
	return item + times
}

func text(exact string) string { return strings.ReplaceAll(quote(exact), "\x7f", `\u007f`) }

func pattern(expression string) string {
	return "/" + strings.ReplaceAll(expression, "/", `\x2F`) + "/"
}

func lacking(marker string) string {
	return "~" + pattern("(?s:.*)"+regexp.QuoteMeta(marker)+"(?s:.*)")
}

func (g *grammar) isToken(marker string) bool { return g.Token(marker) != marker }

func (g *grammar) marker(marker string) string {
	if g.isToken(marker) {
		return fmt.Sprintf("<[%d]>", g.id(marker))
	}
	return text(marker)
}

// upTo names a text that matches a terminal, then some padding, and then the first of a marker.
func (g *grammar) upTo(terminal, padding, marker string) string {
	if g.isToken(marker) && padding == "" {
		return g.rule(terminal, g.marker(marker))
	}
	return g.terminal(g.terminal(terminal, lacking(marker)) + " " + text(padding+marker))
}

// freeText names any text in which the parser finds none of some markers.
func (g *grammar) freeText(markers []string) string {
	all := []string{anyText}
	for _, marker := range markers {
		if !g.isToken(marker) {
			all = append(all, lacking(marker))
		}
	}
	return g.terminal(all...)
}

func (g *grammar) json(s *schema.Schema) string { return g.jsonAs(s, callLayout) }

func (g *grammar) jsonAs(s *schema.Schema, layout map[string]any) string {
	if g.count(s.Size()); g.err != nil {
		return never
	}
	return g.rule("%json " + s.JSON(layout))
}

// anyCall names a call of any of the tools.
func (g *grammar) anyCall(callRule func(g *grammar, tool Callable) string) string {
	var calls []string
	for _, tool := range g.Tools {
		if calls = append(calls, callRule(g, tool)); calls[len(calls)-1] == never {
			g.refuse("no arguments meet its schema")
			g.err = generate.Blame("tools", fmt.Errorf("calls of %s cannot be held to its schema: %w", tool.Name, g.err))
			return never
		}
	}
	return g.either(calls...)
}
