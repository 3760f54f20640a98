//go:build realmodels

package engine

import (
	"slices"
	"strings"
	"testing"

	"sluice/engine/generate"
)

func TestGraniteCallsAToolAndUsesItsResult(t *testing.T) {
	request := generate.Request{
		Messages: []generate.Message{{Role: "user", Content: "What is the current weather in Boston?"}},
		Tools: []generate.Tool{{Name: "get_weather", Description: "Get the current weather in a city",
			Parameters: `{"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}`}},
		MaxTokens: 60, Sampling: generate.Sampling{Temperature: new(0.0)},
	}
	withSession(t, importPack(t, checkpoint("granite"), "8"), Options{Backend: backends["cpu"]}, func(s *Session) {
		var streamed []generate.ToolCall
		called, err := s.Generate(t.Context(), &request, generate.Observer{ToolCall: func(call generate.ToolCall) { streamed = append(streamed, call) }})
		must(t, err)
		want := []generate.ToolCall{{Name: "get_weather", Arguments: `{"city":"Boston"}`}}
		if !slices.Equal(called.ToolCalls, want) || !slices.Equal(streamed, want) || called.Text != "" {
			t.Fatalf("got %q and the calls %+v", called.Text, called.ToolCalls)
		}
		request.Messages = append(request.Messages, generate.Message{Role: "assistant", ToolCalls: called.ToolCalls},
			generate.Message{Role: "tool", Content: `{"celsius": 17, "sky": "cloudy"}`})
		if result := answer(t, s, request); !strings.Contains(result.Text, "17") || len(result.ToolCalls) > 0 {
			t.Errorf("got %q and the calls %+v", result.Text, result.ToolCalls)
		}
	})
}
