package schema

import (
	"encoding/json"
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// JSON returns s as a schema of its own, with the definitions that it needs and the compiler's options.
func (s *Schema) JSON(options map[string]any) string {
	w := &writer{numbers: map[*Schema]int{}}
	members := append(w.members(s, false), member("x-guidance", encode(options)))
	var definitions []string
	for i := 0; i < len(w.defined); i++ { // which grows
		definitions = append(definitions, member(fmt.Sprint(i), w.schema(w.defined[i])))
	}
	if definitions != nil {
		members = append(members, member("$defs", object(definitions)))
	}
	return object(members)
}

type writer struct {
	defined []*Schema
	numbers map[*Schema]int
}

func encode(v any) string {
	text, _ := json.Marshal(v) // it is made of valid JSON and strings
	return string(text)
}

func member(key, value string) string { return encode(key) + ":" + value }
func object(members []string) string  { return "{" + strings.Join(members, ",") + "}" }

func (w *writer) schema(s *Schema) string { return object(w.members(s, false)) }

// members puts the keywords that combine schemas last: the compiler takes those on either side of one apart.
// It sees that the options of a oneOf exclude each other only through references that it inlines, as it does after a type.
func (w *writer) members(s *Schema, inline bool) (members []string) {
	add := func(key string, present bool, value func() string) {
		if present {
			members = append(members, member(key, value()))
		}
	}
	one := func(key string, part *Schema) { add(key, part != nil, func() string { return w.schema(part) }) }
	list := func(key string, parts []*Schema) {
		add(key, parts != nil, func() string {
			texts := make([]string, len(parts))
			for i, part := range parts {
				texts[i] = object(w.members(part, key == "oneOf"))
			}
			return "[" + strings.Join(texts, ",") + "]"
		})
	}
	named := func(key string, properties []Property) {
		add(key, properties != nil, func() string {
			texts := make([]string, len(properties))
			for i, property := range properties {
				texts[i] = member(property.Name, w.schema(property.Schema))
			}
			return object(texts)
		})
	}

	types, all := s.Types, s.AllOf
	if inline && types == nil && s.Ref != nil {
		types = Kinds
	}
	add("type", types != nil, func() string { return encode(types) })
	for _, key := range slices.Sorted(maps.Keys(s.Bounds)) {
		members = append(members, member(key, string(s.Bounds[key])))
	}
	if add("pattern", s.Patterns != nil, func() string { return encode(s.Patterns[0]) }); len(s.Patterns) > 1 {
		all = append(slices.Clone(all), &Schema{Patterns: s.Patterns[1:]})
	}
	list("prefixItems", s.Prefix)
	one("items", s.Items)
	named("properties", s.Properties)
	named("patternProperties", s.PatternProperties)
	one("additionalProperties", s.Additional)
	add("required", s.Required != nil, func() string { return encode(s.Required) })
	add("enum", s.Enum != nil, func() string { return encode(append([]jsontext.Value{}, s.Enum...)) })
	add("$ref", s.Ref != nil, func() string { return w.reference(s.Ref) })
	list("allOf", all)
	list("anyOf", s.AnyOf)
	list("oneOf", s.OneOf)
	return members
}

func (w *writer) reference(target *Schema) string {
	if _, defined := w.numbers[target]; !defined {
		w.numbers[target], w.defined = len(w.defined), append(w.defined, target)
	}
	return fmt.Sprintf(`"#/$defs/%d"`, w.numbers[target])
}
