package format

import (
	"regexp"
	"slices"
	"strings"

	"sluice/engine/internal/chat/schema"
)

// bareKey matches what a parser reads back from between tags.
const bareKey = `[^<>\s]([^<>\n]*[^<>\s])?`

func matches(expression, key string) bool {
	return regexp.MustCompile("^"+expression+"$").MatchString(key) && key == strings.TrimSpace(key)
}

// bareArguments names a call's arguments, for the families that give [typed] each value as text.
func (g *grammar) bareArguments(tool Callable, padding, closing string, pair func(key, value string) string) string {
	typesOf := argumentTypes(tool.Parameters)
	var options []string
	for _, choice := range g.choices([]*schema.Schema{tool.Arguments}) {
		options = append(options, g.members(choice.Parts, nothing, func(name *string, all []*schema.Schema) string {
			if name == nil {
				return pair(pattern(bareKey), g.bareValue(all, nil, padding, closing))
			} else if !matches(bareKey, *name) {
				return g.refuse("this model cannot write the name %.80q in a call", *name)
			}
			return pair(text(*name), g.bareValue(all, typesOf(*name), padding, closing))
		}))
	}
	return g.either(options...)
}

// lookalikes match every text that [typed] could take for a value of a kind. They match a little more, so that the lexer
// gives up a string as soon as the other kind's first terminal is over.
var lookalikes = map[string]string{
	"null": `(null|None)(\s*|\n.*)`, "boolean": `(true|false|True|False)(\s*|\n.*)`, "number": `-?[0-9][0-9.eE+-]*(\s*|\n.*)`,
	"array": `\[.*`, "object": `\{.*`,
}

// bareValue names a value and its closing. A string is its own text, and anything else is JSON.
func (g *grammar) bareValue(all []*schema.Schema, types []string, padding, closing string) string {
	choices := g.choices(all)
	if len(choices) == len(schema.Kinds) && !slices.ContainsFunc(choices, func(c schema.Choice) bool { return c.Parts != nil }) {
		return g.upTo(anyText, padding, closing)
	}
	var unlike, options []string
	for _, kind := range schema.Kinds {
		if !readsAsString(kind, types) {
			unlike = append(unlike, "~"+pattern(`(?s:\s*`+lookalikes[kind]+")"))
		}
	}
	others := &schema.Schema{}
	for _, choice := range choices {
		if !readsAsString(choice.Kind, types) {
			others.AnyOf = append(others.AnyOf, choice.Schema())
		} else if choice.Kind != "string" {
			continue
		} else if terminal := g.stringTerminal(choice.Parts); terminal != never {
			options = append(options, g.upTo(g.terminal(append([]string{terminal}, unlike...)...), padding, closing))
		}
	}
	if others.AnyOf != nil {
		options = append(options, g.rule(g.json(others), text(padding), g.marker(closing)))
	}
	return g.either(options...)
}
