package anthropic

import (
	"encoding/json/v2"
	"maps"
	"slices"
	"strings"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

// serverResults are the blocks in which an assistant's turn has the results of the tools that its server ran. Sluice runs
// none, but a conversation may have begun on another server.
var serverResults = []string{
	"web_search_tool_result", "web_fetch_tool_result", "code_execution_tool_result", "bash_code_execution_tool_result",
	"text_editor_code_execution_tool_result", "tool_search_tool_result", "advisor_tool_result", "mcp_tool_result",
}

// addServerResult gives the model the JSON of a result's content. An MCP server's has the form of a client's.
func (c *conversation) addServerResult(b block) error {
	if b.kind == "mcp_tool_result" {
		return c.addResult(b)
	}
	var result struct {
		ID      string `json:"tool_use_id"`
		Content any    `json:"content"`
	}
	if err := b.decode(&result); err != nil {
		return err
	}
	if !c.sift(result.Content) {
		return exchange.Unsupported(b.field+".content", "Sluice reads no PDF or image: leave this call and its result out")
	}
	data, _ := json.Marshal(result.Content, json.Deterministic(true)) // it was read from JSON
	return c.answer(b, result.ID, exchange.AsText(data))
}

// compact puts a turn's summary, which a server wrote, in the place of all before it but the system prompt. It returns the
// blocks that follow. A compaction that failed has no summary, and changes nothing.
func (c *conversation) compact(blocks []block) ([]block, error) {
	rest := blocks
	for i, b := range blocks {
		if b.kind != "compaction" {
			continue
		}
		var compaction struct {
			Summary     string  `json:"content"`
			ToolChanges content `json:"tool_changes"`
		}
		if err := b.decode(&compaction); err != nil {
			return nil, err
		}
		if err := c.addSystem(b.field+".tool_changes", compaction.ToolChanges, false); err != nil {
			return nil, err
		}
		if compaction.Summary == "" {
			continue
		}
		if first := slices.IndexFunc(c.messages, func(m generate.Message) bool { return m.Role != "system" }); first >= 0 {
			c.messages = c.messages[:first]
		}
		c.messages, rest = append(c.messages, generate.Message{Role: "user", Content: compaction.Summary}), blocks[i+1:]
	}
	return rest, nil
}

// sift removes what only Anthropic can decrypt, and loads the tools that a search found. It reports whether the rest is text.
func (c *conversation) sift(value any) (text bool) {
	var parts []any
	switch value := value.(type) {
	case []any:
		parts = value
	case object:
		if value["type"] == "base64" || value["file_type"] == "image" || value["file_type"] == "pdf" {
			return false
		}
		if name, ok := value["tool_name"].(string); ok {
			c.tools.load(name)
		}
		maps.DeleteFunc(value, func(key string, _ any) bool { return strings.HasPrefix(key, "encrypted_") })
		parts = slices.Collect(maps.Values(value))
	}
	return !slices.ContainsFunc(parts, func(part any) bool { return !c.sift(part) })
}
