"""Qwen's families with gated delta nets."""

import torch
from fixture import TURN_END, Config, Fixture, Misread, Mistake, Miswired
from layouts import qwen3_5_layout, qwen3_next_layout, qwen4_exp_layout, swap_halves

DELTA: Config = {
    "num_hidden_layers": 3,
    "head_dim": 32,
    "attention_bias": True,
    "full_attention_interval": 2,
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 32,
    "tie_word_embeddings": False,
}
EXPERTS: Config = {
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 64,
}
ROPE: Config = {
    "rope_type": "default",
    "rope_theta": 3000.0,
    "partial_rotary_factor": 0.5,
    "mrope_interleaved": True,
    "mrope_section": [3, 3, 2],
}
YARN: Config = ROPE | {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 256}
QWEN3_5: Config = DELTA | {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "attn_output_gate": True,
    "mamba_ssm_dtype": "float32",
    "mtp_num_hidden_layers": 1,
    "rope_parameters": ROPE,
}
# The recurrence's output is small beside the norm's epsilon.
SCALES = {"out_proj": 3.0, "dt_bias": 2.0, "[vo]_proj.bias": 0.4}

DELTA_MISTAKES: list[Mistake] = [
    Misread("layer norms' offsets taken for gains", r"(layer|hc_)norm\.weight", lambda w: w - 1),
    Misread("q and k norms' offsets taken for gains", r"\.[qk]_norm", lambda w: w - 1),
    Misread("the gated norm's gains taken for offsets", r"linear_attn\.norm", lambda w: w + 1),
    Misread("no A_log", "A_log", torch.zeros_like),
    Misread("no dt_bias", "dt_bias", torch.zeros_like),
    Misread("the taps reversed", r"linear_attn\.conv1d", lambda w: w.flip(-1)),
    Misread(
        "all queries before all gates", r"q_proj\.weight", lambda w: w.view(2, 4, -1).transpose(0, 1).reshape_as(w)
    ),
    Misread("no attention biases", r"_proj\.bias", torch.zeros_like),
]
EXPERT_MISTAKES: list[Mistake] = [
    {"num_experts_per_tok": 3},
    Misread("no gate on the shared expert", "shared_expert_gate", torch.zeros_like),
]
FINAL_NORM = Misread("the final norm's offsets taken for gains", r"model\.norm", lambda w: w - 1)
UP_FIRST = Misread("up rows before gate rows", "gate_up_proj", swap_halves)
ROPE_MISTAKES: list[Mistake] = [
    {"rope_parameters": ROPE | {"rope_theta": 10000.0}},
    {"rope_parameters": ROPE | {"partial_rotary_factor": 1.0}},
]

HYBRID = {
    "qwen3_5_moe": Fixture(
        "Qwen3_5MoeForConditionalGeneration",
        "bfloat16",
        QWEN3_5 | EXPERTS | {"shared_expert_intermediate_size": 32, "mlp_only_layers": []},
        [*DELTA_MISTAKES, *EXPERT_MISTAKES, *ROPE_MISTAKES, FINAL_NORM, UP_FIRST],
        qwen3_5_layout,
        SCALES,
    ),
    "qwen3_5": Fixture(
        "Qwen3_5ForConditionalGeneration",
        "bfloat16",
        QWEN3_5
        | {
            "intermediate_size": 128,
            "linear_conv_kernel_dim": 3,
            "linear_key_head_dim": 32,
            "linear_value_head_dim": 64,
            "tie_word_embeddings": True,
            "rope_parameters": YARN,
        },
        [*DELTA_MISTAKES, FINAL_NORM, {"rope_parameters": ROPE}, {"rope_parameters": YARN | {"attention_factor": 1.0}}],
        qwen3_5_layout,
        SCALES,
    ),
    "qwen3_next": Fixture(
        "Qwen3NextForCausalLM",
        "bfloat16",
        DELTA
        | EXPERTS
        | {
            "intermediate_size": 64,
            "norm_topk_prob": False,
            "decoder_sparse_step": 1,
            "mlp_only_layers": [1],
            "partial_rotary_factor": 0.5,
            "rope_theta": 3000.0,
            "rope_scaling": None,
            "use_sliding_window": False,
        },
        [
            *DELTA_MISTAKES,
            *EXPERT_MISTAKES,
            FINAL_NORM,
            {"rope_theta": 10000.0},
            {"partial_rotary_factor": 0.25},
            {"norm_topk_prob": True},
            Misread("b and a not grouped by key head", "in_proj_ba", lambda w: w[[0, 1, 4, 5, 2, 3, 6, 7]]),
        ],
        qwen3_next_layout,
        SCALES,
    ),
    "qwen4_exp": Fixture(
        "Qwen4ExpForConditionalGeneration",
        "bfloat16",
        QWEN3_5
        | EXPERTS
        | {
            "num_hidden_layers": 2,
            "layer_types": ["full_attention", "linear_attention"],
            "num_experts": 5,
            "shared_expert_intermediate_size": 32,
            "output_gate_type": "sigmoid",
            "hc_count": 3,
            "hc_lowrank": 32,
            "indexer_n_heads": 3,
            "indexer_kv_heads": 1,
            "indexer_head_dim": 32,
            "indexer_budget": 24,
            "indexer_compress_ratio": 4,
            "ple_layer_ids": [2],
            "ple_embed_dim": 192,
            "ple_conv_kernel_size": 5,
            "ngram_size": 4,
            "heads_per_ngram": 2,
            "ngram_vocab_size_base": 30,
            "make_ngram_vocab_size_divisible_by": 48,
            "split_ngram_parts": 12,  # over ten, so that the order of the names is not that of the numbers
            "seed": 77,
        },
        [
            *DELTA_MISTAKES,
            *EXPERT_MISTAKES,
            *ROPE_MISTAKES,
            UP_FIRST,
            {"output_gate_type": "silu"},
            {"indexer_budget": 28},
            {"indexer_budget": 1024},
            {"indexer_compress_ratio": 2},
            {"eos_token_id": TURN_END},
            Misread("the indexer's norms' offsets taken for gains", r"indexer\.._layernorm", lambda w: w - 1),
            Misread("the memory's norms' offsets taken for gains", r"ple\.norm", lambda w: w - 1),
            Misread("the memory's taps reversed", r"ple\.conv1d", lambda w: w.flip(-1)),
            Misread("other multipliers", "layer_multipliers", lambda w: w - 2),
            Misread("the streams fed alike", "block_inject_weight", torch.zeros_like),
            Misread("the streams mixed evenly", "input_mix_weight_up", torch.zeros_like),
            Miswired(
                "n-grams that reach past an end token",
                "ple_embedding$",
                "_shift_right_ignore_eos",
                lambda tokens, shift, **_: tokens.roll(shift, 1),
            ),
        ],
        qwen4_exp_layout,
        # A block's input is a gated mean of the streams, so about half the usual size.
        SCALES
        | {
            "in_proj_[qz]|gate_up|shared_expert": 1.8,
            "dt_bias": 6.0,
            "ngram_embedding": 4.0,
            "input_mix_weight|block_inject": 2.5,
            "[vo]_proj.bias": 0.15,
        },
        ends=(4, 38, 297, 598),
    ),
}
