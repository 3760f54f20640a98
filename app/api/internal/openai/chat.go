package openai

import (
	"cmp"
	"encoding/json/jsontext"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

type chatBody struct {
	choiceOptions
	Messages            []chatMessage   `json:"messages"`
	MaxCompletionTokens *int            `json:"max_completion_tokens"`
	Logprobs            bool            `json:"logprobs"`
	TopLogprobs         int             `json:"top_logprobs"`
	ResponseFormat      *textFormat     `json:"response_format"`
	ReasoningEffort     string          `json:"reasoning_effort"`
	Template            templateOptions `json:"chat_template_kwargs"`

	Tools             []tool         `json:"tools"`
	ToolChoice        jsontext.Value `json:"tool_choice"`
	ParallelToolCalls *bool          `json:"parallel_tool_calls"`
	Functions         []definition   `json:"functions"`
	FunctionCall      jsontext.Value `json:"function_call"`
}

func completeChat(call *exchange.Call) error {
	var body chatBody
	if err := call.Decode(&body); err != nil {
		return err
	}
	call.Fields = map[string]string{"schema": "response_format", "thinking": "reasoning_effort"}
	request := generate.Request{Logprobs: body.Logprobs, TopLogprobs: body.TopLogprobs}
	var tools toolbox
	err := cmp.Or(
		body.fill(&request), body.fillMessages(&request), body.fillTools(call, &tools, &request), body.checkLogprobs(),
		limitTokens("max_completion_tokens", body.MaxCompletionTokens, &request),
		body.ResponseFormat.hold("response_format", &request),
		body.Template.think("reasoning_effort", body.ReasoningEffort, &request),
	)
	if err != nil {
		return err
	}
	manner := dialect{idPrefix: "chatcmpl-", kind: "chat.completion", begin: body.beginChoice}
	if body.Stream {
		manner.kind += ".chunk"
	}
	return body.complete(call, []generate.Request{request}, &tools, manner)
}

func (b *chatBody) checkLogprobs() error {
	if b.TopLogprobs > 0 && !b.Logprobs {
		return exchange.Invalid("top_logprobs", "it needs logprobs: set that to true")
	}
	return within("top_logprobs", &b.TopLogprobs, 0, maxTopLogprobs)
}

func (b *chatBody) fillMessages(request *generate.Request) (err error) {
	if len(b.Messages) == 0 {
		return exchange.Invalid("messages", "there are none: give at least one")
	}
	request.Messages = make([]generate.Message, len(b.Messages))
	for i := 0; i < len(b.Messages) && err == nil; i++ {
		request.Messages[i], err = b.Messages[i].translate(at("messages", i))
	}
	return err
}

// legacy says that the tools came as functions, so that the reply has a function_call, and one at most.
func (b *chatBody) legacy() bool { return len(b.Functions) > 0 }

func (b *chatBody) fillTools(call *exchange.Call, tools *toolbox, request *generate.Request) error {
	toolsField, choiceField, choice := "tools", "tool_choice", b.ToolChoice
	if given(b.FunctionCall) {
		choiceField, choice = "function_call", b.FunctionCall
	}
	switch {
	case given(b.FunctionCall) && given(b.ToolChoice):
		return exchange.Invalid("function_call", "it cannot be used with tool_choice: leave it out")
	case b.legacy() && len(b.Tools) > 0:
		return exchange.Invalid("functions", "they cannot be used with tools: give them all as tools")
	case b.legacy():
		toolsField, b.ParallelToolCalls = "functions", new(false)
		for _, function := range b.Functions {
			b.Tools = append(b.Tools, tool{nested: nested[definition]{Type: "function"}, definition: function})
		}
	}
	call.Fields["tools"], call.Fields["tool_choice"] = toolsField, choiceField
	err := cmp.Or(tools.add(toolsField, b.Tools, generate.Tool{}), chooseTools(choiceField, choice, b.ParallelToolCalls, request))
	request.Tools = tools.functions
	return err
}

func (b *chatBody) beginChoice(generate.Request) func(piece) object {
	earlierCalls := 0
	return func(step piece) object {
		message := object{}
		if step.first {
			message = object{"role": "assistant", "content": "", "refusal": nil}
		}
		if step.reasoning != "" {
			message["reasoning_content"] = step.reasoning
		}
		if len(step.calls) > 0 {
			message["content"] = nil
			b.addCalls(message, step.calls, earlierCalls)
			earlierCalls += len(step.calls)
		}
		if step.text != "" {
			message["content"] = step.text
		}
		if step.finish == "tool_calls" && b.legacy() {
			step.finish = "function_call"
		}
		choice := object{"finish_reason": orNull(step.finish), "logprobs": nil}
		if b.Logprobs && (step.first || len(step.tokens) > 0) {
			choice["logprobs"] = object{"content": describeTokens(step.tokens), "refusal": nil}
		}
		if b.Stream {
			choice["delta"] = message
		} else {
			choice["message"] = message
		}
		return choice
	}
}

func (b *chatBody) addCalls(message object, calls []toolCall, earlier int) {
	described := make([]object, len(calls))
	for i, call := range calls {
		kind, members := "function", object{"name": call.Name, call.payloadKey(): call.payload}
		if b.legacy() {
			message["function_call"] = members
			return
		}
		if call.custom {
			kind = "custom"
		}
		if described[i] = (object{"id": call.id, "type": kind, kind: members}); b.Stream {
			described[i]["index"] = earlier + i
		}
	}
	message["tool_calls"] = described
}
