package exchange

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on a body's JSON, which are checked before any of it is kept.
const (
	// MaxDepth leaves room around a schema of the greatest depth.
	MaxDepth = 64
	// These two bound the memory of a body that is all structure. Only a prompt of token ids comes near the second.
	MaxContainers = 100_000
	MaxValues     = 1 << 20
)

// The text that takes as much memory as any value does, and as an object in a list does beyond that: a whole struct,
// however little it holds, and the copies that a growing list leaves.
const (
	valueBytes   = 12
	elementBytes = 100
)

// halfCharacters lets the halves of surrogate pairs through as U+FFFD. JavaScript leaves them wherever it cuts a text short.
var halfCharacters = jsontext.AllowInvalidUTF8(true)

// Decode reads the body into a struct. Its errors name the field.
func (c *Call) Decode(body any) error {
	data, err := c.host.Body(c.Context())
	if err != nil {
		return err
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil || !utf8.Valid(data) {
		return Invalid("body", "it is not valid UTF-8: send JSON in UTF-8")
	}
	structure, err := checkStructure(data)
	if err != nil {
		return err
	}
	c.bodyBytes = int64(len(data)) + structure
	if err := c.host.MakeRoom(c.Context(), c.bodyBytes); err != nil {
		return err
	}
	return describe("", json.Unmarshal(data, body, halfCharacters))
}

// DecodeField reads a part of the body that was kept raw, as one whose form depends on its type is.
func DecodeField(field string, raw jsontext.Value, into any) error {
	return describe(field, json.Unmarshal(raw, into, halfCharacters))
}

// AsText returns a string's text, and any other value's JSON with no white space.
func AsText(raw jsontext.Value) (text string) {
	if raw.Kind() == '"' && json.Unmarshal(raw, &text, halfCharacters) == nil {
		return text
	}
	raw = raw.Clone()
	_ = raw.Format(halfCharacters) // the body's syntax has been checked
	return string(raw)
}

// checkStructure returns how much text would take the memory that the body's values will, once they are decoded.
func checkStructure(data []byte) (textBytes int64, err error) {
	// Decoding finds a repeated key. To do so here would take memory that has no room yet.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), halfCharacters, jsontext.AllowDuplicateNames(true))
	if decoder.PeekKind() != '{' {
		return 0, Invalid("body", "it is not a JSON object: send one")
	}
	for values, containers := 0, 0; values < MaxValues && containers <= MaxContainers; values++ {
		within, _ := decoder.StackIndex(decoder.StackDepth())
		switch token, err := decoder.ReadToken(); {
		case err != nil:
			return 0, describe("", err)
		case decoder.StackDepth() > MaxDepth:
			field, _, _ := strings.Cut(string(decoder.StackPointer())[1:], "/")
			return 0, Invalid(fieldAt("", jsontext.Pointer("/"+field)), "it is nested more than %d deep: flatten it", MaxDepth)
		case decoder.StackDepth() == 0:
			return textBytes + int64(values)*valueBytes, nil
		case within == '[' && (token.Kind() == '{' || token.Kind() == 'n'): // a null takes an object's place
			containers, textBytes = containers+1, textBytes+elementBytes
		case token.Kind() == '{' || token.Kind() == '[':
			containers++
		}
	}
	return 0, Invalid("body", "it has more than %d objects and lists, or %d values: send less", MaxContainers, MaxValues)
}

func describe(base string, err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return Invalid(fieldAt(base, syntax.JSONPointer), "the JSON is malformed at byte %d (%v): correct it", syntax.ByteOffset, syntax.Err)
	}
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok {
		return Invalid(fieldAt(base, wrong.JSONPointer), "this value cannot be used: give %s", wanted(wrong.GoType))
	}
	if err != nil {
		return Invalid(fieldAt(base, ""), "the JSON is malformed (%v): correct it", err)
	}
	return nil
}

// fieldAt spells a place in the body as the APIs do: messages[2].content.
func fieldAt(base string, pointer jsontext.Pointer) string {
	const longest = 200
	for token := range pointer.Tokens() {
		if _, err := strconv.Atoi(token); err == nil {
			base += "[" + token + "]"
		} else {
			base = strings.TrimPrefix(base+"."+token, ".")
		}
	}
	return fmt.Sprintf("%.*s", longest, cmp.Or(base, "body"))
}

func wanted(t reflect.Type) string {
	switch {
	case t == nil:
	case strings.HasPrefix(t.Name(), "TextOr["):
		return "a string or a list"
	case t.Kind() == reflect.Pointer:
		return wanted(t.Elem())
	case t.Kind() == reflect.String:
		return "a string"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.Float64:
		return "a number"
	case t.Kind() == reflect.Slice:
		return "a list"
	case t.Kind() == reflect.Struct, t.Kind() == reflect.Map:
		return "an object"
	case t.Kind() >= reflect.Int && t.Kind() <= reflect.Uint64:
		return fmt.Sprintf("a whole number of at most %d bits", t.Bits())
	}
	return "one of the type that the API specifies"
}

// Others catches the members that a struct has no field for: embed it with the tag `json:",embed"`.
type Others = map[string]jsontext.Value

// RefuseOthers names the first member that is neither null nor among those that cannot change the reply.
func RefuseOthers(base string, others Others, harmless ...string) error {
	for _, name := range slices.Sorted(maps.Keys(others)) {
		if others[name].Kind() != 'n' && !slices.Contains(harmless, name) {
			return Unsupported(fieldAt(base, jsontext.Pointer("").AppendToken(name)), "Sluice does not support this option: leave it out")
		}
	}
	return nil
}

// TextOr is a value that may be a string or a list. Both fields are nil if it was null or absent.
type TextOr[T any] struct {
	Text *string
	List []T
}

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (t *TextOr[T]) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	switch decoder.PeekKind() {
	case '"':
		return json.UnmarshalDecode(decoder, &t.Text)
	case '[', 'n':
		return json.UnmarshalDecode(decoder, &t.List)
	}
	return cmp.Or(decoder.SkipValue(), errors.New("neither a string nor a list"))
}
