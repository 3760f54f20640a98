package openai

import (
	"cmp"
	"encoding/json/jsontext"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

// toolReference names a tool. In a legacy function_call it has no type.
type toolReference struct {
	nested[toolName]
	toolName
}

func (r toolReference) name(field string) (string, error) {
	if r.Type != "" && r.Type != "function" && r.Type != "custom" {
		return "", exchange.Unsupported(field+".type", "Sluice has no %.40q tool: choose a function or a custom tool", r.Type)
	}
	place, name := r.members(field, r.toolName)
	if name.Name == "" {
		return "", exchange.Missing(place + ".name")
	}
	return name.qualified(), nil
}

type allowedTools struct {
	Mode  string          `json:"mode"`
	Tools []toolReference `json:"tools"`
}

// chooseTools reads a tool_choice: a mode, one tool that must be called, or a mode for some of the tools.
func chooseTools(field string, raw jsontext.Value, parallel *bool, request *generate.Request) error {
	choice := &request.ToolChoice
	choice.Single = parallel != nil && !*parallel
	var sent struct {
		toolReference
		allowedTools
		Allowed *allowedTools `json:"allowed_tools"`
	}
	switch raw.Kind() {
	case 0, 'n':
		return nil
	case '"':
		if err := exchange.DecodeField(field, raw, &sent.Mode); err != nil {
			return err
		}
		return setMode(field, sent.Mode, choice)
	}
	if err := exchange.DecodeField(field, raw, &sent); err != nil {
		return err
	}
	if sent.Type != "allowed_tools" {
		name, err := sent.name(field)
		*choice = generate.ToolChoice{Mode: generate.CallRequired, Names: []string{name}, Single: true}
		return err
	}
	if sent.Allowed != nil {
		field, sent.allowedTools = field+".allowed_tools", *sent.Allowed
	}
	return sent.allow(field, choice)
}

func (a allowedTools) allow(field string, choice *generate.ToolChoice) error {
	if err := setMode(field+".mode", cmp.Or(a.Mode, "auto"), choice); err != nil {
		return err
	}
	switch {
	case len(a.Tools) > generate.MaxTools:
		return exchange.Invalid(field+".tools", "there are more than %d tools: allow fewer", generate.MaxTools)
	case len(a.Tools) == 0 && choice.Mode == generate.CallRequired:
		return exchange.Invalid(field+".tools", "a call is required, but no tool is allowed: allow some")
	case len(a.Tools) == 0:
		choice.Mode = generate.CallNone
	}
	for i, reference := range a.Tools {
		name, err := reference.name(at(field+".tools", i))
		if err != nil {
			return err
		}
		choice.Names = append(choice.Names, name)
	}
	return nil
}

func setMode(field, mode string, choice *generate.ToolChoice) error {
	var known bool
	choice.Mode, known = map[string]generate.CallMode{"auto": "", "none": generate.CallNone, "required": generate.CallRequired}[mode]
	if !known {
		return exchange.Invalid(field, "there is no mode %.40q: choose auto, none or required", mode)
	}
	return nil
}
