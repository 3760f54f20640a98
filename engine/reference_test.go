package engine

import (
	"testing"

	"sluice/engine/tensor"
)

// tolerance is the most that a log-probability may differ from transformers'.
const tolerance = 0.1

// The cases are prefixes of one sequence, so they cover a fresh prompt, a decoded token and a continued prompt.
func TestEachArchitectureMatchesTransformers(t *testing.T) {
	for _, name := range Architectures() {
		t.Run(name, func(t *testing.T) {
			pack, cases := importPack(t, tiny(name), "none"), readReference(t, name)
			eachBackend(t, func(t *testing.T, backend tensor.Opener) {
				for _, slots := range []int{0, 3} {
					withSession(t, pack, Options{Backend: backend, Slots: slots}, func(s *Session) {
						var worst float64
						for _, c := range cases {
							worst = max(worst, c.worstError(logitsOf(t, s, c.Tokens)))
						}
						if t.Logf("slots %d: off by at most %.5f", slots, worst); !(worst <= tolerance) {
							t.Fail()
						}
					})
				}
			})
		})
	}
}

// The references would be worth little if a wrong model passed them too.
func TestTheReferencesTellAWrongModel(t *testing.T) {
	for _, mistake := range [][3]string{
		{"granitemoe", `"rope_theta": 1500.0`, `"rope_theta": 3000.0`},
		{"granitemoe", `"num_experts_per_tok": 3`, `"num_experts_per_tok": 2`},
		{"olmoe", `"norm_topk_prob": false`, `"norm_topk_prob": true`},
		{"llama", `"llama3"`, `"linear"`},
		{"qwen3", `"yarn"`, `"linear"`},
	} {
		pack := importPack(t, edited(t, mistake[0], "config.json", mistake[1], mistake[2]), "none")
		withSession(t, pack, Options{Backend: backends["cpu"]}, func(s *Session) {
			var worst float64
			for _, c := range readReference(t, mistake[0]) {
				worst = max(worst, c.worstError(logitsOf(t, s, c.Tokens)))
			}
			if worst < 3*tolerance {
				t.Errorf("%s with %s is off by only %.3f", mistake[0], mistake[2], worst)
			}
		})
	}
}

func TestImportRefusesWhatCannotRun(t *testing.T) {
	for _, c := range []struct {
		model, file, from, to string
		words                 []string
	}{
		{"llama", "config.json", `"llama"`, `"mamba"`, []string{"mamba", "granitemoe, llama, olmoe, qwen3, qwen3_moe"}},
		{"llama", "config.json", `"silu"`, `"gelu"`, []string{"hidden_act", "gelu"}},
		{"llama", "config.json", `"llama3"`, `"longrope"`, []string{"RoPE", "longrope"}},
		{"llama", "config.json", `"intermediate_size": 128`, `"intermediate_size": 192`, []string{"128", "192"}},
		{"llama", "config.json", `"num_hidden_layers": 3`, `"num_hidden_layers": 2000000000`, []string{"num_hidden_layers", "1024"}},
		{"llama", "config.json", `"hidden_size": 64`, `"hidden_size": "64"`, []string{"hidden_size", "string"}},
		{"olmoe", "config.json", `"clip_qkv": null`, `"clip_qkv": 8`, []string{"clip_qkv"}},
		{"olmoe", "config.json", `"num_experts_per_tok": 2`, `"num_experts_per_tok": 9`, []string{"9", "8"}},
		{"qwen3", "config.json", `"head_dim"`, `"use_sliding_window": true, "head_dim"`, []string{"use_sliding_window"}},
		// Only the trial run can tell these.
		{"granitemoe", "config.json", `"logits_scaling": 0.8`, `"logits_scaling": 1e-40`, []string{"not a number"}},
		{"granitemoe", "generation_config.json", `{`, `{"top_p": 7,`, []string{"generation_config.json", "top-p"}},
		{"granitemoe", "tokenizer_config.json", `"chat_template": "`,
			`"chat_template": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}`, []string{"template"}},
	} {
		library, err := tryImport(t, edited(t, c.model, c.file, c.from, c.to), "")
		mustMention(t, err, c.words...)
		if entries, err := library.List(); err != nil || len(entries) != 0 {
			t.Errorf("after %s the library has %v: %v", c.to, entries, err)
		}
	}
}
