package exchange

import (
	"slices"
	"strings"

	"sluice/app/backend"
	"sluice/engine/generate"
)

// prepare arranges a request's messages, and hides tools that may not be called: a model that sees them tries to get round
// the ban, and answers nothing. Once the conversation has calls they stay, as they explain those and start its cached prefix.
func prepare(request *backend.Request) {
	request.Messages = arrange(request.Messages)
	hasCalls := func(message backend.Message) bool { return len(message.ToolCalls) > 0 }
	if request.ToolChoice.Mode == generate.CallNone && !slices.ContainsFunc(request.Messages, hasCalls) {
		request.Tools, request.ToolChoice.Names = nil, nil
	}
}

// arrange gives a conversation the shape that every template takes: one system message at most, at its start, and no two
// neighbours of one role but for tools' results. A later system message becomes the user's where it stands, since moving
// it would change the prefix. It also waits for any results that it came before, which must follow their calls.
func arrange(messages []backend.Message) (arranged []backend.Message) {
	messages = slices.Clone(messages)
	for i, leading := 0, true; i < len(messages); i++ {
		if leading = leading && messages[i].Role == "system"; !leading && messages[i].Role == "system" {
			messages[i].Role = "user"
		}
	}
	for len(messages) > 0 {
		run := 1
		for run < len(messages) && messages[run].Role == messages[0].Role && messages[0].Role != "tool" {
			run++
		}
		message := merge(messages[:run])
		if last := len(arranged) - 1; message.Role == "tool" && last > 0 && arranged[last].Role == "user" {
			arranged = slices.Insert(arranged, last, message)
		} else if last >= 0 && message.Role == "user" && arranged[last].Role == "user" {
			arranged[last] = merge([]backend.Message{arranged[last], message})
		} else {
			arranged = append(arranged, message)
		}
		messages = messages[run:]
	}
	return arranged
}

func merge(run []backend.Message) backend.Message {
	merged := backend.Message{Role: run[0].Role, ToolCallID: run[0].ToolCallID}
	var contents, thoughts []string
	for _, message := range run {
		contents, thoughts = append(contents, message.Content), append(thoughts, message.Reasoning)
		merged.ToolCalls = append(merged.ToolCalls, message.ToolCalls...)
	}
	merged.Content, merged.Reasoning = Paragraphs(contents), Paragraphs(thoughts)
	return merged
}

// Paragraphs joins the texts that are not empty, with a blank line between.
func Paragraphs(texts []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return text == "" }), "\n\n")
}
