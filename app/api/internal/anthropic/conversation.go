package anthropic

import (
	"cmp"
	"encoding/json/jsontext"
	"slices"
	"strings"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

// billingLine starts Claude Code's system prompt. It is meant for the server, and has a hash that changes with each
// request, so with it no prefix could be reused.
const billingLine = "x-anthropic-billing-header:"

// turn is one of a request's messages.
type turn struct {
	Role    string  `json:"role"`
	Content content `json:"content"`

	// Only a system turn has these.
	ClearAt      string `json:"clear_at"`
	OutputConfig struct {
		Effort string `json:"effort"`
	} `json:"output_config"`
}

// conversation is what a request's turns have come to so far. They can change its tools and its effort.
type conversation struct {
	messages []generate.Message
	tools    toolbox
	effort   generate.Thinking
	open     map[string]bool // the ids of the calls that a result may answer
}

// readConversation returns at least one message.
func readConversation(body *requestBody) (*conversation, error) {
	c := &conversation{tools: toolbox{hidden: map[string]bool{}}}
	for i, tool := range body.Tools {
		if err := c.tools.define(at("tools", i), tool); err != nil {
			return nil, err
		}
	}
	if err := cmp.Or(c.setEffort("output_config.effort", body.OutputConfig.Effort), c.addSystem("system", body.System, true)); err != nil {
		return nil, err
	}
	lastUser := len(body.Messages) - 1
	for lastUser >= 0 && body.Messages[lastUser].Role != "user" {
		lastUser--
	}
	for i, turn := range body.Messages {
		if err := c.add(at("messages", i), turn, i < lastUser); err != nil {
			return nil, err
		}
	}
	if lastUser < 0 {
		return nil, exchange.Invalid("messages", "there is no user's message: add one")
	}
	if last := c.messages[len(c.messages)-1]; last.Role == "assistant" && last.Content == "" && len(last.ToolCalls) == 0 {
		c.messages = c.messages[:len(c.messages)-1] // there is nothing to continue
	}
	return c, nil
}

// add reads a turn, which is past if a user's follows it.
func (c *conversation) add(field string, t turn, past bool) error {
	switch {
	case t.Role == "system" && t.ClearAt != "" && t.ClearAt != "never" && t.ClearAt != "next_user_message":
		return notAmong(field+".clear_at", t.ClearAt, "never or next_user_message")
	case t.Role == "system":
		shown := !past || t.ClearAt != "next_user_message"
		return cmp.Or(c.setEffort(field+".output_config.effort", t.OutputConfig.Effort), c.addSystem(field+".content", t.Content, shown))
	case t.Role != "user" && t.Role != "assistant":
		return notAmong(field+".role", t.Role, "user, assistant or system")
	case !given(t.Content):
		return exchange.Missing(field + ".content")
	case t.Role == "user":
		return c.addUser(field+".content", t.Content)
	}
	return c.addAssistant(field+".content", t.Content)
}

func (c *conversation) setEffort(field, name string) error {
	if name != "" && efforts[name] == "" {
		return notAmong(field, name, "low, medium, high, xhigh or max")
	}
	c.effort = cmp.Or(efforts[name], c.effort)
	return nil
}

func (c *conversation) addSystem(field string, from content, shown bool) error {
	blocks, err := readBlocks(field, from, "tool_addition", "tool_removal")
	if err != nil {
		return err
	}
	var texts []string
	for _, b := range blocks {
		if b.kind != "text" {
			if err := c.tools.change(b); err != nil {
				return err
			}
		} else if strings.HasPrefix(b.text, billingLine) {
			_, b.text, _ = strings.Cut(b.text, "\n")
		}
		texts = append(texts, b.text)
	}
	if text := exchange.Paragraphs(texts); shown && text != "" {
		c.messages = append(c.messages, generate.Message{Role: "system", Content: text})
	}
	return nil
}

// addUser puts a turn's results before its text, as they must follow their calls.
func (c *conversation) addUser(field string, from content) error {
	blocks, err := readBlocks(field, from, "document", "search_result", "tool_result")
	if err != nil {
		return err
	}
	isResult := func(b block) bool { return b.kind == "tool_result" }
	for _, b := range blocks {
		if isResult(b) {
			if err := c.addResult(b); err != nil {
				return err
			}
		}
	}
	text, err := c.text(blocks)
	if text != "" || !slices.ContainsFunc(blocks, isResult) {
		c.messages = append(c.messages, generate.Message{Role: "user", Content: text})
	}
	return err
}

func (c *conversation) addResult(b block) error {
	var result struct {
		ID      string  `json:"tool_use_id"`
		Content content `json:"content"`
		IsError bool    `json:"is_error"`
		Status  string  `json:"status"`
	}
	switch err := b.decode(&result); {
	case err != nil:
		return err
	case result.Status != "" && result.Status != "completed" && result.Status != "failed":
		return notAmong(b.field+".status", result.Status, "completed or failed")
	}
	text, err := c.readText(b.field+".content", result.Content, "document", "search_result", "tool_reference")
	if result.IsError || result.Status == "failed" { // templates have no other place for it
		text = "Error: " + strings.TrimPrefix(text, "Error: ")
	}
	return cmp.Or(c.answer(b, result.ID, text), err)
}

// answer adds the result of a call.
func (c *conversation) answer(b block, id, text string) error {
	switch {
	case id == "":
		return exchange.Missing(b.field + ".tool_use_id")
	case !c.open[id]:
		return exchange.Invalid(b.field+".tool_use_id", "the assistant's last turn has no tool_use %.140q: send each result after its call", id)
	}
	c.messages = append(c.messages, generate.Message{Role: "tool", Content: text, ToolCallID: id})
	return nil
}

// addAssistant divides a turn at the results of a server's tools.
func (c *conversation) addAssistant(field string, from content) error {
	written := []string{"thinking", "redacted_thinking", "tool_use", "server_tool_use", "mcp_tool_use", "mcp_tool_listing", "fallback", "compaction"}
	blocks, err := readBlocks(field, from, slices.Concat(written, serverResults)...)
	if err != nil {
		return err
	}
	if blocks, err = c.compact(blocks); err != nil {
		return err
	}
	if len(blocks) == 0 {
		return c.addWritten(nil)
	}
	for len(blocks) > 0 && err == nil {
		switch i := slices.IndexFunc(blocks, func(b block) bool { return slices.Contains(serverResults, b.kind) }); i {
		case -1:
			err, blocks = c.addWritten(blocks), nil
		case 0:
			err, blocks = c.addServerResult(blocks[0]), blocks[1:]
		default:
			err, blocks = c.addWritten(blocks[:i]), blocks[i:]
		}
	}
	return err
}

// addWritten joins texts with nothing between, as they are pieces of what the model wrote.
func (c *conversation) addWritten(blocks []block) error {
	if len(c.messages) == 0 || c.messages[len(c.messages)-1].Role != "assistant" {
		c.open = map[string]bool{}
	}
	var text, reasoning strings.Builder
	var calls []generate.ToolCall
	for _, b := range blocks {
		switch b.kind {
		case "text":
			text.WriteString(b.text)
		case "thinking":
			var thought struct {
				Thinking  string `json:"thinking"`
				Signature string `json:"signature"`
			}
			if err := b.decode(&thought); err != nil {
				return err
			}
			reasoning.WriteString(cmp.Or(thought.Thinking, omittedIn(thought.Signature)))
		case "tool_use", "server_tool_use", "mcp_tool_use":
			call, err := readCall(b)
			if err != nil {
				return err
			}
			calls, c.open[call.ID] = append(calls, call), true
		}
	}
	c.messages = append(c.messages, generate.Message{Role: "assistant", Content: text.String(), Reasoning: reasoning.String(), ToolCalls: calls})
	return nil
}

func readCall(b block) (call generate.ToolCall, err error) {
	var use struct {
		ID    string         `json:"id"`
		Name  string         `json:"name"`
		Input jsontext.Value `json:"input"`
	}
	switch err = b.decode(&use); {
	case err != nil:
	case use.ID == "":
		err = exchange.Missing(b.field + ".id")
	case use.Name == "":
		err = exchange.Missing(b.field + ".name")
	case !absent(use.Input):
		call.Arguments, err = readObject(b.field+".input", use.Input)
	}
	call.ID, call.Name = use.ID, use.Name
	return call, err
}
