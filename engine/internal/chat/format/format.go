// Package format knows how each family of models writes reasoning and tool calls, parses its replies as they stream,
// and writes the grammars that hold them to schemas.
//
// A format is made of markers, such as <think>. One that the tokenizer has as a token counts only as that token, so a
// model can quote it. In the text that a [Parser] is given, such a token is [Format.Token]'s spelling of it.
//
// What a parser gives depends on its text alone, never on how that was divided. A call that cannot be read is text.
package format

import (
	"slices"
	"strings"

	"sluice/engine/generate"
)

// tokenSign goes before a marker that came as a token. No valid UTF-8 has it.
const tokenSign = "\xff"

// family is one way to write a reply.
type family struct {
	signs   []string // a template that has all of them is of this family
	markers []string
	ends    []string // tokens that end a reply, whatever the model's files say
	goesOn  string   // and one that never does

	hasCalls   bool
	keysAsTags bool // the template writes a JSON key between angle brackets
	sortsKeys  bool // the template, and so the model, writes them in the order of the alphabet

	// start returns the first section of a reply. The prompt ends with tail.
	start func(p *Parser, tail string) section
	// replyRule returns the replies that a grammar's rules allow, all of which the parser reads as they were meant.
	replyRule func(g *grammar) string
	// openText returns what takes a reply from the end of its prompt to the start of its text.
	openText func(prompt string) string
	// arrange, if not nil, rewrites a conversation into the shape that the template takes.
	arrange func([]generate.Message) []generate.Message
	// callPrefix goes before past calls that the template has no place for.
	callPrefix string
}

// families has the more particular signs first. The last fits any template.
var families = []*family{harmony, gemma, glm, qwenXML, qwenJSON, granite, tags{}.family(family{})}

// Format is a model's family, with its tokenizer's markers. It is safe for concurrent use.
type Format struct {
	*family
	template string
	tokens   []string          // the markers that are tokens
	visible  *strings.Replacer // turns them into what a reply shows of them
}

// Choose returns the format of a model with this template. lookUp says whether a text is a token, and a hidden one.
func Choose(template string, lookUp func(text string) (isToken, hidden bool)) *Format {
	lacks := func(sign string) bool { return !strings.Contains(template, sign) }
	f := &Format{family: families[slices.IndexFunc(families, func(f *family) bool { return !slices.ContainsFunc(f.signs, lacks) })]}
	f.template = template
	var pairs []string
	for _, marker := range f.markers {
		isToken, hidden := lookUp(marker)
		if isToken {
			f.tokens = append(f.tokens, marker)
		}
		if hidden {
			pairs = append(pairs, tokenSign+marker, "")
		}
	}
	f.visible = strings.NewReplacer(append(pairs, tokenSign, "")...)
	return f
}

// Tokens returns the markers that are tokens.
func (f *Format) Tokens() []string { return f.tokens }

// Token returns a marker as a parser reads it.
func (f *Format) Token(marker string) string {
	if slices.Contains(f.tokens, marker) {
		return tokenSign + marker
	}
	return marker
}

// Ends returns the tokens that end a reply, and one that does not or "".
func (f *Format) Ends() (ends []string, goesOn string) { return f.ends, f.goesOn }

// HasCalls reports whether the model can be offered tools.
func (f *Format) HasCalls() bool { return f.hasCalls }

// KeysAsTags reports whether the template writes JSON keys between angle brackets, where one could complete a token.
func (f *Format) KeysAsTags() bool { return f.keysAsTags }

// CallPrefix returns what the model writes before a JSON list of calls, if that is how it calls.
func (f *Format) CallPrefix() string { return f.callPrefix }

// OpenText returns what must follow a prompt for the reply to start with its text, and not with reasoning.
func (f *Format) OpenText(prompt string) string { return f.openText(prompt) }

// Arrange returns messages in the shape that the template takes. Each call and each result must have its id.
func (f *Format) Arrange(messages []generate.Message) []generate.Message {
	if f.arrange == nil {
		return messages
	}
	return f.arrange(messages)
}

// literal spells out the tokens in a parser's text.
func literal(text string) string { return strings.ReplaceAll(text, tokenSign, "") }
