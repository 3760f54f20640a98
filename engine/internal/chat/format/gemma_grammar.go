package format

import (
	"cmp"
	"fmt"
	"slices"

	"sluice/engine/internal/chat/schema"
)

// maxDepth bounds the compiler's recursion, which is on a native stack.
const maxDepth = 64

// gemmaBareKey matches the keys that need no quotes.
const gemmaBareKey = `[^{}\[\],:<"\s]([^{}\[\],:<\n]*[^{}\[\],:<\s])?`

func gemmaCallRule(g *grammar, tool Callable) string {
	return g.rule(text("call:"+tool.Name), gemmaValue(g, []*schema.Schema{tool.Arguments}))
}

// gemmaValue names the values that meet all the schemas, which may lead back to themselves.
func gemmaValue(g *grammar, all []*schema.Schema) string {
	all, key := distinct(all), "value"
	for _, s := range all {
		key += fmt.Sprintf(" %p", s)
	}
	if name, known := g.names[key]; known {
		return name
	}
	if g.depth++; g.depth > maxDepth {
		g.refuse("this model's calls are at most %d levels deep", maxDepth)
	}
	name := fmt.Sprint("v", len(g.names))
	g.names[key] = name
	var options []string
	for _, choice := range g.choices(all) {
		options = append(options, gemmaChoice(g, choice))
	}
	g.depth--
	value := g.either(options...)
	if value == never {
		g.names[key] = never
	} else {
		g.lines = append(g.lines, name+": "+value)
	}
	return g.names[key]
}

func gemmaChoice(g *grammar, choice schema.Choice) string {
	switch choice.Kind {
	case "null":
		return `("null" | "None")` // the second is the template's
	case "string":
		return gemmaString(g, g.stringTerminal(choice.Parts))
	case "array":
		return g.rule(`"["`, gemmaItems(g, choice.Parts), `"]"`)
	case "object":
		return g.rule(`"{"`, g.members(choice.Parts, `","`, func(name *string, all []*schema.Schema) string {
			return g.rule(gemmaKey(g, name), `":"`, gemmaValue(g, all))
		}), `"}"`)
	}
	return g.json(choice.Schema())
}

func gemmaString(g *grammar, terminal string) string {
	if terminal == never {
		return never
	}
	return g.rule(g.marker(gemmaQuote), g.upTo(terminal, "", gemmaQuote))
}

func gemmaKey(g *grammar, name *string) string {
	switch {
	case name == nil:
		return g.either(pattern(gemmaBareKey), gemmaString(g, anyText))
	case matches(gemmaBareKey, *name):
		return text(*name)
	}
	return gemmaString(g, text(*name))
}

func gemmaItems(g *grammar, parts []*schema.Schema) string {
	least, most := limits(parts, "Items")
	leading := 1 // items with a rule of their own: the first has no comma
	for _, part := range parts {
		if leading = max(leading, len(part.Prefix)); part.Enum != nil || leading > maxDepth {
			return g.refuse("this model's calls take no enum of arrays, and at most %d prefixItems", maxDepth)
		}
	}
	item := func(i int) string {
		if i >= most || least > most {
			return never
		}
		return gemmaValue(g, itemSchemas(parts, i))
	}
	items := g.rule(`","`, item(leading))
	if items != never {
		items += times(max(least-leading, 0), most-leading)
	} else if least <= leading {
		items = nothing
	}
	for i := leading - 1; i >= 0; i-- {
		sequence := []string{`","`, item(i), items}
		if i == 0 {
			sequence = sequence[1:]
		}
		if items = g.rule(sequence...); i >= least {
			items = optional(items)
		}
	}
	return items
}

func itemSchemas(parts []*schema.Schema, i int) (all []*schema.Schema) {
	for _, part := range parts {
		var own *schema.Schema
		if i < len(part.Prefix) {
			own = part.Prefix[i]
		}
		all = append(all, cmp.Or(own, part.Items))
	}
	return slices.DeleteFunc(all, func(s *schema.Schema) bool { return s == nil })
}
