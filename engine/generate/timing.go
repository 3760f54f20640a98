package generate

// Timing is a reply in detail, for benchmarks.
type Timing struct {
	TokenizeMillis float64   `json:"tokenize_ms"`
	TokenMillis    []float64 `json:"token_ms"`      // when each token was drawn, from the request
	ForwardCalls   int       `json:"forward_calls"` // passes through all the layers

	DecodeBytes int64    `json:"decode_bytes"` // of experts read after the first token
	DecodeTime  HostTime `json:"decode_time"`
	Prefetch    Prefetch `json:"prefetch"`

	// After the first token. Both are 0 on the CPU backend, which has no device to wait for.
	DecodeOperations int64 `json:"decode_operations"`
	DecodeWaits      int64 `json:"decode_waits"`

	PeakWeightBytes     int64  `json:"peak_weight_bytes"`     // dense weights and slots
	PeakActivationBytes *int64 `json:"peak_activation_bytes"` // nil if the backend cannot measure it
}

// HostTime divides the seconds of the model's goroutine. A lazy backend's computing shows wherever it is waited for.
type HostTime struct {
	Layers   float64 `json:"layers_s"`   // attention, routers, and the experts of resident layers
	Routing  float64 `json:"routing_s"`  // waiting for a streamed layer's choices
	Stall    float64 `json:"stall_s"`    // waiting for a read, with nothing to compute
	Experts  float64 `json:"experts_s"`  // running and installing a streamed layer's
	Logits   float64 `json:"logits_s"`   // the output head
	Sampling float64 `json:"sampling_s"` // and all else between two tokens
}

// Prefetch is what the predictor did after the first token.
type Prefetch struct {
	Tokens      int   `json:"tokens"`       // during which it guessed
	Choices     int64 `json:"choices"`      // of experts, in the layers that it guessed for
	Foreseen    int64 `json:"foreseen"`     // of those choices; their share is the recall
	Bytes       int64 `json:"bytes"`        // read on a guess; part of DecodeBytes
	WastedBytes int64 `json:"wasted_bytes"` // of those, for an expert that the token did not choose
}
