package api

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"sluice/app/backend"
	"sluice/app/internal/clitest"
)

var executable string

func TestMain(m *testing.M) { clitest.Main(m, &executable) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// site is a server of tiny models on loopback.
type site struct {
	*Server
	t *testing.T

	lock sync.Mutex
	log  strings.Builder
}

func newSite(t *testing.T, options Options, patience patience, models ...string) *site {
	b := must(backend.Open(backend.Config{Home: t.TempDir(), Worker: executable}))
	t.Cleanup(b.Close)
	for _, name := range models {
		must(b.Import(t.Context(), backend.ImportRequest{Source: clitest.Tiny(name)}, nil))
	}
	s := &site{t: t}
	options.Listen, options.Load.Backend, options.Logged = "127.0.0.1:0", "cpu", func(line string) {
		s.lock.Lock()
		defer s.lock.Unlock()
		s.log.WriteString(line + "\n")
	}
	s.Server = must(start(b, options, patience))
	t.Cleanup(s.Close)
	return s
}

type response struct {
	*http.Response
	body string
}

// send takes headers as names and values in turn. It returns a status of 0 if the request failed.
func (s *site) send(ctx context.Context, method, path string, body io.Reader, headers ...string) response {
	request := must(http.NewRequestWithContext(ctx, method, s.URL()+path, body))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	got, err := http.DefaultClient.Do(request)
	if err != nil {
		return response{&http.Response{}, err.Error()}
	}
	defer got.Body.Close()
	text, _ := io.ReadAll(got.Body)
	return response{got, string(text)}
}

func (s *site) get(path string, headers ...string) response {
	return s.send(s.t.Context(), http.MethodGet, path, nil, headers...)
}

type fields = map[string]any

func encoded(body fields) io.Reader { return strings.NewReader(string(must(json.Marshal(body)))) }

func (s *site) post(path string, body fields, headers ...string) response {
	return s.send(s.t.Context(), http.MethodPost, path, encoded(body), headers...)
}

func (r response) is(t *testing.T, status int, words ...string) {
	t.Helper()
	for _, word := range append(words, "") {
		if r.StatusCode != status || !strings.Contains(r.body, word) {
			t.Fatalf("got %d %.600s, want %d with %q", r.StatusCode, r.body, status, words)
		}
	}
}

func chat(model string, texts ...string) fields {
	var messages []fields
	for i, text := range texts {
		messages = append(messages, fields{"role": []string{"user", "assistant"}[i%2], "content": text})
	}
	return fields{"model": model, "messages": messages, "max_tokens": 8}
}

func (s *site) eventually(what string, holds func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatal("it never came about that", what)
		}
	}
}
