package anthropic

import (
	"encoding/json/v2"
	"errors"
	"net/http"
	"strings"
	"testing"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

type errorBody struct {
	Type  string `json:"type"`
	Error struct {
		Type    string `json:"type"`
		Message string `json:"message"`
	} `json:"error"`
}

func TestRefusalsNameTheirField(t *testing.T) {
	const format = `{"type":"json_schema","schema":{}}`
	document := func(members string) string { return turns(`[{"type":"document",` + members + `}]`) }
	answered := func(members string) string {
		return turns(`"Hi"`, `[`+weatherUse+`]`, `[{"type":"tool_result",`+members+`}]`)
	}
	deep := strings.Repeat(`{"a":`, 40) + "1" + strings.Repeat("}", 40)

	for _, test := range [][2]string{
		{"model", `"model":null`},
		{"max_tokens", `"max_tokens":null`},
		{"max_tokens", `"max_tokens":-1`},
		{"max_tokens", `"max_tokens":"9"`},
		{"temperature", `"temperature":-1`},
		{"stop_sequences", `"stop_sequences":["` + strings.Repeat("x", 2000) + `"]`},
		{"stop_sequences.0", `"stop_sequences":[1]`},
		{"novel", `"novel":1`},
		{"container", `"container":"c"`},
		{"compaction", `"compaction":{"type":"summarize"}`},
		{"thread", `"thread":{"type":"create"}`},
		{"mcp_servers", `"mcp_servers":[{"type":"url"}]`},
		{"resumption.type", `"resumption":{"type":"enabled"}`},
		{"context_management.edits.0.type", `"context_management":{"edits":[{"type":"compact_20260112"}]}`},
		{"context_management.edits.0.keep", `"context_management":{"edits":[{"type":"clear_thinking_20251015","keep":"some"}]}`},
		{"thinking.type", `"thinking":{"type":"hard"}`},
		{"thinking.display", `"thinking":{"type":"adaptive","display":"loud"}`},
		{"thinking.budget_tokens", `"thinking":{"type":"enabled","budget_tokens":-1}`},

		{"output_config.effort", `"output_config":{"effort":"some"}`},
		{"output_config.task_budget", `"output_config":{"task_budget":{}}`},
		{"output_config.format.type", `"output_config":{"format":{"type":"regex"}}`},
		{"output_config.format.schema", `"output_config":{"format":{"type":"json_schema"}}`},
		{"output_format.schema", `"output_format":{"type":"json_schema","schema":[]}`},
		{"output_format.schema", `"output_format":{"type":"json_schema","schema":{"title":"` + strings.Repeat("x", generate.MaxSchemaBytes) + `"}}`},
		{"output_format", `"output_format":` + format + `,"output_config":{"format":` + format + `}`},
		{"messages", `"output_format":` + format + `,` + turns(`"Hi"`, `"{"`)},

		{"tools.0.type", `"tools":[{"type":"web_search_20250305","name":"web_search"}]`},
		{"tools.0.name", `"tools":[null]`},
		{"tools.0.input_schema", `"tools":[{"name":"f"}]`},
		{"tools.0.input_schema", `"tools":[{"name":"f","input_schema":` + deep + `}]`},
		{"tools.0.allowed_callers", `"tools":[{"name":"f","input_schema":{},"allowed_callers":["code_execution_20250825"]}]`},
		{"tools", `"tools":[` + weatherTool + `,` + weatherTool + `]`},
		{"tool_choice", `"tool_choice":"auto"`},
		{"tool_choice", `"tool_choice":{"type":"any"}`},
		{"tool_choice", offersWeather + `,"tool_choice":{"type":"tool","name":"other"}`},
		{"tool_choice.name", offersWeather + `,"tool_choice":{"type":"tool"}`},
		{"tool_choice.type", `"tool_choice":{"type":"required"}`},

		{"system", `"system":1`},
		{"system.0.type", `"system":[` + weatherUse + `]`},
		{"system.0.tool.name", `"system":[{"type":"tool_removal","tool":{"type":"tool_reference","name":"f"}}]`},
		{"messages", `"messages":null`},
		{"messages", `"messages":[]`},
		{"messages.0.role", `"messages":[{"role":"tool","content":"x"}]`},
		{"messages.0.clear_at", `"messages":[{"role":"system","clear_at":"noon"}]`},
		{"messages.0.content", turns(`null`)},
		{"messages.0.content", turns(`{}`)},
		{"messages.0.content.0", turns(`["text"]`)},
		{"messages.0.content.0.type", turns(`[null]`)},
		{"messages.0.content.0.type", turns(`[` + weatherUse + `]`)},
		{"messages.0.content.0.text", turns(`[{"type":"text"}]`)},
		{"messages.0.content.0.text", turns(`[{"type":"text","text":1}]`)},
		{"messages.0.content.0", turns(`[{"type":"image","source":{"type":"base64"}}]`)},
		{"messages.0.content.0.source.type", document(`"source":{"type":"base64","media_type":"application/pdf","data":""}`)},
		{"messages.0.content.0.source.type", document(`"source":{"type":"url"}`)},
		{"messages.0.content.0.source.type", document(`"source":{"type":"file","file_id":"f"}`)},
		{"messages.0.content.0.source.data", document(`"source":{"type":"text"}`)},
		{"messages.0.content.0.source.content.0", document(`"source":{"type":"content","content":[{"type":"image"}]}`)},
		{"messages.0.content.0.citations.enabled", document(`"source":{"type":"text","data":""},"citations":{"enabled":true}`)},
		{"messages.1.content.0.type", turns(`"Hi"`, `[{"type":"container_upload"}]`, `"b"`)},
		{"messages.1.content.0.tool_use_id", turns(`"Hi"`, `[{"type":"web_search_tool_result","tool_use_id":"t1","content":[]}]`, `"b"`)},
		{"messages.1.content.0.content", turns(`"Hi"`, `[{"type":"web_fetch_tool_result","content":{"source":{"type":"base64"}}}]`, `"b"`)},
		{"messages.1.content.0.id", turns(`"Hi"`, `[{"type":"tool_use","name":"f"}]`, `"b"`)},
		{"messages.1.content.0.input", turns(`"Hi"`, `[{"type":"tool_use","id":"t","name":"f","input":"{}"}]`, `"b"`)},
		{"messages.2.content.0.tool_use_id", answered(`"tool_use_id":"t2"`)},
		{"messages.2.content.0.status", answered(`"tool_use_id":"t1","status":"running"`)},
		{"messages.2.content.0.content.0", answered(`"tool_use_id":"t1","content":[{"type":"image"}]`)},
	} {
		t.Run(test[0], func(t *testing.T) {
			s := serve(t, generate.Result{})
			for _, stream := range []string{`,"stream":false`, `,"stream":true`} {
				status, response := s.post("/v1/messages", with(test[1]+stream))
				if status != http.StatusBadRequest {
					t.Fatalf("status %d: %s", status, response)
				}
				body := parse[errorBody](response)
				field, _, _ := strings.Cut(body.Error.Message, ": ")
				equal(t, []string{body.Type, body.Error.Type, field}, []string{"error", "invalid_request_error", test[0]})
			}
		})
	}
}

// Each value of a request that uses everything is replaced in turn by one of each other kind.
func TestNoValueCausesAServerError(t *testing.T) {
	const text = `{"type":"text","text":"a"}`
	body := parse[any](with(offersWeather + `,"tool_choice":{"type":"tool","name":"weather"},"system":[` + text + `],
		"thinking":{"type":"enabled","budget_tokens":1024},"output_config":{"format":{"type":"json_schema","schema":{}}},
		"context_management":{"edits":[{"type":"clear_thinking_20251015","keep":{"type":"thinking_turns","value":1}}]},` +
		turns(`[{"type":"document","source":{"type":"content","content":[`+text+`]}}]`,
			`[{"type":"thinking","thinking":"","signature":"`+sign("\xff")+`"},`+weatherUse+`]`,
			`[{"type":"tool_result","tool_use_id":"t1","content":[{"type":"search_result","content":[`+text+`]}]}]`)))
	s, statuses := serve(t, generate.Result{}), map[int]bool{}
	var vary func(value any, set func(any))
	vary = func(value any, set func(any)) {
		for _, other := range []any{nil, "", -1.5, true, []any{nil}, []any{}, object{}, value} {
			set(other)
			data, _ := json.Marshal(body)
			status, _ := s.post("/v1/messages", string(data))
			statuses[status] = true
		}
		switch value := value.(type) {
		case object:
			for key, member := range value {
				vary(member, func(other any) { value[key] = other })
			}
		case []any:
			for i, item := range value {
				vary(item, func(other any) { value[i] = other })
			}
		}
	}
	vary(body, func(other any) { body = other })
	equal(t, statuses, map[int]bool{http.StatusOK: true, http.StatusBadRequest: true})
}

func TestFailures(t *testing.T) {
	refusal := func(status int) error { return &exchange.Error{Status: status, Message: "no"} }
	for _, test := range []struct {
		err           error
		status        int
		kind, message string
	}{
		{
			&generate.FullError{Tokens: 600, Limit: 512, Message: "shorten it"},
			400, "invalid_request_error", "prompt is too long: 600 tokens > 512 maximum under the present memory budget (messages: shorten it)",
		},
		{generate.Blame("schema", errors.New("too hard")), 400, "invalid_request_error", "output_config.format.schema: too hard"},
		{refusal(401), 401, "authentication_error", "no"},
		{refusal(403), 403, "permission_error", "no"},
		{refusal(404), 404, "not_found_error", "no"},
		{refusal(405), 405, "invalid_request_error", "no"},
		{refusal(413), 413, "request_too_large", "no"},
		{refusal(429), 429, "rate_limit_error", "no"},
		{refusal(500), 500, "api_error", "no"},
		{refusal(503), 503, "overloaded_error", "no"},
		{errors.New("the worker ended"), 503, "api_error", "the worker ended"},
	} {
		s := serve(t, generate.Result{})
		s.host.Script = func(string, generate.Request, generate.Observer) (*generate.Result, error) { return nil, test.err }
		status, response := s.post("/v1/messages", with(`"stream":true`))
		got := parse[errorBody](response).Error
		equal(t, []any{status, got.Type, got.Message}, []any{test.status, test.kind, test.message})
	}
}

func TestAThreadIsRefusedWithItsCode(t *testing.T) {
	_, response := serve(t, generate.Result{}).post("/v1/messages", with(`"thread":{"type":"continue"}`))
	equal[any](t, parse[object](response)["error"].(object)["details"], object{"error_code": "thread_unsupported_request"})
}
