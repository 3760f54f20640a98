package format

import "slices"

// harmonyReplyRule allows one call at most, since the token after a call ends the reply.
func harmonyReplyRule(g *grammar) string {
	free := g.freeText(slices.Concat(harmonyOpens, harmonyCloses))
	if g.Continued {
		return free
	}
	channel, message, constrain := g.marker("<|channel|>"), g.marker("<|message|>"), g.marker("<|constrain|>")
	body := g.rule(optional(g.either(`" json"`, g.rule(`" "?`, constrain, `"json"`))), message)
	call := g.anyCall(func(g *grammar, tool Callable) string {
		recipient, name := text(" to=functions."+tool.Name), `("commentary" | "analysis")`
		return g.rule(g.either(g.rule(channel, name, recipient), g.rule(recipient, channel, name)), body, g.json(tool.Arguments))
	})

	asides, answer := `"analysis"`, never
	switch {
	case g.Required:
	case g.Text != nil:
		answer = g.jsonAs(g.Text, textLayout)
	default:
		asides, answer = `("analysis" | "commentary")`, free // the second is text
	}
	aside := g.rule(channel, asides, message, free, g.marker("<|end|>"), g.marker("<|start|>"), `"assistant"`)
	return g.rule(repeated(aside, "*"), g.either(call, g.rule(channel, `"final"`, body, answer)))
}
