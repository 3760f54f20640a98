"""Runs a tiny model's folder in transformers, in float32, rightly or with a mistake."""

import json
import re
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from fixture import Config, Misread, Mistake, Miswired, Tensors, text_config
from layouts import STRAYS
from prompts import LENGTHS, choose_tokens, gap
from safetensors.torch import load_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

# A margin is in a router's logits. These turn other scores into that measure.
PER_SIGMOID, PER_INDEX_SCORE = 4, 2


def set_up() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()


def configure(config: Config) -> Any:
    keys = json.loads(json.dumps(config))
    keys.pop("quantization_config", None)
    return transformers.AutoConfig.for_model(**keys)


def dequantize(tensors: Tensors, config: Config) -> None:
    for name in list(tensors):
        if name.endswith("_blocks"):
            base = name.removesuffix("_blocks")
            tensors[base] = convert_moe_packed_tensors(tensors.pop(name), tensors.pop(f"{base}_scales"))
        elif name.endswith("_scale_inv"):
            base, (rows, columns) = name.removesuffix("_scale_inv"), config["quantization_config"]["weight_block_size"]
            scales, weight = tensors.pop(name).repeat_interleave(rows, 0).repeat_interleave(columns, 1), tensors[base]
            tensors[base] = weight.float() * scales[: weight.shape[0], : weight.shape[1]]


def matching(pattern: str, named: dict[str, Any]) -> list[str]:
    names = [name for name in named if re.search(pattern, name)]
    assert names, f"nothing matches {pattern}"
    return names


def load(folder: Path, mistake: Mistake | None = None) -> Any:
    config = text_config(json.loads((folder / "config.json").read_text()))
    tensors = {name: tensor for name, tensor in load_file(folder / "model.safetensors").items() if name not in STRAYS}
    if isinstance(mistake, dict):
        config |= mistake
    if isinstance(mistake, Misread):
        tensors |= {name: mistake.change(tensors[name]) for name in matching(mistake.pattern, tensors)}
    dequantize(tensors, config)
    settings = configure(config)
    model, report = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(settings)].from_pretrained(
        None,
        config=settings,
        state_dict={name.replace(".language_model.", "."): tensor for name, tensor in tensors.items()},
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
    )
    assert not any(report.values()), report
    if isinstance(mistake, Miswired):
        for name in matching(mistake.pattern, dict(model.named_modules())):
            module = model.get_submodule(name)
            assert hasattr(module, mistake.attribute), mistake.what
            setattr(module, mistake.attribute, mistake.value)
    return model.eval()


def log_probabilities(model: Any, tokens: list[int]) -> torch.Tensor:
    """Returns [len(LENGTHS), VOCABULARY]."""
    return torch.stack([model(torch.tensor([tokens[:length]])).logits[0, -1].log_softmax(-1) for length in LENGTHS])


def untied_tokens(model: Any, least: float, ends: tuple[int, ...], seed: int) -> list[int]:
    """Returns tokens for which no router and no indexer comes within least of another choice."""
    margins: list[float] = []

    def watch_router(router: Any, inputs: tuple[torch.Tensor], outputs: Any) -> None:
        if hasattr(router, "e_score_correction_bias"):
            margins.append(PER_SIGMOID * gap(outputs[0].sigmoid() + router.e_score_correction_bias, router.top_k))
        elif hasattr(router, "per_expert_scale"):
            margins.append(gap(outputs[0].log(), router.config.top_k_experts))
        else:
            logits = torch.nn.functional.linear(inputs[0], router.weight, getattr(router, "bias", None))
            margins.append(gap(logits, model.config.num_experts_per_tok))

    source = sys.modules[type(model).__module__]
    select = getattr(source, "select_topk_indices", None)

    def watch_indexer(scores: torch.Tensor, budget: int) -> Any:
        contested = scores[scores.isfinite().sum(-1) > budget]
        if len(contested):
            margins.append(PER_INDEX_SCORE * gap(contested, budget))
        assert select
        return select(scores, budget)

    def margin(tokens: list[int], cache: Any) -> float:
        margins.clear()
        model(torch.tensor([tokens]), cache=cache)
        return min(margins, default=least)

    routers = [module for module in model.modules() if type(module).__name__.endswith("Router")]
    assert bool(routers) == any(".experts." in name for name in model.state_dict())
    for router in routers:
        router.register_forward_hook(watch_router)
    with patch.object(source, "select_topk_indices", watch_indexer, create=True):
        return choose_tokens(margin, lambda: transformers.DynamicCache(config=model.config), least, ends, seed)
