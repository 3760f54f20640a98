package generate

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// Limits on tools and calls, which count towards [MaxTextBytes] too.
const (
	MaxTools      = 512
	MaxToolsBytes = 1 << 20 // of all the tools together
	MaxJSONDepth  = 32      // of a schema, or of a call's arguments
)

// Tool is a function that the model may call.
type Tool struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	Parameters  Object `json:"parameters,omitempty"` // a JSON schema
	// Strict holds the arguments to the schema while they are drawn.
	Strict bool `json:"strict,omitempty"`
}

// CallMode says whether a reply has calls. The zero value leaves that to the model.
type CallMode string

// The other modes.
const (
	CallNone     CallMode = "none"
	CallRequired CallMode = "required" // at least one, and no text
)

// ToolChoice narrows which calls a reply may make. The prompt shows every tool all the same.
type ToolChoice struct {
	Mode   CallMode `json:"mode,omitempty"`
	Names  []string `json:"names,omitempty"`  // of the tools that may be called; by default all
	Single bool     `json:"single,omitempty"` // at most one call
}

// ToolCall is the model's call of a tool.
type ToolCall struct {
	ID        string `json:"id,omitempty"` // the caller's to choose; a reply's calls have none
	Name      string `json:"name"`
	Arguments Object `json:"arguments,omitempty"`
}

// Object is the text of a JSON object, which keeps the order of its keys. In JSON it is that object, or null if empty.
type Object string

// MarshalJSON implements [json.Marshaler].
func (o Object) MarshalJSON() ([]byte, error) { return []byte(cmp.Or(o, "null")), nil }

// UnmarshalJSON implements [json.Unmarshaler].
func (o *Object) UnmarshalJSON(data []byte) error {
	if string(data) != "null" {
		*o = Object(data)
	}
	return nil
}

// structureBytes is how much text would take the memory that a template needs for the object's maps and lists.
func (o Object) structureBytes() int {
	count := func(sign string) int { return strings.Count(string(o), sign) }
	return 24*count("{") + 2*(count("[")+count(","))
}

// Validate refuses anything but one object within [MaxJSONDepth], with no key twice.
func (o Object) Validate() error {
	decoder := jsontext.NewDecoder(strings.NewReader(string(o)))
	if decoder.PeekKind() != '{' {
		return errors.New("it is not a JSON object")
	}
	for {
		if _, err := decoder.ReadToken(); err != nil {
			return err
		}
		if decoder.StackDepth() > MaxJSONDepth {
			return fmt.Errorf("it is nested more than %d deep", MaxJSONDepth)
		}
		if decoder.StackDepth() == 0 {
			break
		}
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.New("it goes on after its closing brace")
	}
	return nil
}

// toolName admits what OpenAI, Anthropic and MCP do. Every reply format can write such a name unquoted.
var toolName = regexp.MustCompile(`^[\w.:/-]{1,128}$`)

func checkNamed(name, part string, object Object) error {
	if !toolName.MatchString(name) {
		return fmt.Errorf("the tool name %.140q cannot be used: give 1 to 128 ASCII letters, digits and _ . : / -", name)
	}
	if err := cmp.Or(object, "{}").Validate(); err != nil {
		return fmt.Errorf("the %s of %s cannot be used (%w): correct the JSON", part, name, err)
	}
	return nil
}

func (r *Request) validateTools() error {
	if size := (&Request{Tools: r.Tools}).TextBytes(); len(r.Tools) > MaxTools || size > MaxToolsBytes {
		return fmt.Errorf("there are %d tools of %d bytes in all, and the limits are %d and %d: offer fewer",
			len(r.Tools), size, MaxTools, MaxToolsBytes)
	}
	offered := map[string]bool{}
	for _, tool := range r.Tools {
		if err := checkNamed(tool.Name, "parameters", tool.Parameters); err != nil {
			return err
		}
		if offered[tool.Name] {
			return fmt.Errorf("two tools are named %s: rename one", tool.Name)
		}
		offered[tool.Name] = true
	}
	return nil
}

func (r *Request) validateChoice() error {
	switch mode := r.ToolChoice.Mode; {
	case mode != "" && mode != CallNone && mode != CallRequired:
		return fmt.Errorf("there is no tool choice %.40q: choose none or required, or leave it out", mode)
	case mode == CallRequired && len(r.Tools) == 0:
		return errors.New("a call is required, but there are no tools: offer some")
	}
	for _, name := range r.ToolChoice.Names {
		if !slices.ContainsFunc(r.Tools, func(tool Tool) bool { return tool.Name == name }) {
			return fmt.Errorf("the chosen tool %.140q is not among the tools: offer it, or choose another", name)
		}
	}
	return nil
}

func (r *Request) validateCalls() error {
	for i, message := range r.Messages {
		if message.Role != "assistant" && (len(message.ToolCalls) > 0 || message.Reasoning != "") {
			return fmt.Errorf("message %d has tool calls or reasoning: give those only in an assistant's message", i+1)
		}
		for _, call := range message.ToolCalls {
			if err := checkNamed(call.Name, "arguments", call.Arguments); err != nil {
				return fmt.Errorf("message %d: %w", i+1, err)
			}
		}
	}
	return nil
}
