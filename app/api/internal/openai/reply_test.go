package openai

import (
	"context"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/app/api/internal/apitest"
	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

const chatUsage = `{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,
	"prompt_tokens_details":{"cached_tokens":4},"completion_tokens_details":{"reasoning_tokens":2}}`

func calling(finish string, calls ...generate.ToolCall) *apitest.Host {
	return playing(generate.Result{ToolCalls: calls, FinishReason: finish})
}

var (
	callF = generate.ToolCall{Name: "f", Arguments: `{"a":1}`}
	callC = generate.ToolCall{Name: "c", Arguments: `{"input":"x\ny"}`}
)

func TestChatWholeAndStreamed(t *testing.T) {
	expect(t, ask(t, playing(hello), chat, ""), `{"object":"chat.completion","model":"m","usage":`+chatUsage+`,"choices":[{"index":0,
		"finish_reason":"stop","logprobs":null,"message":{"role":"assistant","content":"Hello!","reasoning_content":"Hm.","tool_calls":null}}]}`)
	expect(t, ask(t, playing(hello), chat, `"stream":true,"stream_options":{"include_usage":true}`), `[
		{"object":"chat.completion.chunk","usage":null,"choices":[{"index":0,"delta":{"role":"assistant"},"finish_reason":null}]},
		{"choices":[{"delta":{"role":null,"reasoning_content":"Hm."}}]},
		{"choices":[{"delta":{"content":"Hel"}}]},{"choices":[{"delta":{"content":"lo!"}}]},
		{"choices":[{"delta":{},"finish_reason":"stop"}]},{"choices":[],"usage":`+chatUsage+`},"[DONE]"]`)
}

func TestChatCallsAreTheSameStreamedAndNot(t *testing.T) {
	const f, c = `"type":"function","function":{"name":"f","arguments":"{\"a\":1}"}`, `"type":"custom","custom":{"name":"c","input":"x\ny"}`
	for finish, want := range map[string]string{generate.FinishStop: "tool_calls", generate.FinishLength: "length"} {
		host := calling(finish, callF, callC)
		expect(t, ask(t, host, chat, chatTools),
			`{"choices":[{"finish_reason":"`+want+`","message":{"content":null,"tool_calls":[{`+f+`,"index":null},{`+c+`}]}}]}`)
		expect(t, ask(t, host, chat, chatTools+`,"stream":true`), `[{},{"choices":[{"delta":{"tool_calls":[{"index":0,`+f+`}]}}]},
			{"choices":[{"delta":{"tool_calls":[{"index":1,`+c+`}]}}]},{"choices":[{"finish_reason":"`+want+`"}]},"[DONE]"]`)
	}
}

func TestFunctionsAreAnsweredInTheirOwnShape(t *testing.T) {
	const functions, message = `"functions":[{"name":"f"}]`, `{"tool_calls":null,"function_call":{"name":"f","arguments":"{\"a\":1}"}}`
	host := calling(generate.FinishStop, callF)
	expect(t, ask(t, host, chat, functions), `{"choices":[{"finish_reason":"function_call","message":`+message+`}]}`)
	expect(t, ask(t, host, chat, functions+`,"stream":true`),
		`[{},{"choices":[{"delta":`+message+`}]},{"choices":[{"finish_reason":"function_call"}]},"[DONE]"]`)
}

func TestEachPromptsChoicesAreDrawnInTurn(t *testing.T) {
	host := playing(hello)
	expect(t, ask(t, host, completions, `"prompt":["a","b"],"n":2,"seed":7,"echo":true`), `{"object":"text_completion",
		"choices":[{"index":0,"text":"aHello!","finish_reason":"stop"},{"index":1},{"index":2,"text":"bHello!"},{"index":3}],
		"usage":{"prompt_tokens":20,"completion_tokens":20,"prompt_tokens_details":{"cached_tokens":8}}}`)
	expect(t, host.Requests, `[{"prompt":"a","seed":7},{"prompt":"a","seed":8},{"prompt":"b","seed":7},{"prompt":"b","seed":8}]`)
	expect(t, ask(t, playing(generate.Result{Text: "x", FinishReason: generate.FinishLength}), completions, `"n":2,"echo":true,"stream":true`), `[
		{"choices":[{"index":0,"text":"hi"}]},{"choices":[{"text":"x"}]},{"choices":[{"text":"","finish_reason":"length"}]},
		{"choices":[{"index":1,"text":"hi"}]},{"choices":[{"text":"x"}]},{"choices":[{"index":1,"finish_reason":"length"}]},"[DONE]"]`)
}

// scoring writes "é!" a byte a token, and then a token that is a stop text.
func scoring() *apitest.Host {
	return &apitest.Host{Script: func(_ string, _ generate.Request, observer generate.Observer) (*generate.Result, error) {
		observer.Start(generate.Start{})
		observer.Token(generate.Token{Bytes: []byte{0xc3}, Logprob: -1, Top: []generate.Token{{Bytes: []byte("e"), Logprob: -0.5}}})
		observer.Token(generate.Token{Bytes: []byte{0xa9}, Logprob: float32(math.Inf(-1))})
		observer.Text("é")
		observer.Token(generate.Token{Bytes: []byte("!"), Logprob: -2})
		observer.Text("!")
		observer.Token(generate.Token{Bytes: []byte("END")})
		return &generate.Result{Text: "é!", FinishReason: generate.FinishStop, StopText: "END"}, nil
	}}
}

func TestLogprobsGoWithTheTextThatTheyComplete(t *testing.T) {
	const first = `{"token":"\\xc3","bytes":[195],"logprob":-1,"top_logprobs":[{"token":"e","bytes":[101],"logprob":-0.5}]},
		{"bytes":[169],"logprob":-9999,"top_logprobs":[]}`
	const last = `{"token":"!","logprob":-2}`
	expect(t, ask(t, scoring(), chat, `"logprobs":true,"top_logprobs":1`), `{"choices":[{"logprobs":{"content":[`+first+`,`+last+`]}}]}`)
	expect(t, ask(t, scoring(), chat, `"logprobs":true,"stream":true`), `[{},
		{"choices":[{"delta":{"content":"é"},"logprobs":{"content":[`+first+`]}}]},{"choices":[{"logprobs":{"content":[`+last+`]}}]},{},"[DONE]"]`)
	expect(t, ask(t, scoring(), responses, `"top_logprobs":1`), `{"output":[{"content":[{"logprobs":[`+first+`,`+last+`]}]}]}`)
	expect(t, ask(t, scoring(), completions, `"logprobs":1`), `{"choices":[{"logprobs":{"tokens":["bytes:\\xc3","bytes:\\xa9","!"],
		"token_logprobs":[-1,-9999,-2],"text_offset":[2,3,3],"top_logprobs":[{"e":-0.5,"bytes:\\xc3":-1},{},{"!":-2}]}}]}`)
}

func TestLogprobsThatAreListedTogetherNeedRoom(t *testing.T) {
	host := &apitest.Host{Room: 1 << 20, Script: func(_ string, _ generate.Request, observer generate.Observer) (*generate.Result, error) {
		observer.Start(generate.Start{})
		for range 400 {
			observer.Token(generate.Token{Bytes: []byte("a")})
			observer.Text("a")
		}
		return new(hello), nil
	}}
	const many = `"logprobs":true,"top_logprobs":20`
	ask(t, host, chat, many)
	ask(t, host, chat, many+`,"n":2,"stream":true`)
	status, body := post(t, host, chat, many+`,"n":2`)
	if expect(t, body, `{"error":{"param":"top_logprobs"}}`); status != http.StatusBadRequest {
		t.Errorf("the status is %d", status)
	}
}

func TestAResponseIsTheSameStreamedAndNot(t *testing.T) {
	result := hello
	result.ToolCalls = []generate.ToolCall{{Name: "n.g"}, callC}
	const whole = `{"object":"response","status":"completed","model":"m","tool_choice":"auto","parallel_tool_calls":true,"tools":[{},{},{}],
		"output":[{"type":"reasoning","summary":[],"content":[{"type":"reasoning_text","text":"Hm."}]},
		{"type":"message","role":"assistant","status":"completed","content":[{"type":"output_text","text":"Hello!","annotations":[]}]},
		{"type":"function_call","namespace":"n","name":"g","arguments":"{}","status":"completed"},{"type":"custom_tool_call","name":"c","input":"x\ny"}],
		"usage":{"input_tokens":10,"output_tokens":5,"total_tokens":15,"input_tokens_details":{"cached_tokens":4},"output_tokens_details":{"reasoning_tokens":2}}}`
	expect(t, ask(t, playing(result), responses, flatTools), whole)
	expect(t, ask(t, playing(result), responses, flatTools+`,"stream":true`), `[
		{"type":"response.created","response":{"status":"in_progress","output":[]}},{"type":"response.in_progress"},
		{"type":"response.output_item.added","output_index":0,"item":{"type":"reasoning"}},{"type":"response.content_part.added"},
		{"type":"response.reasoning_text.delta","delta":"Hm."},{"type":"response.reasoning_text.done","text":"Hm."},
		{"type":"response.content_part.done"},{"type":"response.output_item.done","output_index":0},
		{"type":"response.output_item.added","output_index":1,"item":{"type":"message","content":[]}},
		{"type":"response.content_part.added","part":{"type":"output_text","text":""}},
		{"type":"response.output_text.delta","output_index":1,"content_index":0,"delta":"Hel","logprobs":[]},{"delta":"lo!"},
		{"type":"response.output_text.done","text":"Hello!"},{"type":"response.content_part.done"},{"type":"response.output_item.done"},
		{"type":"response.output_item.added","output_index":2,"item":{"arguments":"","status":"in_progress"}},
		{"type":"response.function_call_arguments.delta","delta":"{}"},{"type":"response.function_call_arguments.done","arguments":"{}"},
		{"type":"response.output_item.done","item":{"arguments":"{}"}},{"type":"response.output_item.added","output_index":3},
		{"type":"response.custom_tool_call_input.delta","delta":"x\ny"},{"type":"response.custom_tool_call_input.done","input":"x\ny"},
		{"type":"response.output_item.done"},{"type":"response.completed","response":`+whole+`}]`)
}

func TestAResponsesOutputIsTakenBackAsItWasWritten(t *testing.T) {
	result := hello
	result.ToolCalls = []generate.ToolCall{{Name: "n.g", Arguments: `{"a":1}`}, callC}
	host := playing(result)
	ask(t, host, responses, `"input":`+encode(t, ask(t, host, responses, flatTools).(object)["output"]))
	expect(t, host.Requests[1].Messages, `[{"role":"assistant","content":"Hello!","reasoning":"Hm.","tool_calls":`+encode(t, result.ToolCalls)+`}]`)
}

func TestAResponseThatIsCutShortIsIncomplete(t *testing.T) {
	host := calling(generate.FinishLength)
	const cut = `{"status":"incomplete","incomplete_details":{"reason":"max_output_tokens"},"output":[{"type":"message","status":"incomplete"}]}`
	expect(t, ask(t, host, responses, ""), cut)
	events := ask(t, host, responses, `"stream":true`).([]any)
	expect(t, events[len(events)-1], `{"type":"response.incomplete","response":`+cut+`}`)
}

func TestInputTokens(t *testing.T) {
	host := &apitest.Host{Tokens: 12}
	expect(t, ask(t, host, responses+"/input_tokens", flatTools), `{"object":"response.input_tokens","input_tokens":12}`)
	expect(t, host.Requests, `[{"messages":[{"content":"hi"}],"tools":[{},{},{}]}]`)
}

// hasty is a scripted host whose one request has a body that is known beforehand.
type hasty struct {
	*apitest.Host
	body string
}

func (hasty) MakeRoom(context.Context, int64) error { return nil }

func (h hasty) Body(context.Context) ([]byte, error) { return []byte(h.body), nil }

func TestAResponsesKeepAlivesAreEventsInSequence(t *testing.T) {
	const silence = time.Second
	recorder := httptest.NewRecorder()
	host := hasty{body: bodyFor(t, responses, `"stream":true`), Host: &apitest.Host{
		Script: func(model string, request generate.Request, observer generate.Observer) (*generate.Result, error) {
			time.Sleep(time.Minute + silence/2) // in the queue
			return apitest.Playing(hello)(model, request, observer)
		},
	}}
	synctest.Test(t, func(*testing.T) {
		_, _ = exchange.Responder{Shape: Shape, Silence: silence}.Respond(recorder, httptest.NewRequest(http.MethodPost, responses, nil), host, createResponse)
	})
	events := readEvents(t, recorder.Body.String())
	expect(t, events[:4], `[{"type":"response.created"},{"type":"response.in_progress"},{"type":"response.in_progress"},{"type":"response.in_progress"}]`)
	expect(t, events[len(events)-1], `{"type":"response.completed"}`)
	if count := strings.Count(recorder.Body.String(), "event: response.created"); count != 1 {
		t.Errorf("the response was created %d times", count)
	}
}
