package openai

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"sluice/app/api/internal/exchange"
	"sluice/engine/generate"
)

// output builds a response's items from a reply's pieces, and tells of each change if there is a stream.
type output struct {
	call     *exchange.Call
	stream   bool
	settings object

	lock   sync.Mutex // guards the fields below, and the order of events, against keep-alives
	events int
	done   []object
	open   *passage // the item after those that are done, if any
	ended  bool
}

// passage is an item of reasoning or of text, with its one part.
type passage struct {
	id     string
	kind   string // of the part: reasoningText or outputText
	text   strings.Builder
	tokens []generate.Token
}

const (
	reasoningText = "reasoning_text"
	outputText    = "output_text"
)

func (p *passage) part() object {
	if p.kind == reasoningText {
		return object{"type": p.kind, "text": p.text.String()}
	}
	return object{"type": p.kind, "text": p.text.String(), "annotations": []any{}, "logprobs": describeTokens(p.tokens)}
}

func (p *passage) item(status string, parts ...object) object {
	if p.kind == reasoningText {
		return object{"id": p.id, "type": "reasoning", "status": status, "content": parts, "summary": []any{}}
	}
	return object{"id": p.id, "type": "message", "status": status, "content": parts, "role": "assistant"}
}

func (o *output) send(kind string, event object) {
	if o.stream {
		event["type"], event["sequence_number"] = kind, o.events
		o.call.Send(exchange.Event{Name: kind, Data: event})
	}
	o.events++
}

// sendPart sends an event about the open item's part.
func (o *output) sendPart(kind string, event object) {
	event["item_id"], event["output_index"], event["content_index"] = o.open.id, len(o.done), 0
	o.send(kind, event)
}

// sendText sends the "delta" or the "done" of the open item's text.
func (o *output) sendText(step string, event object, tokens []generate.Token) {
	if o.open.kind == outputText {
		event["logprobs"] = describeTokens(tokens)
	}
	o.sendPart("response."+o.open.kind+"."+step, event)
}

func (o *output) beginItem(item object) {
	o.send("response.output_item.added", object{"output_index": len(o.done), "item": item})
}

func (o *output) endItem(item object) {
	o.send("response.output_item.done", object{"output_index": len(o.done), "item": item})
	o.done = append(o.done, item)
}

// snapshot is the response so far.
func (o *output) snapshot(status string) object {
	response, items := maps.Clone(o.settings), o.done
	if o.open != nil {
		items = append(slices.Clip(items), o.open.item("in_progress", o.open.part()))
	}
	maps.Copy(response, object{"status": status, "output": items, "error": nil, "incomplete_details": nil, "usage": nil})
	return response
}

// progress starts the stream if nothing has yet.
func (o *output) progress() {
	if o.events == 0 {
		o.send("response.created", object{"response": o.snapshot("in_progress")})
	}
	o.send("response.in_progress", object{"response": o.snapshot("in_progress")})
}

// keepAlive sends a real event, for Codex's idle timer does not count comments. It does so itself, to keep their numbers in order.
func (o *output) keepAlive() exchange.Event {
	o.lock.Lock()
	defer o.lock.Unlock()
	if !o.ended {
		o.progress()
	}
	return exchange.Event{}
}

func (o *output) add(step piece) {
	o.lock.Lock()
	defer o.lock.Unlock()
	switch {
	case step.first:
		o.progress()
	case step.reasoning != "":
		o.openPassage(reasoningText, "rs_")
		o.write(step.reasoning, nil)
	case step.text != "", len(step.tokens) > 0:
		o.openPassage(outputText, "msg_")
		o.write(step.text, step.tokens)
	}
	for _, call := range step.calls {
		o.closePassage("completed")
		o.addCall(call)
	}
}

func (o *output) openPassage(kind, idPrefix string) {
	if o.open != nil && o.open.kind == kind {
		return
	}
	o.closePassage("completed")
	o.open = &passage{id: exchange.NewID(idPrefix), kind: kind}
	o.beginItem(o.open.item("in_progress"))
	o.sendPart("response.content_part.added", object{"part": o.open.part()})
}

func (o *output) write(delta string, tokens []generate.Token) {
	o.open.text.WriteString(delta)
	o.open.tokens = append(o.open.tokens, tokens...)
	o.sendText("delta", object{"delta": delta}, tokens)
}

func (o *output) closePassage(status string) {
	if o.open == nil {
		return
	}
	part := o.open.part()
	o.sendText("done", object{"text": o.open.text.String()}, o.open.tokens)
	o.sendPart("response.content_part.done", object{"part": part})
	o.endItem(o.open.item(status, part))
	o.open = nil
}

func (o *output) addCall(call toolCall) {
	kind, id, key := "function_call", exchange.NewID("fc_"), call.payloadKey()
	if call.custom {
		kind, id = "custom_tool_call", exchange.NewID("ctc_")
	}
	item := object{"id": id, "type": kind, "status": "in_progress", "call_id": call.id, "name": call.Name, key: ""}
	if call.Namespace != "" {
		item["namespace"] = call.Namespace
	}
	o.beginItem(item)
	event := "response." + kind + "_" + key
	o.send(event+".delta", object{"item_id": id, "output_index": len(o.done), "delta": call.payload})
	o.send(event+".done", object{"item_id": id, "output_index": len(o.done), "name": call.Name, key: call.payload})
	item["status"], item[key] = "completed", call.payload
	o.endItem(item)
}

func (o *output) finish(reason string, used usage) {
	o.lock.Lock()
	defer o.lock.Unlock()
	status, detail := "completed", object{"completed_at": time.Now().Unix()}
	if reason == generate.FinishLength {
		status, detail = "incomplete", object{"incomplete_details": object{"reason": "max_output_tokens"}}
	}
	if o.open == nil && len(o.done) == 0 { // clients count on an item
		o.openPassage(outputText, "msg_")
	}
	o.closePassage(status)
	response := o.snapshot(status)
	maps.Copy(response, detail)
	response["usage"], o.ended = used.describe("input", "output"), true
	if o.send("response."+status, object{"response": response}); !o.stream {
		o.call.JSON(response)
	}
}

// fail tells of an error in each place that a client looks: OpenAI's SDKs raise it only from a member named error.
func (o *output) fail(failure *exchange.Error) []exchange.Event {
	o.lock.Lock()
	defer o.lock.Unlock()
	described := describeError(failure)
	event := maps.Clone(described)
	event["error"] = described
	o.send("error", event)
	code := "server_error"
	if failure.Status < http.StatusInternalServerError {
		code = cmp.Or(failure.Code, "invalid_prompt")
	}
	response := o.snapshot("failed")
	response["error"] = object{"code": code, "message": described["message"]}
	o.send("response.failed", object{"response": response})
	return nil
}
