package anthropic

import (
	"encoding/json/jsontext"
	"slices"
	"strings"

	"sluice/app/api/internal/exchange"
)

// content is a string or a list of blocks. The blocks stay raw, as one key has different forms in different types.
type content = exchange.TextOr[jsontext.Value]

// block is a content block of a request, of which only the type and any plain text have been read.
type block struct {
	kind  string
	text  string // of a text block
	field string
	raw   jsontext.Value
}

func (b block) decode(into any) error { return exchange.DecodeField(b.field, b.raw, into) }

func given(c content) bool { return c.Text != nil || c.List != nil }

// readBlocks refuses any block that is neither text nor of one of the other types. A string is one text block.
func readBlocks(field string, from content, others ...string) ([]block, error) {
	if from.Text != nil {
		return []block{{kind: "text", text: *from.Text, field: field}}, nil
	}
	blocks := make([]block, len(from.List))
	for i, raw := range from.List {
		blocks[i] = block{field: at(field, i), raw: raw}
		if err := blocks[i].read(others); err != nil {
			return nil, err
		}
	}
	return blocks, nil
}

func (b *block) read(others []string) error {
	var typed struct {
		Type string `json:"type"`
	}
	err := b.decode(&typed)
	switch b.kind = typed.Type; {
	case err != nil:
		return err
	case slices.Contains(others, b.kind):
		return nil
	case b.kind == "image":
		return exchange.Unsupported(b.field, "Sluice's models read no images: leave the image out, or describe it in text")
	case b.kind != "text":
		return notAmong(b.field+".type", b.kind, strings.Join(append([]string{"text"}, others...), ", "))
	}
	var plain struct {
		Text *string `json:"text"`
	}
	if err := b.decode(&plain); err != nil {
		return err
	}
	if plain.Text == nil {
		return exchange.Missing(b.field + ".text")
	}
	b.text = *plain.Text
	return nil
}

// readText returns content as paragraphs. Beside text it may have blocks of the other types, which [conversation.text] knows.
func (c *conversation) readText(field string, from content, others ...string) (string, error) {
	blocks, err := readBlocks(field, from, others...)
	if err != nil {
		return "", err
	}
	return c.text(blocks)
}

// text returns text, document, search_result and tool_reference blocks as paragraphs.
func (c *conversation) text(blocks []block) (_ string, err error) {
	texts := make([]string, len(blocks))
	for i, b := range blocks {
		switch b.kind {
		case "document":
			texts[i], err = c.document(b)
		case "search_result":
			texts[i], err = c.searchResult(b)
		case "tool_reference":
			texts[i], err = c.toolReference(b)
		default:
			texts[i] = b.text
		}
		if err != nil {
			return "", err
		}
	}
	return exchange.Paragraphs(texts), nil
}

// citable is what documents and search results share.
type citable struct {
	Title     string `json:"title"`
	Citations struct {
		Enabled bool `json:"enabled"`
	} `json:"citations"`
}

// tagged sets a text apart from its neighbours, under its title and one other label.
func (c citable) tagged(b block, label, value, text string) (string, error) {
	if c.Citations.Enabled {
		return "", exchange.Unsupported(b.field+".citations.enabled", "Sluice gives no citations: set it to false")
	}
	head := "<" + b.kind + ">\n"
	for _, line := range [][2]string{{"title", c.Title}, {label, value}} {
		if line[1] != "" {
			head += "<" + line[0] + ">" + line[1] + "</" + line[0] + ">\n"
		}
	}
	return head + text + "\n</" + b.kind + ">", nil
}

func (c *conversation) document(b block) (text string, err error) {
	var document struct {
		citable
		Context string `json:"context"`
		Source  struct {
			Type    string  `json:"type"`
			Data    *string `json:"data"`
			Content content `json:"content"`
		} `json:"source"`
	}
	if err := b.decode(&document); err != nil {
		return "", err
	}
	switch source, field := document.Source, b.field+".source"; {
	case source.Type == "text" && source.Data != nil:
		text = *source.Data
	case source.Type == "text":
		err = exchange.Missing(field + ".data")
	case source.Type == "content" && given(source.Content):
		text, err = c.readText(field+".content", source.Content)
	case source.Type == "content":
		err = exchange.Missing(field + ".content")
	default:
		err = notAmong(field+".type", source.Type, "text or content, as Sluice reads no PDF, URL or file")
	}
	if err != nil {
		return "", err
	}
	return document.tagged(b, "context", document.Context, text)
}

func (c *conversation) searchResult(b block) (string, error) {
	var result struct {
		citable
		Source  string  `json:"source"`
		Content content `json:"content"`
	}
	if err := b.decode(&result); err != nil {
		return "", err
	}
	text, err := c.readText(b.field+".content", result.Content)
	if err != nil {
		return "", err
	}
	return result.tagged(b, "source", result.Source, text)
}

// toolReference brings a deferred tool into the prompt.
func (c *conversation) toolReference(b block) (string, error) {
	var reference struct {
		Name string `json:"tool_name"`
	}
	if err := b.decode(&reference); err != nil {
		return "", err
	}
	if reference.Name == "" {
		return "", exchange.Missing(b.field + ".tool_name")
	}
	c.tools.load(reference.Name)
	return "Tool loaded: " + reference.Name, nil
}
