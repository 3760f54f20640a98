package format

import (
	"cmp"
	"encoding/json"
	"encoding/json/jsontext"
	"slices"
	"strings"

	"sluice/engine/generate"
)

// jsonCall is a call that is written in JSON.
type jsonCall struct {
	Name      string
	Arguments generate.Object
}

func (c jsonCall) toolCall() generate.ToolCall {
	var quoted string // some models write the object as a string, as OpenAI's API does
	if json.Unmarshal([]byte(c.Arguments), &quoted) == nil {
		c.Arguments = generate.Object(quoted)
	}
	return generate.ToolCall{Name: c.Name, Arguments: cmp.Or(c.Arguments, "{}")}
}

// readJSONCalls reads one call or a list. An unknown key may hold the arguments, so it makes a call malformed.
func readJSONCalls(_ *Parser, body string) (calls []generate.ToolCall) {
	if body = literal(body); !strings.HasPrefix(body, "[") {
		body = "[" + body + "]"
	}
	decoder := json.NewDecoder(strings.NewReader(body))
	decoder.DisallowUnknownFields()
	var written []jsonCall
	if decoder.Decode(&written) != nil || decoder.InputOffset() < int64(len(body)) {
		return nil
	}
	for _, call := range written {
		calls = append(calls, call.toolCall())
	}
	return calls
}

// jsonCallRule allows the name first, since that decides which arguments may follow.
func jsonCallRule(g *grammar, tool Callable) string {
	return g.rule(`"{\"name\":" " "?`, text(quote(tool.Name)+","), `" "? "\"arguments\":" " "?`, g.json(tool.Arguments), `"}"`)
}

func compact(valid generate.Object) generate.Object {
	value := jsontext.Value(valid)
	_ = value.Compact()
	return generate.Object(value)
}

func quote(text string) string {
	quoted, _ := jsontext.AppendQuote(nil, literal(text)) // fails only on invalid UTF-8
	return string(quoted)
}

// pythonWords are how a template prints these values in past calls, and so how a model may write them.
var pythonWords = map[string]string{"True": "true", "False": "false", "None": "null"}

// typedCall makes a call of keys and values that were written as bare text, and that the tool's schema gives types.
func (p *Parser) typedCall(name string, pairs [][2]string) []generate.ToolCall {
	typesOf := argumentTypes(cmp.Or(p.tool(name), &generate.Tool{}).Parameters)
	members := make([]string, len(pairs))
	for i, pair := range pairs {
		members[i] = quote(pair[0]) + ":" + typed(literal(pair[1]), typesOf(literal(pair[0])))
	}
	return []generate.ToolCall{{Name: name, Arguments: generate.Object("{" + strings.Join(members, ",") + "}")}}
}

// argumentTypes returns what gives the types that a tool's parameters name for a key.
func argumentTypes(parameters generate.Object) func(key string) []string {
	var root map[string]any
	_ = json.Unmarshal([]byte(parameters), &root) // with no schema, no type is known
	properties, _ := root["properties"].(map[string]any)
	return func(key string) []string {
		return typeWalk{root: root, followed: map[string]bool{}}.types(properties[key])
	}
}

// readsAsString reports whether bare text that spells a value of some kind is taken for a string.
func readsAsString(kind string, types []string) bool {
	return kind == "string" || slices.Contains(types, "string") && !slices.Contains(types, kind)
}

// typed returns text as JSON: the value that it spells, unless types allows a string and not that.
func typed(text string, types []string) string {
	bare := strings.TrimSpace(text)
	bare = cmp.Or(pythonWords[bare], bare)
	var value any
	if json.Unmarshal([]byte(bare), &value) != nil {
		return quote(text)
	}
	if readsAsString(typeOf(value), types) {
		return quote(text)
	}
	return bare
}

func typeOf(value any) string {
	switch value.(type) {
	case string:
		return "string"
	case float64:
		return "number"
	case bool:
		return "boolean"
	case []any:
		return "array"
	case map[string]any:
		return "object"
	}
	return "null"
}

// typeWalk is one walk of a tool's parameters.
type typeWalk struct {
	root     map[string]any
	followed map[string]bool // references, which may form a cycle
}

// types returns the JSON types that a part of the schema names.
func (s typeWalk) types(part any) (types []string) {
	node, _ := part.(map[string]any)
	list := func(key string) []any {
		if items, isList := node[key].([]any); isList || node[key] == nil {
			return items
		}
		return []any{node[key]}
	}
	for _, item := range list("type") {
		name, _ := item.(string)
		types = append(types, strings.Replace(strings.ToLower(name), "integer", "number", 1))
	}
	for _, value := range slices.Concat(list("enum"), list("const")) {
		types = append(types, typeOf(value))
	}
	for _, choice := range slices.Concat(list("anyOf"), list("oneOf"), list("allOf")) {
		types = append(types, s.types(choice)...)
	}
	if reference, _ := node["$ref"].(string); strings.HasPrefix(reference, "#/") && !s.followed[reference] {
		s.followed[reference] = true
		var target any = s.root
		for key := range strings.SplitSeq(reference[len("#/"):], "/") {
			parent, _ := target.(map[string]any)
			target = parent[key]
		}
		types = append(types, s.types(target)...)
	}
	return types
}
