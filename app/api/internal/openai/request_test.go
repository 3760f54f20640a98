package openai

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"sluice/app/api/internal/apitest"
)

const (
	chatTools = `"tools":[{"type":"function","function":{"name":"f"}},{"type":"custom","custom":{"name":"c"}}]`
	flatTools = `"tools":[{"type":"function","name":"f"},{"type":"custom","name":"c"},
		{"type":"namespace","name":"n","description":"N.","tools":[{"type":"function","name":"g","description":"G."}]}]`
)

// taken has the members of a body, and what the engine must then be asked.
var taken = []struct{ name, path, members, want string }{
	{"sampling", chat, `"temperature":0,"top_p":0.5,"top_k":-1,"min_p":0.1,"seed":-3,"presence_penalty":1,"frequency_penalty":-2,
		"repetition_penalty":1.1,"ignore_eos":true,"logit_bias":{"7":-100},"stop":"x","max_tokens":9,"max_completion_tokens":8`,
		`{"temperature":0,"top_p":0.5,"top_k":0,"min_p":0.1,"seed":-3,"presence_penalty":1,"frequency_penalty":-2,
		"repetition_penalty":1.1,"ignore_eos":true,"logit_bias":{"7":-100},"stop":["x"],"max_tokens":8}`},
	{"nulls", chat, `"temperature":null,"stop":null,"n":null,"tools":null,"tool_choice":null,"function_call":null,"audio":null,"x":null,
		"response_format":null,"stream":null,"stream_options":null,"logprobs":null,"max_tokens":null,"reasoning_effort":null`,
		`{"temperature":null,"max_tokens":null,"tool_choice":null,"schema":null}`},
	{"harmless and neutral", chat, `"metadata":{"a":"b"},"store":true,"user":"u","service_tier":"flex","prediction":{},
		"modalities":[ "text" ],"verbosity":"medium","stop":["","a"]`, `{"stop":["a"]}`},
	{"roles and parts", chat, `"messages":[{"role":"developer","content":"a"},{"role":"system","content":[{"type":"text","text":"b"}]},
		{"role":"user","name":"Ann","content":[{"type":"text","text":"c","cache_control":{}},{"type":"text","text":"d"}]},
		{"role":"assistant","name":"bot","content":[{"type":"refusal","refusal":"no"}],"reasoning":"r","annotations":[]},
		{"role":"user","content":""},{"role":"assistant","content":null,"refusal":"never","reasoning_content":"s","reasoning":{}}]`,
		`{"continue":null,"messages":[{"role":"system","content":"a\n\nb"},{"role":"user","content":"Ann: c\n\nd"},
		{"role":"assistant","content":"no","reasoning":"r"},{"content":""},{"content":"never","reasoning":"s"}]}`},
	{"past calls", chat, `"messages":[{"role":"assistant","tool_calls":[
		{"id":"1","type":"function","function":{"name":"f","arguments":"{\"a\":1}"}},{"id":"2","function":{"name":"f","arguments":""}},
		{"function":{"name":"f","arguments":"{\"a\":"}},{"function":{"name":"f","arguments":{"a":2}}},{"function":{"name":"f"}},
		{"type":"custom","custom":{"name":"c","input":"x\n"}}]},{"role":"tool","tool_call_id":"1","name":"f","content":"ok"}]`,
		`{"messages":[{"tool_calls":[{"id":"1","name":"f","arguments":{"a":1}},{"arguments":{"arguments":null}},
		{"arguments":{"arguments":"{\"a\":"}},{"arguments":{"a":2}},{"arguments":{"arguments":null}},{"name":"c","arguments":{"input":"x\n"}}]},
		{"role":"tool","tool_call_id":"1","content":"ok"}]}`},
	{"functions", chat, `"functions":[{"name":"f","parameters":{"type":"object"}}],"function_call":{"name":"f"},"messages":[
		{"role":"assistant","function_call":{"name":"f","arguments":"{}"}},{"role":"function","name":"f","content":null}]`,
		`{"tools":[{"name":"f","parameters":{"type":"object"}}],"tool_choice":{"mode":"required","names":["f"],"single":true},
		"messages":[{"tool_calls":[{"name":"f"}]},{"role":"tool","content":""}]}`},
	{"strict", chat, `"tools":[{"type":"function","function":{"name":"f","description":"F.","strict":true}}],"parallel_tool_calls":false`,
		`{"tools":[{"name":"f","description":"F.","strict":true,"parameters":{"additionalProperties":false}}],"tool_choice":{"single":true}}`},
	{"regex", chat, `"tools":[{"type":"custom","custom":{"name":"c","format":{"type":"grammar","grammar":{"syntax":"regex","definition":"\\d|x"}}}}]`,
		`{"tools":[{"strict":true,"parameters":{"required":["input"],"properties":{"input":{"pattern":"^(?:\\d|x)$"}}}}]}`},
	{"auto", chat, chatTools + `,"tool_choice":"auto"`, `{"tool_choice":null}`},
	{"none", chat, chatTools + `,"tool_choice":"none"`, `{"tools":null,"tool_choice":{"mode":"none"}}`},
	{"none after a call", chat, chatTools + `,"tool_choice":"none","messages":[{"role":"assistant","function_call":{"name":"f"}},{"role":"tool"}]`,
		`{"tools":[{},{}],"tool_choice":{"mode":"none"}}`},
	{"required", chat, chatTools + `,"tool_choice":"required"`, `{"tool_choice":{"mode":"required","names":null,"single":null}}`},
	{"forced", chat, chatTools + `,"tool_choice":{"type":"custom","custom":{"name":"c"}}`, `{"tool_choice":{"mode":"required","names":["c"]}}`},
	{"allowed", chat, chatTools + `,"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"auto","tools":[{"type":"function","function":{"name":"f"}}]}}`,
		`{"tool_choice":{"mode":null,"names":["f"]}}`},
	{"json_object", chat, `"response_format":{"type":"json_object"}`, `{"schema":{"type":"object"}}`},
	{"json_schema", chat, `"response_format":{"type":"json_schema","json_schema":{"name":"s","strict":false,"schema":{"type":"array"}}}`,
		`{"schema":{"type":"array"}}`},
	{"text format", chat, `"response_format":{"type":"text"}`, `{"schema":null}`},
	{"effort", chat, `"reasoning_effort":"xhigh","chat_template_kwargs":{"enable_thinking":true}`, `{"thinking":"high"}`},
	{"thinking off", chat, `"reasoning_effort":"low","chat_template_kwargs":{"enable_thinking":false}`, `{"thinking":"off"}`},
	{"thinking on", chat, `"chat_template_kwargs":{"enable_thinking":true}`, `{"thinking":"on"}`},

	{"defaults", completions, `"suffix":"","best_of":1`, `{"prompt":"hi","max_tokens":16,"logprobs":null}`},
	{"texts", completions, `"prompt":["a"],"logprobs":0,"max_tokens":3`, `{"prompt":"a","logprobs":true,"max_tokens":3}`},
	{"ids", completions, `"prompt":[1,2]`, `{"prompt":null,"prompt_ids":[1,2]}`},
	{"lists of ids", completions, `"prompt":[[3]]`, `{"prompt_ids":[3]}`},

	{"string", responses, `"instructions":"a","max_output_tokens":5,"reasoning":{"effort":"none"},"truncation":"disabled","background":false`,
		`{"messages":[{"role":"system","content":"a"},{"role":"user","content":"hi"}],"max_tokens":5,"thinking":"off"}`},
	{"as Codex sends", responses, flatTools + `,"tool_choice":"auto","parallel_tool_calls":false,"reasoning":{"summary":"auto"},"store":false,
		"include":["reasoning.encrypted_content"],"prompt_cache_key":"k","client_metadata":{},"instructions":"a","input":[
		{"type":"message","role":"developer","content":[{"type":"input_text","text":"b"}]},{"role":"user","content":"c"},
		{"type":"reasoning","summary":[],"content":null,"encrypted_content":"x"},
		{"type":"reasoning","summary":[{"type":"summary_text","text":"s"}],"content":[{"type":"reasoning_text","text":"r"}]},
		{"type":"message","id":"msg_1","status":"completed","role":"assistant","content":[{"type":"output_text","text":"d","annotations":[]}]},
		{"type":"function_call","call_id":"1","namespace":"n","name":"g","arguments":"{}"},{"type":"custom_tool_call","call_id":"2","name":"c","input":"e"},
		{"type":"function_call_output","call_id":"1","output":"f"},{"type":"custom_tool_call_output","call_id":"2","output":[{"type":"input_text","text":"g"}]}]`,
		`{"logprobs":null,"tool_choice":{"single":true},"tools":[{"name":"f"},{"name":"c"},{"name":"n.g","description":"N.\n\nG."}],
		"messages":[{"role":"system","content":"a\n\nb"},{"role":"user","content":"c"},
		{"role":"assistant","reasoning":"r","content":"d","tool_calls":[{"id":"1","name":"n.g"},{"id":"2","arguments":{"input":"e"}}]},
		{"role":"tool","tool_call_id":"1","content":"f"},{"tool_call_id":"2","content":"g"}]}`},
	{"past built-in tools", responses, `"input":[{"type":"mcp_list_tools","id":"0","server_label":"s","tools":[]},
		{"type":"shell_call","id":"sh","call_id":"1","action":{"commands":["ls"]}},
		{"type":"web_search_call","id":"2","status":"completed","action":{"type":"search","query":"q"}},
		{"type":"mcp_call","id":"3","server_label":"s","name":"m","arguments":"{\"a\":1}","output":null,"error":"down"},
		{"type":"shell_call_output","call_id":"1","output":[ {"stdout": "a"} ]},
		{"type":"apply_patch_call","call_id":"4","operation":{"path":"p"}},{"type":"apply_patch_call_output","call_id":"4","status":"failed"},
		{"type":"file_search_call","id":"5","queries":["q"],"results":[]},{"type":"code_interpreter_call","id":"6","code":"1","outputs":[{"logs":"1"}]}]`,
		`{"messages":[{"tool_calls":[{"id":"1","name":"shell","arguments":{"commands":["ls"]}},
		{"id":"2","name":"web_search","arguments":{"query":"q"}},{"id":"3","name":"m","arguments":{"a":1}}]},
		{"tool_call_id":"2","content":"completed"},{"tool_call_id":"3","content":"down"},{"tool_call_id":"1","content":"[{\"stdout\":\"a\"}]"},
		{"tool_calls":[{"name":"apply_patch","arguments":{"path":"p"}}]},{"role":"tool","tool_call_id":"4","content":"failed"},
		{"tool_calls":[{"arguments":{"queries":["q"]}},{"arguments":{"code":"1"}}]},{"content":"[]"},{"content":"[{\"logs\":\"1\"}]"}]}`},
	{"past searches and programs", responses, flatTools + `,"input":[{"type":"tool_search_call","id":"ts","arguments":{"query":"q"}},
		{"type":"tool_search_output","id":"tso","status":"completed","tools":[{"type":"function","name":"f"},{"type":"function","name":"h"}]},
		{"type":"mcp_approval_request","id":"a","name":"m","arguments":"{}"},{"type":"mcp_approval_response","approval_request_id":"a","approve":false},
		{"type":"program","id":"p","call_id":"1","code":"h()"},{"type":"program_output","id":"po","call_id":"1","result":"2"}]`,
		`{"tools":[{"name":"f"},{},{},{"name":"h"}],"messages":[{"tool_calls":[{"id":null,"name":"tool_search","arguments":{"query":"q"}}]},
		{"role":"tool","tool_call_id":null,"content":"completed"},{"tool_calls":[{"id":"1","name":"program","arguments":{"code":"h()"}}]},
		{"tool_call_id":"1","content":"2"}]}`},
	{"words from no call", responses, `"input":[{"role":"user","content":"a"},{"type":"current_time_reminder","id":"1","current_time":"2026-01-02T03:04:05Z"},
		{"type":"function_call_output","namespace":"n","name":"g","output":"b"}]`,
		`{"messages":[{"role":"user","content":"a\n\nThe time is 2026-01-02T03:04:05Z.\n\nn.g: b"}]}`},
	{"configuration updates", responses, `"reasoning":{"effort":"low"},"text":{"format":{"type":"json_object"}},"input":[
		{"type":"configuration_update","reasoning":{"effort":"high"}},{"role":"user","content":"c"},
		{"type":"configuration_update","id":"1","text":{"format":{"type":"text"}}}]`, `{"thinking":"high","schema":null,"messages":[{}]}`},
	{"additional tools", responses, `"input":[{"type":"additional_tools","role":"developer",` + flatTools + `},{"role":"user","content":"c"}]`,
		`{"tools":[{},{},{}],"messages":[{"content":"c"}]}`},
	{"forced", responses, flatTools + `,"tool_choice":{"type":"function","name":"f"}`, `{"tool_choice":{"mode":"required","names":["f"]}}`},
	{"allowed", responses, flatTools + `,"tool_choice":{"type":"allowed_tools","mode":"required","tools":[{"type":"custom","name":"c"}]}`,
		`{"tool_choice":{"mode":"required","names":["c"],"single":null}}`},
	{"none allowed", responses, flatTools + `,"tool_choice":{"type":"allowed_tools","mode":"auto","tools":[]}`, `{"tool_choice":{"mode":"none"}}`},
	{"json_schema", responses, `"text":{"verbosity":"medium","format":{"type":"json_schema","name":"s","schema":{"type":"array"}}}`,
		`{"schema":{"type":"array"}}`},
}

func TestEveryTextFormIsTaken(t *testing.T) {
	for _, c := range taken {
		t.Run(c.path[4:]+" "+c.name, func(t *testing.T) {
			host := playing(hello)
			ask(t, host, c.path, c.members)
			sent, err := json.Marshal(host.Requests) // as the worker gets them, without zero values
			if err != nil {
				t.Fatal(err)
			}
			expect(t, parse(t, string(sent)), "["+c.want+"]")
		})
	}
}

func TestHalfACharacterInAnObjectIsReplaced(t *testing.T) {
	const half, whole = `{"title":"\ud83d"}`, "{\"title\":\"\ufffd\"}"
	host := playing(hello)
	status, answer := exchangeWith(t, http.MethodPost, apitest.Serve(t, Routes, Shape, host)+chat, `{"model":"m",
		"functions":[{"name":"f","parameters":`+half+`}],"response_format":{"type":"json_schema","json_schema":{"schema":`+half+`}},
		"messages":[{"role":"assistant","function_call":{"name":"f","arguments":`+quote(half)+`}}]}`)
	if status != http.StatusOK {
		t.Fatal(answer)
	}
	if got := host.Requests[0]; got.Tools[0].Parameters != whole || got.Schema != whole || got.Messages[0].ToolCalls[0].Arguments != whole {
		t.Errorf("the request is %+v", got)
	}
}

func TestASchemaKeepsTheOrderOfItsKeys(t *testing.T) {
	const schema = `{"properties":{"z":{},"a":{}}}`
	host := playing(hello)
	ask(t, host, responses, `"text":{"format":{"type":"json_schema","schema":`+schema+`}}`)
	if got := host.Requests[0].Schema; got != schema {
		t.Errorf("the schema is %s", got)
	}
}

func TestRefusalsNameTheField(t *testing.T) {
	for _, c := range []struct{ path, members, param string }{
		{chat, `"model":null`, "model"},
		{chat, `"messages":[]`, "messages"},
		{chat, `"messages":[{"role":"robot","content":"a"}]`, "messages[0].role"},
		{chat, `"messages":[null]`, "messages[0].role"},
		{chat, `"messages":[{"role":"user"}]`, "messages[0].content"},
		{chat, `"messages":[{"role":"user","content":5}]`, "messages[0].content"},
		{chat, `"messages":[{"role":"user","content":[{"type":"text","text":5}]}]`, "messages[0].content[0].text"},
		{chat, `"messages":[{"role":"user","content":[{"type":"text"}]}]`, "messages[0].content[0].text"},
		{chat, `"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:,"}}]}]`, "messages[0].content[0].type"},
		{chat, `"messages":[{"role":"assistant","audio":{"id":"a"}}]`, "messages[0].audio"},
		{chat, `"messages":[{"role":"assistant","tool_calls":[{"function":{}}]}]`, "messages[0].tool_calls[0].function.name"},
		{chat, `"temperature":2.1`, "temperature"},
		{chat, `"top_p":1.1`, "top_p"},
		{chat, `"presence_penalty":-3`, "presence_penalty"},
		{chat, `"logit_bias":{"1":101}`, "logit_bias"},
		{chat, `"logit_bias":{"a":1}`, "logit_bias.a"},
		{chat, `"n":0`, "n"},
		{chat, `"n":129`, "n"},
		{chat, `"max_tokens":0`, "max_tokens"},
		{chat, `"max_completion_tokens":-1`, "max_completion_tokens"},
		{chat, `"stop":[1]`, "stop[0]"},
		{chat, `"top_logprobs":2`, "top_logprobs"},
		{chat, `"logprobs":true,"top_logprobs":21`, "top_logprobs"},
		{chat, `"reasoning_effort":"huge"`, "reasoning_effort"},
		{chat, `"chat_template_kwargs":{"x":1}`, "chat_template_kwargs.x"},
		{chat, `"modalities":["text","audio"]`, "modalities"},
		{chat, `"web_search_options":{}`, "web_search_options"},
		{chat, `"verbosity":"low"`, "verbosity"},
		{chat, `"guided_json":{}`, "guided_json"},
		{chat, `"response_format":{"type":"yaml"}`, "response_format.type"},
		{chat, `"response_format":{"type":"json_schema"}`, "response_format"},
		{chat, `"response_format":{"type":"json_schema","json_schema":{"schema":[]}}`, "response_format"},
		{chat, `"tools":[{"type":"function","function":{}}]`, "tools[0].function.name"},
		{chat, `"functions":[{"name":"a b"}]`, "functions"},
		{chat, chatTools + `,"functions":[{"name":"f"}]`, "functions"},
		{chat, `"tool_choice":"required"`, "tool_choice"},
		{chat, `"tool_choice":"any"`, "tool_choice"},
		{chat, chatTools + `,"tool_choice":{"type":"function","function":{"name":"x"}}`, "tool_choice"},
		{chat, chatTools + `,"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"required"}}`, "tool_choice.allowed_tools.tools"},

		{completions, `"prompt":null`, "prompt"},
		{completions, `"prompt":["a",""]`, "prompt[1]"},
		{completions, `"prompt":[1,"a"]`, "prompt[1]"},
		{completions, `"prompt":[[1.5]]`, "prompt[0][0]"},
		{completions, `"prompt":[[1,null]]`, "prompt[0][1]"},
		{completions, `"prompt":["a","b"],"n":65`, "prompt"},
		{completions, `"prompt":[1],"echo":true`, "echo"},
		{completions, `"echo":true,"logprobs":0`, "echo"},
		{completions, `"logprobs":6`, "logprobs"},
		{completions, `"suffix":"x"`, "suffix"},
		{completions, `"best_of":2`, "best_of"},

		{responses, `"input":[]`, "input"},
		{responses, `"input":[{"role":"user","content":[{"type":"input_file","file_id":"f"}]}]`, "input[0].content[0].type"},
		{responses, `"input":[{"id":"msg_1"}]`, "input[0]"},
		{responses, `"input":[{"type":"computer_call_output","output":{}}]`, "input[0].type"},
		{responses, `"input":[{"type":"configuration_update","tools":{"replace":[]}}]`, "input[0].tools"},
		{responses, `"input":[{"role":"user","content":5}]`, "input[0].content"},
		{responses, `"input":[{"type":"function_call_output","call_id":"1"}]`, "input[0].output"},
		{responses, `"previous_response_id":"resp_1"`, "previous_response_id"},
		{responses, `"conversation":"c"`, "conversation"},
		{responses, `"background":true`, "background"},
		{responses, `"truncation":"auto"`, "truncation"},
		{responses, `"prompt_cache_options":{"prewarm":true}`, "prompt_cache_options.prewarm"},
		{responses, `"max_output_tokens":0`, "max_output_tokens"},
		{responses, `"text":{"verbosity":"high"}`, "text.verbosity"},
		{responses, `"text":{"format":{"type":"json_schema","schema":5}}`, "text.format"},
		{responses, `"reasoning":{"mode":"pro"}`, "reasoning.mode"},
		{responses, `"tools":[{"type":"function","name":"f","allowed_callers":["programmatic"]}]`, "tools[0].allowed_callers"},
		{responses, `"tools":[{"type":"web_search"}]`, "tools[0].type"},
		{responses, `"tools":[{"type":"function","name":5}]`, "tools[0].name"},
		{responses, `"tools":[{"type":"custom","name":"c","format":{"type":"grammar","syntax":"lark","definition":"start: /a/"}}]`, "tools[0].format"},
		{responses, `"tool_choice":{"type":"file_search"}`, "tool_choice.type"},
	} {
		status, answer := post(t, playing(hello), c.path, c.members)
		expect(t, []any{c.members, status, answer}, encode(t, []any{c.members, 400, object{"error": object{"param": c.param}}}))
	}
}

// spoil calls try with each value inside the root in turn replaced by one of every type.
func spoil(node any, try func()) {
	each := func(value any, set func(any)) {
		for _, wrong := range []any{nil, true, -1, "", []any{nil}, object{}} {
			set(wrong)
			try()
		}
		set(value)
		spoil(value, try)
	}
	switch node := node.(type) {
	case object:
		for name, value := range node {
			each(value, func(value any) { node[name] = value })
		}
	case []any:
		for i, value := range node {
			each(value, func(value any) { node[i] = value })
		}
	}
}

func TestAValueOfTheWrongTypeIsTakenOrRefusedByName(t *testing.T) {
	url := apitest.Serve(t, Routes, Shape, playing(hello))
	for _, c := range taken {
		body := parse(t, bodyFor(t, c.path, c.members)).(object)
		spoil(body, func() {
			status, answer := exchangeWith(t, http.MethodPost, url+c.path, encode(t, body))
			if status == http.StatusOK {
				return
			}
			param, _ := answer.(object)["error"].(object)["param"].(string)
			top, _, _ := strings.Cut(strings.ReplaceAll(param, "[", "."), ".")
			if _, named := body[top]; status != http.StatusBadRequest || !named {
				t.Errorf("%s: status %d, %v", encode(t, body), status, answer)
			}
		})
	}
}
