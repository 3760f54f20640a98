package anthropic

import (
	"testing"

	"sluice/engine/generate"
)

func TestOptions(t *testing.T) {
	type request = generate.Request
	weather := []generate.Tool{{Name: "weather", Parameters: `{"type":"object"}`}}
	choosing := func(choice generate.ToolChoice) func(*request) {
		return func(r *request) { r.Tools, r.ToolChoice = weather, choice }
	}
	thinking := func(choice generate.Thinking) func(*request) { return func(r *request) { r.Thinking = choice } }
	schema := func(r *request) { r.Schema = `{"type":"object","required":["b","a"]}` }
	const format = `{"type":"json_schema","schema":{"type":"object", "required":["b","a"]}}`

	for name, test := range map[string]struct {
		members string
		change  func(*request)
	}{
		"harmless": {`"metadata":{"user_id":"u"},"cache_control":{"type":"ephemeral"},"service_tier":"auto","speed":"fast",
			"safeguards":[{"type":"dangerous_tool_use"}]`, func(*request) {}},
		"neutral": {`"container":null,"mcp_servers":[],"resumption":{"type":"disabled"},"output_config":{"format":null},"tools":[],
			"tool_choice":null,"thinking":null,"system":null,"context_management":{"edits":[]},"novel":null`, func(*request) {}},
		"sampling": {`"temperature":0,"top_p":0.5,"top_k":3,"seed":7,"stop_sequences":["END"]`, func(r *request) {
			r.Temperature, r.TopP, r.TopK, r.Seed, r.Stop = new(0.0), new(0.5), new(3), new(int64(7)), []string{"END"}
		}},
		"format":       {`"output_config":{"format":` + format + `}`, schema},
		"older format": {`"output_format":` + format, schema},

		"auto": {offersWeather + `,"tool_choice":{"type":"auto","disable_parallel_tool_use":true}`, choosing(generate.ToolChoice{Single: true})},
		"any":  {offersWeather + `,"tool_choice":{"type":"any"}`, choosing(generate.ToolChoice{Mode: generate.CallRequired})},
		"none": {offersWeather + `,"tool_choice":{"type":"none"}`, func(r *request) { r.ToolChoice.Mode = generate.CallNone }},
		"tool": {
			offersWeather + `,"tool_choice":{"type":"tool","name":"weather"}`,
			choosing(generate.ToolChoice{Mode: generate.CallRequired, Names: []string{"weather"}}),
		},
		"a tool in full": {
			`"tools":[{"type":"custom","name":"f","description":"Does it.","input_schema":{"title":"cut \ud83d"},"strict":true,
				"input_examples":[{"a":1}],"allowed_callers":["direct"],"eager_input_streaming":true,"cache_control":{}}]`,
			func(r *request) {
				r.Tools = []generate.Tool{{Name: "f", Description: "Does it.\n\nExample input: {\"a\":1}", Parameters: "{\"title\":\"cut \uFFFD\"}", Strict: true}}
			},
		},

		"adaptive":           {`"thinking":{"type":"adaptive"}`, thinking(generate.ThinkOn)},
		"adaptive at effort": {`"thinking":{"type":"adaptive"},"output_config":{"effort":"max"}`, thinking(generate.ThinkHigh)},
		"effort alone":       {`"output_config":{"effort":"low"}`, thinking(generate.ThinkLow)},
		"disabled at effort": {`"thinking":{"type":"disabled"},"output_config":{"effort":"high"}`, thinking(generate.ThinkOff)},
		"small budget":       {`"thinking":{"type":"enabled","budget_tokens":1024}`, thinking(generate.ThinkLow)},
		"middle budget":      {`"thinking":{"type":"enabled","budget_tokens":10000}`, thinking(generate.ThinkMedium)},
		"large budget":       {`"thinking":{"type":"enabled","budget_tokens":31999}`, thinking(generate.ThinkHigh)},
		"effort over budget": {`"thinking":{"type":"enabled","budget_tokens":31999},"output_config":{"effort":"low"}`, thinking(generate.ThinkLow)},
		"a later effort": {
			`"output_config":{"effort":"low"},"messages":[{"role":"user","content":"Hi"},{"role":"system","output_config":{"effort":"medium"}}]`,
			thinking(generate.ThinkMedium),
		},
	} {
		t.Run(name, func(t *testing.T) {
			want := request{Messages: []generate.Message{user("Hi")}, MaxTokens: 9, Thinking: generate.ThinkOff}
			test.change(&want)
			equal(t, serve(t, generate.Result{}).asked(test.members), want)
		})
	}
}

func TestToolsThatAreOffered(t *testing.T) {
	const tools = `"tools":[` + weatherTool + `,{"name":"late","input_schema":{},"defer_loading":true}],`
	changed := func(kind, tool string) string {
		return `"messages":[{"role":"user","content":"Hi"},{"role":"system","content":[{"type":"` + kind + `","tool":` + tool + `}]}]`
	}
	for name, test := range map[string]struct{ messages, want string }{
		"deferred": {turns(`"Hi"`), "weather "},
		"referred to": {
			turns(`"Hi"`, `[`+weatherUse+`]`, `[{"type":"tool_result","tool_use_id":"t1","content":[{"type":"tool_reference","tool_name":"late"}]}]`),
			"weather late ",
		},
		"added":   {changed("tool_addition", `{"type":"tool_reference","name":"late"}`), "weather late "},
		"defined": {changed("tool_addition", `{"type":"tool_definition","definition":{"name":"new","input_schema":{}}}`), "weather new "},
		"removed": {changed("tool_removal", `{"type":"tool_reference","name":"weather"}`), ""},
	} {
		t.Run(name, func(t *testing.T) {
			var names string
			for _, tool := range serve(t, generate.Result{}).asked(tools + test.messages).Tools {
				names += tool.Name + " "
			}
			equal(t, names, test.want)
		})
	}
}

func TestClearsOldReasoning(t *testing.T) {
	thought := func(text string) string { return `{"type":"thinking","thinking":"` + text + `","signature":""}` }
	history := turns(`"1"`, `[`+thought("a")+`]`, `"2"`, `[`+thought("b")+`]`, `"3"`, `[`+thought("c")+`,`+weatherUse+`]`,
		`[{"type":"tool_result","tool_use_id":"t1"}]`, `[`+thought("d")+`]`, `"4"`)
	for keep, want := range map[string]string{
		`"all"`: "abcd", `{"type":"all"}`: "abcd", `{"type":"thinking_turns","value":2}`: "bcd", `null`: "cd",
	} {
		edits := `,"context_management":{"edits":[{"type":"clear_thinking_20251015","keep":` + keep + `}]}`
		var kept string
		for _, message := range serve(t, generate.Result{}).asked(history + edits).Messages {
			kept += message.Reasoning
		}
		equal(t, kept, want)
	}
}
