package format

import "strings"

func (t *tags) replyRule(g *grammar) string {
	answer := t.answerRule(g)
	reasoned := g.rule(g.upTo(anyText, "", t.thinkClose), gap, answer)
	if t.opensReasoning(g.Format, g.tail) {
		return reasoned
	}
	// A model that is kept from its first choice may take up a marker that it was never taught.
	if !strings.Contains(g.template, t.thinkOpen) || strings.HasSuffix(strings.TrimSpace(g.tail), g.Token(t.thinkClose)) {
		return answer
	}
	return g.either(answer, g.rule(g.marker(t.thinkOpen), reasoned))
}

// answerRule names what follows the reasoning.
func (t *tags) answerRule(g *grammar) string {
	call := t.afterOpening(g)
	single := g.Single || t.callClose == ""
	if g.Text == nil && !g.Required {
		return t.textAndCalls(g, call, single)
	}
	var openings []string
	for _, marker := range t.callOpens {
		openings = append(openings, g.marker(marker))
	}
	calls := g.rule(g.either(openings...), call, gap)
	if !single && calls != never {
		calls += "+"
	}
	if g.Required {
		return calls
	}
	return g.either(g.jsonAs(g.Text, textLayout), calls)
}

func (t *tags) textAndCalls(g *grammar, call string, single bool) string {
	if !g.Offered {
		return anyText
	}
	free := g.freeText(t.callOpens)
	if call == never {
		return free
	}
	var leads []string // some text, and the marker that opens a call
	for _, marker := range t.callOpens {
		if g.isToken(marker) {
			leads = append(leads, g.rule(free, g.marker(marker)))
		} else {
			leads = append(leads, g.define("r", "[lazy]", anyText+" "+text(marker)))
		}
	}
	led := g.rule(g.either(leads...), call)
	if single {
		return g.either(free, g.rule(led, gap))
	}
	return g.rule(led+"*", free)
}

// afterOpening names what follows the marker that opens a call.
func (t *tags) afterOpening(g *grammar) string {
	call := g.anyCall(t.callRule)
	switch {
	case t.callClose != "":
		return g.rule(`"\n"?`, call, `"\n"?`, g.marker(t.callClose))
	case g.Single:
		return g.rule(gap, `"["`, call, `"]"`)
	}
	return g.rule(gap, `"["`, call, repeated(g.rule(`"," " "?`, call), "*"), `"]"`)
}
