// Package generate describes a request for a reply, and its result. It has no native code, so that programs which only
// talk to the model's worker process need not link the engine.
package generate

import (
	"cmp"
	"errors"
	"fmt"
)

// Limits on a request.
const (
	MaxTextBytes   = 4 << 20 // of a prompt, or of all the messages and tools together
	MaxMessages    = 10_000  // since some templates take time quadratic in their number
	MaxSchemaBytes = 256 << 10
	MaxBiases      = 1024
	MaxTopLogprobs = 100
	MaxStops       = 64
	MaxStopBytes   = 1 << 10
)

// Message is one turn of a chat.
type Message struct {
	Role    string `json:"role"` // "system", "user", "assistant" or "tool"
	Content string `json:"content"`

	Reasoning string     `json:"reasoning,omitempty"` // an assistant's; the template decides whether the model sees it
	ToolCalls []ToolCall `json:"tool_calls,omitempty"`
	// ToolCallID says which call a tool's message answers. Results that name none are in the order of the calls.
	ToolCallID string `json:"tool_call_id,omitempty"`
}

// Request asks for the reply to Messages, or for the continuation of a raw Prompt.
type Request struct {
	Messages []Message `json:"messages,omitempty"`
	Tools    []Tool    `json:"tools,omitempty"`
	Thinking Thinking  `json:"thinking,omitempty"`
	Prompt   string    `json:"prompt,omitempty"` // used when there are no messages; no template is applied
	// PromptIDs is a raw prompt that is already tokens.
	PromptIDs []int32 `json:"prompt_ids,omitempty"`
	// Continue makes the last message, an assistant's, the start of the reply's text. The result has only what follows.
	Continue bool `json:"continue,omitempty"`

	// Schema is a JSON schema that the reply's text is held to while it is drawn. Reasoning and calls are not.
	Schema     Object     `json:"schema,omitempty"`
	ToolChoice ToolChoice `json:"tool_choice,omitzero"`

	Sampling
	LogitBias map[int32]float64 `json:"logit_bias,omitempty"` // by token; added first

	MaxTokens   int      `json:"max_tokens,omitempty"` // 0 for as many as the context holds
	Stop        []string `json:"stop,omitempty"`
	IgnoreEOS   bool     `json:"ignore_eos,omitempty"`
	TopLogprobs int      `json:"top_logprobs,omitempty"`
	// Logprobs sends the text's tokens to [Observer.Token], each with its TopLogprobs, which the result then leaves out.
	Logprobs bool `json:"logprobs,omitempty"`

	// Begun is the tokens of this same request's suspended reply. The result has them; the observer is not shown them again.
	Begun []int32 `json:"begun,omitempty"`

	// Conversation says whose the cached prefixes are, so that they can be deleted with it.
	Conversation string `json:"conversation,omitempty"`
	// Uncached reads the prompt from its start. Timed asks for the result's Timing.
	Uncached bool `json:"uncached,omitempty"`
	Timed    bool `json:"timed,omitempty"`
}

// Texts returns the places of the request's texts, which are all that can make it large.
func (r *Request) Texts() []*string {
	texts := []*string{&r.Prompt, (*string)(&r.Schema)}
	for i := range r.Tools {
		tool := &r.Tools[i]
		texts = append(texts, &tool.Name, &tool.Description, (*string)(&tool.Parameters))
	}
	for i := range r.Messages {
		message := &r.Messages[i]
		texts = append(texts, &message.Content, &message.Reasoning, &message.ToolCallID)
		for j := range message.ToolCalls {
			call := &message.ToolCalls[j]
			texts = append(texts, &call.ID, &call.Name, (*string)(&call.Arguments))
		}
	}
	return texts
}

// TextBytes returns the size of the request's texts. JSON counts for somewhat more, as it takes more once it is read.
func (r *Request) TextBytes() (size int) {
	const idBytes = 4
	size = idBytes * len(r.PromptIDs)
	for _, text := range r.Texts() {
		size += len(*text)
	}
	for _, tool := range r.Tools {
		size += tool.Parameters.structureBytes()
	}
	for _, message := range r.Messages {
		for _, call := range message.ToolCalls {
			size += call.Arguments.structureBytes()
		}
	}
	return size
}

// TextField returns the name of the field that has the request's text.
func (r *Request) TextField() string {
	if len(r.Messages) == 0 {
		return "prompt"
	}
	return "messages"
}

// Validate refuses a request that no model could serve, with a [*FieldError].
func (r *Request) Validate() error {
	return cmp.Or(
		Blame(r.TextField(), r.validateText()), Blame("stop", r.validateStops()), r.validateCounts(),
		r.Sampling.Validate(), Blame("logit_bias", r.validateBias()), Blame("thinking", r.Thinking.validate()),
		Blame("tools", r.validateTools()), Blame("messages", r.validateCalls()),
		Blame("tool_choice", r.validateChoice()), Blame("schema", r.validateSchema()),
	)
}

func (r *Request) validateText() error {
	last := len(r.Messages) - 1
	switch {
	case last < 0 && r.Prompt == "" && len(r.PromptIDs) == 0:
		return errors.New("the prompt is empty: give some text")
	case last < 0 && (len(r.Tools) > 0 || r.Thinking != ""):
		return errors.New("a raw prompt has no template to take tools or a thinking choice: leave them out, or send messages")
	case r.TextBytes() > MaxTextBytes:
		return fmt.Errorf("the text has %d bytes, and the limit is %d: send less of it", r.TextBytes(), MaxTextBytes)
	case len(r.Messages) > MaxMessages:
		return fmt.Errorf("there are %d messages, and the limit is %d: start a new conversation", len(r.Messages), MaxMessages)
	case r.Continue && (last < 1 || r.Messages[last].Role != "assistant" || len(r.Messages[last].ToolCalls) > 0):
		return errors.New("only an assistant's text that follows another message can be continued: end with a user's message")
	case r.Continue && (r.Schema != "" || r.ToolChoice.Mode == CallRequired):
		return errors.New("a reply that has been begun cannot be held to a schema or a forced call: end with a user's message")
	}
	return nil
}

func (r *Request) validateStops() error {
	if len(r.Stop) > MaxStops {
		return fmt.Errorf("there are %d stop texts: give at most %d", len(r.Stop), MaxStops)
	}
	for _, stop := range r.Stop {
		if len(stop) > MaxStopBytes {
			return fmt.Errorf("a stop text has %d bytes: shorten it to %d", len(stop), MaxStopBytes)
		}
	}
	return nil
}

func (r *Request) validateCounts() error {
	switch {
	case r.MaxTokens < 0:
		return Blame("max_tokens", fmt.Errorf("max tokens is %d: give a positive number, or 0 for no limit", r.MaxTokens))
	case r.TopLogprobs < 0 || r.TopLogprobs > MaxTopLogprobs:
		return Blame("top_logprobs", fmt.Errorf("top logprobs is %d: give a number from 0 to %d", r.TopLogprobs, MaxTopLogprobs))
	}
	return nil
}

func (r *Request) validateBias() error {
	if len(r.LogitBias) > MaxBiases {
		return fmt.Errorf("%d tokens have a bias: give at most %d", len(r.LogitBias), MaxBiases)
	}
	for token, bias := range r.LogitBias {
		if err := inRange("logit_bias", fmt.Sprint("the bias of token ", token), &bias, -100, 100); err != nil {
			return err
		}
	}
	return nil
}

func (r *Request) validateSchema() error {
	if len(r.Schema) > MaxSchemaBytes {
		return fmt.Errorf("the schema has %d bytes, and the limit is %d: shorten it", len(r.Schema), MaxSchemaBytes)
	}
	if err := cmp.Or(r.Schema, "{}").Validate(); err != nil {
		return fmt.Errorf("the schema cannot be used (%w): correct the JSON", err)
	}
	return nil
}
