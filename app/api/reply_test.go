package api

import (
	"bufio"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"sluice/app/backend"
	"sluice/app/internal/clitest"
)

func with(body, more fields) fields {
	body = maps.Clone(body)
	maps.Copy(body, more)
	return body
}

// at walks into decoded JSON by keys and indices, and gives nil where there is nothing.
func at(value any, path ...any) any {
	for _, step := range path {
		members, _ := value.(fields)
		list, _ := value.([]any)
		if key, isKey := step.(string); isKey {
			value = members[key]
		} else if value = nil; step.(int) < len(list) {
			value = list[step.(int)]
		}
	}
	return value
}

// ask returns the JSON of a response that must succeed, or a list of that of its events.
func (s *site) ask(path string, body fields) (answer any) {
	s.t.Helper()
	got := s.post(path, body)
	got.is(s.t, http.StatusOK)
	if body["stream"] == true {
		var events []string
		for line := range strings.Lines(got.body) {
			if data, ok := strings.CutPrefix(line, "data: {"); ok {
				events = append(events, "{"+data)
			}
		}
		got.body = "[" + strings.Join(events, ",") + "]"
	}
	if err := json.Unmarshal([]byte(got.body), &answer); err != nil {
		s.t.Fatal(err)
	}
	return answer
}

// joined adds up the texts that a stream's events have at one place.
func joined(events any, path ...any) (all string) {
	for _, event := range events.([]any) {
		text, _ := at(event, path...).(string)
		all += text
	}
	return all
}

func TestSeedsStopsAndLogprobsReachTheModel(t *testing.T) {
	s := newSite(t, Options{}, usualPatience, "olmoe")
	letters := fields{} // so that each token is a character
	for _, token := range []string{"67", "68", "69", "70", "71", "72"} {
		letters[token] = 100
	}
	request := with(chat("olmoe", "Hello"), fields{"temperature": 2, "seed": 1, "max_tokens": 40, "logit_bias": letters})
	text := func(more fields) string { return s.complete(with(request, more)).Choices[0].Message.Content }
	whole := text(nil)
	if again, other := text(nil), text(fields{"seed": 2}); len(whole) != 40 || again != whole || other == whole {
		t.Fatalf("seed 1 gives %q and %q, and seed 2 %q", whole, again, other)
	}
	stop := whole[20:24]
	want, _, _ := strings.Cut(whole, stop)
	events := s.ask(chatPath, with(request, fields{"stop": stop, "stream": true}))
	if got := joined(events, "choices", 0, "delta", "content"); got != want || joined(events, "choices", 0, "finish_reason") != "stop" {
		t.Errorf("stopped at %q it is %q, want %q", stop, got, want)
	}
	tokens := at(s.ask(chatPath, with(request, fields{"logprobs": true, "top_logprobs": 2})), "choices", 0, "logprobs", "content")
	if joined(tokens, "token") != whole {
		t.Errorf("the tokens are %v", tokens)
	}
	for _, token := range tokens.([]any) {
		if best := at(token, "top_logprobs", 0, "logprob").(float64); best >= 0 || at(token, "logprob").(float64) > best {
			t.Errorf("a token is %v", token)
		}
	}
}

// verdict has two values, and a model with random weights would write neither.
var verdict = fields{"type": "object", "properties": fields{"ok": fields{"type": "boolean"}}, "required": []string{"ok"}, "additionalProperties": false}

func isVerdict(text any) bool {
	spaced, _ := text.(string)
	compact := strings.Join(strings.Fields(spaced), "")
	return compact == `{"ok":true}` || compact == `{"ok":false}`
}

func TestASchemaIsEnforcedOrRefusedOnEveryAPI(t *testing.T) {
	s := newSite(t, Options{}, usualPatience, "olmoe")
	request := with(chat("olmoe", "Hello"), fields{"max_tokens": 99})
	for path, c := range map[string]struct {
		body  func(schema fields) fields
		field string
		text  []any
	}{
		chatPath: {func(schema fields) fields {
			return with(request, fields{"response_format": fields{"type": "json_schema", "json_schema": fields{"name": "v", "schema": schema}}})
		}, "response_format", []any{"choices", 0, "message", "content"}},
		"/v1/responses": {func(schema fields) fields {
			return fields{"model": "olmoe", "input": "Hello", "text": fields{"format": fields{"type": "json_schema", "name": "v", "schema": schema}}}
		}, "text.format", []any{"output", 0, "content", 0, "text"}},
		"/v1/messages": {func(schema fields) fields {
			return with(request, fields{"output_config": fields{"format": fields{"type": "json_schema", "schema": schema}}})
		}, "output_config.format.schema", []any{"content", 0, "text"}},
	} {
		if text := at(s.ask(path, c.body(verdict)), c.text...); !isVerdict(text) {
			t.Errorf("%s gives %q", path, text)
		}
		s.post(path, with(c.body(fields{"not": verdict}), fields{"stream": true})).is(t, http.StatusBadRequest, c.field+": ")
	}
}

// addCaller imports a tiny model whose template has tools, as "caller".
func (s *site) addCaller() {
	const template = `{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}{% for tool_call in message.tool_calls or [] %}<tool_call>
{"name": "{{ tool_call.function.name }}", "arguments": {{ tool_call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}<|im_start|>assistant
`
	folder := s.t.TempDir()
	if err := os.CopyFS(folder, os.DirFS(clitest.Tiny("olmoe"))); err != nil {
		s.t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(folder, "chat_template.jinja"), []byte(template), 0o600); err != nil {
		s.t.Fatal(err)
	}
	must(s.backend.Import(s.t.Context(), backend.ImportRequest{Source: folder, Name: "caller"}, nil))
}

func TestAForcedCallIsTheSameStreamedAndNot(t *testing.T) {
	s := newSite(t, Options{}, usualPatience, "olmoe")
	s.addCaller()
	request := with(chat("caller", "Hello"), fields{"max_tokens": 200, "tool_choice": fields{"type": "function", "function": fields{"name": "judge"}},
		"tools": []fields{{"type": "function", "function": fields{"name": "other"}}, {"type": "function", "function": fields{"name": "judge", "parameters": verdict}}}})
	choice, events := at(s.ask(chatPath, request), "choices", 0), s.ask(chatPath, with(request, fields{"stream": true}))
	call := at(choice, "message", "tool_calls", 0, "function")
	streamed := func(key string) string {
		return joined(events, "choices", 0, "delta", "tool_calls", 0, "function", key)
	}
	if at(call, "name") != "judge" || !isVerdict(at(call, "arguments")) || at(choice, "finish_reason") != "tool_calls" {
		t.Errorf("the choice is %v", choice)
	}
	if !reflect.DeepEqual(call, fields{"name": streamed("name"), "arguments": streamed("arguments")}) || joined(events, "choices", 0, "finish_reason") != "tool_calls" {
		t.Errorf("the call is %v, and the stream %v", call, events)
	}

	// A model that has no tools refuses them, but reads the past call.
	s.post(chatPath, with(request, fields{"model": "olmoe"})).is(t, http.StatusBadRequest, `"param":"tools"`)
	result := fields{"role": "tool", "tool_call_id": at(choice, "message", "tool_calls", 0, "id"), "content": "Noted."}
	for _, model := range []string{"caller", "olmoe"} {
		s.complete(with(chat(model), fields{"messages": []any{fields{"role": "user", "content": "Hello"}, at(choice, "message"), result}}))
		s.post(chatPath, with(chat(model), fields{"messages": []any{result}})).is(t, http.StatusBadRequest, `"param":"messages"`)
	}
}

func TestACountIsThatOfThePrompt(t *testing.T) {
	s := newSite(t, Options{}, usualPatience, "olmoe")
	request := chat("olmoe", "Hello", "Hi.", "Go on.")
	counted := at(s.ask("/v1/messages/count_tokens", request), "input_tokens")
	if read := s.complete(request).Usage.Prompt; counted != float64(read) {
		t.Errorf("%v tokens were counted, and %d read", counted, read)
	}
}

func TestADisconnectCancelsAndKeepsWhatWasRead(t *testing.T) {
	s := newSite(t, Options{}, usualPatience, "olmoe")
	request := chat("olmoe", strings.Repeat("12 ", 100))
	endless := with(request, fields{"stream": true, "ignore_eos": true, "max_tokens": nil, "n": 128, "logit_bias": fields{"30": 100}})
	stream := must(http.Post(s.URL()+chatPath, "application/json", encoded(endless)))
	for lines, events := bufio.NewReader(stream.Body), 0; events < 2; { // the role, and the first token
		events += strings.Count(must(lines.ReadString('\n')), `"delta"`)
	}
	stream.Body.Close()
	if used := s.complete(request).Usage; used.Details.Cached != used.Prompt-1 {
		t.Errorf("the next request has %+v", used)
	}
	s.eventually("it counts as left", func() bool { return strings.Contains(s.get("/metrics").body, `status="499"} 1`) })
}

func TestAnInterruptEndsEveryRequestAndNotTheServer(t *testing.T) {
	s := newSite(t, Options{}, usualPatience, "olmoe")
	endless := with(chat("olmoe", "Hello"), fields{"stream": true, "ignore_eos": true, "max_tokens": nil, "n": 128})
	running := must(http.Post(s.URL()+chatPath, "application/json", encoded(endless)))
	defer running.Body.Close()
	waiting := make(chan response, 1)
	go func() { waiting <- s.post("/v1/messages", chat("olmoe", "Hello")) }()
	s.eventually("the second waits", func() bool { return s.queue.waiting() == 1 })

	s.Interrupt()
	s.complete(chat("olmoe", "Hello"))
	refused := <-waiting
	if refused.is(t, http.StatusServiceUnavailable, "was stopped"); refused.Header.Get("X-Should-Retry") != "false" {
		t.Errorf("the headers are %v", refused.Header)
	}
	if events := string(must(io.ReadAll(running.Body))); !strings.Contains(events, "was stopped") || strings.Contains(events, "[DONE]") {
		t.Errorf("the stream ends with %s", events[max(len(events)-300, 0):])
	}
}

// deaf is the connection to a client that takes nothing until it is told to.
type deaf struct {
	*httptest.ResponseRecorder
	offered, listen chan struct{}
}

func (d deaf) Write(data []byte) (int, error) {
	select {
	case d.offered <- struct{}{}:
	default:
	}
	<-d.listen
	return d.ResponseRecorder.Write(data)
}

func TestAClientThatDoesNotReadHoldsNobodyUp(t *testing.T) {
	s := newSite(t, Options{}, usualPatience, "olmoe")
	client, done := deaf{httptest.NewRecorder(), make(chan struct{}, 1), make(chan struct{})}, make(chan struct{})
	go func() {
		defer close(done)
		s.route(client, httptest.NewRequest(http.MethodPost, s.URL()+chatPath, encoded(with(chat("olmoe", "Hello"), fields{"stream": true}))))
	}()
	<-client.offered
	s.eventually("its turn is over", func() bool { return s.queue.inside.Load() == 0 })
	s.complete(chat("olmoe", "Hello"))
	close(client.listen)
	if <-done; !strings.HasSuffix(client.Body.String(), "data: [DONE]\n\n") {
		t.Errorf("it got %s", client.Body)
	}
}
