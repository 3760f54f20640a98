package format

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"sluice/engine/generate"
)

// harmony is the format of gpt-oss. A reply is a run of messages, of which the prompt has opened the first:
//
//	<|channel|>analysis<|message|>…<|end|><|start|>assistant<|channel|>final<|message|>text<|return|>
//	<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city": "Oslo"}<|call|>
var harmony = &family{
	signs:   []string{"<|channel|>", "<|message|>"},
	markers: slices.Concat(harmonyOpens, harmonyCloses, []string{"<|constrain|>"}),
	ends:    []string{"<|return|>", "<|call|>"}, goesOn: "<|end|>",

	hasCalls: true, arrange: arrangeHarmony, replyRule: harmonyReplyRule,
	start:    func(p *Parser, _ string) section { return harmonyMessage(p) },
	openText: func(string) string { return "<|channel|>final<|message|>" },
}

var (
	harmonyOpens  = []string{"<|start|>", "<|channel|>", "<|message|>"}
	harmonyCloses = []string{"<|end|>", "<|call|>", "<|return|>"}

	harmonyRecipient = regexp.MustCompile(`\bto=([^\s<]*)`)
	harmonyPreamble  = regexp.MustCompile(`^(<\|start\|>\w*)?\s*(<\|channel\|>\w*)?\s*`)
)

func harmonyMessage(p *Parser) section {
	return p.optional(append([]string{"to="}, harmonyOpens...), func(_, found string) section {
		if found == "" || found == "<|message|>" {
			return harmonyBody(p, "")
		}
		return harmonyHeader(p, found)
	})
}

func harmonyHeader(p *Parser, opening string) section {
	return p.gathered(append([]string{"<|message|>"}, harmonyCloses...), func(rest, found string) section {
		header := opening + literal(rest)
		if found == "<|message|>" {
			return harmonyBody(p, header)
		}
		// Whatever it has beyond a role and a channel is a call that was cut off, or an answer that lacks its marker.
		if text := harmonyPreamble.ReplaceAllString(header, ""); text != "" {
			p.text.newParagraph()
			p.text.write(text)
		}
		return harmonyMessage(p)
	})
}

func harmonyBody(p *Parser, header string) section {
	ends := append([]string{"<|start|>", "<|channel|>"}, harmonyCloses...)
	next := func(_, found string) section {
		if slices.Contains(harmonyOpens, found) {
			return harmonyHeader(p, found)
		}
		return harmonyMessage(p)
	}
	recipient := harmonyRecipient.FindStringSubmatch(header)
	if recipient == nil {
		to := &p.text
		if strings.Contains(header, "<|channel|>analysis") {
			to = &p.reasoning
		}
		to.newParagraph()
		return p.streamed(to, ends, next)
	}
	return p.gathered(ends, func(body, found string) section {
		name := strings.TrimPrefix(recipient[1], "functions.")
		if body = literal(body); !p.call([]generate.ToolCall{{Name: name, Arguments: generate.Object(body)}}) {
			p.text.newParagraph()
			p.text.write(recipient[0] + " " + body)
		}
		return next("", found)
	})
}

// arrangeHarmony suits a template that shows only a message's first call, takes a result to answer the last call before
// it, and refuses a call that comes with both reasoning and text.
func arrangeHarmony(messages []generate.Message) (arranged []generate.Message) {
	for i := 0; i < len(messages); i++ {
		message := messages[i]
		if len(message.ToolCalls) == 0 {
			arranged = append(arranged, message)
			continue
		}
		results := map[string][]generate.Message{}
		for ; i+1 < len(messages) && messages[i+1].Role == "tool"; i++ {
			result := messages[i+1]
			results[result.ToolCallID] = append(results[result.ToolCallID], result)
		}
		thought := cmp.Or(message.Reasoning, message.Content)
		if message.Reasoning != "" && message.Content != "" {
			thought += "\n\n" + message.Content
		}
		for _, call := range message.ToolCalls {
			arranged = append(arranged, generate.Message{Role: message.Role, Reasoning: thought, ToolCalls: []generate.ToolCall{call}})
			arranged, thought = append(arranged, results[call.ID]...), ""
			delete(results, call.ID)
		}
	}
	return arranged
}
