package bench

import "sluice/app/bench/report"

// values are a sample's measurements by metric. One that is nil is unavailable.
type values = map[string]*float64

// The metrics' ids, which reports keep.
const (
	grossEnergy   = "joules_per_token"
	netEnergy     = "net_joules_per_token"
	meanPower     = "watts"
	idlePower     = "idle_watts"
	decodeSpeed   = "decode_tps"
	readerSpeed   = "reader_tps"
	prefillSpeed  = "prompt_tps"
	firstToken    = "ttft_ms"
	firstText     = "first_text_ms"
	wallTime      = "wall_ms"
	loadTime      = "load_ms"
	prepareTime   = "prepare_ms"
	restoreTime   = "restore_ms"
	reusedTokens  = "reused_tokens"
	hitRate       = "hit_rate"
	bytesPerToken = "read_bytes_per_token"
	bytesRead     = "read_bytes"
	recall        = "recall"
	wastedBytes   = "wasted_bytes_per_token"
	guessingShare = "guessing_share"
	stallTime     = "stall_ms"
	layersTime    = "layers_ms"
	routingTime   = "routing_ms"
	expertsTime   = "experts_ms"
	logitsTime    = "logits_ms"
	samplingTime  = "sampling_ms"
	waits         = "waits_per_token"
	operations    = "operations_per_token"
	peakMemory    = "peak_memory_bytes"
	meteredEnergy = "joules"
	meteredTime   = "metered_ms"
	meteredTokens = "metered_tokens"
	promptTokens  = "prompt_tokens"
	replyTokens   = "reply_tokens"

	sameTokens = "same_tokens"
	guardQuiet = "guard_quiet"
)

// hostTimes add up to the time of a decoded token.
var hostTimes = []string{stallTime, expertsTime, routingTime, layersTime, logitsTime, samplingTime}

func metric(id, label, unit, better, about string) report.Metric {
	return report.Metric{ID: id, Label: label, Unit: unit, Better: better, About: about}
}

const (
	speed  = "tokens/s"
	millis = report.Millis
	higher = report.Higher
	lower  = report.Lower
)

var metrics = []report.Metric{
	metric(grossEnergy, "Energy a token", "J/token", lower, "The metered energy over the metered tokens."),
	metric(netEnergy, "Net of idle", "J/token", lower, "The same, less what the idle power would have taken in that time."),
	metric(meanPower, "Mean power", "W", "", "The metered energy over the metered time."),
	metric(idlePower, "Idle power", "W", "", "With the model loaded and at rest, just before the sample."),
	metric(decodeSpeed, "Decode", speed, higher, "From the first token to the last, on the engine's clock."),
	metric(readerSpeed, "Decode, as read", speed, higher, "From the first visible text to the reply's end, as they reach the process that asked."),
	metric(prefillSpeed, "Prefill", speed, higher, "Over the prompt's tokens that were not reused."),
	metric(firstToken, "First token", millis, lower, "From the request, tokenizing included, on the engine's clock."),
	metric(firstText, "First visible text", millis, lower, "Until more than white space, of reply or reasoning, reaches the process that asked."),
	metric(wallTime, "Wall time", millis, lower, "From the request to the whole reply, in the process that asked."),
	metric(loadTime, "Load time", millis, lower, "From asking for a new process until its model is ready. On MLX that includes a look at the GPU, as every load does."),
	metric(prepareTime, "Preparation", millis, lower, "The first-token time of the earlier request that left the prefix. It is in no other figure of the case."),
	metric(restoreTime, "Finding the prefix", millis, lower, "Finding the reusable prefix and returning to it. It is part of the first token."),
	metric(reusedTokens, "Reused tokens", "tokens", "", "Of the prompt, that were not read again."),
	metric(hitRate, "Hit rate", report.Fraction, higher, "The share of chosen experts that were in memory, or being read on a guess, while decoding."),
	metric(bytesPerToken, "Read a token", report.Bytes, lower, "Of experts, while decoding, guesses included."),
	metric(bytesRead, "Read in all", report.Bytes, lower, "Of experts, for the prompt and the reply."),
	metric(recall, "Recall", report.Fraction, higher, "The share of chosen experts that the predictor foresaw, in the layers that it guessed for. There is none if it never guessed."),
	metric(wastedBytes, "Wasted a token", report.Bytes, lower, "Read on a guess, for an expert that the token did not choose."),
	metric(guessingShare, "Tokens with guesses", report.Fraction, "", "The share of decoded tokens during which the predictor guessed. Auto stops while that measures slower."),
	metric(stallTime, "Stall", millis, lower, "For each decoded token: waiting for a read, with nothing to compute."),
	metric(expertsTime, "Streamed experts", millis, "", "For each decoded token: running and installing the experts of streamed layers."),
	metric(routingTime, "Routing", millis, "", "For each decoded token: waiting for streamed layers' choices. On MLX, work that was queued is waited for here."),
	metric(layersTime, "Layers", millis, "", "For each decoded token: attention, routers, and the experts of resident layers."),
	metric(logitsTime, "Output head", millis, "", "For each decoded token: the logits. On MLX, work that was queued is waited for here."),
	metric(samplingTime, "Sampling", millis, "", "For each decoded token: drawing it, and all else between two tokens."),
	metric(waits, "Waits a token", "", lower, "For each decoded token on MLX: the times that the host waited for the device."),
	metric(operations, "Operations a token", "", lower, "For each decoded token on MLX: the operations added to the device's graph."),
	metric(peakMemory, "Peak memory", report.Bytes, lower, "Of the processes that the budget covers, from their start to the sample's end."),
	metric(meteredEnergy, "Metered energy", "J", "", "From the first visible text to the reply's end. Other programs' use is in it."),
	metric(meteredTime, "Metered time", millis, "", "Of that span."),
	metric(meteredTokens, "Metered tokens", "tokens", "", "Drawn in that span."),
	metric(promptTokens, "Prompt", "tokens", "", "With the chat template's tokens."),
	metric(replyTokens, "Reply", "tokens", "", "End tokens do not end it."),

	metric(sameTokens, "Same tokens", "", "", "The reply's tokens equal those of the suite's reference case, for the same prompt and seed."),
	metric(guardQuiet, "Undisturbed by the guard", "", "", "The guard did not give way, or take memory back, during the sample."),
}

var commonMethod = []string{
	"Every sample is a request to the engine that answers chats, in its own process and under the memory guard. No prefix " +
		"is read from the disk or written to it, and a prompt is read from its start unless its case is cached.",
	"The prompts ship with Sluice. Their prose and code were written by a language model, and the long ones also hold " +
		"generated tables. Tokens are drawn at temperature 1 from the whole vocabulary, because a greedy reply can loop and so " +
		"flatter the hit rate. Replies that are compared share a seed, and a reply runs to its length past any end token.",
	"Cases take turns within each repeat. Warm-ups are in the samples, marked. They count in checks, but in no figure.",
	"Every load is cold: it starts a new process, after " + evictionMethod + ". Weights are then read past that cache. " +
		"A drive's own cache, and a virtual machine's host, are out of reach.",
	"The machine is looked at twice a second. Free memory counts cached files as free, and swap is any program's. The pack's " +
		"hash is a SHA-256 of the shape and CRC-32C of each of its weights and files, which are verified as they are read.",
}
