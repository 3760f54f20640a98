package anthropic

import (
	"cmp"
	"maps"
	"strings"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

// reply builds a message's blocks as the model writes. Streamed or not it takes the same steps, so the two cannot differ.
type reply struct {
	call *exchange.Call
	body *requestBody
	id   string

	blocks  []object        // that are finished
	open    string          // the type of the block after them, if it has begun
	written strings.Builder // the open block's text
}

func newReply(call *exchange.Call, body *requestBody) *reply {
	if body.Stream {
		call.Stream(exchange.Stream{
			KeepAlive: func() exchange.Event { return event("ping", object{}) },
			Failure: func(failure *exchange.Error) []exchange.Event {
				return []exchange.Event{{Name: "error", Data: Shape(failure)}}
			},
		})
	}
	return &reply{call: call, body: body, id: exchange.NewID("msg_")}
}

// promptOnly reports whether the request only fills the cache. The engine's one token is then thrown away.
func (r *reply) promptOnly() bool { return *r.body.MaxTokens == 0 }

func (r *reply) observer() generate.Observer {
	observer := generate.Observer{Start: r.start}
	if r.promptOnly() {
		return observer
	}
	observer.Text, observer.ToolCall = func(delta string) { r.write("text", delta) }, r.useTool
	if r.body.Thinking.Type != "disabled" { // some models reason all the same
		observer.Reasoning = func(delta string) { r.write("thinking", delta) }
	}
	return observer
}

func event(name string, data object) exchange.Event {
	data["type"] = name
	return exchange.Event{Name: name, Data: data}
}

func (r *reply) send(name string, data object) {
	if r.body.Stream {
		r.call.Send(event(name, data))
	}
}

func (r *reply) start(start generate.Start) {
	r.send("message_start", object{"message": r.message(usage(start.PromptTokens, start.ReusedPrefixTokens, 0))})
}

func (r *reply) beginBlock(empty object) {
	r.send("content_block_start", object{"index": len(r.blocks), "content_block": empty})
}

func (r *reply) sendDelta(kind, key, value string) {
	r.send("content_block_delta", object{"index": len(r.blocks), "delta": object{"type": kind + "_delta", key: value}})
}

func (r *reply) endBlock(whole object) {
	r.send("content_block_stop", object{"index": len(r.blocks)})
	r.blocks = append(r.blocks, whole)
}

// write adds to a block of type "text" or "thinking", which is also the key of its text.
func (r *reply) write(kind, delta string) {
	if r.open != kind {
		r.closeOpen()
		empty := object{"type": kind, kind: ""}
		if r.open = kind; kind == "thinking" {
			empty["signature"] = ""
		}
		r.beginBlock(empty)
	}
	if r.written.WriteString(delta); kind == "text" || !r.body.Thinking.omitted() {
		r.sendDelta(kind, kind, delta)
	}
}

func (r *reply) closeOpen() {
	switch text := r.written.String(); r.open {
	case "text":
		r.endBlock(object{"type": "text", "text": text})
	case "thinking":
		signature := sign("")
		if r.body.Thinking.omitted() {
			text, signature = "", sign(text)
		}
		r.sendDelta("signature", "signature", signature)
		r.endBlock(object{"type": "thinking", "thinking": text, "signature": signature})
	}
	r.open = ""
	r.written.Reset()
}

func (r *reply) useTool(call generate.ToolCall) {
	r.closeOpen()
	use := object{"type": "tool_use", "id": exchange.NewID("toolu_"), "name": call.Name, "input": object{}}
	r.beginBlock(use)
	input := cmp.Or(call.Arguments, "{}")
	r.sendDelta("input_json", "partial_json", string(input))
	use["input"] = input
	r.endBlock(use)
}

func (r *reply) finish(result *generate.Result) {
	r.closeOpen()
	if r.promptOnly() {
		result = &generate.Result{
			FinishReason: generate.FinishLength, PromptTokens: result.PromptTokens, ReusedPrefixTokens: result.ReusedPrefixTokens,
		}
	}
	used := usage(result.PromptTokens, result.ReusedPrefixTokens, len(result.TokenIDs))
	used["output_tokens_details"] = object{"thinking_tokens": result.ReasoningTokens}
	reason, sequence := stopReason(result)
	stop := object{"stop_reason": reason, "stop_sequence": orNull(sequence)}
	r.send("message_delta", object{"delta": stop, "usage": used})
	r.send("message_stop", object{})
	if !r.body.Stream {
		message := r.message(used)
		maps.Copy(message, stop)
		r.call.JSON(message)
	}
}

// message returns the message as far as it has come, without a reason to stop.
func (r *reply) message(used object) object {
	return object{
		"type": "message", "id": r.id, "role": "assistant", "model": r.body.Model, "content": r.blocks,
		"stop_reason": nil, "stop_sequence": nil, "usage": used,
	}
}

// usage divides a prompt's tokens as Anthropic does: the three input counts add up to it.
func usage(prompt, reused, output int) object {
	return object{"input_tokens": prompt - reused, "cache_read_input_tokens": reused, "cache_creation_input_tokens": 0, "output_tokens": output}
}

func stopReason(result *generate.Result) (reason, sequence string) {
	switch {
	case result.Full:
		return "model_context_window_exceeded", ""
	case result.FinishReason == generate.FinishLength:
		return "max_tokens", ""
	case len(result.ToolCalls) > 0:
		return "tool_use", ""
	case result.StopText != "":
		return "stop_sequence", result.StopText
	}
	return "end_turn", ""
}

// orNull returns nil for a zero value.
func orNull[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}
