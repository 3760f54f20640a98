// Package verify compares two replies to one prompt, the CPU backend's and MLX's, and tells a near tie from a fault.
//
// Greedy tokens alone prove little: rounding parts them at any near tie, and a fault may leave them equal. So the
// verdict rests on log-probabilities, of steps at which both backends had read the same tokens. Nothing here runs a model.
package verify

import "sluice/engine/generate"

// The verdicts.
const (
	Identical = "identical"
	NearTie   = "near_tie"
	Fault     = "fault"
)

// Verification is the outcome. A figure that could not be measured is nil.
type Verification struct {
	Model       string   `json:"model"`
	Verdict     string   `json:"verdict"`
	Explanation string   `json:"explanation"`
	Notes       []string `json:"notes"` // sentences for the user

	Sink      int    `json:"sink"`
	Window    int    `json:"window"`
	MLXDevice string `json:"mlx_device"`
	CPU       Run    `json:"cpu"`
	MLX       Run    `json:"mlx"`

	OutputsIdentical   bool      `json:"outputs_identical"`
	CommonPrefixLength int       `json:"common_prefix_length"`
	ComparedSteps      int       `json:"compared_steps"`
	MaxLogprobGap      float64   `json:"max_logprob_gap"`
	MedianLogprobGap   float64   `json:"median_logprob_gap"` // of the stretch in which it is largest
	Parting            *Parting  `json:"parting"`
	Tolerance          Tolerance `json:"tolerance"`

	// The CPU backend's seconds over MLX's.
	PrefillSpeedup    *float64 `json:"prefill_speedup"`
	GenerationSpeedup *float64 `json:"generation_speedup"`
	WallSpeedup       *float64 `json:"wall_speedup"`
}

// Run is one backend's reply, and what it took.
type Run struct {
	TokenIDs        []int32 `json:"token_ids"`
	Text            string  `json:"text"` // with any reasoning first
	PromptTokens    int     `json:"prompt_tokens"`
	GeneratedTokens int     `json:"generated_tokens"`

	PrefillSeconds    float64  `json:"prefill_s"`
	GenerationSeconds *float64 `json:"generation_s"` // from the first token to the last; nil if they are one
	WallSeconds       float64  `json:"wall_s"`       // from the request to the last token
	ForwardCalls      int      `json:"forward_calls"`

	PeakKVBytes         int64  `json:"peak_kv_bytes"`
	PeakActivationBytes *int64 `json:"peak_activation_bytes"`
	PeakWeightBytes     int64  `json:"peak_weight_bytes"`
}

// Parting is the first step, from 0, at which the replies differ.
type Parting struct {
	Step     int     `json:"step"`
	CPUToken int32   `json:"cpu_token"`
	MLXToken int32   `json:"mlx_token"`
	Margin   float64 `json:"margin"` // by how much the surer backend preferred its own token
}

// newRun takes the result of a timed, uncached request.
func newRun(r *generate.Result) Run {
	times := r.Timing.TokenMillis
	run := Run{
		TokenIDs: r.TokenIDs, Text: r.Reasoning + r.Text, PromptTokens: r.PromptTokens, GeneratedTokens: len(r.TokenIDs),
		PrefillSeconds: float64(r.PromptTokens) / *r.PromptTPS, WallSeconds: times[len(times)-1] / 1000, ForwardCalls: r.Timing.ForwardCalls,
		PeakKVBytes: r.PeakKVBytes, PeakActivationBytes: r.Timing.PeakActivationBytes, PeakWeightBytes: r.Timing.PeakWeightBytes,
	}
	if len(times) > 1 {
		run.GenerationSeconds = new(run.WallSeconds - times[0]/1000)
	}
	return run
}

func speedup(cpu, mlx *float64) *float64 {
	if cpu == nil || mlx == nil || *cpu <= 0 || *mlx <= 0 {
		return nil
	}
	return new(*cpu / *mlx)
}
