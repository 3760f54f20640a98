"""The families whose every layer is full attention."""

from fixture import Config, Fixture

LLAMA3: Config = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN: Config = {"rope_type": "yarn", "rope_theta": 20000.0, "factor": 16.0, "original_max_position_embeddings": 256}

PLAIN = {
    "granitemoe": Fixture(
        "GraniteMoeForCausalLM",
        "bfloat16",
        {
            "num_hidden_layers": 3,
            "num_key_value_heads": 1,
            "intermediate_size": 64,
            "num_local_experts": 8,
            "num_experts_per_tok": 3,
            "tie_word_embeddings": True,
            "embedding_multiplier": 0.6,
            "attention_multiplier": 0.17,
            "residual_multiplier": 0.45,
            "logits_scaling": 0.8,
            "rope_theta": 1500.0,
            "rope_scaling": None,
        },
        [
            {"rope_theta": 10000.0},
            {"num_experts_per_tok": 2},
            {"embedding_multiplier": 1.0},
            {"attention_multiplier": 0.25},
            {"residual_multiplier": 1.0},
            {"logits_scaling": 1.0},
        ],
    ),
    "qwen3_moe": Fixture(
        "Qwen3MoeForCausalLM",
        "bfloat16",
        {
            "num_hidden_layers": 2,
            "head_dim": 32,
            "intermediate_size": 64,
            "moe_intermediate_size": 128,
            "num_experts": 8,
            "num_experts_per_tok": 2,
            "norm_topk_prob": True,
            "decoder_sparse_step": 1,
            "mlp_only_layers": [0],
            "tie_word_embeddings": False,
            "rope_theta": 1000000.0,
            "rope_scaling": None,
        },
        [{"rope_theta": 10000.0}, {"num_experts_per_tok": 3}, {"norm_topk_prob": False}],
    ),
    "olmoe": Fixture(
        "OlmoeForCausalLM",
        "float16",
        {
            "num_hidden_layers": 2,
            "intermediate_size": 64,
            "num_experts": 8,
            "num_experts_per_tok": 2,
            "norm_topk_prob": False,
            "clip_qkv": None,
            "tie_word_embeddings": False,
            "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
        },
        [
            {"rope_parameters": {"rope_type": "default", "rope_theta": 10000.0}},
            {"num_experts_per_tok": 3},
            {"norm_topk_prob": True},
        ],
    ),
    "llama": Fixture(
        "LlamaForCausalLM",
        "float32",
        {
            "num_hidden_layers": 3,
            "intermediate_size": 128,
            "attention_bias": True,
            "mlp_bias": True,
            "tie_word_embeddings": False,
            "rope_theta": 5000.0,
            "rope_scaling": LLAMA3,
        },
        [{"rope_theta": 10000.0}, {"rope_scaling": None}, {"rope_scaling": LLAMA3 | {"high_freq_factor": 2.0}}],
    ),
    "qwen3": Fixture(
        "Qwen3ForCausalLM",
        "bfloat16",
        {
            "num_hidden_layers": 3,
            "head_dim": 32,
            "intermediate_size": 128,
            "tie_word_embeddings": True,
            "rope_parameters": YARN,
        },
        [
            {"rope_parameters": YARN | {"rope_theta": 10000.0}},
            {"rope_parameters": YARN | {"attention_factor": 1.0}},
            {"rope_parameters": {"rope_type": "default", "rope_theta": 20000.0}},
        ],
    ),
}
