"""Checkpoints of random 4-bit weights for the GPU benchmark, whose routers choose among only half of the experts.

So a reply never misses once that half is in slots, and with fewer slots it hits in about their share of that half.
"""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from shaped import Tensor, Weights, write_shard
from word_tokenizer import write_tokenizer

Config = dict[str, Any]

COMMON: Config = {
    "torch_dtype": "bfloat16",
    "hidden_act": "silu",
    "hidden_size": 2048,
    "head_dim": 128,
    "num_experts_per_tok": 8,
    "tie_word_embeddings": False,
    "quantization": {"group_size": 64, "bits": 4},
}
OLMOE = COMMON | {
    "model_type": "olmoe",
    "num_hidden_layers": 16,
    "num_experts": 64,
    "norm_topk_prob": False,
    "intermediate_size": 1024,
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "vocab_size": 50304,
    "eos_token_id": 50279,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
}
QWEN3 = COMMON | {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 48,
    "num_experts": 128,
    "norm_topk_prob": True,
    "intermediate_size": 6144,
    "moe_intermediate_size": 768,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "vocab_size": 151936,
    "eos_token_id": 151645,
    "max_position_embeddings": 40960,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
}
TINY = {
    "num_hidden_layers": 2,
    "num_experts": 32,
    "num_experts_per_tok": 2,
    "hidden_size": 128,
    "head_dim": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "vocab_size": 1024,
    "eos_token_id": 1000,
}
SHAPES: dict[str, Config] = {
    "olmoe": OLMOE,
    "qwen3-30b-a3b": QWEN3,
    # These two are small enough to try the script on MLX's CPU build.
    "tiny-olmoe": OLMOE | TINY | {"intermediate_size": 64},
    "tiny-qwen3": QWEN3 | TINY | {"moe_intermediate_size": 64},
}


def router(w: Weights, module: str) -> list[Tensor]:
    """A quarter of the rows are random, a quarter their negatives and the rest zero, which no token then chooses."""
    quarter = w.config["num_experts"] // 4
    codes, scales, biases = w.affine(module, 4 * quarter, w.hidden)
    random = w.random.integers(0, 256, codes.size // 4, np.uint8)
    codes.pattern = random.tobytes() + (~random).tobytes() + bytes(codes.size // 2)
    for tensor in (scales, biases):
        assert tensor.pattern is not None
        tensor.pattern = (tensor.pattern * tensor.size)[: tensor.size // 2] + bytes(tensor.size // 2)
    return [codes, scales, biases]


def layer(w: Weights, path: str) -> Iterator[Tensor]:
    c = w.config
    for name in ("input", "post_attention"):
        yield w.norm(f"{path}.{name}_layernorm", w.hidden)
    for name, rows, columns, gain in w.attention(gated=False):
        # At full strength, attention's averages would make all tokens alike.
        yield from w.affine(f"{path}.self_attn.{name}", rows, columns, gain=gain / 2)
        if name in ("q_proj", "k_proj"):
            yield w.norm(f"{path}.self_attn.{name[0]}_norm", rows if c["model_type"] == "olmoe" else c["head_dim"])
    yield from router(w, f"{path}.mlp.gate")
    for name, rows, columns, gain in w.mlp(c.get("moe_intermediate_size") or c["intermediate_size"]):
        yield from w.affine(f"{path}.mlp.switch_mlp.{name}", c["num_experts"], rows, columns, gain=gain)


def write_checkpoint(config: Config, folder: Path) -> None:
    weights = Weights(config, bits=4)
    shards = [list(weights.ends(""))]
    shards += [list(layer(weights, f"model.layers.{index}")) for index in range(config["num_hidden_layers"])]

    def write(index: int) -> dict[str, str]:
        name = f"model-{index + 1:05}-of-{len(shards):05}.safetensors"
        return dict.fromkeys(write_shard(folder / name, shards[index], np.random.SFC64(index)), name)

    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as threads:
        files = {tensor: name for names in threads.map(write, range(len(shards))) for tensor, name in names.items()}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    write_tokenizer(folder, config["eos_token_id"])
    (folder / "config.json").write_text(json.dumps(config))  # last, since it marks the folder as whole
