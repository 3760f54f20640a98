package bench

import (
	"context"
	"strings"

	"sluice/app/backend"
)

// kind is the sort of text that a prompt has, and asks for.
type kind int

const (
	prose kind = iota
	code
	mixed // code, with prose for a reply
	document
)

// system stands in for a template's own, which may be long and may hold the date.
const system = "Answer at length."

// tasks follow the text. A document has two, which part at their first word.
var tasks = map[kind][]string{
	prose: {"Continue this essay."},
	code:  {"Finish this program. Reply with code only."},
	mixed: {"Explain in plain words what such a program is for."},
	document: {
		"Summarize each part of the file above in a paragraph.",
		"Which problems do the essays above describe, and how was each solved?",
	},
}

// prompt names a text of at most so many tokens, template included.
type prompt struct {
	kind    kind
	length  int
	variant int // of the task; the text is the same
}

// prompter cuts prompts to length with the loaded model's tokenizer, once each.
type prompter struct {
	count func(context.Context, backend.Request) (int, error)
	raw   bool
	texts map[prompt]string
}

// chooseForm has a model whose template is absent or fails read plain text.
func (p *prompter) chooseForm(ctx context.Context) (err error) {
	if _, err = p.count(ctx, p.wrap("Hello", prompt{})); err != nil {
		p.raw = true
		_, err = p.count(ctx, p.wrap("Hello", prompt{}))
	}
	return err
}

func (p *prompter) form() string {
	if p.raw {
		return "model-written, as plain text: the model has no chat template that takes them"
	}
	return "model-written, in the model's chat template"
}

func (p *prompter) wrap(text string, asked prompt) backend.Request {
	text += "\n\n" + tasks[asked.kind][asked.variant]
	if p.raw {
		return backend.Request{Prompt: text + "\n\n"}
	}
	return backend.Request{Messages: []backend.Message{{Role: "system", Content: system}, {Role: "user", Content: text}}}
}

func (p *prompter) request(ctx context.Context, asked prompt) (backend.Request, error) {
	longest := prompt{asked.kind, asked.length, len(tasks[asked.kind]) - 1}
	if _, cut := p.texts[longest]; !cut {
		text, err := p.cut(ctx, longest)
		if err != nil {
			return backend.Request{}, err
		}
		if p.texts == nil {
			p.texts = map[prompt]string{}
		}
		p.texts[longest] = text
	}
	return p.wrap(p.texts[longest], asked), nil
}

// cut returns the start of a kind's text that comes within a two-hundredth of the length, or as near as whole words do.
// If the template alone is too long, it returns a few words.
func (p *prompter) cut(ctx context.Context, asked prompt) (string, error) {
	const fewestBytes, typicalTokenBytes = 32, 4
	whole := textOf(asked.kind)
	words := func(bytes int) string { return whole[:strings.LastIndexAny(whole[:bytes], " \n")] }
	fitting, tooLong := fewestBytes, len(whole)+1
	for bytes := min(asked.length*typicalTokenBytes, len(whole)); tooLong-fitting > 1; {
		tokens, err := p.count(ctx, p.wrap(words(bytes), asked))
		if err != nil {
			return "", err
		}
		if tokens > asked.length {
			tooLong = bytes
		} else if fitting = bytes; tokens >= asked.length-asked.length/200 {
			break
		}
		if bytes = bytes * asked.length / tokens; bytes <= fitting || bytes >= tooLong {
			bytes = (fitting + tooLong) / 2
		}
	}
	return words(fitting), nil
}
