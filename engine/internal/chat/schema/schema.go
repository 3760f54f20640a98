// Package schema reads a JSON schema into the keywords that can be enforced, and refuses one that has any other.
//
// What it writes back for llguidance is made from those keywords alone. So no annotation, option or address in the
// original reaches the compiler, and the size of the compiler's work is known beforehand.
package schema

import (
	"encoding/json/jsontext"
	"slices"
)

// Schema is a schema or a part of one. Its zero value allows anything.
type Schema struct {
	Types []string         // nil for all, and empty for none
	Enum  []jsontext.Value // likewise
	// Bounds has the keywords whose value is a number, such as minimum and maxLength.
	Bounds   map[string]jsontext.Value
	Patterns []string // a format is one too

	Prefix []*Schema
	Items  *Schema

	Properties, PatternProperties []Property
	Additional                    *Schema
	Required                      []string

	Ref                 *Schema // may lead back here, but only through an item or a property
	AllOf, AnyOf, OneOf []*Schema
}

// Property is a named part of an object.
type Property struct {
	Name string
	*Schema
}

// Kinds are the types of a JSON value.
var Kinds = []string{"null", "boolean", "number", "string", "array", "object"}

// KindOf returns the kind of a valid value.
func KindOf(value jsontext.Value) string {
	switch value.Kind() {
	case 't', 'f':
		return "boolean"
	case '0':
		return "number"
	case '"':
		return "string"
	case '[':
		return "array"
	case '{':
		return "object"
	}
	return "null"
}

// Object returns a schema for the objects that s allows.
func (s *Schema) Object() *Schema {
	if slices.Equal(s.Types, []string{"object"}) {
		return s
	}
	return &Schema{Types: []string{"object"}, AllOf: []*Schema{s}}
}

// children returns the schemas of the items and properties.
func (s *Schema) children() []*Schema {
	children := append(slices.Clone(s.Prefix), s.Items, s.Additional)
	for _, property := range slices.Concat(s.Properties, s.PatternProperties) {
		children = append(children, property.Schema)
	}
	return slices.DeleteFunc(children, func(child *Schema) bool { return child == nil })
}

// factors returns the other schemas that apply to the same value. It must meet one of each list.
func (s *Schema) factors() (factors [][]*Schema) {
	if s.Ref != nil {
		factors = append(factors, []*Schema{s.Ref})
	}
	for _, part := range s.AllOf {
		factors = append(factors, []*Schema{part})
	}
	for _, options := range [][]*Schema{s.AnyOf, s.OneOf} {
		if options != nil {
			factors = append(factors, options)
		}
	}
	return factors
}

// isPlain reports whether s has no keyword but its types and factors.
func (s *Schema) isPlain() bool {
	return s.Enum == nil && s.Bounds == nil && s.Patterns == nil && s.Required == nil && len(s.children()) == 0
}
