package report

import (
	"fmt"
	"regexp"
	"strings"
)

// mostMarkdownBytes is under the 65,536 characters of a GitHub issue, with room for the poster's own words.
const mostMarkdownBytes = 60_000

var (
	markupPattern = regexp.MustCompile("[\\\\`*_\\[\\]<>|&~#$]")
	listPattern   = regexp.MustCompile(`^(\d*)([-+.)] |-{2,})`)
	// A backslash does not stop GitHub from making mentions, references, links and emoji. An empty comment does.
	autolinkPattern = regexp.MustCompile(`(?i)[@#]|\bGH-|www\b|:`)
	harmlessPattern = regexp.MustCompile(`:<!---->( |\d\d |$)`) // a colon in a sentence or a time
)

// literal makes text that Markdown shows as it is.
func literal(text string) string {
	text = markupPattern.ReplaceAllString(oneLine(text), `\$0`)
	text = autolinkPattern.ReplaceAllString(text, "$0<!---->")
	return harmlessPattern.ReplaceAllString(text, ":$1")
}

func paragraph(text string) string { return listPattern.ReplaceAllString(literal(text), `$1\$2`) }

// Markdown gives report.md. Reference matter is folded, and left out where it would make the text too long to post.
func (r *Report) Markdown() string {
	v := r.View()
	text := fmt.Sprintf("## %s\n\n%s\n\n", literal(v.Title), paragraph(v.Subtitle))
	for _, warning := range v.Warnings {
		text += "> **" + literal(warning) + "**\n\n"
	}
	for _, s := range v.Sections {
		body := strings.Join(mapped(s.Tables, Table.markdown), "")
		for _, note := range s.Notes {
			body += paragraph(note) + "\n\n"
		}
		switch {
		case !s.Folded:
			text += "### " + literal(s.Title) + "\n\n" + body
		case len(text)+len(body) > mostMarkdownBytes:
			text += "“" + s.Title + "” is too long to post here: see report.html.\n\n"
		default:
			text += "<details><summary>" + s.Title + "</summary>\n\n" + body + "</details>\n\n"
		}
	}
	return strings.TrimSuffix(text, "\n")
}

func (t Table) markdown() string {
	line := func(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
	head, text := mapped(t.Head, literal), ""
	if len(head) == 0 { // Markdown has no table without one
		head = []string{literal(t.Title), ""}
	} else if t.Title != "" {
		text = "#### " + literal(t.Title) + "\n\n"
	}
	text += line(head) + line(mapped(t.Rows[0], func(c Cell) string {
		if c.Numeric {
			return "--:"
		}
		return "---"
	}))
	for _, cells := range t.Rows {
		text += line(mapped(cells, func(c Cell) string { return literal(c.String()) }))
	}
	return text + "\n"
}
