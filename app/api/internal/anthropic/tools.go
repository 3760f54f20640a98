package anthropic

import (
	"encoding/json/jsontext"
	"slices"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

type tool struct {
	Type           string           `json:"type"`
	Name           string           `json:"name"`
	Description    string           `json:"description"`
	InputSchema    jsontext.Value   `json:"input_schema"`
	InputExamples  []jsontext.Value `json:"input_examples"`
	Strict         bool             `json:"strict"`
	DeferLoading   bool             `json:"defer_loading"`
	AllowedCallers []string         `json:"allowed_callers"`
}

// toolbox holds the tools that a request has defined so far.
type toolbox struct {
	defined []generate.Tool
	hidden  map[string]bool // by name: deferred and not yet referred to, or removed
}

func (b *toolbox) define(field string, t tool) error {
	switch {
	case t.Type != "" && t.Type != "custom":
		return notAmong(field+".type", t.Type, "a tool of your own with a name and an input_schema, as Sluice has none built in")
	case t.Name == "":
		return exchange.Missing(field + ".name")
	case len(t.AllowedCallers) > 0 && !slices.Contains(t.AllowedCallers, "direct"):
		return exchange.Unsupported(field+".allowed_callers", "Sluice runs no code that could call a tool: allow direct")
	}
	schema, err := readObject(field+".input_schema", t.InputSchema)
	if err != nil {
		return err
	}
	description := []string{t.Description}
	for i, raw := range t.InputExamples {
		example, err := readObject(at(field+".input_examples", i), raw)
		if err != nil {
			return err
		}
		description = append(description, "Example input: "+string(example))
	}
	b.defined = append(b.defined, generate.Tool{Name: t.Name, Description: exchange.Paragraphs(description), Parameters: schema, Strict: t.Strict})
	b.hidden[t.Name] = t.DeferLoading
	return nil
}

// change carries out a tool_addition or a tool_removal.
func (b *toolbox) change(from block) error {
	var change struct {
		Tool struct {
			Type       string `json:"type"`
			Name       string `json:"name"`
			Definition tool   `json:"definition"`
		} `json:"tool"`
	}
	switch err := from.decode(&change); {
	case err != nil:
		return err
	case change.Tool.Type == "tool_definition" && from.kind == "tool_addition":
		return b.define(from.field+".tool.definition", change.Tool.Definition)
	case change.Tool.Type != "tool_reference":
		return notAmong(from.field+".tool.type", change.Tool.Type, "tool_reference")
	}
	if _, defined := b.hidden[change.Tool.Name]; !defined {
		return exchange.Invalid(from.field+".tool.name", "there is no tool %.140q: define it in tools", change.Tool.Name)
	}
	b.hidden[change.Tool.Name] = from.kind == "tool_removal"
	return nil
}

// load offers a deferred tool. An old reference may outlive its tool.
func (b *toolbox) load(name string) {
	if b.hidden[name] {
		b.hidden[name] = false
	}
}

func (b *toolbox) offered() []generate.Tool {
	return slices.DeleteFunc(slices.Clone(b.defined), func(t generate.Tool) bool { return b.hidden[t.Name] })
}

type toolChoice struct {
	Type   string `json:"type"`
	Name   string `json:"name"`
	Single bool   `json:"disable_parallel_tool_use"`
}

func (c *toolChoice) apply(request *generate.Request) error {
	if c == nil {
		return nil
	}
	choice := &request.ToolChoice
	switch choice.Single = c.Single; c.Type {
	case "auto":
	case "none":
		choice.Mode = generate.CallNone
	case "any":
		choice.Mode = generate.CallRequired
	case "tool":
		if c.Name == "" {
			return exchange.Missing("tool_choice.name")
		}
		choice.Mode, choice.Names = generate.CallRequired, []string{c.Name}
	default:
		return notAmong("tool_choice.type", c.Type, "auto, any, tool or none")
	}
	return nil
}
