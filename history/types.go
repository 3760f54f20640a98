package history

// Sampling says how a conversation's tokens are drawn. A nil field takes the model's default.
type Sampling struct {
	RepetitionPenalty *float64 `json:"repetition_penalty,omitempty"`
	PresencePenalty   *float64 `json:"presence_penalty,omitempty"`
	FrequencyPenalty  *float64 `json:"frequency_penalty,omitempty"`
	Temperature       *float64 `json:"temperature,omitempty"`
	TopK              *int     `json:"top_k,omitempty"`
	TopP              *float64 `json:"top_p,omitempty"`
	MinP              *float64 `json:"min_p,omitempty"`
	Seed              *int64   `json:"seed,omitempty"`
}

// Conversation is a conversation's title and settings. Times are in Unix milliseconds.
type Conversation struct {
	ID         string   `json:"id"`
	Title      string   `json:"title"`
	Model      string   `json:"model"`
	System     string   `json:"system"`
	Sampling   Sampling `json:"sampling"`
	MaxTokens  int      `json:"max_tokens"`
	Thinking   string   `json:"thinking"`    // on, off, low, medium or high; empty for the model's default
	DropOldest bool     `json:"drop_oldest"` // when the context is full, leave the oldest exchanges out
	Pinned     bool     `json:"pinned"`
	Created    int64    `json:"created"`
	Updated    int64    `json:"updated"` // when the last message was sent
}

// Listed is a conversation in a list.
type Listed struct {
	ID        string `json:"id"`
	Title     string `json:"title"`
	Pinned    bool   `json:"pinned"`
	Updated   int64  `json:"updated"`
	Snippet   string `json:"snippet"`    // plain text round a search's match
	MessageID string `json:"message_id"` // of the match; empty if only the title matches
}

// Attachment is the text of a file that was sent with a message.
type Attachment struct {
	Name   string `json:"name"`
	Text   string `json:"text"`
	Bytes  int64  `json:"bytes"` // of the file
	Tokens *int   `json:"tokens"`
}

// Who wrote a message.
const (
	User      = "user"
	Assistant = "assistant"
)

// The status of a reply. A user's message has none.
const (
	Running     = "running"
	Finished    = "finished"
	Stopped     = "stopped"
	Failed      = "failed"
	Interrupted = "interrupted" // its process died
	Full        = "full"        // its prompt did not fit
)

// Turn is one message.
type Turn struct {
	ID          string       `json:"id"`
	Role        string       `json:"role"`
	Content     string       `json:"content"`
	Reasoning   string       `json:"reasoning"`
	Attachments []Attachment `json:"attachments"`
	Created     int64        `json:"created"`
	Model       string       `json:"model"`
	Status      string       `json:"status"`
	Error       string       `json:"error"`
	Figures     *Figures     `json:"figures"`
	Siblings    []string     `json:"siblings,omitempty"` // in a Thread: the ids of it and its alternatives, oldest first
}

// Figures are a reply's measurements. One that could not be measured is nil.
type Figures struct {
	PromptTokens int      `json:"prompt_tokens"`
	ReplyTokens  int      `json:"reply_tokens"`
	ReusedTokens int      `json:"reused_prefix_tokens"`
	Lossy        bool     `json:"lossy"`   // it was written with bounded KV
	Omitted      int      `json:"omitted"` // how many of the thread's first turns the prompt left out
	DecodeTPS    *float64 `json:"decode_tps"`
	TTFTMillis   *float64 `json:"ttft_ms"`
	CacheHitRate *float64 `json:"cache_hit_rate"`
	Notice       string   `json:"notice"`
	Full         bool     `json:"full"`         // the context or the budget refused the prompt, or cut the reply short
	LeastBudget  int64    `json:"least_budget"` // that would hold the prompt; 0 if none would
}

// Thread is one branch of a conversation, from its first message.
type Thread struct {
	Conversation Conversation `json:"conversation"`
	Turns        []Turn       `json:"turns"`
}

// Question is a message to add, or a reply to ask for again.
type Question struct {
	// Conversation starts one with these settings if its ID is empty. Otherwise only its ID and Model are read.
	Conversation Conversation `json:"conversation"`
	// Replace is empty to go on with the chosen branch. A user message's id edits it, and a reply's id regenerates
	// it. Either way the old one stays, as a sibling.
	Replace     string       `json:"replace"`
	Text        string       `json:"text"`
	Attachments []Attachment `json:"attachments"`
}
