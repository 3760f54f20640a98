package openai

import (
	"maps"
	"slices"
	"strings"

	"sluice/app/api/internal/exchange"
)

// harmless are the options that cannot change a reply, by their places in a body.
var harmless = []string{
	"access_programs", "background_options", "cache_control", "cache_prompt", "client_metadata", "image", "keep_alive",
	"max_tool_calls", "metadata", "prediction", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
	"safety_identifier", "service_tier", "storage_routing", "store", "stream_options", "user",
	"reasoning.generate_summary", "reasoning.summary",
}

const (
	onlyText      = "Sluice reads and writes only text"
	nothingStored = "Sluice stores no responses or conversations: send the whole conversation as input, with store set to false"
	noVerbosity   = "local models have no such setting: leave it out, and ask for the length in the prompt"
	noShortening  = "Sluice never shortens a conversation: leave it out, and shorten the input yourself"
)

// unsupported are the options that would change a reply, each with the JSON of the value, if any, that asks for nothing.
var unsupported = map[string]struct{ neutral, why string }{
	"audio":                {"", onlyText + ": leave it out"},
	"background":           {"false", "Sluice stores no responses to fetch later: leave it out, and wait for the reply"},
	"context_management":   {"[]", noShortening},
	"conversation":         {"", nothingStored},
	"modalities":           {`["text"]`, onlyText + `: give ["text"]`},
	"moderation":           {"", "Sluice has no moderation model: leave it out"},
	"n":                    {"1", "a response has one reply: send a request for each"},
	"previous_response_id": {`""`, nothingStored},
	"prompt":               {"", "Sluice stores no prompts: send the text itself as a message"},
	"reasoning.context":    {`"auto"`, "the model's template decides which past reasoning it sees: leave it out"},
	"reasoning.mode":       {`"standard"`, "local models have one mode: leave it out, and set the effort"},
	"suffix":               {`""`, "Sluice only continues a prompt: put the model's own fill-in-the-middle tokens in that"},
	"text.verbosity":       {`"medium"`, noVerbosity},
	"truncation":           {`"disabled"`, noShortening},
	"verbosity":            {`"medium"`, noVerbosity},
	"web_search_options":   {"", "Sluice does not search the web: leave it out, and offer a function that does"},
}

// refuseOthers names the first of an object's untaken options that could change the reply.
func refuseOthers(base string, others exchange.Others) error {
	var passed []string
	for _, name := range slices.Sorted(maps.Keys(others)) {
		field, value := strings.TrimPrefix(base+"."+name, "."), others[name]
		option, known := unsupported[field]
		if known && value.Kind() != 'n' && (value.Compact() != nil || string(value) != option.neutral) {
			return exchange.Unsupported(field, "%s", option.why)
		}
		if known || slices.Contains(harmless, field) {
			passed = append(passed, name)
		}
	}
	return exchange.RefuseOthers(base, others, passed...)
}
