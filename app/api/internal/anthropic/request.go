package anthropic

import (
	"cmp"
	"encoding/json/jsontext"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

// harmless are the options that cannot change a reply. A client that asks for safeguards and gets no verdicts runs its own.
var harmless = []string{
	"anthropic_beta", "anthropic_version", "betas", "billing_policy", "cache_control", "diagnostics", "fallback_credit_token",
	"fallbacks", "inference_geo", "metadata", "safeguards", "server_timeout_minutes", "service_tier", "speed",
	"user_profile_id", "workspace_id",
}

// requestBody asks for a message, or for the count of its prompt's tokens.
type requestBody struct {
	Model      string      `json:"model"`
	System     content     `json:"system"`
	Messages   []turn      `json:"messages"`
	Tools      []tool      `json:"tools"`
	ToolChoice *toolChoice `json:"tool_choice"`
	Stream     bool        `json:"stream"`

	MaxTokens     *int     `json:"max_tokens"`
	StopSequences []string `json:"stop_sequences"`
	Temperature   *float64 `json:"temperature"`
	TopK          *int     `json:"top_k"`
	TopP          *float64 `json:"top_p"`
	Seed          *int64   `json:"seed"` // an extension

	Thinking     thinking      `json:"thinking"`
	OutputFormat *outputFormat `json:"output_format"` // the older place of output_config.format
	OutputConfig struct {
		Effort string          `json:"effort"`
		Format *outputFormat   `json:"format"`
		Others exchange.Others `json:",embed"`
	} `json:"output_config"`
	ContextManagement struct {
		Edits []contextEdit `json:"edits"`
	} `json:"context_management"`

	MCPServers []jsontext.Value `json:"mcp_servers"`
	Resumption struct {
		Type string `json:"type"`
	} `json:"resumption"`
	Others exchange.Others `json:",embed"`
}

type outputFormat struct {
	Type   string         `json:"type"`
	Schema jsontext.Value `json:"schema"`
}

// readRequest returns the body and what it asks of the model, but for the limit on tokens.
func readRequest(call *exchange.Call) (body *requestBody, request generate.Request, err error) {
	body = &requestBody{}
	if err := call.Decode(body); err != nil {
		return nil, request, err
	}
	if err := body.check(); err != nil {
		return nil, request, err
	}
	chat, err := readConversation(body)
	if err != nil {
		return nil, request, err
	}
	request = generate.Request{
		Messages: chat.messages, Tools: chat.tools.offered(), Stop: body.StopSequences,
		Continue: chat.messages[len(chat.messages)-1].Role == "assistant",
		Sampling: generate.Sampling{Temperature: body.Temperature, TopK: body.TopK, TopP: body.TopP, Seed: body.Seed},
	}
	format, formatField := body.OutputConfig.Format, "output_config.format"
	if body.OutputFormat != nil {
		format, formatField = body.OutputFormat, "output_format"
	}
	call.Fields = map[string]string{"stop": "stop_sequences", "schema": formatField + ".schema"}
	return body, request, cmp.Or(
		format.apply(formatField, &request), body.ToolChoice.apply(&request),
		body.Thinking.apply(chat.effort, &request), applyEdits(body.ContextManagement.Edits, request.Messages),
	)
}

func (b *requestBody) check() error {
	switch {
	case b.Model == "":
		return exchange.Missing("model")
	case b.Messages == nil:
		return exchange.Missing("messages")
	case len(b.MCPServers) > 0:
		return exchange.Unsupported("mcp_servers", "Sluice connects to no servers: connect from the client, and offer their tools in tools")
	case b.Resumption.Type != "" && b.Resumption.Type != "disabled":
		return notAmong("resumption.type", b.Resumption.Type, "disabled")
	case b.OutputFormat != nil && b.OutputConfig.Format != nil:
		return exchange.Invalid("output_format", "output_config.format is given too: keep only that")
	}
	return cmp.Or(exchange.RefuseOthers("", b.Others, harmless...), exchange.RefuseOthers("output_config", b.OutputConfig.Others))
}

func (f *outputFormat) apply(field string, request *generate.Request) (err error) {
	if f == nil {
		return nil
	}
	if f.Type != "json_schema" {
		return notAmong(field+".type", f.Type, "json_schema")
	}
	request.Schema, err = readObject(field+".schema", f.Schema)
	return err
}

func absent(raw jsontext.Value) bool { return len(raw) == 0 || raw.Kind() == 'n' }

// readObject takes a required object with its keys in their order. Halves of surrogate pairs become U+FFFD.
func readObject(field string, raw jsontext.Value) (generate.Object, error) {
	if absent(raw) {
		return "", exchange.Missing(field)
	}
	err := raw.Format(jsontext.AllowInvalidUTF8(true))
	if err = cmp.Or(err, generate.Object(raw).Validate()); err != nil {
		return "", exchange.Invalid(field, "%v: give an object at most %d deep", err, generate.MaxJSONDepth)
	}
	return generate.Object(raw), nil
}
