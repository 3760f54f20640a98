// Package chat turns text and conversations into a model's tokens, and its tokens back into streamed text.
//
//	messages -> marks in content -> template -> split on added tokens -> native tokenizer -> ids
//	ids -> bytes (piece table) -> whole characters -> stop texts -> deltas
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

	"sluice/engine/internal/chat/template"
)

const (
	// MaxInputBytes limits a raw prompt or a whole conversation. It is about a million tokens of English.
	MaxInputBytes = 4 << 20
	// MaxMessages limits a conversation's turns, since some templates take time quadratic in their number.
	MaxMessages = 10_000
)

var (
	// ErrNoTemplate reports a model that cannot hold a conversation, usually a base model.
	ErrNoTemplate = errors.New("the model has no chat template: choose its instruct release, or send it plain text (`sluice run --raw`)")
	// ErrTooLong reports input beyond MaxInputBytes or MaxMessages.
	ErrTooLong = errors.New("the input is too long")
)

// Message is one turn of a conversation.
type Message struct{ Role, Content string }

// Codec is one model's tokenizer, chat template and end tokens.
type Codec struct {
	*vocabulary
	native *native
	ends   []int32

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
	if settings.template == "" {
		c.templateErr = ErrNoTemplate
	} else if c.template, err = template.Compile(settings.template); err != nil {
		c.templateErr = templateError(err)
	}
	return c, nil
}

// Close frees the native tokenizer. Encoding fails afterwards; replies go on working.
func (c *Codec) Close() { c.native.close() }

// Size returns the highest token id plus one. A model's embedding may have more rows.
func (c *Codec) Size() int { return len(c.pieces.spans) }

// IsEnd reports whether the config, the generation config or the tokenizer names token as ending a reply.
func (c *Codec) IsEnd(token int32) bool { return slices.Contains(c.ends, token) }

// EncodeText encodes a raw prompt: added tokens written in it count as tokens, and the tokenizer's BOS is added.
func (c *Codec) EncodeText(text string) ([]int32, error) {
	if err := checkInput(Message{Content: text}); err != nil {
		return nil, err
	}
	ids, err := c.encode(slices.Clone(c.before), escapeMarks(text))
	if err != nil {
		return nil, err
	}
	return append(ids, c.after...), nil
}

// EncodeChat encodes a conversation, followed by the opening of the assistant's next turn. Markup tokens written in a
// message stay text. The exception is those that a Reply shows, such as <think>, in an assistant's message: the model
// wrote them as tokens, and templates look for them to drop old reasoning.
func (c *Codec) EncodeChat(messages []Message) ([]int32, error) {
	text, err := c.render(messages)
	if err != nil {
		return nil, err
	}
	return c.encode(nil, text)
}

// render returns the prompt as marked text.
func (c *Codec) render(messages []Message) (string, error) {
	if c.template == nil {
		return "", c.templateErr
	}
	if len(messages) == 0 {
		return "", errors.New("the conversation is empty; send at least one message")
	}
	if err := checkInput(messages...); err != nil {
		return "", err
	}
	turns := make([]template.Message, len(messages))
	for i, message := range messages {
		protected := (*addedToken).isMarkup
		if message.Role == "assistant" {
			protected = func(token *addedToken) bool { return token.Special }
		}
		turns[i] = template.Message{
			Role:    c.added.protect(message.Role, protected),
			Content: c.added.protect(message.Content, protected),
		}
	}
	text, err := c.template.Render(turns, c.named, c.opened)
	if err != nil {
		return "", templateError(err)
	}
	return text, nil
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

func checkInput(messages ...Message) error {
	if len(messages) > MaxMessages {
		return fmt.Errorf("%w: %d messages, and the limit is %d; start a new conversation",
			ErrTooLong, len(messages), MaxMessages)
	}
	size := 0
	for _, message := range messages {
		size += len(message.Role) + len(message.Content)
	}
	if size > MaxInputBytes {
		return fmt.Errorf("%w: %d bytes, and the limit is %d; send less text", ErrTooLong, size, MaxInputBytes)
	}
	for _, message := range messages {
		if !utf8.ValidString(message.Role) || !utf8.ValidString(message.Content) {
			return errors.New("the text is not valid UTF-8; save it as UTF-8 and send it again")
		}
	}
	return nil
}

func templateError(err error) error {
	return fmt.Errorf("the model's chat template failed: %w; choose another model, or do without the template (`sluice run --raw`)", err)
}
