package schema

import (
	"cmp"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"sluice/engine/generate"
)

// The compiler recurses on a native stack for each property of an object, and for each level that a reference adds.
const (
	maxProperties = 1000
	maxLevels     = 500 // the depths of each definition's deepest reference, added up
)

var (
	boundKeywords = slices.Concat(slices.Collect(maps.Values(boundsOf))...)
	// unenforced are the other keywords of any draft that restrict a value. What no draft names is an annotation.
	unenforced = []string{
		"not", "if", "contains", "uniqueItems", "propertyNames", "dependencies", "dependentRequired", "dependentSchemas",
		"unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef",
	}
	// idle are the values with which some of those restrict nothing.
	idle = []string{`uniqueItems false`, `propertyNames {"type":"string"}`, `propertyNames {}`, `propertyNames true`}
)

// value is a JSON value whose members keep their order.
type value struct {
	text    jsontext.Value
	keys    []string          // an array's are its indexes
	members map[string]*value // by those
}

func parse(decoder *jsontext.Decoder, source []byte) (*value, error) {
	kind := decoder.PeekKind()
	if kind != '{' && kind != '[' {
		text, err := decoder.ReadValue()
		return &value{text: text.Clone()}, err
	}
	_, _ = decoder.ReadToken() // the one that was seen
	v, start := &value{members: map[string]*value{}}, decoder.InputOffset()-1
	for decoder.PeekKind() != '}' && decoder.PeekKind() != ']' {
		key := strconv.Itoa(len(v.keys))
		if kind == '{' {
			name, err := decoder.ReadToken()
			if err != nil {
				return nil, err
			}
			key = name.String()
		}
		member, err := parse(decoder, source)
		if err != nil {
			return nil, err
		}
		v.keys, v.members[key] = append(v.keys, key), member
	}
	_, err := decoder.ReadToken()
	v.text = source[start:decoder.InputOffset()]
	return v, err
}

// reader keeps the first error, after which it reads nothing more.
type reader struct {
	root        *value
	definitions map[*value]*Schema
	levels      int
	err         error
}

// place is where a part of the schema stands.
type place struct {
	pointer string
	depth   int  // in its definition
	deepest *int // of that definition's references
	rebased bool // an $id above it changes what a reference means
}

func (p place) in(key string) place {
	p.pointer += "/" + key
	return p
}

// Read reads a schema that is a valid [generate.Object].
func Read(text generate.Object) (*Schema, error) {
	source := jsontext.Value(text)
	if err := source.Compact(); err != nil {
		return nil, err
	}
	root, err := parse(jsontext.NewDecoder(strings.NewReader(string(source))), source)
	if err != nil {
		return nil, err
	}
	r := &reader{root: root, definitions: map[*value]*Schema{}}
	s := r.define(root, "#")
	if r.err != nil {
		return nil, r.err
	}
	return s, s.checkSize()
}

func (r *reader) refuse(at place, format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf("%.200s %s", at.pointer, fmt.Sprintf(format, args...))
	}
}

func (r *reader) define(v *value, pointer string) *Schema {
	if r.definitions[v] == nil {
		r.definitions[v] = &Schema{}
		*r.definitions[v] = *r.schema(v, place{pointer: pointer, deepest: new(0)})
	}
	return r.definitions[v]
}

func (r *reader) schema(v *value, at place) *Schema {
	s := &Schema{}
	switch text := string(v.text); {
	case text == "false" || text == `{"not":{}}`:
		s.Types = []string{}
	case text != "true" && v.text.Kind() != '{':
		r.refuse(at, "is not a schema")
	}
	at.depth++
	at.rebased = at.rebased || v != r.root && v.members["$id"] != nil
	for _, key := range v.keys {
		if r.err == nil && (s.Types == nil || len(s.Types) > 0) {
			r.keyword(s, v, key, at.in(key))
		}
	}
	if format := v.members["format"]; format != nil && (s.Types == nil || slices.Contains(s.Types, "string")) {
		r.format(s, format, at.in("format"))
	}
	return s
}

func (r *reader) keyword(s *Schema, parent *value, key string, at place) {
	v := parent.members[key]
	switch key {
	case "type":
		r.types(s, v, at)
	case "const":
		r.enum(s, []jsontext.Value{v.text}, at)
	case "enum":
		r.enum(s, decode[[]jsontext.Value](r, v, at, "a list"), at)
	case "pattern":
		pattern := decode[string](r, v, at, "a string")
		s.Patterns = append(s.Patterns, cmp.Or(respelled[pattern], pattern))
	case "required":
		if s.Required = decode[[]string](r, v, at, "a list of names"); len(s.Required) > maxProperties {
			r.refuse(at, "has more than %d names", maxProperties)
		}
	case "properties":
		s.Properties = r.properties(v, at)
	case "patternProperties":
		s.PatternProperties = r.properties(v, at)
	case "additionalProperties":
		s.Additional = r.schema(v, at)
	case "prefixItems":
		s.Prefix = r.list(v, at)
	case "items":
		r.items(s, parent, at)
	case "allOf":
		s.AllOf = r.list(v, at)
	case "anyOf":
		s.AnyOf = r.list(v, at)
	case "oneOf":
		s.OneOf = r.list(v, at)
	case "$ref":
		s.Ref = r.reference(decode[string](r, v, at, "a string"), at)
	default:
		if slices.Contains(boundKeywords, key) {
			r.bound(s, key, v, at)
		} else if slices.Contains(unenforced, key) && !slices.Contains(idle, key+" "+string(v.text)) {
			r.refuse(at, "is a keyword that is not supported")
		}
	}
}

func decode[T any](r *reader, v *value, at place, wanted string) (result T) {
	if v.text.Kind() == 'n' || json.Unmarshal(v.text, &result) != nil {
		r.refuse(at, "is not %s", wanted)
	}
	return result
}

func (r *reader) types(s *Schema, v *value, at place) {
	if v.text.Kind() == '"' {
		s.Types = []string{decode[string](r, v, at, "a type")}
	} else {
		s.Types = decode[[]string](r, v, at, "a type or a list of types")
	}
	for _, name := range s.Types {
		if name != "integer" && !slices.Contains(Kinds, name) {
			r.refuse(at, "has %.40q, which is no JSON type", name)
		}
	}
	s.Types = slices.Compact(s.Types)
}

// enum narrows s to some values.
func (r *reader) enum(s *Schema, values []jsontext.Value, at place) {
	const exact = 1 << 53 // the compiler keeps numbers as floats
	for _, value := range values {
		if number, err := strconv.ParseFloat(string(value), 64); errors.Is(err, strconv.ErrRange) || err == nil && max(number, -number) >= exact {
			r.refuse(at, "has the number %.40s, which is too large", value)
		}
	}
	if s.Enum != nil {
		values = slices.DeleteFunc(values, func(value jsontext.Value) bool {
			return !slices.ContainsFunc(s.Enum, func(other jsontext.Value) bool { return slices.Equal(value, other) })
		})
	}
	s.Enum = values
}

func (r *reader) bound(s *Schema, key string, v *value, at place) {
	if kind := KindOf(v.text); kind != "number" && (kind != "boolean" || !strings.HasPrefix(key, "exclusive")) { // as in draft 4
		r.refuse(at, "is not a number")
	}
	s.setBound(key, v.text)
}

func (r *reader) format(s *Schema, v *value, at place) {
	name := decode[string](r, v, at, "a string")
	if pattern, known := formats[name]; !known {
		r.refuse(at, "is %.40q, a format that is not supported", name)
	} else if pattern != "" {
		s.Patterns = append(s.Patterns, "^(?:"+pattern+")$")
	}
}

// items also reads the list that drafts before 2020 have in place of prefixItems.
func (r *reader) items(s *Schema, parent *value, at place) {
	v, rest := parent.members["items"], parent.members["additionalItems"]
	switch {
	case v.text.Kind() != '[':
		s.Items = r.schema(v, at)
	case parent.members["prefixItems"] != nil:
		r.refuse(at, "is a list beside prefixItems")
	default:
		if s.Prefix = r.list(v, at); rest != nil {
			s.Items = r.schema(rest, at)
		}
	}
}

func (r *reader) list(v *value, at place) []*Schema {
	if v.text.Kind() != '[' {
		r.refuse(at, "is not a list")
	}
	list := []*Schema{}
	for _, key := range v.keys {
		list = append(list, r.schema(v.members[key], at.in(key)))
	}
	return list
}

func (r *reader) properties(v *value, at place) (properties []Property) {
	if v.text.Kind() != '{' {
		r.refuse(at, "is not an object")
	} else if len(v.keys) > maxProperties {
		r.refuse(at, "has more than %d names", maxProperties)
	}
	for _, key := range v.keys {
		properties = append(properties, Property{key, r.schema(v.members[key], at.in(key))})
	}
	return properties
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

func (r *reader) reference(address string, at place) *Schema {
	pointer, err := url.PathUnescape(address)
	keys := strings.Split(pointer, "/")
	if err != nil || keys[0] != "#" || at.rebased {
		r.refuse(at, "is %.200q, but only a pointer from the schema's own root, such as #/$defs/name, is followed", address)
		return nil
	}
	target := r.root
	for _, key := range keys[1:] {
		if target = target.members[pointerEscapes.Replace(key)]; target == nil {
			r.refuse(at, "is %.200q, which the schema does not have", address)
			return nil
		}
	}
	r.levels += max(0, at.depth-*at.deepest)
	if *at.deepest = max(*at.deepest, at.depth); r.levels > maxLevels {
		r.refuse(at, "may nest references more than %d levels deep", maxLevels)
		return nil
	}
	return r.define(target, pointer)
}
