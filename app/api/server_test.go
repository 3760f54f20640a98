package api

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"sluice/app/backend"
	"sluice/app/internal/clitest"
)

const chatPath = "/v1/chat/completions"

type completion struct {
	Choices []struct{ Message struct{ Content string } }
	Usage   struct {
		Prompt  int `json:"prompt_tokens"`
		Details struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
}

func (s *site) complete(body fields) (c completion) {
	s.t.Helper()
	got := s.post(chatPath, body)
	got.is(s.t, http.StatusOK)
	if err := json.Unmarshal([]byte(got.body), &c); err != nil {
		s.t.Fatal(err)
	}
	return c
}

func TestModelsLoadOnDemandAndOnlyByName(t *testing.T) {
	s := newSite(t, Options{}, usualPatience, "olmoe", "granitemoe")
	s.get("/v1/models").is(t, http.StatusOK, `"olmoe"`, `"granitemoe"`, `"object":"list"`)
	s.get("/v1/models", "Anthropic-Version", "2023-06-01").is(t, http.StatusOK, `"olmoe"`, "has_more")
	pack := filepath.Join(s.backend.Home(), "models", "olmoe")
	for _, name := range []string{"owner/repo", "../models/olmoe", pack, clitest.Tiny("olmoe"), "olmoe\x00"} {
		s.post(chatPath, chat(name, "Hello")).is(t, http.StatusNotFound, "model_not_found", "granitemoe, olmoe")
	}
	if loaded := s.backend.Status().Loaded; loaded != nil {
		t.Fatalf("%s was loaded unasked", loaded.Name)
	}
	for _, name := range []string{"olmoe", "granitemoe"} {
		if s.complete(chat(name, "Hello")); s.backend.Status().Loaded.Name != name {
			t.Errorf("%s did not answer", name)
		}
	}
	standIn := newSite(t, Options{Model: "olmoe"}, usualPatience, "olmoe")
	standIn.post("/v1/messages", chat("some-hosted-model", "Hello")).is(t, http.StatusOK)
}

func TestWhatTheModelRefusesIsTheClientsError(t *testing.T) {
	s := newSite(t, Options{}, usualPatience, "olmoe")
	for _, stream := range []bool{false, true} {
		long := chat("olmoe", strings.Repeat("0918273645", 500))
		long["stream"] = stream
		s.post(chatPath, long).is(t, http.StatusBadRequest, "context_length_exceeded", `"param":"messages"`, "4096")
		s.post("/v1/messages", long).is(t, http.StatusBadRequest, "invalid_request_error", "prompt is too long")
	}
	s.post("/v1/completions", fields{"model": "olmoe", "prompt": []int{1 << 20}}).is(t, http.StatusBadRequest, `"param":"prompt"`)
	s.get(chatPath).is(t, http.StatusMethodNotAllowed, "POST")
	s.post("/chat/completions", chat("olmoe", "Hello")).is(t, http.StatusNotFound, "base URL")
	s.post(chatPath, chat("olmoe", "Hello"), "Content-Encoding", "gzip").is(t, http.StatusUnsupportedMediaType, "Content-Encoding")
}

func TestAModelThatTheBudgetCannotHoldIsUnavailable(t *testing.T) {
	s := newSite(t, Options{Load: backend.LoadOptions{Budget: 16 << 20}}, usualPatience, "olmoe")
	s.post(chatPath, with(chat("olmoe", "Hello"), fields{"stream": true})).is(t, http.StatusServiceUnavailable, "model_unavailable", "Raise the budget")
}

func TestTwoAgentsEachReuseTheirConversation(t *testing.T) {
	s := newSite(t, Options{}, usualPatience, "olmoe")
	agents, before := [][]string{{strings.Repeat("12 ", 150)}, {strings.Repeat("34 ", 150)}}, []int{0, 0}
	for turn := range 6 {
		i := turn % 2
		request := chat("olmoe", agents[i]...)
		request["logit_bias"] = fields{"30": 100} // a reply that is plain text, and has one spelling in tokens
		c := s.complete(request)
		if c.Usage.Details.Cached < before[i] {
			t.Errorf("turn %d reused %d tokens, want %d", turn, c.Usage.Details.Cached, before[i])
		}
		// The reply's last token has not been read.
		agents[i], before[i] = append(agents[i], c.Choices[0].Message.Content, "Go on."), c.Usage.Prompt+7
	}
}

func TestTheQueueIsBoundedAndLeavingFreesAPlace(t *testing.T) {
	s := newSite(t, Options{}, usualPatience, "olmoe")
	want := s.complete(chat("olmoe", "Hello")).Choices[0].Message.Content
	if err := s.queue.enter(t.Context()); err != nil {
		t.Fatal(err)
	}
	impatient, leave := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for i := range maxWaiting {
		clients.Go(func() {
			if i%2 == 0 {
				s.send(impatient, http.MethodPost, chatPath, encoded(chat("olmoe", "Hello")))
				return
			}
			var c completion
			if got := s.post(chatPath, chat("olmoe", "Hello")); json.Unmarshal([]byte(got.body), &c) != nil ||
				len(c.Choices) != 1 || c.Choices[0].Message.Content != want {
				t.Errorf("got %s, want %q", got.body, want)
			}
		})
	}
	s.eventually("the queue is full", func() bool { return s.queue.waiting() == maxWaiting })
	refused := s.post("/v1/messages", chat("olmoe", "Hello"))
	if refused.is(t, http.StatusTooManyRequests, "rate_limit_error"); refused.Header.Get("Retry-After") == "" {
		t.Error("it does not say when to try again")
	}
	s.post(chatPath, fields{"model": "olmoe"}).is(t, http.StatusBadRequest, "messages")
	s.get("/metrics").is(t, http.StatusOK, fmt.Sprint("sluice_requests_waiting ", maxWaiting))

	leave()
	s.eventually("half have left", func() bool { return s.queue.waiting() == maxWaiting/2 })
	s.queue.leave()
	clients.Wait()
	s.eventually("all is given back", func() bool { return s.queue.inside.Load() == 0 && s.queue.bodies.TryAcquire(waitingBodyBytes) })
}

func TestALargeBodyIsReadInItsTurnAndATooLargeOneNever(t *testing.T) {
	s := newSite(t, Options{}, usualPatience, "olmoe")
	padded := func(spaces int) io.Reader { // of no stated length
		return io.MultiReader(encoded(chat("olmoe", "Hello")), strings.NewReader(strings.Repeat(" ", spaces)))
	}
	s.send(t.Context(), http.MethodPost, chatPath, padded(2*waitingBodyBytes)).is(t, http.StatusOK)
	s.send(t.Context(), http.MethodPost, chatPath, padded(maxBodyBytes)).is(t, http.StatusRequestEntityTooLarge, "16 MiB")
	if status := s.sendOnly(fmt.Sprintf("Content-Length: %d\r\n\r\n", maxBodyBytes+1)); status != http.StatusRequestEntityTooLarge {
		t.Errorf("got %d", status)
	}
	s.get("/health", "Cookie", strings.Repeat("x", 2*maxHeaderBytes)).is(t, http.StatusRequestHeaderFieldsTooLarge)
}

func TestASmallBodyOfManyObjectsIsDecodedOnlyInItsTurn(t *testing.T) {
	s := newSite(t, Options{}, usualPatience)
	if err := s.queue.enter(t.Context()); err != nil {
		t.Fatal(err)
	}
	answered := make(chan response, 1)
	go func() { answered <- s.post(chatPath, fields{"model": "olmoe", "messages": make([]struct{}, 50_000)}) }()
	s.eventually("the request waits", func() bool { return s.queue.waiting() == 1 })
	s.queue.leave()
	(<-answered).is(t, http.StatusBadRequest, "messages[0].role")
}

// sendOnly sends the start of a request, and returns the status that comes, or 0 if the server hangs up.
func (s *site) sendOnly(rest string) int {
	connection := must(net.Dial("tcp", strings.TrimPrefix(s.URL(), "http://")))
	defer connection.Close()
	fmt.Fprintf(connection, "POST %s HTTP/1.1\r\nHost: localhost\r\n%s", chatPath, rest)
	got, err := http.ReadResponse(bufio.NewReader(connection), nil)
	if err != nil {
		return 0
	}
	return got.StatusCode
}

func TestAClientThatStallsIsDropped(t *testing.T) {
	s := newSite(t, Options{}, patience{header: 200 * time.Millisecond, body: time.Second, silence: time.Second})
	if status := s.sendOnly("Content-Length: 10\r\n"); status != 0 {
		t.Errorf("half of the headers got %d", status)
	}
	if status := s.sendOnly("Content-Length: 10\r\n\r\n{"); status != http.StatusRequestTimeout {
		t.Errorf("half of the body got %d", status)
	}
}

func TestAWaitOutlastsTheTimeForABodyAndCloseEndsIt(t *testing.T) {
	const body = 500 * time.Millisecond
	s := newSite(t, Options{}, patience{header: time.Minute, body: body, silence: time.Second}, "olmoe")
	if err := s.queue.enter(t.Context()); err != nil {
		t.Fatal(err)
	}
	answered := make(chan response)
	go func() { answered <- s.post(chatPath, chat("olmoe", "Hello")) }()
	s.eventually("the request waits", func() bool { return s.queue.waiting() == 1 })
	time.Sleep(2 * body)
	s.Close()
	(<-answered).is(t, http.StatusServiceUnavailable, "stopping")
	must(net.Listen("tcp", strings.TrimPrefix(s.URL(), "http://"))).Close()
}
