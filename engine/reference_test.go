package engine

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"sluice/engine/tensor"
	"sluice/storage"
)

// The most that a log-probability may differ from its reference: with any rounding to 8 or 16 bits, and with none.
const tolerance, floatTolerance = 0.1, 0.002

// matchReference checks a pack, resident and streamed. The cases are prefixes of one sequence, so they cover a fresh
// prompt, a decoded token and a continued prompt.
func matchReference(t *testing.T, pack *storage.Pack, backend tensor.Opener, reference string) {
	quantized := slices.ContainsFunc(pack.Dense, func(r storage.DenseRecord) bool { return r.Quantized() }) ||
		len(pack.Experts) > 0 && pack.Experts[0].Gate.Quantized()
	for _, slots := range []int{0, 3} {
		withSession(t, pack, Options{Backend: backend, Slots: slots}, func(s *Session) {
			worst, limit := worstError(t, s, reference), floatTolerance
			// The CPU backend rounds a quantized matrix's inputs, and import rounds FP8's products to bfloat16.
			if quantized && s.model.Backend() == "cpu" || reference == "converted/fp8" {
				limit = tolerance
			}
			if t.Logf("slots %d: off by at most %.5f", slots, worst); !(worst <= limit) {
				t.Fail()
			}
		})
	}
}

func worstError(t *testing.T, s *Session, reference string) (worst float64) {
	for _, c := range readReference(t, reference) {
		worst = max(worst, c.worstError(logitsOf(t, s, c.Tokens)))
	}
	return worst
}

func TestEachArchitectureMatchesTransformers(t *testing.T) {
	for _, name := range Architectures() {
		t.Run(name, func(t *testing.T) {
			pack := importPack(t, tiny(name), "none")
			eachBackend(t, func(t *testing.T, backend tensor.Opener) { matchReference(t, pack, backend, name) })
		})
	}
}

func TestIndexedAttentionHasOtherNames(t *testing.T) {
	for _, name := range []string{`"indexed_attention"`, `"qwen_sparse_attention"`} {
		pack := importPack(t, edited(t, "qwen4_exp", "config.json", `"full_attention"`, name), "none")
		matchReference(t, pack, backends["cpu"], "qwen4_exp")
	}
}

func TestEachConvertedCopyMatchesItsMaker(t *testing.T) {
	folders, err := filepath.Glob(filepath.Join("testdata", "converted", "*"))
	if err != nil || len(folders) == 0 {
		t.Fatal(folders, err)
	}
	for _, folder := range folders {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			quantize := map[string]string{"fp8": "none"}[filepath.Base(folder)]
			pack := importPack(t, folder, quantize)
			eachBackend(t, func(t *testing.T, backend tensor.Opener) {
				matchReference(t, pack, backend, filepath.Join("converted", filepath.Base(folder)))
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
		{"qwen3_5_moe", `"partial_rotary_factor": 0.5`, `"partial_rotary_factor": 1`},
		{"gpt_oss", `"truncate": false`, `"truncate": true`},
		{"gpt_oss", `"sliding_window": 21`, `"sliding_window": 22`},
		{"gemma4", `"partial_rotary_factor": 0.375`, `"partial_rotary_factor": 1`},
		{"gemma4", `"final_logit_softcapping"`, `"ignored"`},
		{"glm4_moe_lite", `"n_group"`, `"rope_interleave": false, "n_group"`},
		{"qwen4_exp", `"indexer_budget": 24`, `"indexer_budget": 2048`},
	} {
		pack := importPack(t, edited(t, mistake[0], "config.json", mistake[1], mistake[2]), "none")
		withSession(t, pack, Options{Backend: backends["cpu"]}, func(s *Session) {
			if worst := worstError(t, s, mistake[0]); worst < 3*tolerance {
				t.Errorf("%s with %s is off by only %.3f", mistake[0], mistake[2], worst)
			}
		})
	}
}

// Qwen's own checkpoints store gains less 1, and MLX's do not.
func TestTheReferencesTellGainsThatAreOffByOne(t *testing.T) {
	for _, name := range []string{"qwen3_5", "qwen3_5_moe", "qwen3_next", "qwen4_exp"} {
		library := storage.NewLibrary(t.TempDir())
		_, err := library.Import(t.Context(), tiny(name), storage.ImportOptions{
			Quantize: "none",
			Describe: func(config []byte) (*storage.Blueprint, error) {
				blueprint, err := Describe(config)
				for i, spec := range blueprint.Dense {
					if spec.Role == storage.RoleOffsetGain {
						blueprint.Dense[i].Role = storage.RoleVector
					}
				}
				return blueprint, err
			},
		})
		must(t, err)
		pack, err := library.Open(name)
		must(t, err)
		withSession(t, pack, Options{Backend: backends["cpu"]}, func(s *Session) {
			if worst := worstError(t, s, name); worst < 3*tolerance {
				t.Errorf("%s is off by only %.3f", name, worst)
			}
		})
		must(t, pack.Close())
	}
}

// The counts are those of the models' names and cards, which may include a vision tower or a draft head.
func TestRealConfigsGiveTheirModelsSizes(t *testing.T) {
	for name, billions := range map[string]float64{
		"Qwen3.5-35B-A3B": 35, "Qwen3.5-122B-A10B": 122, "Qwen3.5-397B-A17B": 397, "Qwen3-Coder-Next": 80,
		"gpt-oss-20b": 21, "gpt-oss-120b": 117, "Gemma-4-26B-A4B": 26, "GLM-4.7-Flash": 30, "Qwen3.8-Flash-Next": 125 + 51,
	} {
		config, err := os.ReadFile(filepath.Join("testdata", "shapes", name+".json"))
		must(t, err)
		blueprint, err := Describe(config)
		must(t, err)
		if got := float64(blueprint.Parameters()) / 1e9; math.Abs(got/billions-1) > 0.035 {
			t.Errorf("%s has %.1f billion weights, not %v", name, got, billions)
		}
	}
}

func TestImportRefusesWhatCannotRun(t *testing.T) {
	for _, c := range []struct {
		model, file, from, to string
		words                 []string
	}{
		{"llama", "config.json", `"llama"`, `"mamba"`, []string{"mamba", "gpt_oss, granitemoe, llama, olmoe, qwen3"}},
		{"llama", "config.json", `"silu"`, `"gelu"`, []string{"hidden_act", "gelu"}},
		{"llama", "config.json", `"llama3"`, `"longrope"`, []string{"RoPE", "longrope"}},
		{"llama", "config.json", `"intermediate_size": 128`, `"intermediate_size": 192`, []string{"128", "192"}},
		{"llama", "config.json", `"num_hidden_layers": 3`, `"num_hidden_layers": 2000000000`, []string{"num_hidden_layers", "1024"}},
		{"llama", "config.json", `"hidden_size": 64`, `"hidden_size": "64"`, []string{"hidden_size", "string"}},
		{"olmoe", "config.json", `"clip_qkv": null`, `"clip_qkv": 8`, []string{"clip_qkv"}},
		{"olmoe", "config.json", `"num_experts_per_tok": 2`, `"num_experts_per_tok": 9`, []string{"9", "8"}},
		{"qwen3", "config.json", `"head_dim"`, `"use_sliding_window": true, "head_dim"`, []string{"use_sliding_window"}},
		{"qwen3_5_moe", "config.json", `"linear_attention"`, `"mamba"`, []string{"layer_types", "mamba"}},
		{"qwen3_5_moe", "config.json", `"attn_output_gate": true`, `"attn_output_gate": false`, []string{"attn_output_gate"}},
		{"gpt_oss", "config.json", `"yarn"`, `"dynamic"`, []string{"RoPE", "dynamic"}},
		{"gpt_oss", "config.json", `"mxfp4"`, `"awq"`, []string{"awq"}},
		{"gemma4", "config.json", `"hidden_activation": "gelu_pytorch_tanh"`, `"hidden_activation": "relu"`, []string{"relu"}},
		{"gemma4", "config.json", `"num_kv_shared_layers": 0`, `"num_kv_shared_layers": 1`, []string{"num_kv_shared_layers"}},
		{"glm4_moe_lite", "config.json", `"n_group": 1`, `"n_group": 2`, []string{"topk_group"}},
		{"glm4_moe_lite", "config.json", `"noaux_tc"`, `"greedy"`, []string{"topk_method", "greedy"}},
		{"llama", "config.json", `{`, `{"quantize_activations": true,`, []string{"quantize_activations"}},
		{"gemma4", "config.json", `"tie_word_embeddings": true`, `"tie_word_embeddings": false`, []string{"lm_head"}},
		{"qwen4_exp", "config.json", `"sigmoid"`, `"tanh"`, []string{"output_gate_type", "tanh"}},
		{"qwen4_exp", "config.json", `"seed": 77`, `"seed": 78`, []string{"layer_multipliers"}},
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
