"""Writes a fixture's folder, with seeded random weights."""

import re
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from fixture import Fixture, text_config, write_json
from oracle import configure
from safetensors.torch import save_file
from tiny_tokenizer import write_tokenizer


def draw(name: str, shape: torch.Size, generator: torch.Generator) -> torch.Tensor:
    """Gives every block an output as large as its input, so that none can be wrong unnoticed."""
    noise = torch.randn(shape, generator=generator)
    if "norm" in name or name.endswith("scale"):
        return 0.4 + 1.4 * torch.rand(shape, generator=generator)
    if name.endswith("layer_scalar"):
        return 0.4 + 0.3 * torch.rand(shape, generator=generator)
    if name.endswith("A_log"):  # from heads that remember a hundred tokens to ones that forget at once
        return torch.linspace(-4.5, 0.7, len(noise))[noise.argsort()]
    if name.endswith("sinks"):
        return 2 + noise
    if name.endswith("bias"):
        return 0.5 * noise
    if "embed_tokens" in name or "lm_head" in name:
        return 0.3 * noise
    return 1.1 * noise / shape[-1] ** 0.5


def randomize(model: Any, scales: dict[str, float], generator: torch.Generator) -> None:
    stored = model.state_dict()
    buffers = [
        (name, buffer) for name, buffer in model.named_buffers() if name in stored and buffer.is_floating_point()
    ]
    for name, weight in sorted([*model.named_parameters(), *buffers]):
        stores_offsets = "norm" in name and not weight.any()  # such a norm starts at zero
        weight.copy_(draw(name, weight.shape, generator))
        for pattern, scale in scales.items():
            if re.search(pattern, name):
                weight *= scale
        if stores_offsets:  # on a grid, so that adding the 1 in bfloat16, as mlx-lm does, is exact
            weight.copy_((weight * 64).round() / 64 - 1)


def write_folder(folder: Path, name: str, fixture: Fixture, seed: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    config = fixture.whole_config(name)
    model = transformers.AutoModelForCausalLM.from_config(configure(text_config(config)), dtype=torch.float32)
    randomize(model, fixture.scales, torch.Generator().manual_seed(seed))
    model.to(getattr(torch, fixture.dtype))
    if fixture.layout:
        tensors = dict(model.state_dict())
        if config["tie_word_embeddings"]:
            del tensors["lm_head.weight"]
        stored = {key: tensor.contiguous().clone() for key, tensor in fixture.layout(tensors).items()}
        save_file(stored, folder / "model.safetensors", {"format": "pt"})
    else:
        model.save_pretrained(folder, save_original_format=True)
    # transformers would save only its newest spelling of the keys.
    write_json(folder / "config.json", config, indent=2)
    write_tokenizer(folder)
