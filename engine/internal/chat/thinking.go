package chat

import (
	"time"

	"sluice/engine/generate"
	"sluice/engine/internal/chat/template"
)

// thinkingOptions holds the template's variables for each choice that it allows.
type thinkingOptions map[generate.Thinking]map[string]any

// efforts lists what templates call each effort, the likeliest first. Qwen3.8 refuses "high".
var efforts = map[generate.Thinking][]string{
	generate.ThinkLow: {"low"}, generate.ThinkMedium: {"medium"}, generate.ThinkHigh: {"high", "xhigh"},
}

// probeThinking tries each choice on a template. One is allowed if it gives a prompt that its alternatives do not.
func probeThinking(t *template.Template, named map[string]string) thinkingOptions {
	allowed, now := thinkingOptions{}, time.Now()
	probe := func(variable string, candidates map[generate.Thinking][]map[string]any) {
		if !t.Mentions(variable) {
			return
		}
		byPrompt := map[string][]generate.Thinking{}
		for choice, spellings := range candidates {
			for _, options := range spellings {
				hello := []generate.Message{{Role: "user", Content: "Hello"}}
				if prompt, err := t.Render(template.Conversation{Messages: hello, Tokens: named, Now: now, Options: options}); err == nil {
					allowed[choice], byPrompt[prompt] = options, append(byPrompt[prompt], choice)
					break
				}
			}
		}
		for _, alike := range byPrompt {
			for _, choice := range alike {
				if len(alike) > 1 {
					delete(allowed, choice)
				}
			}
		}
	}
	probe("enable_thinking", map[generate.Thinking][]map[string]any{
		generate.ThinkOn: {{"enable_thinking": true}}, generate.ThinkOff: {{"enable_thinking": false}},
	})
	levels := map[generate.Thinking][]map[string]any{}
	for choice, names := range efforts {
		for _, name := range names {
			levels[choice] = append(levels[choice], map[string]any{"enable_thinking": true, "reasoning_effort": name})
		}
	}
	probe("reasoning_effort", levels)
	return allowed
}

func (o thinkingOptions) choices() []generate.Thinking {
	choices := []generate.Thinking{}
	for _, choice := range []generate.Thinking{generate.ThinkOn, generate.ThinkOff, generate.ThinkLow, generate.ThinkMedium, generate.ThinkHigh} {
		if o[choice] != nil {
			choices = append(choices, choice)
		}
	}
	return choices
}

// ThinkingChoices returns the choices that the template allows beside its default.
func (c *Codec) ThinkingChoices() []generate.Thinking { return c.thinking.choices() }

// ReadThinkingChoices is [Codec.ThinkingChoices] without the cost of loading a tokenizer.
func ReadThinkingChoices(read func(name string) ([]byte, error)) ([]generate.Thinking, error) {
	settings, err := readSettings(read)
	if err != nil {
		return nil, err
	}
	compiled, err := template.Compile(settings.template)
	if err != nil {
		return nil, templateError(err)
	}
	return probeThinking(compiled, settings.named).choices(), nil
}
