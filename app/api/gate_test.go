package api

import (
	"net/http"
	"strings"
	"testing"
)

func TestOnlyAKeyOpensTheServerToOthers(t *testing.T) {
	for want, list := range map[string][]Options{
		"": {
			{}, {Listen: "localhost:1"}, {Listen: "[::1]:1"}, {Listen: ":1", Key: "k", Origins: []string{"*"}},
			{Origins: []string{"http://localhost:3000/", "app://obsidian.md"}, Hosts: []string{"studio.local:7584"}},
		},
		"set an API key":        {{Listen: ":1"}, {Listen: "0.0.0.0:1"}, {Listen: "[::]:1"}, {Listen: "studio.local:1"}, {Origins: []string{"*"}}},
		"not a host and a port": {{Listen: "7584"}, {Listen: "127.0.0.1:99999"}, {Listen: "http://127.0.0.1:1"}},
		"not an origin":         {{Origins: []string{"localhost:3000"}}, {Origins: []string{"http://a.test/chat"}}, {Origins: []string{"null"}}},
		"not a host's name":     {{Hosts: []string{""}}, {Hosts: []string{"*"}}},
		"header cannot carry":   {{Key: "two words"}},
	} {
		for _, options := range list {
			if err := options.Validate(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
				t.Errorf("%+v gives %v, want %q", options, err, want)
			}
		}
	}
}

func TestAForeignOriginOrHostIsForbidden(t *testing.T) {
	s := newSite(t, Options{Origins: []string{"http://editor.test:3000"}, Hosts: []string{"studio.test"}}, usualPatience)
	for _, headers := range [][]string{
		{"Host", "pages.test"}, {"Host", "localhost.pages.test"}, {"Host", "192.0.2.1"}, {"Host", "pages.test", "Origin", "http://pages.test"},
		{"Origin", "https://pages.test"}, {"Origin", "null"}, {"Origin", "http://localhost:3000"}, {"Origin", "http://editor.test:3001"},
	} {
		for _, path := range []string{"/v1/models", "/health", "/metrics", "/v1/messages"} {
			s.get(path, headers...).is(t, http.StatusForbidden, headers[0])
		}
	}
	for _, headers := range [][]string{{}, {"Host", "LOCALHOST:1"}, {"Host", "[::1]"}, {"Host", "studio.test:80"}, {"Origin", s.URL()}} {
		s.get("/v1/models", headers...).is(t, http.StatusOK)
	}
	asked := s.send(t.Context(), http.MethodOptions, "/v1/messages", nil,
		"Origin", "http://editor.test:3000", "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "x-api-key")
	if asked.is(t, http.StatusNoContent); asked.Header.Get("Access-Control-Allow-Origin") != "http://editor.test:3000" ||
		asked.Header.Get("Access-Control-Allow-Headers") != "x-api-key" {
		t.Errorf("the preflight has %v", asked.Header)
	}
}

func TestTheKeyIsNeededAndNothingPrivateIsTold(t *testing.T) {
	const key, prompt = "sesame-4711", "my-private-words"
	s := newSite(t, Options{Key: key}, usualPatience, "olmoe")
	s.get("/health").is(t, http.StatusOK, `"ok"`)
	s.get("/metrics").is(t, http.StatusUnauthorized, "invalid_api_key")
	s.get("/v1/models", "Authorization", "Bearer "+key+"x").is(t, http.StatusUnauthorized)
	s.post("/v1/messages", chat("olmoe", prompt), "X-Api-Key", key[1:]).is(t, http.StatusUnauthorized, "authentication_error")

	s.post("/v1/messages", chat("olmoe", prompt), "X-Api-Key", key).is(t, http.StatusOK)
	s.post("/v1/chat/completions", chat("olmoe", prompt), "Authorization", "bearer "+key).is(t, http.StatusOK)
	s.post("/v1/chat/completions", chat(prompt, prompt), "X-Api-Key", key).is(t, http.StatusNotFound)
	s.post("/v1/chat/completions", fields{prompt: 1}, "X-Api-Key", key).is(t, http.StatusBadRequest)
	s.get("/"+prompt+"?key="+key, "X-Api-Key", key).is(t, http.StatusNotFound)

	metrics := s.get("/metrics", "X-Api-Key", key)
	metrics.is(t, http.StatusOK, `sluice_requests_total{route="POST /v1/messages",status="200"} 1`,
		`sluice_model_loaded{backend="cpu",model="olmoe"} 1`, `sluice_tokens_total{kind="generated",model="olmoe"}`, "go_goroutines")
	s.Close()
	if told := s.log.String() + metrics.body; strings.Contains(told, prompt) || strings.Contains(told, key[1:]) || !strings.Contains(told, "tokens in") {
		t.Errorf("the log is %s", &s.log)
	}
}
