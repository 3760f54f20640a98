// Package chat turns text and conversations into a model's tokens, and its tokens back into streamed text.
//
//	messages -> marks in content -> template -> split on added tokens -> native tokenizer -> ids
//	ids -> bytes (piece table) -> whole characters -> parser -> reasoning, calls, and text up to a stop text
//
// The native tokenizer is loaded once, without its added tokens, so no text can make it produce one. They are found
// here instead, where it is known which text came from a message. Decoding never calls it.
//
// A Codec is safe for concurrent use until Close, which frees native memory. A Reply belongs to one goroutine.
// Linking needs build/native/lib/libtokenizers.a, which build/tokenizer/build makes.
package chat

import (
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"sluice/engine/generate"
	"sluice/engine/internal/chat/format"
	"sluice/engine/internal/chat/template"
)

const (
	// MaxInputBytes limits a raw prompt or a whole conversation. It is about a million tokens of English.
	MaxInputBytes = 4 << 20
	// MaxMessages limits a conversation's turns.
	MaxMessages = generate.MaxMessages
)

var (
	// ErrNoTemplate reports a model that cannot hold a conversation, usually a base model.
	ErrNoTemplate = errors.New("the model has no chat template: choose its instruct release, or send it plain text (`sluice run --raw`)")
	// ErrTooLong reports input beyond MaxInputBytes or MaxMessages.
	ErrTooLong = errors.New("the input is too long")
)

// Codec is one model's tokenizer, chat template and end tokens.
type Codec struct {
	*vocabulary
	native *native
	ends   []int32
	closes []int32 // end a message, but not a reply

	format   *format.Format
	markers  map[int32]string // the format's tokens, as its parser reads them
	thinking thinkingOptions

	template    *template.Template
	templateErr error             // why template is nil
	named       map[string]string // bos_token and the like, for the template
	opened      time.Time         // the template's clock: a date that moved would change a conversation's prefix
}

// Open loads a model's text files. read returns one of them by name as UTF-8 without a BOM, or fs.ErrNotExist; only
// tokenizer.json is required. A missing or broken template is reported by EncodeChat, so that raw prompts still work.
func Open(read func(name string) ([]byte, error)) (*Codec, error) {
	settings, err := readSettings(read)
	if err != nil {
		return nil, err
	}
	data, err := readLimited(read, "tokenizer.json", maxTokenizerBytes)
	if err != nil {
		return nil, err
	}
	vocabulary, pipeline, err := parseTokenizer(data, settings)
	if err != nil {
		return nil, unusable("tokenizer.json", err)
	}
	native, err := openNative(pipeline)
	if err != nil {
		return nil, unusable("tokenizer.json", err)
	}

	c := &Codec{vocabulary: vocabulary, native: native, ends: settings.ends, named: settings.named, opened: time.Now()}
	if end := vocabulary.added.exact(settings.named["eos_token"]); end != nil {
		c.ends = append(c.ends, end.ID)
	}
	c.chooseFormat(settings.template)
	if settings.template == "" {
		c.templateErr = ErrNoTemplate
	} else if c.template, err = template.Compile(settings.template); err != nil {
		c.templateErr = templateError(err)
	} else {
		c.thinking = probeThinking(c.template, c.named)
	}
	return c, nil
}

func (c *Codec) chooseFormat(source string) {
	c.format = format.Choose(source, func(text string) (isToken, hidden bool) {
		token := c.added.exact(text)
		return token != nil, token != nil && token.Special
	})
	c.markers = map[int32]string{}
	for _, marker := range c.format.Tokens() {
		c.markers[c.added.exact(marker).ID] = c.format.Token(marker)
	}
	ends, goesOn := c.format.Ends()
	for _, end := range ends {
		if token := c.added.exact(end); token != nil {
			c.ends = append(c.ends, token.ID)
		}
	}
	if token := c.added.exact(goesOn); token != nil {
		c.ends = slices.DeleteFunc(c.ends, func(id int32) bool { return id == token.ID })
		c.closes = append(c.closes, token.ID)
	}
}

// Close frees the native tokenizer. Encoding fails afterwards; replies go on working.
func (c *Codec) Close() { c.native.close() }

// Size returns the highest token id plus one. A model's embedding may have more rows.
func (c *Codec) Size() int { return len(c.pieces.spans) }

// IsEnd reports whether the config, the generation config, the tokenizer or the format names token as ending a reply.
func (c *Codec) IsEnd(token int32) bool { return slices.Contains(c.ends, token) }

// EndsMessage reports whether a template puts token after a message.
func (c *Codec) EndsMessage(token int32) bool {
	return c.IsEnd(token) || slices.Contains(c.closes, token)
}

// EncodeText encodes a raw prompt: added tokens written in it count as tokens, and the tokenizer's BOS is added.
func (c *Codec) EncodeText(text string) ([]int32, error) {
	if err := checkInput(&generate.Request{Prompt: text}); err != nil {
		return nil, err
	}
	ids, err := c.encode(slices.Clone(c.before), escapeMarks(text))
	if err != nil {
		return nil, err
	}
	return append(ids, c.after...), nil
}

// EncodeChat encodes a valid request's conversation, followed by the opening of the assistant's next turn. Markup tokens
// written in a message or a tool stay text. The exception is those that are not special, such as <think>, in an
// assistant's content: the model wrote them as tokens, and templates look for them to drop old reasoning.
func (c *Codec) EncodeChat(request *generate.Request) ([]int32, error) {
	text, err := c.render(request)
	if err != nil {
		return nil, err
	}
	return c.encode(nil, text)
}

// encode appends the tokens of marked text to ids.
func (c *Codec) encode(ids []int32, text string) ([]int32, error) {
	for part := range c.added.split(text) {
		if part.token != nil {
			ids = append(ids, part.token.ID)
			continue
		}
		var err error
		if ids, err = c.native.encode(ids, removeMarks(part.text), part.place); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

func checkInput(request *generate.Request) error {
	if len(request.Messages) > MaxMessages {
		return fmt.Errorf("%w: %d messages, and the limit is %d; start a new conversation",
			ErrTooLong, len(request.Messages), MaxMessages)
	}
	size, texts := request.TextBytes(), request.Texts()
	for i := range request.Messages {
		size, texts = size+len(request.Messages[i].Role), append(texts, &request.Messages[i].Role)
	}
	if size > MaxInputBytes {
		return fmt.Errorf("%w: %d bytes, and the limit is %d; send less text", ErrTooLong, size, MaxInputBytes)
	}
	if slices.ContainsFunc(texts, func(text *string) bool { return !utf8.ValidString(*text) }) {
		return errors.New("the text is not valid UTF-8; save it as UTF-8 and send it again")
	}
	return nil
}

func templateError(err error) error {
	return fmt.Errorf("the model's chat template failed: %w; choose another model, or do without the template (`sluice run --raw`)", err)
}
