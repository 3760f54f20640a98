package openai

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

// nested is an object with a type. Chat completions put its other members under the type's name, and responses beside it.
type nested[T any] struct {
	Type     string `json:"type"`
	Function *T     `json:"function"`
	Custom   *T     `json:"custom"`
}

// members returns the members wherever they are, and their place in the body.
func (n nested[T]) members(field string, beside T) (string, T) {
	switch {
	case n.Custom != nil && n.Type == "custom":
		return field + ".custom", *n.Custom
	case n.Function != nil:
		return field + ".function", *n.Function
	}
	return field, beside
}

// toolName is a tool's name as the client knows it.
type toolName struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
}

// qualified is the name that the model knows.
func (n toolName) qualified() string {
	if n.Namespace == "" {
		return n.Name
	}
	return n.Namespace + "." + n.Name
}

type tool struct {
	nested[definition]
	definition
	Tools []tool `json:"tools"` // of a namespace
}

type definition struct {
	generate.Tool
	AllowedCallers []string `json:"allowed_callers"`

	Format struct { // of a custom tool's text
		Type string `json:"type"`
		grammar
		Grammar *grammar `json:"grammar"`
	} `json:"format"`
}

type grammar struct {
	Syntax     string `json:"syntax"`
	Definition string `json:"definition"`
}

// toolbox is a request's tools. The model sees each as a function: a custom tool is one whose only argument is its text.
type toolbox struct {
	functions []generate.Tool
	offered   map[string]offer // by the functions' names
}

type offer struct {
	toolName
	custom bool
}

// add takes the tools of a namespace, which is the zero value for those outside any.
func (b *toolbox) add(field string, tools []tool, namespace generate.Tool) error {
	for i, sent := range tools {
		place, members := sent.members(at(field, i), sent.definition)
		var err error
		switch group := sent.Type == "namespace" && namespace.Name == ""; {
		case sent.Type == "":
			err = exchange.Missing(at(field, i) + ".type")
		case sent.Type != "function" && sent.Type != "custom" && !group:
			err = exchange.Unsupported(at(field, i)+".type",
				"Sluice has no %.40q tool: turn it off in the client, and offer only function and custom tools", sent.Type)
		case members.Name == "":
			err = exchange.Missing(place + ".name")
		case len(members.AllowedCallers) > 0 && !slices.Contains(members.AllowedCallers, "direct"):
			err = exchange.Unsupported(place+".allowed_callers", "Sluice runs no program that could call a tool: allow direct")
		case len(b.functions) >= generate.MaxTools:
			err = exchange.Invalid(field, "there are more than %d tools: offer fewer", generate.MaxTools)
		case group:
			err = b.add(place+".tools", sent.Tools, members.Tool)
		default:
			err = b.addOne(place, members, offer{toolName{members.Name, namespace.Name}, sent.Type == "custom"}, namespace.Description)
		}
		if err != nil {
			return err
		}
		namespace.Description = "" // once is enough
	}
	return nil
}

// addFound takes those of a past search's tools that are not offered already.
func (b *toolbox) addFound(field string, tools []tool) error {
	var found toolbox
	err := found.add(field, tools, generate.Tool{})
	for _, function := range found.functions {
		if _, known := b.offered[function.Name]; !known {
			b.put(function, found.offered[function.Name])
		}
	}
	return err
}

func (b *toolbox) addOne(field string, sent definition, as offer, preface string) error {
	function := sent.Tool
	function.Parameters = mend(function.Parameters)
	function.Name, function.Description = as.qualified(), exchange.Paragraphs([]string{preface, function.Description})
	if as.custom {
		text := `{"type":"string"}`
		switch rules := cmp.Or(sent.Format.Grammar, &sent.Format.grammar); {
		case sent.Format.Type == "", sent.Format.Type == "text":
		case rules.Syntax == "regex":
			text, function.Strict = `{"type":"string","pattern":`+quote("^(?:"+rules.Definition+")$")+`}`, true
		default:
			return exchange.Unsupported(field+".format", "Sluice can hold a tool's text only to a regex: give one, or leave the format out")
		}
		function.Parameters = generate.Object(`{"type":"object","properties":{"input":` + text + `},"required":["input"],"additionalProperties":false}`)
	}
	if function.Strict {
		function.Parameters = cmp.Or(function.Parameters, `{"type":"object","properties":{},"additionalProperties":false}`)
	}
	b.put(function, as)
	return nil
}

func (b *toolbox) put(function generate.Tool, as offer) {
	if b.offered == nil {
		b.offered = map[string]offer{}
	}
	b.functions, b.offered[function.Name] = append(b.functions, function), as
}

// toolCall is a call in a reply.
type toolCall struct {
	offer
	id      string
	payload string // a function's arguments, or a custom tool's text
}

func (b *toolbox) translate(made generate.ToolCall) toolCall {
	call := toolCall{
		offer: cmp.Or(b.offered[made.Name], offer{toolName: toolName{Name: made.Name}}),
		id:    exchange.NewID("call_"), payload: string(cmp.Or(made.Arguments, "{}")),
	}
	var arguments struct {
		Input *string `json:"input"`
	}
	if call.custom && json.Unmarshal([]byte(made.Arguments), &arguments) == nil && arguments.Input != nil {
		call.payload = *arguments.Input
	}
	return call
}

// payloadKey is the member that has the call's payload.
func (c toolCall) payloadKey() string {
	if c.custom {
		return "input"
	}
	return "arguments"
}

// pastCall is a call in the conversation so far.
type pastCall struct {
	toolName
	Arguments jsontext.Value `json:"arguments"` // JSON in a string, though some clients send the object itself
	Input     *string        `json:"input"`     // of a custom tool
}

// translate keeps arguments that are no object, such as those that a token limit cut short, as the text of one.
func (p pastCall) translate(field, id string) (generate.ToolCall, error) {
	if p.Name == "" {
		return generate.ToolCall{}, exchange.Missing(field + ".name")
	}
	var text string
	if given(p.Arguments) {
		text = exchange.AsText(p.Arguments)
	}
	arguments := mend(generate.Object(cmp.Or(text, "{}")))
	switch {
	case p.Input != nil:
		arguments = oneArgument("input", *p.Input)
	case arguments.Validate() != nil:
		arguments = oneArgument("arguments", text)
	}
	return generate.ToolCall{ID: id, Name: p.qualified(), Arguments: arguments}, nil
}

// mend turns the halves of surrogate pairs in an object into U+FFFD, as decoding does in any other text.
func mend(sent generate.Object) generate.Object {
	if sent.Validate() == nil {
		return sent
	}
	raw := jsontext.Value(sent)
	if raw.Format(jsontext.AllowInvalidUTF8(true)) != nil {
		return sent
	}
	return generate.Object(raw)
}

func oneArgument(name, text string) generate.Object {
	return generate.Object(fmt.Sprintf("{%s:%s}", quote(name), quote(text)))
}

func quote(text string) string {
	quoted, _ := jsontext.AppendQuote(nil, text) // it reports only the invalid UTF-8 that it has replaced
	return string(quoted)
}
