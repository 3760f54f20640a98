package anthropic

import (
	"strings"
	"testing"

	"sluice/engine/generate"
)

func user(text string) generate.Message { return generate.Message{Role: "user", Content: text} }

func TestTextForms(t *testing.T) {
	type chat = []generate.Message
	system := func(text string) generate.Message { return generate.Message{Role: "system", Content: text} }
	assistant := func(text string) generate.Message { return generate.Message{Role: "assistant", Content: text} }
	result := func(text string) generate.Message {
		return generate.Message{Role: "tool", Content: text, ToolCallID: "t1"}
	}
	called := generate.Message{Role: "assistant", ToolCalls: []generate.ToolCall{{ID: "t1", Name: "weather", Arguments: `{"z":1,"a":2}`}}}
	answered := func(members string) string {
		return turns(`"Hi"`, `[`+weatherUse+`]`, `[{"type":"tool_result","tool_use_id":"t1"`+members+`}]`)
	}
	const a, b = `{"type":"text","text":"a","cache_control":{"type":"ephemeral"}}`, `{"type":"text","text":"b","citations":[],"source":1}`

	for name, test := range map[string]struct {
		members string
		want    chat
	}{
		"system string": {`"system":"s"`, chat{system("s"), user("Hi")}},
		"system blocks": {`"system":[` + a + `,` + b + `]`, chat{system("a\n\nb"), user("Hi")}},
		"empty system":  {`"system":[]`, chat{user("Hi")}},
		"billing block": {`"system":[{"type":"text","text":"x-anthropic-billing-header: cch=1f;"},` + a + `]`, chat{system("a"), user("Hi")}},
		"billing line":  {`"system":"x-anthropic-billing-header: cch=2e;\na"`, chat{system("a"), user("Hi")}},
		"system turns": {
			`"messages":[{"role":"user","content":"1"},{"role":"system","content":"gone","clear_at":"next_user_message"},
				{"role":"system","content":[` + a + `]},{"role":"assistant","content":"2"},{"role":"user","content":"3"},
				{"role":"system","content":"now","clear_at":"next_user_message"}]`,
			chat{user("1\n\na"), assistant("2"), user("3\n\nnow")},
		},
		"blocks":          {turns(`[`+a+`,`+b+`]`, `[`+a+`,`+b+`]`, `[]`), chat{user("a\n\nb"), assistant("ab"), user("")}},
		"one role twice":  {`"messages":[{"role":"user","content":"a"},{"role":"user","content":"b","id":1}]`, chat{user("a\n\nb")}},
		"a begun reply":   {turns(`"Hi"`, `"It is ("`), chat{user("Hi"), assistant("It is (")}},
		"an empty ending": {turns(`"Hi"`, `""`), chat{user("Hi")}},
		"reasoning": {
			turns(`"Hi"`, `[{"type":"thinking","thinking":"Hm.","signature":"EqQB"},{"type":"thinking","thinking":"","signature":"RXFR"},
				{"type":"redacted_thinking","data":"x"},{"type":"fallback"},`+a+`]`, `"b"`),
			chat{user("Hi"), {Role: "assistant", Content: "a", Reasoning: "Hm."}, user("b")},
		},

		"result string": {answered(`,"content":"sun"`), chat{user("Hi"), called, result("sun")}},
		"result blocks": {answered(`,"content":[` + a + `,` + b + `]`), chat{user("Hi"), called, result("a\n\nb")}},
		"result absent": {answered(``), chat{user("Hi"), called, result("")}},
		"result error":  {answered(`,"content":"no","is_error":true`), chat{user("Hi"), called, result("Error: no")}},
		"result failed": {answered(`,"content":"Error: no","status":"failed"`), chat{user("Hi"), called, result("Error: no")}},
		"result with a reference": {
			answered(`,"content":[{"type":"tool_reference","tool_name":"f"}]`), chat{user("Hi"), called, result("Tool loaded: f")},
		},
		"result among text": {
			turns(`"Hi"`, `[`+weatherUse+`]`, `[`+a+`,{"type":"tool_result","tool_use_id":"t1","content":"sun"},`+b+`]`),
			chat{user("Hi"), called, result("sun"), user("a\n\nb")},
		},
		"a call in the first of two turns": {
			`"messages":[{"role":"user","content":"Hi"},{"role":"assistant","content":[` + weatherUse + `]},{"role":"assistant","content":""},
				{"role":"user","content":[{"type":"tool_result","tool_use_id":"t1"}]}]`,
			chat{user("Hi"), called, result("")},
		},
		"a server's tool": {
			turns(`"Hi"`, `[`+strings.Replace(weatherUse, "tool_use", "server_tool_use", 1)+`,{"type":"web_search_tool_result","tool_use_id":"t1",
				"content":[{"title":"T","encrypted_content":"x"}]},`+a+`]`, `"b"`),
			chat{user("Hi"), called, result(`[{"title":"T"}]`), assistant("a"), user("b")},
		},
		"an MCP server's tool": {
			turns(`"Hi"`, `[{"type":"mcp_tool_listing","tools":[]},`+strings.Replace(weatherUse, "tool_use", "mcp_tool_use", 1)+`,
				{"type":"mcp_tool_result","tool_use_id":"t1","content":[`+a+`]}]`, `"b"`),
			chat{user("Hi"), called, result("a"), user("b")},
		},
		"a compaction": {
			`"system":"s",` + turns(`"1"`, `"2"`, `"3"`, `[`+b+`,{"type":"compaction","content":"So far."},`+a+`]`, `"4"`),
			chat{system("s"), user("So far."), assistant("a"), user("4")},
		},
		"a failed compaction": {
			turns(`"1"`, `[{"type":"compaction","content":null},`+a+`]`, `"2"`), chat{user("1"), assistant("a"), user("2")},
		},

		"plain document": {
			turns(`[{"type":"document","title":"T","context":"C","citations":{"enabled":false},
				"source":{"type":"text","media_type":"text/plain","data":"D"}},` + a + `]`),
			chat{user("<document>\n<title>T</title>\n<context>C</context>\nD\n</document>\n\na")},
		},
		"content document": {
			answered(`,"content":[{"type":"document","source":{"type":"content","content":[` + a + `,` + b + `]}}]`),
			chat{user("Hi"), called, result("<document>\na\n\nb\n</document>")},
		},
		"search result": {
			turns(`[{"type":"search_result","title":"T","source":"S","content":[` + a + `]}]`),
			chat{user("<search_result>\n<title>T</title>\n<source>S</source>\na\n</search_result>")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			request := serve(t, generate.Result{}).asked(test.members)
			equal(t, request.Messages, test.want)
			equal(t, request.Continue, name == "a begun reply")
		})
	}
}
