"""How each vendor stores the tensors that transformers holds in memory."""

import re

import torch
from fixture import Tensors

NGRAM_SHARDS = 12
FP4 = torch.tensor([0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0])
# Tensors for images and for drafting, which a text model must skip.
STRAYS = (
    "model.visual.blocks.0.attn.qkv.weight",
    "mtp.fc.weight",
    "model.vision_tower.encoder.layers.0.mlp.up_proj.linear.weight",
    "model.embed_vision.embedding_projection.weight",
    "model.layers.3.eh_proj.weight",
    "model.layers.3.mlp.experts.0.up_proj.weight",
)


def strays(pattern: str) -> Tensors:
    return {name: torch.ones(8, 8, dtype=torch.bfloat16) for name in STRAYS if re.search(pattern, name)}


def swap_halves(fused: torch.Tensor) -> torch.Tensor:
    return fused.roll(fused.shape[1] // 2, 1)


def nested(tensors: Tensors) -> Tensors:
    return {re.sub(r"^model\.", "model.language_model.", name): tensor for name, tensor in tensors.items()}


def widened(tensors: Tensors, pattern: str) -> Tensors:
    return {name: tensor.float() if re.search(pattern, name) else tensor for name, tensor in tensors.items()}


def per_expert(tensors: Tensors) -> Tensors:
    stored = {}
    for name, tensor in tensors.items():
        module, _, last = name.rpartition(".")
        if not module.endswith(".experts"):
            stored[name] = tensor
            continue
        parts = ["gate_proj", "up_proj"] if last == "gate_up_proj" else [last]
        for expert, matrix in enumerate(tensor):
            for part, rows in zip(parts, matrix.chunk(len(parts)), strict=True):
                stored[f"{module}.{expert}.{part}.weight"] = rows
    return stored


def mxfp4(matrices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Turns [experts, out, in] into blocks [experts, out, in/32, 16] and scales [experts, out, in/32]."""
    groups = matrices.float().unflatten(-1, (-1, 32))
    exponents = groups.abs().amax(-1, keepdim=True).log2().floor() - 2
    codes = ((groups.abs() / 2**exponents)[..., None] - FP4).abs().argmin(-1) + 8 * (groups < 0)
    return (codes[..., ::2] | codes[..., 1::2] << 4).to(torch.uint8), (exponents[..., 0] + 127).to(torch.uint8)


def qwen3_5_layout(tensors: Tensors) -> Tensors:
    return nested(widened(tensors, r"A_log|linear_attn\.norm")) | strays("visual|mtp")


def qwen3_next_layout(tensors: Tensors) -> Tensors:
    return per_expert(tensors) | strays("mtp")


def qwen4_exp_layout(tensors: Tensors) -> Tensors:
    stored = qwen3_5_layout(tensors)
    for name in [name for name in stored if name.endswith("ngram_embedding.weight")]:
        for index, shard in enumerate(stored.pop(name).chunk(NGRAM_SHARDS)):
            stored[name.replace(".weight", f".shard_{index}.weight")] = shard
    return stored


def gpt_oss_layout(tensors: Tensors) -> Tensors:
    stored = dict(tensors)
    for name in [name for name in stored if name.endswith("_proj")]:
        stored[f"{name}_blocks"], stored[f"{name}_scales"] = mxfp4(stored.pop(name).transpose(1, 2))
    return stored


def gemma4_layout(tensors: Tensors) -> Tensors:
    return nested(tensors) | strays("vision")


def glm_layout(tensors: Tensors) -> Tensors:
    return per_expert(widened(tensors, "e_score_correction_bias")) | strays(r"model\.layers")
