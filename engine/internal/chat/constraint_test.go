package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"sluice/engine/generate"
)

func readSchemas(t *testing.T) (schemas map[string]generate.Object) {
	data, err := os.ReadFile("testdata/schemas.json")
	check(t, err)
	check(t, json.Unmarshal(data, &schemas))
	return schemas
}

func validate(t *testing.T, schema generate.Object, text string) {
	t.Helper()
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(string(schema)))
	check(t, err)
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	check(t, compiler.AddResource("urn:schema", document))
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err == nil {
		err = compiler.MustCompile("urn:schema").Validate(value)
	}
	if err != nil {
		t.Errorf("%q: %v", text, err)
	}
}

func newGuide(t *testing.T, codec *Codec) *Guide {
	g, err := codec.NewGuide()
	check(t, err)
	t.Cleanup(g.Close)
	return g
}

func allowed(t *testing.T, c *Constraint) (tokens []int32) {
	t.Helper()
	logits := make([]float32, c.codec.Size()+5)
	check(t, c.Mask(logits))
	for token, logit := range logits {
		if !math.IsInf(float64(logit), -1) {
			tokens = append(tokens, int32(token))
		}
	}
	return tokens
}

// rambler writes what the constraint lets it: tokens at random, and phrases that close things or look like values.
type rambler struct {
	*Guide
	random  *rand.Rand
	phrases [][]int32
}

func newRambler(t *testing.T, codec *Codec) *rambler {
	r := &rambler{Guide: newGuide(t, codec), random: rand.New(rand.NewPCG(9, 9))}
	for _, phrase := range append([]string{
		`"`, "}", "]", "null", "12", "555", "true", "[true]", " None ", "\n</parameter>", "</think>", "<tool_call>", "<|tool_call|>",
	}, codec.format.Tokens()...) {
		ids, err := codec.encode(nil, escapeMarks(phrase))
		check(t, err)
		r.phrases = append(r.phrases, ids)
	}
	r.phrases = append(r.phrases, codec.ends[:1])
	return r
}

// reply returns nil if the reply did not end in time.
func (r *rambler) reply(t *testing.T, request generate.Request) *streamed {
	t.Helper()
	prompt := encodeChat(t, r.codec, request)
	c, err := r.Constrain(&request, prompt)
	check(t, err)
	defer c.Close()
	var ids, phrase []int32
	for range 600 {
		choices := allowed(t, c)
		for tries := 0; tries < 8 && (len(phrase) == 0 || !slices.Contains(choices, phrase[0])); tries++ {
			phrase = r.phrases[r.random.IntN(len(r.phrases))]
		}
		if !slices.Contains(choices, phrase[0]) {
			phrase = []int32{choices[r.random.IntN(len(choices))]}
		}
		if r.codec.IsEnd(phrase[0]) {
			return stream(r.codec, &request, prompt, ids)
		}
		check(t, c.Push(phrase[0]))
		ids, phrase = append(ids, phrase[0]), phrase[1:]
	}
	return nil
}

// replies returns a few that ended.
func (r *rambler) replies(t *testing.T, request generate.Request, count int) (replies []*streamed) {
	t.Helper()
	for tries := 0; len(replies) < count; tries++ {
		if tries > 5*count {
			t.Fatalf("only %d of %d replies ended", len(replies), tries)
		} else if reply := r.reply(t, request); reply != nil {
			replies = append(replies, reply)
		}
	}
	return replies
}

// eachWayOfCalling adds Granite's, whose markers are text here.
func eachWayOfCalling(t *testing.T, test func(t *testing.T, codec *Codec)) {
	eachFamily(t, func(t *testing.T, _ familyReferences, _ string, codec *Codec) { test(t, codec) })
	t.Run("granite", func(t *testing.T) {
		const template = "{% for m in messages %}{{ m.content }}{% endfor %}{{ tools | tojson }} Begin calls with <|tool_call|>."
		test(t, readFolder(t, "bytelevel").with(folder{"chat_template.jinja": template}).open(t))
	})
}

func TestEveryTextThatIsAllowedMeetsTheSchema(t *testing.T) {
	schemas := readSchemas(t)
	eachWayOfCalling(t, func(t *testing.T, codec *Codec) {
		r := newRambler(t, codec)
		for _, name := range slices.Sorted(maps.Keys(schemas)) {
			request := *user("Go")
			request.Schema = schemas[name]
			for _, reply := range r.replies(t, request, 2) {
				validate(t, request.Schema, reply.text())
			}
		}
	})
}

func TestEveryTextThatIsAllowedMeetsTheKeywordsOnNames(t *testing.T) {
	r, request := newRambler(t, readFolder(t, "bytelevel").open(t)), *user("Go")
	request.Schema = `{"type":"object","properties":{"a":{"type":"null"}},"required":["a"],"additionalProperties":false,
		"patternProperties":{"^x[0-9]{6}$":{"type":"boolean"}},"minProperties":2,"maxProperties":3}`
	for _, reply := range r.replies(t, request, 12) {
		validate(t, request.Schema, reply.text())
	}
}

func TestAReplyMayBeIndentedButNotPadded(t *testing.T) {
	codec := readFolder(t, "bytelevel").open(t)
	g, request := newGuide(t, codec), generate.Request{Prompt: "Go", Schema: `{"type":"object"}`}
	for text, want := range map[string]bool{
		`{"a":[1,2]}`: true, `{ "a": 1, "b": 2 }`: true, "{\n  \"a\": [\n    1\n  ]\n}": true, "{\n\n}": false, "{}\n": false,
	} {
		reply, err := codec.native.encode(nil, text, midText)
		check(t, err)
		if got := firstRuledOut(t, g, &request, nil, reply) < 0; got != want {
			t.Errorf("%q is allowed: %v", text, got)
		}
	}
}

func TestEveryForcedCallMeetsItsSchema(t *testing.T) {
	schemas := readSchemas(t)
	eachWayOfCalling(t, func(t *testing.T, codec *Codec) {
		r := newRambler(t, codec)
		for _, name := range slices.Sorted(maps.Keys(schemas)) {
			request := *user("Go")
			request.Tools = []generate.Tool{{Name: "other", Description: "Other"}, {Name: name, Description: "This", Parameters: schemas[name]}}
			request.ToolChoice = generate.ToolChoice{Mode: generate.CallRequired, Names: []string{name}, Single: true}
			for _, reply := range r.replies(t, request, 6) {
				if len(reply.calls) != 1 || reply.calls[0].Name != name || reply.text() != "" {
					t.Fatalf("%s: got %+v", name, reply)
				}
				validate(t, schemas[name], string(reply.calls[0].Arguments))
			}
		}
	})
}

func TestAToolChoiceDecidesBetweenTextAndCalls(t *testing.T) {
	schemas := readSchemas(t)
	eachWayOfCalling(t, func(t *testing.T, codec *Codec) {
		r, request := newRambler(t, codec), *user("Go")
		request.Tools = []generate.Tool{
			{Name: "get", Description: "Get", Parameters: schemas["merged"], Strict: true},
			{Name: "get_all", Description: "Get all", Parameters: schemas["empty"], Strict: true},
		}
		count := func(choice generate.ToolChoice, schema generate.Object) (texts, withCalls, most int) {
			request.ToolChoice, request.Schema = choice, schema
			for _, reply := range r.replies(t, request, 24) {
				for _, call := range reply.calls {
					validate(t, request.Tools[min(len(call.Name)-len("get"), 1)].Parameters, string(call.Arguments))
				}
				if schema != "" && reply.calls == nil {
					validate(t, schema, reply.text())
				}
				texts, withCalls, most = texts+min(len(reply.text()), 1), withCalls+min(len(reply.calls), 1), max(most, len(reply.calls))
			}
			return texts, withCalls, most
		}
		if texts, withCalls, _ := count(generate.ToolChoice{}, ""); texts == 0 || withCalls == 0 {
			t.Errorf("left to choose, %d replies had text and %d calls", texts, withCalls)
		}
		if texts, withCalls, _ := count(generate.ToolChoice{}, schemas["merged"]); texts == 0 || withCalls == 0 || texts+withCalls != 24 {
			t.Errorf("with a schema, %d replies had text and %d calls", texts, withCalls)
		}
		if _, withCalls, _ := count(generate.ToolChoice{Mode: generate.CallNone}, ""); withCalls > 0 {
			t.Errorf("%d replies had calls that were ruled out", withCalls)
		}
		if _, _, most := count(generate.ToolChoice{Single: true}, ""); most != 1 {
			t.Errorf("a reply had %d calls, want one at most", most)
		}
		texts, withCalls, most := count(generate.ToolChoice{Mode: generate.CallRequired}, "")
		if parallel := len(codec.closes) == 0; texts > 0 || withCalls != 24 || (most > 1) != parallel {
			t.Errorf("of the forced replies %d had text and %d calls, of which the most was %d", texts, withCalls, most)
		}
	})
}

// A template writes a past call as its model writes a new one, so no grammar may rule that out.
func TestTheCallThatATemplateWritesIsAllowed(t *testing.T) {
	schemas := readSchemas(t)
	eachFamily(t, func(t *testing.T, _ familyReferences, family string, codec *Codec) {
		g := newGuide(t, codec)
		for _, sample := range [][2]string{
			{"flat", `{"city":"[São] \"Paulo\"\n<b>","days":14}`}, {"flat", `{"city":"12"}`}, {"empty", `{}`},
			{"unions", `{"a":"nullx","b":250,"c":[true],"d":13,"e":55}`}, {"unions", `{"a":"","b":"25 km","c":"x","d":"a\"b","e":"x"}`},
			{"strings", `{"code":"NO/47","day":"2024-02-29","has":"a1b"}`}, {"lists", `{"pair":["x",null],"some":[0.5,2,1],"zero":[]}`},
			{"tree", `{"kids":[{"two words":"a"}],"two words":"b"}`}, {"tagged", `{"kind":"circle","radius":15}`},
		} {
			for _, choice := range []generate.ToolChoice{{Mode: generate.CallRequired}, {Single: true}} {
				request := *user("Go")
				request.Tools = []generate.Tool{{Name: "f", Description: "F", Parameters: schemas[sample[0]]}}
				if request.ToolChoice = choice; slices.Contains(codec.ThinkingChoices(), generate.ThinkOn) {
					request.Thinking = generate.ThinkOn
				}
				prompt, later := encodeChat(t, codec, request), request
				later.Messages = append(slices.Clone(request.Messages), generate.Message{
					Role: "assistant", Reasoning: "Hm.", ToolCalls: []generate.ToolCall{{ID: "1", Name: "f", Arguments: generate.Object(sample[1])}},
				}, generate.Message{Role: "tool", ToolCallID: "1", Content: "Done"})
				reply := encodeChat(t, codec, later)[len(prompt):]
				if at := firstRuledOut(t, g, &request, prompt, reply[:slices.IndexFunc(reply, codec.IsEnd)+1]); at >= 0 {
					t.Errorf("%s with %+v: %q is ruled out after %q", sample[1], choice, decode(codec, reply[at:at+1]), decode(codec, reply[:at]))
				}
			}
		}
	})
}

func firstRuledOut(t *testing.T, g *Guide, request *generate.Request, prompt, reply []int32) int {
	c, err := g.Constrain(request, prompt)
	check(t, err)
	defer c.Close()
	return slices.IndexFunc(reply, func(token int32) bool { return !slices.Contains(allowed(t, c), token) || c.Push(token) != nil })
}

func TestASchemaThatCannotBeEnforcedIsRefused(t *testing.T) {
	bomb := `"0":{"type":"null"}`
	for i := range 40 {
		bomb += fmt.Sprintf(`,"%d":{"allOf":[{"anyOf":[{"$ref":"#/$defs/%d"},{"$ref":"#/$defs/%[2]d"}]},{"$ref":"#/$defs/%[2]d"}]}`, i+1, i)
	}
	g := newGuide(t, readFolder(t, "bytelevel").open(t))
	for schema, cause := range map[string]string{
		`{"properties":{"a":{"uniqueItems":true}}}`:    "#/properties/a/uniqueItems is a keyword that is not supported",
		`{"$ref":"other.json"}`:                        "only a pointer from the schema's own root",
		`{"$ref":"#/$defs/a"}`:                         "which the schema does not have",
		`{"$ref":"#"}`:                                 "leads back to itself",
		`{"type":"text"}`:                              "no JSON type",
		`{"type":"string","format":"colour"}`:          "a format that is not supported",
		`{"type":"string","pattern":"(?=a)b"}`:         "look-around",
		`{"type":"integer","minimum":2,"maximum":1}`:   "minimum",
		`{"oneOf":[{"type":"number"},{"minimum":1}]}`:  "may overlap",
		`{"$ref":"#/$defs/40","$defs":{` + bomb + `}}`: "more than 20000 parts",
	} {
		_, err := g.Constrain(&generate.Request{Prompt: "Go", Schema: generate.Object(schema)}, nil)
		if wantError(t, err, cause); blamed(err) != "schema" {
			t.Errorf("%.60s blames %q", schema, blamed(err))
		}
	}
}

func TestAToolsSchemaIsReadOnlyIfItIsEnforced(t *testing.T) {
	eachWayOfCalling(t, func(t *testing.T, codec *Codec) {
		g, request := newGuide(t, codec), user("Go")
		request.Tools = []generate.Tool{{Name: "odd", Parameters: `{"properties":{"a":{"not":{"const":1}}}}`}, {Name: "even", Strict: true}}
		c, err := g.Constrain(request, nil)
		check(t, err)
		c.Close()
		request.Tools[0].Strict = true
		_, err = g.Constrain(request, nil)
		if wantError(t, err, "odd", "#/properties/a/not"); blamed(err) != "tools" {
			t.Errorf("it blames %q", blamed(err))
		}
	})
}

func blamed(err error) string {
	if refusal, is := errors.AsType[*generate.FieldError](err); is {
		return refusal.Field
	}
	return ""
}
