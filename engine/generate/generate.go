// Package generate describes a request for a reply, and its result. It has no native code, so that programs which only
// talk to the model's worker process need not link the engine.
package generate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"sluice/storage"
)

// Limits on a request.
const (
	MaxTextBytes   = 4 << 20 // of a prompt, or of all the messages and tools together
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
	Sampling

	MaxTokens   int      `json:"max_tokens,omitempty"` // 0 for as many as the context holds
	Stop        []string `json:"stop,omitempty"`
	IgnoreEOS   bool     `json:"ignore_eos,omitempty"`
	TopLogprobs int      `json:"top_logprobs,omitempty"`

	// Conversation says whose the cached prefixes are, so that they can be deleted with it.
	Conversation string `json:"conversation,omitempty"`
	// Uncached reads the prompt from its start. Timed asks for the result's Timing.
	Uncached bool `json:"uncached,omitempty"`
	Timed    bool `json:"timed,omitempty"`
}

// Texts returns the places of the request's texts, which are all that can make it large.
func (r *Request) Texts() []*string {
	texts := []*string{&r.Prompt}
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

// Validate refuses a request that no model could serve.
func (r *Request) Validate() error {
	for _, stop := range r.Stop {
		if len(stop) > MaxStopBytes {
			return fmt.Errorf("a stop text has %d bytes: shorten it to %d", len(stop), MaxStopBytes)
		}
	}
	switch {
	case len(r.Messages) == 0 && r.Prompt == "":
		return errors.New("the prompt is empty: give some text")
	case len(r.Messages) == 0 && (len(r.Tools) > 0 || r.Thinking != ""):
		return errors.New("a raw prompt has no template to take tools or a thinking choice: leave them out, or send messages")
	case r.TextBytes() > MaxTextBytes:
		return fmt.Errorf("the text has %d bytes, and the limit is %d: send less of it", r.TextBytes(), MaxTextBytes)
	case len(r.Stop) > MaxStops:
		return fmt.Errorf("there are %d stop texts: give at most %d", len(r.Stop), MaxStops)
	case r.MaxTokens < 0:
		return fmt.Errorf("max tokens is %d: give a positive number, or 0 for no limit", r.MaxTokens)
	case r.TopLogprobs < 0 || r.TopLogprobs > MaxTopLogprobs:
		return fmt.Errorf("top logprobs is %d: give a number from 0 to %d", r.TopLogprobs, MaxTopLogprobs)
	}
	return cmp.Or(r.Sampling.Validate(), r.Thinking.validate(), r.validateTools())
}

// Progress says how far a long step has come.
type Progress = storage.Progress

// Observer follows a reply. Any function may be nil.
type Observer struct {
	Text      func(delta string) // valid UTF-8; the deltas add up to the result's text
	Reasoning func(delta string) // likewise
	ToolCall  func(ToolCall)     // once it is whole
	Progress  func(Progress)     // while the prompt is read, in tokens
}

// FullError refuses a prompt that does not fit the model's context or the budget.
type FullError struct {
	Tokens      int    `json:"tokens"`       // of the prompt; an estimate if its text had no room to be counted in
	Limit       int    `json:"limit"`        // the most that fit now
	LeastBudget int64  `json:"least_budget"` // that would hold it; 0 if the model's own context is too short
	Message     string `json:"message"`
}

func (e *FullError) Error() string { return e.Message }

// Why a reply ended.
const (
	FinishStop      = "stop"   // an end token or a stop text
	FinishLength    = "length" // the token limit, the context or the budget
	FinishCancelled = "cancelled"
)

// Result is a reply and its measurements. A figure that could not be measured is nil.
type Result struct {
	Text      string     `json:"text"` // without the reasoning, the calls and their markup
	Reasoning string     `json:"reasoning"`
	ToolCalls []ToolCall `json:"tool_calls"`

	TokenIDs     []int32 `json:"token_ids"` // with the token that ended the reply
	FinishReason string  `json:"finish_reason"`
	Notice       string  `json:"notice,omitempty"` // for the user, when the context or the budget cut the reply short
	Backend      string  `json:"backend"`

	Full        bool  `json:"context_full,omitempty"` // the context or the budget cut the reply short
	LeastBudget int64 `json:"least_budget,omitempty"` // that would have let it go on, if it was the budget

	PromptTokens       int `json:"prompt_tokens"`
	ReusedPrefixTokens int `json:"reused_prefix_tokens"`

	TTFTMillis    *float64 `json:"ttft_ms"`
	RestoreMillis *float64 `json:"restore_ms"`     // finding and returning to the reusable prefix
	PromptTPS     *float64 `json:"prompt_tps"`     // over the tokens that were not reused
	DecodeTPS     *float64 `json:"decode_tps"`     // from the first token to the last
	CacheHitRate  *float64 `json:"cache_hit_rate"` // while decoding
	StallSeconds  float64  `json:"stall_s"`
	SSDBytes      int64    `json:"ssd_bytes"`

	PeakMemoryBytes *int64 `json:"peak_memory_bytes"` // of Sluice's processes since they started
	PeakKVBytes     int64  `json:"peak_kv_bytes"`

	TopLogprobs [][]Logprob `json:"top_logprobs"` // for each token, before penalties and temperature

	Timing *Timing `json:"timing,omitempty"`
}

// Logprob is a token's log-probability. In JSON it is the pair [id, logprob].
type Logprob struct {
	ID    int32
	Value float32
}

// MarshalJSON implements [json.Marshaler].
func (l Logprob) MarshalJSON() ([]byte, error) { return json.Marshal([2]any{l.ID, l.Value}) }

// UnmarshalJSON implements [json.Unmarshaler].
func (l *Logprob) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[2]any{&l.ID, &l.Value})
}
