package generate

import (
	"encoding/json"
	"errors"

	"sluice/storage"
)

// ErrSuspended is the cause of a cancel after which the reply will be taken up again, through [Request.Begun].
// What it holds back, such as half of a call, then stays held back.
var ErrSuspended = errors.New("the reply is suspended")

// Progress says how far a long step has come.
type Progress = storage.Progress

// Observer follows a reply. Any function may be nil.
type Observer struct {
	Text      func(delta string) // valid UTF-8; the deltas add up to the result's text
	Reasoning func(delta string) // likewise
	ToolCall  func(ToolCall)     // once it is whole
	Progress  func(Progress)     // while the prompt is read, in tokens
	Start     func(Start)
	Token     func(Token) // before the text that it completes, if any
}

// Start says that a prompt has been accepted, and is about to be read. No refusal follows it.
type Start struct {
	PromptTokens       int `json:"prompt_tokens"`
	ReusedPrefixTokens int `json:"reused_prefix_tokens"`
}

// Token is a token with its log-probability, before biases, constraints, penalties and temperature.
type Token struct {
	Bytes   []byte  `json:"bytes"` // may be part of a character
	Logprob float32 `json:"logprob"`
	Top     []Token `json:"top,omitempty"` // the likeliest in its place, in falling order
}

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
	StopText     string  `json:"stop_text,omitempty"` // the one that ended the reply
	Notice       string  `json:"notice,omitempty"`    // for the user, when the context or the budget cut the reply short
	Backend      string  `json:"backend"`

	Full        bool  `json:"context_full,omitempty"` // the context or the budget cut the reply short
	LeastBudget int64 `json:"least_budget,omitempty"` // that would have let it go on, if it was the budget

	PromptTokens       int `json:"prompt_tokens"`
	ReusedPrefixTokens int `json:"reused_prefix_tokens"`
	ReasoningTokens    int `json:"reasoning_tokens,omitempty"` // among TokenIDs

	TTFTMillis    *float64 `json:"ttft_ms"`
	RestoreMillis *float64 `json:"restore_ms"`     // finding and returning to the reusable prefix
	PromptTPS     *float64 `json:"prompt_tps"`     // over the tokens that were not reused
	DecodeTPS     *float64 `json:"decode_tps"`     // from the first token to the last
	CacheHitRate  *float64 `json:"cache_hit_rate"` // while decoding
	StallSeconds  float64  `json:"stall_s"`
	SSDBytes      int64    `json:"ssd_bytes"` // of experts, from the pack and the disk cache

	Tiers storage.Tiers `json:"tiers"`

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
