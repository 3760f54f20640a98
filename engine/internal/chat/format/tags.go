package format

import (
	"cmp"
	"slices"
	"strings"

	"sluice/engine/generate"
)

// tags describes the families that put reasoning and each call between two markers.
type tags struct {
	thinkOpen, thinkClose string // by default <think> and </think>
	thinkLabel            string // a word that may follow thinkOpen
	thinksAnywhere        bool   // and not only before its text

	callOpens []string
	callClose string   // "" if a call runs to the end of the reply
	inner     []string // the markers inside a call
	// readCalls reads what stands between a call's markers. It returns nil if that is malformed.
	readCalls func(p *Parser, body string) []generate.ToolCall
	// callRule is its counterpart, for one call. With no callClose, the calls are a JSON list of those.
	callRule func(g *grammar, tool Callable) string
}

func (t tags) family(f family) *family {
	t.thinkOpen, t.thinkClose = cmp.Or(t.thinkOpen, "<think>"), cmp.Or(t.thinkClose, "</think>")
	f.markers = slices.Concat([]string{t.thinkOpen, t.thinkClose, t.callClose}, t.callOpens, t.inner)
	f.hasCalls, f.start, f.openText, f.replyRule = t.readCalls != nil, t.start, t.openText, t.replyRule
	return &f
}

func (t *tags) openText(prompt string) string {
	if strings.HasSuffix(strings.TrimSpace(prompt), t.thinkOpen+t.thinkLabel) {
		return t.thinkClose
	}
	return ""
}

// opensReasoning reports whether a prompt that ends with tail has opened the reasoning.
func (t *tags) opensReasoning(f *Format, tail string) bool {
	return strings.HasSuffix(strings.TrimSpace(tail), f.Token(t.thinkOpen)+t.thinkLabel)
}

func (t *tags) start(p *Parser, tail string) section {
	opened := t.opensReasoning(p.Format, tail)
	first := p.optional([]string{t.thinkOpen}, func(_, found string) section {
		if opened || found != "" {
			return t.reasoning(p)
		}
		return t.text(p)
	})
	first.thenText = !opened
	return first
}

func (t *tags) reasoning(p *Parser) section {
	p.reasoning.newParagraph()
	p.text.trimStart = true
	thought := p.streamed(&p.reasoning, []string{t.thinkClose}, func(_, _ string) section { return t.text(p) })
	if t.thinkLabel == "" {
		return thought
	}
	return p.optional([]string{t.thinkLabel + "\n"}, func(_, _ string) section { return thought })
}

func (t *tags) text(p *Parser) section {
	var ends []string
	if t.thinksAnywhere {
		ends = append(ends, t.thinkOpen)
	}
	if len(p.tools) > 0 {
		ends = append(ends, t.callOpens...)
	}
	return p.streamed(&p.text, ends, func(_, found string) section {
		if found == t.thinkOpen {
			return t.reasoning(p)
		}
		return t.call(p, found)
	})
}

func (t *tags) call(p *Parser, opening string) section {
	var ends []string
	if t.callClose != "" {
		// A call that is never closed must not take the next one with it.
		ends = append(ends, t.callClose)
		if p.Token(opening) != opening {
			ends = append(ends, opening)
		}
	}
	return p.gathered(ends, func(body, found string) section {
		if found == t.callClose && p.call(t.readCalls(p, strings.TrimSpace(body))) {
			return t.text(p)
		}
		if p.text.write(opening + literal(body)); found == opening {
			return t.call(p, opening)
		}
		p.text.write(found)
		return t.text(p)
	})
}
