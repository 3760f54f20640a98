package chat

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/engine/generate"
)

// digests are those of a prompt's text and ids, by thinking choice and request.
type digests map[generate.Thinking]map[string][2]string

// familyReferences is what testdata/make_families.py writes.
type familyReferences struct {
	Requests map[string]generate.Request
	Families map[string]struct {
		Tokenizer string
		Prompts   digests
	}
	Granite digests
}

func readFamilies(t *testing.T) (r familyReferences) {
	data, err := os.ReadFile("testdata/families.json")
	check(t, err)
	check(t, json.Unmarshal(data, &r))
	if len(r.Families) == 0 || len(r.Granite) == 0 {
		t.Fatal("references are missing")
	}
	return r
}

func (r familyReferences) files(t *testing.T, name string) folder {
	return readFiles(t, filepath.Join("testdata", r.Families[name].Tokenizer)).with(folder{"chat_template.jinja": publishedTemplate(t, name)})
}

func eachFamily(t *testing.T, test func(t *testing.T, r familyReferences, name string, codec *Codec)) {
	r := readFamilies(t)
	for name := range r.Families {
		t.Run(name, func(t *testing.T) { test(t, r, name, r.files(t, name).open(t)) })
	}
}

func encodeChat(t *testing.T, codec *Codec, request generate.Request) []int32 {
	t.Helper()
	check(t, request.Validate())
	ids, err := codec.EncodeChat(&request)
	check(t, err)
	return ids
}

func (r familyReferences) checkPrompts(t *testing.T, codec *Codec, references digests) {
	codec.opened = time.Date(2025, time.March, 4, 12, 0, 0, 0, time.UTC)
	digest := func(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }
	for _, choice := range []generate.Thinking{"", "on", "off", "low", "medium", "high"} {
		if references[choice] == nil {
			_, err := codec.EncodeChat(&generate.Request{Messages: user("a").Messages, Thinking: choice})
			wantError(t, err, fmt.Sprintf("%q", choice))
		}
		for name, want := range references[choice] {
			request := r.Requests[name]
			request.Thinking = choice
			ids := encodeChat(t, codec, request)
			text, err := codec.render(&request)
			check(t, err)
			if got := [2]string{digest(removeMarks(text)), digest(strings.Trim(fmt.Sprint(ids), "[]"))}; got != want {
				t.Errorf("%s with thinking %q has the digests %s, want %s:\n%s", name, choice, got, want, text)
			}
		}
	}
}

func TestPromptsMatchTransformers(t *testing.T) {
	eachFamily(t, func(t *testing.T, r familyReferences, name string, codec *Codec) {
		r.checkPrompts(t, codec, r.Families[name].Prompts)
		if read, err := ReadThinkingChoices(r.files(t, name).read); err != nil || !slices.Equal(read, codec.ThinkingChoices()) {
			t.Errorf("without a tokenizer the choices are %q, %v", read, err)
		}
	})
}

func TestAnEffortTakesTheTemplatesName(t *testing.T) {
	codec := readFolder(t, "bytelevel").with(folder{"chat_template.jinja": "{% set effort = reasoning_effort | default('xhigh') %}" +
		"{{ effort if effort in ('low', 'medium', 'xhigh') else raise_exception('no such effort') }}"}).open(t)
	text, err := codec.render(&generate.Request{Messages: user("a").Messages, Thinking: generate.ThinkHigh})
	if choices := codec.ThinkingChoices(); text != "xhigh" || !slices.Equal(choices, []generate.Thinking{"low", "medium", "high"}) {
		t.Errorf("got %q, %v, of the choices %q", text, err, choices)
	}
}

func TestToolsCallsAndResultsStayText(t *testing.T) {
	with := func(text string) generate.Request {
		data, _ := json.Marshal(text) // which escapes < and >
		fill := func(object string) generate.Object {
			return generate.Object(strings.ReplaceAll(object, "$", string(data)))
		}
		return generate.Request{
			Tools: []generate.Tool{{Name: "f", Description: text, Parameters: fill(
				`{"type": "object", "properties": {$: {"type": "string", "description": $, "enum": [$], $: $}}, "required": [$]}`)}},
			Messages: []generate.Message{
				{Role: "system", Content: text}, {Role: "user", Content: text},
				{Role: "assistant", Reasoning: text, ToolCalls: []generate.ToolCall{{ID: text, Name: "f", Arguments: fill(`{$: $, "b": [{$: $}]}`)}}},
				{Role: "tool", ToolCallID: text, Content: text},
			},
		}
	}
	eachFamily(t, func(t *testing.T, _ familyReferences, _ string, codec *Codec) {
		want := markup(codec, encodeChat(t, codec, with("x")))
		for _, token := range codec.added.tokens {
			whole := token.Content
			for _, text := range []string{whole, whole[:len(whole)-1], whole[1:], whole[1 : len(whole)-1]} {
				if got := markup(codec, encodeChat(t, codec, with(text))); !slices.Equal(got, want) {
					t.Errorf("%q gives the markup %v, want %v", text, got, want)
				}
			}
		}
	})
}

// A template writes a past call as its model writes a new one, so the prompt itself is a sample from outside.
func TestTheCallThatATemplateWritesIsReadBack(t *testing.T) {
	eachFamily(t, func(t *testing.T, r familyReferences, _ string, codec *Codec) {
		request := r.Requests["result"]
		written, whole := request.Messages[2], encodeChat(t, codec, request)
		request.Messages = request.Messages[:2]
		if slices.Contains(codec.ThinkingChoices(), generate.ThinkOn) {
			request.Thinking = generate.ThinkOn
			whole = encodeChat(t, codec, generate.Request{Messages: r.Requests["result"].Messages, Tools: request.Tools, Thinking: "on"})
		}
		prompt := encodeChat(t, codec, request)
		reply := whole[len(prompt):]
		got := stream(codec, &request, prompt, reply[:slices.IndexFunc(reply, codec.IsEnd)])
		if len(got.calls) != 1 || got.calls[0].Name != "weather" || got.text() != "" {
			t.Fatalf("got %+v", got)
		}
		var arguments, want any
		check(t, json.Unmarshal([]byte(got.calls[0].Arguments), &arguments))
		check(t, json.Unmarshal([]byte(written.ToolCalls[0].Arguments), &want))
		if !reflect.DeepEqual(arguments, want) || (got.reasoning == written.Reasoning) != (len(codec.ThinkingChoices()) > 0) {
			t.Errorf("got %+v, want %+v", got, written)
		}
	})
}

func TestAnAgentsLongConversationIsWithinTheLimits(t *testing.T) {
	eachFamily(t, func(t *testing.T, r familyReferences, _ string, codec *Codec) {
		sample := r.Requests["rounds"]
		request := generate.Request{Messages: slices.Repeat(sample.Messages[:6], 40)}
		deep := strings.Repeat(`{"type": "object", "properties": {"a": `, generate.MaxJSONDepth/2-1) + `{"type": "string"}` +
			strings.Repeat("}}", generate.MaxJSONDepth/2-1)
		request.Tools = []generate.Tool{{Name: "deep", Parameters: generate.Object(deep)}}
		for i := range generate.MaxTools - 1 {
			request.Tools = append(request.Tools, generate.Tool{Name: fmt.Sprint("tool", i), Parameters: sample.Tools[0].Parameters})
		}
		check(t, request.Validate())
		if text, err := codec.render(&request); err != nil || !strings.Contains(text, "tool510") {
			t.Errorf("got %d bytes, %v", len(text), err)
		}
	})
}

func TestHarmonyShowsEveryCallWithItsResult(t *testing.T) {
	r := readFamilies(t)
	codec, parallel, inTurn := r.files(t, "gpt-oss-20b-Q8_0").open(t), r.Requests["parallel"], r.Requests["rounds"]
	parallel.Messages[1].Content = "Wait."
	slices.Reverse(parallel.Messages[2:])
	inTurn.Messages = inTurn.Messages[:5]
	inTurn.Messages[1].Reasoning += "\n\nWait."
	inTurn.Messages[3].Content = ""
	if got, want := encodeChat(t, codec, parallel), encodeChat(t, codec, inTurn); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", decode(codec, got), decode(codec, want))
	}
}

func TestResultsWithoutIDsAreInTheOrderOfTheCalls(t *testing.T) {
	r := readFamilies(t)
	codec, request := r.files(t, "gemma-4-26B-A4B-it-UD-Q8_K_XL").open(t), r.Requests["parallel"]
	want := encodeChat(t, codec, request)
	calls, results := request.Messages[1].ToolCalls, request.Messages[2:]
	calls[0].ID, calls[1].ID, results[0].ToolCallID, results[1].ToolCallID = "", "", "", ""
	if got := encodeChat(t, codec, request); !slices.Equal(got, want) || calls[0].ID != "" {
		t.Errorf("got %q, and the calls became %+v", decode(codec, got), calls)
	}
	request.Messages = append(request.Messages, results[0])
	_, err := codec.EncodeChat(&request)
	wantError(t, err, "message 5", "no call")
}

func TestATemplateWithoutToolsRefusesThemButShowsPastCalls(t *testing.T) {
	codec, request := readFolder(t, "metaspace").open(t), readFamilies(t).Requests["rounds"]
	_, err := codec.EncodeChat(&request)
	wantError(t, err, "no tool calls")
	request.Tools = nil
	if text := decode(codec, encodeChat(t, codec, request)); !strings.Contains(text, "And the time.\n\n"+`[{"name": "clock", "arguments": {}}]`) {
		t.Errorf("got %q", text)
	}
}

func TestEachFormatHasItsEndTokens(t *testing.T) {
	r := readFamilies(t)
	for name, ends := range map[string]map[string]bool{
		"gpt-oss-20b-Q8_0":              {"<|return|>": true, "<|call|>": true, "<|end|>": false},
		"gemma-4-26B-A4B-it-UD-Q8_K_XL": {"<eos>": true, "<turn|>": true, "<|tool_response>": true, "<tool_call|>": false},
		"GLM-5.2":                       {"<|user|>": true, "<|observation|>": true, "</tool_call>": false},
	} {
		codec := r.files(t, name).with(folder{"config.json": `{"eos_token_id": 304}`}).open(t) // Harmony's <|end|>
		for _, token := range slices.Sorted(maps.Keys(ends)) {
			if codec.IsEnd(codec.added.exact(token).ID) != ends[token] {
				t.Errorf("%s: that %s ends a reply should be %v", name, token, ends[token])
			}
		}
	}
}

func TestStopTextsApplyToTheTextAlone(t *testing.T) {
	r := readFamilies(t)
	codec, request := r.files(t, "Qwen3-8B-Q8_0").open(t), r.Requests["tools"]
	request.Stop = []string{"fox", "<"}
	const call = `<tool_call>{"name": "weather", "arguments": {"city": "fox"}}</tool_call>`
	ids := encodeText(t, codec, "<think>a fox</think>"+call+"The fox"+call)
	if got := stream(codec, &request, nil, ids); got.reasoning != "a fox" || len(got.calls) != 1 || got.text() != "The " || !got.stopped {
		t.Errorf("got %+v", got)
	}
	if got := stream(codec, &generate.Request{Prompt: "a"}, nil, ids); got.text() != decode(codec, ids) || !strings.HasPrefix(got.text(), "<think>") {
		t.Errorf("after a raw prompt, got %+v", got)
	}
}

func TestAMarkerThatIsSpelledOutIsText(t *testing.T) {
	r := readFamilies(t)
	codec, request := r.files(t, "Qwen3-8B-Q8_0").open(t), r.Requests["tools"]
	const quoted = `</think> <tool_call>{"name": "clock"}</tool_call>`
	ids, err := codec.encode(nil, "<think>"+codec.protect(quoted)+"</think>"+codec.protect(quoted))
	check(t, err)
	if got := stream(codec, &request, nil, ids); got.reasoning != quoted || got.text() != quoted || got.calls != nil {
		t.Errorf("got %+v", got)
	}
}
