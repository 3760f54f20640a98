package anthropic

import (
	"context"
	"encoding/json/v2"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/app/api/internal/apitest"
	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

var randomID = regexp.MustCompile(`"(msg|toolu)_\w{26}"`)

func withoutIDs(response string) string { return randomID.ReplaceAllString(response, `"$1"`) }

// events returns a stream's events, and their names in a line.
func events(t *testing.T, stream string) (all []object, names string) {
	t.Helper()
	for text := range strings.SplitSeq(strings.TrimSpace(stream), "\n\n") {
		name, data, _ := strings.Cut(strings.TrimPrefix(text, "event: "), "\ndata: ")
		all, names = append(all, parse[object](data)), names+name+" "
		equal[any](t, all[len(all)-1]["type"], name)
	}
	return all, names
}

var eventOrder = regexp.MustCompile(`^message_start (content_block_start (content_block_delta )+content_block_stop )*message_delta message_stop $`)

// accumulate builds a message from its stream, as a client does.
func accumulate(t *testing.T, stream string) object {
	t.Helper()
	all, names := events(t, stream)
	if !eventOrder.MatchString(names) {
		t.Fatalf("the events are out of order: %s", names)
	}
	message := all[0]["message"].(object)
	for _, event := range all[1:] {
		blocks := message["content"].([]any)
		switch event["type"] {
		case "content_block_start":
			equal[any](t, event["index"], float64(len(blocks)))
			message["content"] = append(blocks, event["content_block"])
		case "content_block_delta":
			block, delta := blocks[int(event["index"].(float64))].(object), event["delta"].(object)
			if key := strings.TrimSuffix(delta["type"].(string), "_delta"); key == "input_json" {
				block["input"] = parse[any](delta["partial_json"].(string))
			} else {
				block[key] = block[key].(string) + delta[key].(string)
			}
		case "message_delta":
			maps.Copy(message, event["delta"].(object))
			maps.Copy(message["usage"].(object), event["usage"].(object))
		}
	}
	return message
}

func TestStreamedAndNotAreTheSame(t *testing.T) {
	type result = generate.Result
	const hello = `{"type":"text","text":"Héllo"}`
	calls := []generate.ToolCall{{Name: "weather", Arguments: `{"city": "Oslo"}`}, {Name: "weather"}}
	const uses = `{"type":"tool_use","id":"toolu","name":"weather","input":{"city":"Oslo"}},{"type":"tool_use","id":"toolu","name":"weather","input":{}}`

	for name, test := range map[string]struct {
		members         string
		result          result
		content, reason string
		sequence        any
	}{
		"text":       {result: result{Text: "Héllo"}, content: hello, reason: "end_turn"},
		"nothing":    {reason: "end_turn"},
		"stop text":  {result: result{Text: "Héllo", StopText: "END"}, content: hello, reason: "stop_sequence", sequence: "END"},
		"limit":      {result: result{Text: "Héllo", FinishReason: generate.FinishLength}, content: hello, reason: "max_tokens"},
		"full":       {result: result{FinishReason: generate.FinishLength, Full: true}, reason: "model_context_window_exceeded"},
		"calls":      {result: result{Text: "Héllo", ToolCalls: calls}, content: hello + "," + uses, reason: "tool_use"},
		"calls, cut": {result: result{ToolCalls: calls, FinishReason: generate.FinishLength}, content: uses, reason: "max_tokens"},
		"thinking": {
			result:  result{Reasoning: "Hm.", Text: "Héllo"},
			content: `{"type":"thinking","thinking":"Hm.","signature":"sluice00"},` + hello, reason: "end_turn",
		},
		"thinking omitted": {
			members: `,"thinking":{"type":"adaptive","display":"omitted"}`, result: result{Reasoning: "Hm."},
			content: `{"type":"thinking","thinking":"","signature":"sluice00SG0u"}`, reason: "end_turn",
		},
		"thinking disabled": {
			members: `,"thinking":{"type":"disabled"}`, result: result{Reasoning: "Hm.", Text: "Héllo"}, content: hello, reason: "end_turn",
		},
	} {
		t.Run(name, func(t *testing.T) {
			test.result.PromptTokens, test.result.ReusedPrefixTokens = 30, 20
			test.result.TokenIDs, test.result.ReasoningTokens = []int32{1, 2, 3}, 2
			want := parse[object](`{"type":"message","id":"msg","role":"assistant","model":"m","content":[` + test.content + `],
				"usage":{"input_tokens":10,"cache_read_input_tokens":20,"cache_creation_input_tokens":0,"output_tokens":3,
				"output_tokens_details":{"thinking_tokens":2}}}`)
			want["stop_reason"], want["stop_sequence"] = test.reason, test.sequence
			s := serve(t, test.result)
			equal(t, parse[object](withoutIDs(s.create(offersWeather+test.members))), want)
			equal(t, accumulate(t, withoutIDs(s.create(offersWeather+test.members+`,"stream":true`))), want)
		})
	}
}

func TestAReplyReturnsAsItWasWritten(t *testing.T) {
	for _, display := range []string{"summarized", "omitted"} {
		s := serve(t, generate.Result{Reasoning: "Hm… yes.", Text: "Hello"})
		content, _ := json.Marshal(parse[object](s.create(`"thinking":{"type":"adaptive","display":"` + display + `"}`))["content"])
		returned := s.asked(turns(`"Hi"`, string(content), `"More"`)).Messages[1]
		equal(t, returned, generate.Message{Role: "assistant", Content: "Hello", Reasoning: "Hm… yes."})
	}
}

func TestNoTokensOnlyCachesThePrompt(t *testing.T) {
	s := serve(t, generate.Result{Text: "Hello", TokenIDs: []int32{1}, PromptTokens: 30})
	message := accumulate(t, s.create(`"max_tokens":0,"stream":true`))
	used := message["usage"].(object)
	equal(t, []any{message["content"], message["stop_reason"], used["input_tokens"], used["output_tokens"]}, []any{[]any{}, "max_tokens", 30.0, 0.0})
	equal(t, s.host.Requests[0].MaxTokens, 1)
}

type streamingHost struct{ *apitest.Host }

func (streamingHost) MakeRoom(context.Context, int64) error { return nil }

func (streamingHost) Body(context.Context) ([]byte, error) { return []byte(with(`"stream":true`)), nil }

func TestAStreamTellsOfUsageWaitingAndFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := &apitest.Host{Script: func(_ string, _ generate.Request, observer generate.Observer) (*generate.Result, error) {
			observer.Start(generate.Start{PromptTokens: 30, ReusedPrefixTokens: 20})
			time.Sleep(2500 * time.Millisecond)
			observer.Text("Hel")
			return nil, errors.New("the worker ended")
		}}
		response, responder := httptest.NewRecorder(), exchange.Responder{Shape: Shape, Silence: time.Second}
		_, _ = responder.Respond(response, httptest.NewRequest(http.MethodPost, "/v1/messages", nil), streamingHost{host}, createMessage)

		all, names := events(t, response.Body.String())
		equal(t, names, "message_start ping ping content_block_start content_block_delta error ")
		used := all[0]["message"].(object)["usage"].(object)
		equal(t, []any{used["input_tokens"], used["cache_read_input_tokens"]}, []any{10.0, 20.0})
		equal[any](t, all[len(all)-1]["error"], object{"type": "api_error", "message": "the worker ended"})
	})
}
