package anthropic

import (
	"cmp"
	"encoding/base64"
	"encoding/json/jsontext"
	"slices"
	"strings"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

// The least budgets that count as a medium and a high effort. Models take an effort, and no budget.
const (
	mediumBudget = 4096
	highBudget   = 16384
)

// signed starts each signature. Nothing is verified: what follows it is the reasoning in base64, if the block omits that.
const signed = "sluice00"

var efforts = map[string]generate.Thinking{
	"low": generate.ThinkLow, "medium": generate.ThinkMedium,
	"high": generate.ThinkHigh, "xhigh": generate.ThinkHigh, "max": generate.ThinkHigh,
}

type thinking struct {
	Type         string `json:"type"`
	BudgetTokens int    `json:"budget_tokens"`
	Display      string `json:"display"`
}

func (t thinking) apply(effort generate.Thinking, request *generate.Request) error {
	if !slices.Contains([]string{"", "summarized", "omitted", "updates", "titles"}, t.Display) {
		return notAmong("thinking.display", t.Display, "summarized or omitted")
	}
	switch {
	case t == thinking{}: // which is how most clients switch it off
		request.Thinking = cmp.Or(effort, generate.ThinkOff)
	case t.Type == "disabled", t.Type == "between_tools":
		request.Thinking = generate.ThinkOff
	case t.Type != "enabled" && t.Type != "adaptive":
		return notAmong("thinking.type", t.Type, "enabled, adaptive or disabled")
	case t.BudgetTokens < 0:
		return exchange.Invalid("thinking.budget_tokens", "it is %d: give a positive number", t.BudgetTokens)
	case effort != "" || t.BudgetTokens == 0:
		request.Thinking = cmp.Or(effort, generate.ThinkOn)
	case t.BudgetTokens < mediumBudget:
		request.Thinking = generate.ThinkLow
	case t.BudgetTokens < highBudget:
		request.Thinking = generate.ThinkMedium
	default:
		request.Thinking = generate.ThinkHigh
	}
	return nil
}

// omitted reports whether thinking blocks leave their text out. Sluice writes no updates or titles to put in its place.
func (t thinking) omitted() bool { return t.Display != "" && t.Display != "summarized" }

func sign(omitted string) string { return signed + base64.StdEncoding.EncodeToString([]byte(omitted)) }

// omittedIn returns the reasoning that a signature carries. One from another server carries none.
func omittedIn(signature string) string {
	encoded, ours := strings.CutPrefix(signature, signed)
	if reasoning, err := base64.StdEncoding.DecodeString(encoded); ours && err == nil {
		return strings.ToValidUTF8(string(reasoning), "\uFFFD")
	}
	return ""
}

type contextEdit struct {
	Type string         `json:"type"`
	Keep jsontext.Value `json:"keep"`
}

// applyEdits carries out context management, of which Sluice has only the clearing of old reasoning.
func applyEdits(edits []contextEdit, messages []generate.Message) error {
	kept := len(messages)
	for i, edit := range edits {
		field := at("context_management.edits", i)
		if edit.Type != "clear_thinking_20251015" {
			return notAmong(field+".type", edit.Type, "clear_thinking_20251015, and shorten the history in the client")
		}
		keep := struct {
			Type  string `json:"type"`
			Value int    `json:"value"`
		}{"thinking_turns", 1}
		var into any = &keep
		if edit.Keep.Kind() == '"' {
			into = &keep.Type
		}
		if !absent(edit.Keep) {
			if err := exchange.DecodeField(field+".keep", edit.Keep, into); err != nil {
				return err
			}
		}
		if keep.Type == "thinking_turns" && keep.Value > 0 {
			kept = min(kept, keep.Value)
		} else if keep.Type != "all" {
			return exchange.Invalid(field+".keep", `this value cannot be used: give "all", or at least 1 of thinking_turns`)
		}
	}
	clearReasoning(messages, kept)
	return nil
}

// clearReasoning keeps that of the last turns only. A turn runs through its calls and their results.
func clearReasoning(messages []generate.Message, kept int) {
	turns := 0
	for i, within := len(messages)-1, false; i >= 0; i-- {
		if messages[i].Role == "user" {
			within = false
		} else if messages[i].Role == "assistant" && !within {
			turns, within = turns+1, true
		}
		if turns > kept {
			messages[i].Reasoning = ""
		}
	}
}
