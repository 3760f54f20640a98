package anthropic

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"maps"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"sluice/app/api/internal/apitest"
	"sluice/engine/generate"
)

const (
	weatherTool   = `{"name":"weather","input_schema":{"type":"object"}}`
	weatherUse    = `{"type":"tool_use","id":"t1","name":"weather","input":{"z":1,"a":2}}`
	offersWeather = `"tools":[` + weatherTool + `]`
)

// server is the API over a scripted model.
type server struct {
	*testing.T
	host *apitest.Host
	url  string
}

func serve(t *testing.T, result generate.Result) server {
	host := &apitest.Host{Script: apitest.Playing(result)}
	return server{t, host, apitest.Serve(t, Routes, Shape, host)}
}

// with returns a small valid body in which some members are added or replaced.
func with(members string) string {
	body := parse[map[string]jsontext.Value](`{"model":"m","max_tokens":9,"messages":[{"role":"user","content":"Hi"}]}`)
	maps.Copy(body, parse[map[string]jsontext.Value]("{"+members+"}"))
	data, _ := json.Marshal(body, jsontext.AllowInvalidUTF8(true), jsontext.PreserveRawStrings(true))
	return string(data)
}

// turns returns the member for turns that are the user's and the assistant's by turns.
func turns(contents ...string) string {
	for i, content := range contents {
		contents[i] = `{"role":"` + []string{"user", "assistant"}[i%2] + `","content":` + content + `}`
	}
	return `"messages":[` + strings.Join(contents, ",") + `]`
}

func parse[T any](text string) (value T) {
	if err := json.Unmarshal([]byte(text), &value, jsontext.AllowInvalidUTF8(true)); err != nil {
		panic(err.Error() + " in " + text)
	}
	return value
}

func (s server) read(response *http.Response, err error) (int, string) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		s.Fatal(err)
	}
	return response.StatusCode, string(data)
}

func (s server) get(path string) (int, string) { return s.read(http.Get(s.url + path)) }

func (s server) post(path, body string) (int, string) {
	return s.read(http.Post(s.url+path, "application/json", strings.NewReader(body)))
}

// create returns the response to a request that must succeed.
func (s server) create(members string) string {
	s.Helper()
	status, response := s.post("/v1/messages?beta=true", with(members))
	if status != http.StatusOK {
		s.Fatalf("status %d: %s", status, response)
	}
	return response
}

// asked returns what the model is asked for a request.
func (s server) asked(members string) generate.Request {
	s.Helper()
	s.create(members)
	return s.host.Requests[len(s.host.Requests)-1]
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestCountsThePromptThatAMessageWouldHave(t *testing.T) {
	s := serve(t, generate.Result{})
	s.host.Tokens = 42
	members := offersWeather + `,"system":"Be brief.","thinking":{"type":"adaptive"}`
	want := s.asked(members)
	want.MaxTokens = 0
	_, response := s.post("/v1/messages/count_tokens?beta=true", with(members+`,"max_tokens":null`))
	equal(t, parse[object](response), object{"input_tokens": 42.0})
	equal(t, s.host.Requests[1], want)
}
