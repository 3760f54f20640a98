package schema

import (
	"encoding/json/jsontext"
	"fmt"
	"slices"
)

// maxChoices is far above the options of any real union.
const maxChoices = 256

// Choice is one way to meet a schema: as a value of one kind, which meets all the parts. No part has factors.
type Choice struct {
	Kind  string
	Parts []*Schema // none if any value of the kind will do
}

// Schema returns the choice as a schema.
func (c Choice) Schema() *Schema { return &Schema{Types: []string{c.Kind}, AllOf: c.Parts} }

// Choices writes out the references and options at the top of s. It takes a oneOf for an anyOf, which is right
// if the compiler accepts s.
func (s *Schema) Choices() ([]Choice, error) {
	var choices []Choice
	for _, kind := range Kinds {
		ways, err := s.ways(kind)
		if err != nil {
			return nil, err
		}
		for _, parts := range ways {
			choices = append(choices, Choice{kind, parts})
		}
	}
	return choices, nil
}

// ways returns each list of parts by which a value of a kind can meet s.
func (s *Schema) ways(kind string) ([][]*Schema, error) {
	own, allowed := s.about(kind)
	if !allowed {
		return nil, nil
	}
	ways := [][]*Schema{nil}
	if own.Types != nil || !own.isPlain() {
		ways[0] = []*Schema{own}
	}
	for _, factor := range s.factors() {
		var longer [][]*Schema
		for _, option := range factor {
			tails, err := option.ways(kind)
			if err != nil {
				return nil, err
			}
			if len(longer)+len(ways)*len(tails) > maxChoices {
				return nil, fmt.Errorf("a value has more than %d alternatives", maxChoices)
			}
			for _, way := range ways {
				for _, tail := range tails {
					longer = append(longer, slices.Concat(way, tail))
				}
			}
		}
		ways = longer
	}
	return ways, nil
}

var boundsOf = map[string][]string{
	"number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
	"string": {"minLength", "maxLength"}, "array": {"minItems", "maxItems"}, "object": {"minProperties", "maxProperties"},
}

// about returns what the keywords of s itself ask of a value of a kind, and whether they allow one at all.
func (s *Schema) about(kind string) (own *Schema, allowed bool) {
	own = &Schema{}
	if s.Types != nil && !slices.Contains(s.Types, kind) {
		if kind != "number" || !slices.Contains(s.Types, "integer") {
			return nil, false
		}
		own.Types = []string{"integer"}
	}
	if s.Enum != nil {
		own.Enum = slices.DeleteFunc(slices.Clone(s.Enum), func(value jsontext.Value) bool { return KindOf(value) != kind })
		if len(own.Enum) == 0 {
			return nil, false
		}
	}
	for _, key := range boundsOf[kind] {
		if bound, has := s.Bounds[key]; has {
			own.setBound(key, bound)
		}
	}
	switch kind {
	case "string":
		own.Patterns = s.Patterns
	case "array":
		own.Prefix, own.Items = s.Prefix, s.Items
	case "object":
		own.Properties, own.PatternProperties, own.Additional, own.Required = s.Properties, s.PatternProperties, s.Additional, s.Required
	}
	return own, true
}

func (s *Schema) setBound(key string, bound jsontext.Value) {
	if s.Bounds == nil {
		s.Bounds = map[string]jsontext.Value{}
	}
	s.Bounds[key] = bound
}
