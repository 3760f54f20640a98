package format

import (
	"encoding/json"
	"encoding/json/jsontext"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"sluice/engine/internal/chat/schema"
)

// This file has the parts of a value that llguidance cannot be left to write, because the family does not spell them as
// JSON. A list of schemas stands for the values that meet them all.

// maxNames is for one object, whose rule may grow with the square of its names.
const maxNames = 200

func (g *grammar) choices(all []*schema.Schema) []schema.Choice {
	choices, err := (&schema.Schema{AllOf: all}).Choices()
	if g.count(len(choices)); err != nil {
		g.refuse("%w", err)
	}
	if g.err != nil {
		return nil
	}
	return choices
}

// limits returns the range that a pair of keywords leaves, such as minItems and maxItems.
func limits(parts []*schema.Schema, what string) (least, most int) {
	most = math.MaxInt32
	for _, part := range parts {
		if bound, err := strconv.ParseFloat(string(part.Bounds["min"+what]), 64); err == nil {
			least = max(least, int(min(bound, math.MaxInt32)))
		}
		if bound, err := strconv.ParseFloat(string(part.Bounds["max"+what]), 64); err == nil {
			most = min(most, int(min(bound, math.MaxInt32)))
		}
	}
	return least, most
}

func times(least, most int) string {
	if most >= math.MaxInt32/2 {
		return fmt.Sprintf("{%d,}", least)
	}
	return fmt.Sprintf("{%d,%d}", least, most)
}

// stringTerminal names the strings that meet the parts, with no quotes or escapes.
func (g *grammar) stringTerminal(parts []*schema.Schema) string {
	least, most := limits(parts, "Length")
	if least > most {
		return never
	}
	all := []string{pattern("(?s:." + times(least, most) + ")")}
	for _, part := range parts {
		for _, expression := range part.Patterns {
			whole, err := schema.WholeMatch(expression)
			if err != nil {
				return g.refuse("%w is not supported", err)
			}
			all = append(all, pattern(whole))
		}
		if part.Enum != nil {
			all = append(all, stringOptions(part.Enum))
		}
	}
	g.count(len(strings.Join(all, "")) / 16)
	return g.terminal(all...)
}

func stringOptions(values []jsontext.Value) string {
	options := make([]string, len(values))
	for i, value := range values {
		_ = json.Unmarshal(value, &options[i]) // a choice has only the values of its kind
		options[i] = text(options[i])
	}
	return "(" + strings.Join(options, " | ") + ")"
}

// members names the members of an object that meets the parts, in a fixed order. An object that lists names has
// no others. member is given nil for a name that is not listed.
func (g *grammar) members(parts []*schema.Schema, separator string, member func(name *string, all []*schema.Schema) string) string {
	var names, required []string
	for _, part := range parts {
		if part.Enum != nil || part.PatternProperties != nil || part.Bounds != nil {
			return g.refuse("this model's calls take no enum, patternProperties, minProperties or maxProperties on such an object")
		}
		for _, property := range part.Properties {
			names = append(names, property.Name)
		}
		required = append(required, part.Required...)
	}
	if names = distinct(append(names, required...)); len(names) > maxNames {
		return g.refuse("this model's calls take at most %d names in an object", maxNames)
	}
	if g.sortsKeys {
		slices.SortStableFunc(names, func(a, b string) int { return strings.Compare(strings.ToLower(a), strings.ToLower(b)) })
	}
	if len(names) == 0 {
		one := member(nil, propertySchemas(parts, nil))
		return optional(g.rule(one, repeated(g.rule(separator, one), "*")))
	}

	// From the last member back: what may follow a member, and the ways to begin.
	rest, beginnings := []string{}, []string{nothing}
	for _, name := range slices.Backward(names) {
		one := member(&name, propertySchemas(parts, &name))
		next := g.rule(separator, one)
		if slices.Contains(required, name) {
			beginnings = nil
		} else {
			next = optional(next)
		}
		beginnings, rest = append(beginnings, g.rule(append([]string{one}, rest...)...)), slices.Insert(rest, 0, next)
	}
	g.count(len(names) * len(beginnings) / 16)
	return g.either(beginnings...)
}

func distinct[T comparable](list []T) []T {
	seen := map[T]bool{}
	return slices.DeleteFunc(list, func(item T) bool {
		repeated := seen[item]
		seen[item] = true
		return repeated
	})
}

func propertySchemas(parts []*schema.Schema, name *string) (all []*schema.Schema) {
	for _, part := range parts {
		if at := slices.IndexFunc(part.Properties, func(p schema.Property) bool { return name != nil && p.Name == *name }); at >= 0 {
			all = append(all, part.Properties[at].Schema)
		} else if part.Additional != nil {
			all = append(all, part.Additional)
		}
	}
	return all
}
