package exchange

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"sluice/app/backend"
	"sluice/engine/generate"
)

// slowHost is queued for a time, reads its prompt for another, and then ends with err.
type slowHost struct {
	Host
	body            string
	queued, reading time.Duration
	err             error
}

func (h slowHost) Body(context.Context) ([]byte, error) { return []byte(h.body), nil }
func (slowHost) MakeRoom(context.Context, int64) error  { return nil }

func (h slowHost) Reply(_ context.Context, _ string, _ backend.Request, observer backend.Observer) (*backend.Result, error) {
	if time.Sleep(h.queued); h.reading > 0 {
		observer.Start(generate.Start{})
		time.Sleep(h.reading)
	}
	return &backend.Result{}, h.err
}

func TestWaitingKeepsTheConnectionAliveButNotARefusalsStatus(t *testing.T) {
	const second, comment = time.Second, ": keep-alive\n\n"
	refusal, crash := generate.Blame("schema", errors.New("no")), errors.New("crashed")
	for name, c := range map[string]struct {
		host   slowHost
		stream bool
		status int
		body   string
		spoilt bool
	}{
		"long prefill":            {slowHost{reading: 11 * second}, false, 200, "  \"done\"\n", false},
		"long prefill, streamed":  {slowHost{reading: 11 * second}, true, 200, comment + comment + "data: done\n\n", false},
		"refused after a wait":    {slowHost{queued: 99 * second, err: refusal}, true, 400, "\"format: no\"\n", false},
		"refused after long":      {slowHost{queued: 999 * second, err: refusal}, false, 400, "\"format: no\"\n", false},
		"the same, streamed":      {slowHost{queued: 126 * second, err: refusal}, true, 200, comment + "event: error\ndata: format: no\n\n", false},
		"crash before any byte":   {slowHost{reading: second, err: crash}, false, 503, "\"crashed\"\n", false},
		"crash after white space": {slowHost{reading: 6 * second, err: crash}, false, 200, " \"crashed\"\n", true},
	} {
		synctest.Test(t, func(t *testing.T) {
			w, responder := httptest.NewRecorder(), Responder{Shape: func(e *Error) any { return e.Message }, Silence: 5 * second}
			_, spoilt := responder.Respond(w, httptest.NewRequest(http.MethodPost, "/", nil), c.host, func(call *Call) error {
				if call.Fields = map[string]string{"schema": "format"}; c.stream {
					call.Stream(Stream{Failure: func(e *Error) []Event { return []Event{{"error", e.Message}} }})
				}
				_, err := call.Reply("m", backend.Request{}, backend.Observer{})
				if err == nil && c.stream {
					call.Send(Event{Data: "done"})
				} else if err == nil {
					call.JSON("done")
				}
				return err
			})
			if w.Code != c.status || w.Body.String() != c.body || spoilt != c.spoilt {
				t.Errorf("%s: got %d %q, spoilt %v", name, w.Code, w.Body, spoilt)
			}
		})
	}
}

func TestABadBodyIsRefusedByField(t *testing.T) {
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(`{"turns": [{"content": "é"}]}`)
	for body, want := range map[string]string{
		`{"turns": [{"content": "é"}], "user": "x", "audio": null}`: "é",
		"\ufeff{\"turns\": [{\"content\": \"é\"}]}\r\n":             "é",
		wide:                                  "é",
		`{"turns": [{"content": "a\ud83d"}]}`: "a\ufffd",

		``:                                     "body: it is not a JSON object",
		`[]`:                                   "body: it is not a JSON object",
		"{\"turns\": \"\xe9\"}":                "body: it is not valid UTF-8",
		`{"turns": [{"content": "a"}]} {}`:     "body: the JSON is malformed",
		`{"turns": [{}, {"content": tru}]}`:    "turns[1].content: the JSON is malformed",
		`{"count": 1, "count": 2}`:             "count: the JSON is malformed",
		`{"count": 1.5}`:                       "count: this value cannot be used: give a whole number",
		`{"turns": [{"content": 5}]}`:          "turns[0].content: this value cannot be used: give a string or a list",
		`{"turns": [{"content": ["a", 5]}]}`:   "turns[0].content[1]: this value cannot be used: give a string",
		`{"audio": {}}`:                        "audio: Sluice does not support",
		`{"user": ` + strings.Repeat("[", 999): "user: it is nested more than 64 deep",

		`{"user": [` + strings.Repeat("{},", MaxContainers) + "{}]}":    "body: it has more than",
		`{"turns": [` + strings.Repeat("null,", MaxContainers) + "{}]}": "body: it has more than",
	} {
		var decoded struct {
			Turns []struct {
				Content TextOr[string] `json:"content"`
			} `json:"turns"`
			Count  int    `json:"count"`
			Others Others `json:",embed"`
		}
		call := Call{Request: httptest.NewRequest(http.MethodPost, "/", nil), host: slowHost{body: body}}
		err := call.Decode(&decoded)
		if err == nil {
			err = RefuseOthers("", decoded.Others, "user")
		}
		if err == nil && *decoded.Turns[0].Content.Text != want || err != nil && !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.60q gives %v, want %q", body, err, want)
		}
	}
}

func TestMessagesAreArrangedForAnyTemplate(t *testing.T) {
	roles := map[byte]string{'s': "system", 'u': "user", 'a': "assistant", 't': "tool"}
	for given, want := range map[string]string{
		"s1 s2 u3 u4 a5 a6 t7 t8": "s1+2 u3+4 a5+6 t7 t8",
		"u1 s2 a3 s4 u5":          "u1+2 a3 u4+5",
		"u1 a2 t3 s4 t5 u6":       "u1 a2 t3 t5 u4+6",
	} {
		var messages []backend.Message
		for word := range strings.FieldsSeq(given) {
			messages = append(messages, backend.Message{Role: roles[word[0]], Content: word[1:]})
		}
		var got []string
		for _, message := range arrange(messages) {
			got = append(got, message.Role[:1]+strings.ReplaceAll(message.Content, "\n\n", "+"))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s becomes %s, want %s", given, got, want)
		}
	}
}
