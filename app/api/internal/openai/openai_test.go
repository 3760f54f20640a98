package openai

import (
	"encoding/json/v2"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/app/api/internal/apitest"
	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

const (
	chat        = "/v1/chat/completions"
	completions = "/v1/completions"
	responses   = "/v1/responses"
)

// least has the smallest body that each route takes.
var least = map[string]object{
	chat:        {"model": "m", "messages": []object{{"role": "user", "content": "hi"}}},
	completions: {"model": "m", "prompt": "hi"},
	responses:   {"model": "m", "input": "hi"},
}

var hello = generate.Result{
	Text: "Hello!", Reasoning: "Hm.", FinishReason: generate.FinishStop,
	TokenIDs: make([]int32, 5), ReasoningTokens: 2, PromptTokens: 10, ReusedPrefixTokens: 4,
}

func playing(result generate.Result) *apitest.Host {
	return &apitest.Host{Script: apitest.Playing(result)}
}

func failing(err error, started bool) *apitest.Host {
	return &apitest.Host{Script: func(_ string, _ generate.Request, observer generate.Observer) (*generate.Result, error) {
		if started {
			observer.Start(generate.Start{})
			observer.Text("Hel")
		}
		return nil, err
	}}
}

// bodyFor adds to the members whichever of the route's least are not among them.
func bodyFor(t *testing.T, path, members string) string {
	rest, present := object{}, parse(t, "{"+members+"}").(object)
	for name, value := range least[strings.TrimSuffix(path, "/input_tokens")] {
		if _, has := present[name]; !has {
			rest[name] = value
		}
	}
	inner := strings.TrimSuffix(encode(t, rest)[1:], "}")
	return "{" + strings.Trim(inner+","+members, ",") + "}"
}

// exchangeWith returns the status, and the body or a list of the events' data.
func exchangeWith(t *testing.T, method, url, body string) (int, any) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	if response.Header.Get("Content-Type") != "text/event-stream" {
		return response.StatusCode, parse(t, string(data))
	}
	return response.StatusCode, readEvents(t, string(data))
}

// readEvents checks that each event with a name has it as its type, and has the next number.
func readEvents(t *testing.T, stream string) (events []any) {
	t.Helper()
	var name string
	for line := range strings.SplitSeq(stream, "\n") {
		switch key, value, _ := strings.Cut(line, ": "); {
		case key == "event":
			name = value
		case value == "[DONE]":
			events = append(events, value)
		case key == "data":
			if events = append(events, parse(t, value)); name != "" {
				expect(t, events[len(events)-1], encode(t, object{"type": name, "sequence_number": len(events) - 1}))
			}
		}
	}
	return events
}

func post(t *testing.T, host *apitest.Host, path, members string) (int, any) {
	t.Helper()
	return exchangeWith(t, http.MethodPost, apitest.Serve(t, Routes, Shape, host)+path, bodyFor(t, path, members))
}

// ask is [post] for a request that must succeed.
func ask(t *testing.T, host *apitest.Host, path, members string) any {
	t.Helper()
	status, answer := post(t, host, path, members)
	if status != http.StatusOK {
		t.Fatalf("status %d: %v", status, answer)
	}
	return answer
}

func parse(t *testing.T, data string) (value any) {
	t.Helper()
	if err := json.Unmarshal([]byte(data), &value); err != nil {
		t.Fatalf("%v in %s", err, data)
	}
	return value
}

func encode(t *testing.T, value any) string {
	t.Helper()
	data, err := json.Marshal(value, json.Deterministic(true))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// expect lets objects have more members than are wanted. A null also stands for an absent member.
func expect(t *testing.T, got any, want string) {
	t.Helper()
	if data := encode(t, got); !covers(parse(t, data), parse(t, want)) {
		t.Errorf("got  %s\nwant %s", data, want)
	}
}

func covers(got, want any) bool {
	switch want := want.(type) {
	case object:
		members, ok := got.(object)
		for name, value := range want {
			ok = ok && covers(members[name], value)
		}
		return ok
	case []any:
		list, ok := got.([]any)
		return ok && slices.EqualFunc(list, want, covers)
	}
	return got == want
}

func TestModels(t *testing.T) {
	url := apitest.Serve(t, Routes, Shape, &apitest.Host{Library: []exchange.Model{{Name: "a/b", Imported: time.Unix(7, 0), ContextTokens: 64}}})
	const model = `{"id":"a/b","object":"model","created":7,"owned_by":"sluice","context_length":64}`
	for path, want := range map[string]string{
		"":     `[200,{"object":"list","data":[` + model + `]}]`,
		"/a/b": `[200,` + model + `]`,
		"/c":   `[404,{"error":{"type":"invalid_request_error","param":"model","code":"model_not_found"}}]`,
	} {
		status, answer := exchangeWith(t, http.MethodGet, url+"/v1/models"+path, "")
		expect(t, []any{status, answer}, want)
	}
	_, answer := exchangeWith(t, http.MethodGet, apitest.Serve(t, Routes, Shape, &apitest.Host{})+"/v1/models", "")
	expect(t, answer, `{"data":[]}`)
}

func TestTheEnginesRefusalsKeepTheirStatusInAStream(t *testing.T) {
	schema := generate.Blame("schema", errors.New("it cannot be enforced"))
	full := &generate.FullError{Tokens: 9, Limit: 8, Message: "too long"}
	for _, c := range []struct {
		path string
		err  error
		want string
	}{
		{chat, schema, `[400,{"error":{"type":"invalid_request_error","param":"response_format"}}]`},
		{responses, schema, `[400,{"error":{"param":"text.format"}}]`},
		{completions, generate.Blame("prompt_ids", errors.New("no such token")), `[400,{"error":{"param":"prompt"}}]`},
		{responses, full, `[400,{"error":{"param":"input","code":"context_length_exceeded",
			"message":"This model's maximum context length is 8 tokens under the present memory budget. input: too long"}}]`},
		{chat, errors.New("the disk is gone"), `[503,{"error":{"type":"server_error","param":null}}]`},
	} {
		status, answer := post(t, failing(c.err, false), c.path, `"stream":true`)
		expect(t, []any{status, answer}, c.want)
	}
}

func TestAFailureEndsAStream(t *testing.T) {
	const failure = `{"error":{"type":"server_error","message":"the disk is gone"}}`
	for path, want := range map[string]string{
		chat:        `[{},{},` + failure + `]`,
		completions: `[{},` + failure + `]`,
		responses: `[{},{},{},{},{},` + failure + `,{"type":"response.failed",
			"response":{"status":"failed","error":{"code":"server_error"},"output":[{"content":[{"text":"Hel"}]}]}}]`,
	} {
		expect(t, ask(t, failing(errors.New("the disk is gone"), true), path, `"stream":true`), want)
	}
}
