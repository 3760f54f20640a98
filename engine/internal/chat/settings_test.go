package chat

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestAnyEndTokenEndsTheReply(t *testing.T) {
	codec := readFolder(t, "bytelevel").with(folder{
		"config.json":            `{"eos_token_id": 5, "limit": [0, Infinity, NaN], "text_config": {"eos_token_id": [6, 7]}}`,
		"generation_config.json": `{"eos_token_id": [8], "text_config": {"eos_token_id": null}}`,
	}).open(t)
	for id := range int32(codec.Size()) {
		if want := slices.Contains([]int32{5, 6, 7, 8, turnEnd}, id); codec.IsEnd(id) != want {
			t.Errorf("IsEnd(%d) is %v", id, !want)
		}
	}
}

func TestTemplateAndNamedTokensComeFromTheRightFile(t *testing.T) {
	const named = `{"chat_template": [{"name": "tool_use", "template": "no"}, {"name": "default", "template": "list"}]}`
	const specials = `{"bos_token": {"content": "<|im_start|>"}, "eos_token": "<|endoftext|>"}`
	for want, files := range map[string]folder{
		"file":   {"chat_template.jinja": "file\n", "chat_template.json": `{"chat_template": "legacy"}`},
		"list":   {"tokenizer_config.json": named},
		"legacy": {"tokenizer_config.json": "", "chat_template.json": `{"chat_template": "legacy"}`},
		"<|im_start|><|endoftext|>": {
			"chat_template.jinja": "{{ bos_token }}{{ eos_token }}", "special_tokens_map.json": specials,
		},
		"<|im_start|><|im_end|>": {
			"chat_template.jinja": "{{ bos_token }}{{ eos_token }}{{ pad_token }}", "special_tokens_map.json": specials,
			"tokenizer_config.json": `{"eos_token": "<|im_end|>", "pad_token": null, "added_tokens_decoder": {}}`,
		},
	} {
		if got, err := readFolder(t, "bytelevel").with(files).open(t).render(user("a")); err != nil || got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestTokenizerConfigAddsTokens(t *testing.T) {
	codec := readFolder(t, "bytelevel").with(folder{
		"tokenizer_config.json": `{"added_tokens_decoder": {"301": {"content": "<tool>", "special": true}}}`,
	}).open(t)
	if ids, err := codec.EncodeText("<tool><think>"); err != nil || !slices.Equal(ids, []int32{301, thinkStart}) {
		t.Errorf("got %v, %v", ids, err)
	}
}

func TestRawPromptsWorkWithoutAUsableTemplate(t *testing.T) {
	for _, source := range []string{"", "{% if %", "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"} {
		codec := readFolder(t, "bytelevel").with(folder{"tokenizer_config.json": "", "chat_template.jinja": source}).open(t)
		_, err := codec.EncodeChat(user("a"))
		wantError(t, err, "template", "--raw")
		if errors.Is(err, ErrNoTemplate) != (source == "") {
			t.Errorf("template %q gives %v", source, err)
		}
		if ids, err := codec.EncodeText("<|endoftext|>"); err != nil || !slices.Equal(ids, []int32{endOfText}) {
			t.Errorf("got %v, %v", ids, err)
		}
	}
}

func TestTheTemplateClockStopsAtOpen(t *testing.T) {
	codec := readFolder(t, "bytelevel").with(folder{"chat_template.jinja": "{{ strftime_now('%Y') }}"}).open(t)
	codec.opened = codec.opened.AddDate(1999-codec.opened.Year(), 0, 0)
	if got, err := codec.render(user("a")); err != nil || got != "1999" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	files := readFolder(t, "bytelevel")
	inModel := func(key string, value any) folder {
		return files.editTokenizer(t, func(_, model map[string]any) { model[key] = value })
	}
	ofType := func(key, kind string) folder {
		return files.editTokenizer(t, func(file, _ map[string]any) { file[key] = map[string]string{"type": kind} })
	}
	for want, broken := range map[string]folder{
		"tokenizer.json: file does not exist": files.with(folder{"tokenizer.json": ""}),
		"tokenizer.json: unexpected end":      files.with(folder{"tokenizer.json": files["tokenizer.json"][:1000]}),
		"generation_config.json":              files.with(folder{"generation_config.json": `{"eos_token_id": "two"}`}),
		"the limit is 8388608":                files.with(folder{"config.json": strings.Repeat(" ", maxSettingsBytes+1)}),
		`"Unigram" model is not supported`:    inModel("type", "Unigram"),
		"token id 4000000000":                 inModel("vocab", map[string]int64{"a": 4e9}),
		"out of vocabulary":                   inModel("merges", []string{"no such"}),
		"WordPiece decoder":                   ofType("decoder", "WordPiece"),
		"Precompiled normalizer":              ofType("normalizer", "Precompiled"),
		"BertProcessing post-processor":       ofType("post_processor", "BertProcessing"),
	} {
		_, err := Open(broken.read)
		wantError(t, err, want, "import the model again")
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(`{"added_tokens": [{"id": 3, "content": "<s>", "special": true, "lstrip": true}],
		"normalizer": {"type": "Prepend", "prepend": "a"}, "pre_tokenizer": null, "decoder": {"type": "ByteLevel"},
		"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}],
			"special_tokens": {"<s>": {"ids": [3]}}},
		"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}}`,
		`{"eos_token": {"content": "<s>"}, "eos_token_id": [1], "x": NaN, "added_tokens_decoder": {"4": {"content": "c"}},
		"chat_template": [{"name": "default", "template": "{{ messages[0].content + eos_token }}"}]}`)
	f.Fuzz(func(t *testing.T, tokenizer, config string) {
		codec, err := Open(folder{"tokenizer.json": tokenizer, "tokenizer_config.json": config, "config.json": config}.read)
		if err != nil {
			return
		}
		defer codec.Close()
		raw, _ := codec.EncodeText("ab <s>c")
		chat, _ := codec.EncodeChat(user("ab <s>c"))
		for _, id := range slices.Concat(raw, chat) {
			if id < 0 || int(id) >= codec.Size() {
				t.Errorf("token %d is outside a vocabulary of %d", id, codec.Size())
			}
		}
	})
}
