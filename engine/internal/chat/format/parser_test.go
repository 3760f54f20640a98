package format

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"sluice/engine/generate"
)

var tools = []generate.Tool{{Name: "g"}, {Name: "f", Parameters: `{"$defs": {"name": {"anyOf": [{"$ref": "#/$defs/name"}, {"type": "string"}]}},
	"properties": {"s": {"type": "string"}, "n": {"type": "integer"}, "maybe": {"type": ["string", "null"]},
	"ref": {"$ref": "#/$defs/name"}, "enum": {"enum": ["1", "2"]}, "b": {"type": "boolean"}, "l": {"type": "array"}}}`}}

// outcome is what a parser gave. Each call is its name and its arguments.
type outcome struct{ reasoning, text, calls string }

// sample is a reply, in which » marks the end of the prompt.
type sample struct {
	reply string
	want  outcome
}

// asText is a sample that has nothing to parse.
func asText(reply string) sample { return sample{reply, outcome{text: reply}} }

// samples holds those of each family, by its template's signs.
var samples = map[string][]sample{
	"": {
		{"<think>\na < b </thin\n\nk>\n</think>\n\nYes.\n", outcome{"a < b </thin\n\nk>", "Yes.\n", ""}},
		{" \n<think></think>東京 <think>x</think>", outcome{"", "東京 <think>x</think>", ""}},
		{"<think>cut short </th", outcome{"cut short </th", "", ""}},
		{"<think>\n»Hm.\n</think>\nYes.", outcome{"Hm.", "Yes.", ""}},
		{"<think>»<think>Hm.</think>Yes.", outcome{"Hm.", "Yes.", ""}},
		{"<think>\n\n</think>\n\n»Yes.", outcome{"", "Yes.", ""}},
		asText(" <thing> <think>x</think>"), asText("<thi"), asText("\n"), asText(""),
	},
	"<tool_call>": {
		{"<think>a</think>\n\nWait.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"z\": 1.0, \"a\": \"<\"}}\n</tool_call>\n" +
			`<tool_call>{"arguments": "{\"s\": 2}", "name": "g"}</tool_call>` + "\n", outcome{"a", "Wait.", `f{"z":1.0,"a":"<"}g{"s":2}`}},
		{`<tool_call>{"name": "g"}</tool_call> Done.`, outcome{"", "Done.", "g{}"}},
		{`<think><tool_call>{"name": "g"}</tool_call></think>`, outcome{`<tool_call>{"name": "g"}</tool_call>`, "", ""}},
		asText("a\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\": \"cut "), asText(`<tool_call>{"name": "g"}`), asText("a <tool_c"),
		asText(`<tool_call>{"name": "f", "arguments": {"s": }}</tool_call> b `), asText(`<tool_call>{"name": "other"}</tool_call>`),
		asText(`<tool_call>{"name": "f", "arguments": [1]}</tool_call>`), asText(`<tool_call>{"name": "f", "parameters": {"s": 1}}</tool_call>`),
		asText(`<tool_call>[{"name": "g"}] more</tool_call>`), asText("<tool_call></tool_call>"),
	},
	"<tool_call><function=": {
		{"<tool_call>\n<function=f>\n<parameter=s>\n 12 </parameter> x\n\n</parameter>\n<parameter=n>\n12\n</parameter>\n" +
			"<parameter=b>\nTrue\n</parameter>\n<parameter=l>\n[1, \"a\"]\n</parameter>\n</function>\n</tool_call>",
			outcome{calls: `f{"s":" 12 </parameter> x\n","n":12,"b":true,"l":[1,"a"]}`}},
		{"<tool_call><function=f><parameter=s>12</parameter><parameter=maybe>null</parameter><parameter=ref>true</parameter>" +
			`<parameter=enum>1</parameter><parameter=n>many</parameter><parameter=new>{"a": 1}</parameter><parameter=q>"a"</parameter>` +
			"</function></tool_call>", outcome{calls: `f{"s":"12","maybe":null,"ref":"true","enum":"1","n":"many","new":{"a":1},"q":"\"a\""}`}},
		{"<tool_call>\n<function=g>\n</function>\n</tool_call><tool_call><function=f><parameter=s>\n\n</parameter></function></tool_call>",
			outcome{calls: `g{}f{"s":""}`}},
		asText("<tool_call><function=f><parameter=s>a</function></tool_call>"), asText("<tool_call><function=f>lost</function></tool_call>"),
		asText("<tool_call><function=f><parameter=s>a</parameter><parameter=s>b</parameter></function></tool_call>"),
	},
	"<arg_key>": {
		{"<think>»a</think>b<tool_call>f<arg_key>s</arg_key><arg_value> 1\n</arg_value><arg_key>n</arg_key><arg_value>1</arg_value></tool_call>" +
			"<tool_call>g</tool_call>", outcome{"a", "b", `f{"s":" 1\n","n":1}g{}`}},
		{"<tool_call>f\n<arg_key>l</arg_key>\n<arg_value>[]</arg_value>\n</tool_call>", outcome{calls: `f{"l":[]}`}},
		asText("<tool_call>f<arg_key>s</arg_key></tool_call>"), asText("<tool_call>f<arg_key>s</arg_key><arg_value>cu"),
	},
	"<|tool_call|>": {
		{`<|tool_call|>[{"name": "f", "arguments": {"n": 1}}, {"name": "g", "arguments": {}}]`, outcome{calls: `f{"n":1}g{}`}},
		{`Wait. <tool_call>[{"name": "g"}]`, outcome{"", "Wait.", "g{}"}},
		asText(`<|tool_call|>[{"name": "g"}, {"name": "f"`), asText("<|tool_call|>[]"),
	},
	"<|turn>": {
		{"<|channel>thought\na\n<channel|>b<|channel>thought\nc<channel|>", outcome{"a\n\nc", "b", ""}},
		{"<|channel>thought\n»a<channel|>b", outcome{"a", "b", ""}},
		{"<|channel>thought\n<channel|>»b", outcome{"", "b", ""}},
		{`<|tool_call>call:f{s:<|"|>a:"{1}",` + "\n" + `<|"|>, l: [1, -2.5e3, true, None, {<|"|>k 1<|"|>:<|"|><|"|>}], o:{}}<tool_call|>` +
			"<|tool_call>call:g{}<tool_call|>", outcome{calls: `f{"s":"a:\"{1}\",\n","l":[1,-2.5e3,true,null,{"k 1":""}],"o":{}}g{}`}},
		asText(`<|tool_call>call:f{s:<|"|>a}<tool_call|>`), asText("<|tool_call>call:f{s:bare}<tool_call|>"), asText("<|tool_call>call:f{n:1"),
		asText("<|tool_call>call:f{n:1} more<tool_call|>"), asText("<|tool_call>call:g<tool_call|>"),
	},
	"<|channel|><|message|>": {
		{"<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b ", outcome{"a", "b ", ""}},
		{"<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>" +
			`{"n": 1}`, outcome{"", "Wait.", `f{"n":1}`}},
		{" to=functions.g<|channel|>commentary json<|message|>{}<|call|>", outcome{calls: "g{}"}},
		{"<|channel|>commentary<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b<|return|>", outcome{"", "a\n\nb", ""}},
		{"<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>fin", outcome{"a", "", ""}},
		{`<|channel|>commentary to=functions.f json<|message|>{"s": "cu`, outcome{"", `to=functions.f {"s": "cu`, ""}},
		{"<|channel|>analysis to=python code<|message|>print(1)", outcome{"", "to=python print(1)", ""}},
		{"<|channel|>commentary to=functi", outcome{"", "to=functi", ""}},
		{"<|channel|>final No marker.", outcome{"", "No marker.", ""}},
		asText("today, no header"),
	},
}

var anyMarker = regexp.MustCompile(`<[^<>]+>`)

// parse pushes a reply in random parts, with the format's markers as tokens or as text.
func parse(t *testing.T, template, reply string, asTokens bool, tools []generate.Tool, random *rand.Rand) (got outcome) {
	f := Choose(template, func(text string) (isToken, hidden bool) { return asTokens && text != "", false })
	tail, reply, found := strings.Cut(anyMarker.ReplaceAllStringFunc(reply, f.Token), "»")
	if !found {
		tail, reply = "", tail
	}
	adding := func(to *string) func(string) {
		return func(delta string) {
			if *to += delta; delta == "" || !utf8.ValidString(delta) {
				t.Errorf("%q gave the delta %q", reply, delta)
			}
		}
	}
	p := f.NewParser(tail, tools, generate.Observer{
		Text: adding(&got.text), Reasoning: adding(&got.reasoning),
		ToolCall: func(call generate.ToolCall) { got.calls += call.Name + string(call.Arguments) },
	})
	part, odds := "", 1+random.IntN(20)
	for reply != "" {
		_, size := utf8.DecodeRuneInString(reply)
		if strings.HasPrefix(reply, tokenSign) {
			size = strings.IndexByte(reply, '>') + 1
		}
		if part, reply = part+reply[:size], reply[size:]; reply == "" || random.IntN(odds) == 0 {
			p.Push(part)
			part = ""
		}
	}
	p.Flush()
	return got
}

func TestRepliesAreParsedHoweverTheyAreDivided(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for template, cases := range samples {
		offered := tools
		if template == "" {
			offered = nil
		}
		for _, c := range cases {
			for i := range 60 {
				if got := parse(t, template, c.reply, i%2 == 0, offered, random); got != c.want {
					t.Errorf("%q gave %q, want %q", c.reply, got, c.want)
					break
				}
			}
		}
	}
}

func TestJumbledRepliesDoNotDependOnTheirDivision(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for template, cases := range samples {
		for i := range 1000 {
			reply := ""
			for range 3 {
				whole := []rune(cases[random.IntN(len(cases))].reply)
				from := random.IntN(len(whole)+1) * random.IntN(2)
				reply += strings.ReplaceAll(string(whole[from:min(from+random.IntN(300), len(whole))]), "»", " ")
			}
			if a, b := parse(t, template, reply, i%2 == 0, tools, random), parse(t, template, reply, i%2 == 0, tools, random); a != b {
				t.Fatalf("%q gave %q, and then %q", reply, a, b)
			}
		}
	}
}

func TestCallsAreTextUnlessToolsWereOffered(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for template, cases := range samples {
		for _, c := range cases {
			got := parse(t, template, c.reply, true, nil, random)
			if got.calls != "" || got.reasoning != c.want.reasoning || c.want.calls != "" && len(got.text) <= len(c.want.text) {
				t.Errorf("%q gave %q", c.reply, got)
			}
		}
	}
}

func TestAnUnclosedCallLeavesTheNextAlone(t *testing.T) {
	got := parse(t, "<tool_call>", `<tool_call>{"name<tool_call>{"name": "g"}</tool_call>`, true, tools, rand.New(rand.NewPCG(7, 8)))
	if got != (outcome{"", `<tool_call>{"name`, "g{}"}) {
		t.Errorf("got %q", got)
	}
}

func TestTextIsNotHeldBack(t *testing.T) {
	for template, opening := range map[string]string{"": "", "<tool_call>": "", "<|turn>": "", "<|channel|><|message|>": "<|channel|>final<|message|>"} {
		shown := ""
		f := Choose(template, func(string) (isToken, hidden bool) { return false, false })
		if f.NewParser("", tools, generate.Observer{Text: func(delta string) { shown += delta }}).Push(opening + "a < b"); shown != "a < b" {
			t.Errorf("%q showed %q", template, shown)
		}
	}
}
