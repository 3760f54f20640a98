"""Writes quantized tiny models in converted/, and log-probabilities for them in reference/converted/.

Takes the names of some folders, or makes all. Needs mlx-lm as well as what make_models.py needs. Each family's folder is
written by mlx-lm's converter, and its reference is mlx-lm's in float32. The folder fp8 is a vendor's block FP8 release,
and its reference is transformers'.

Sluice follows transformers. Where mlx-lm computes something else, a copy's config makes the difference vanish, and the
script fails unless the two agree on the model before it is converted.
"""

import json
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import mlx.core as mx
import mlx_lm
import oracle
import torch
import transformers
from checkpoint import write_folder
from fixture import HERE, VOCABULARY, Config, Misread, Tensors, text_config, write_json
from layouts import STRAYS, glm_layout
from make_models import FIXTURES, SEEDS, unnoticed
from mlx_lm.models.cache import make_prompt_cache
from other_families import OSS_YARN
from prompts import LENGTHS, choose_tokens, gap, write_reference

ROUTER_MARGIN = 0.25  # Wide, because the CPU backend rounds a quantized matrix's inputs to 8 bits.
AGREEMENT = 0.005  # The most that mlx-lm and transformers may differ by before conversion.
FP8_BLOCK = [40, 48]  # It divides few of the matrices, so most have partial blocks at their edges.
FP8_LARGEST = 448


@dataclass
class Copy:
    """The converter's options, and the keys in which the copy's config and scales differ from the fixture's."""

    options: Config
    config: Config = field(default_factory=dict)
    scales: dict[str, float] = field(default_factory=dict)


def affine(bits: int, group: int) -> Config:
    return {"group_size": group, "bits": bits, "mode": "affine"}


def patchwork(path: str, _module: object) -> Config | bool:
    """A recipe in which the experts differ by layer and by projection, and a matrix stays as it was."""
    recipe: dict[str, Config | bool] = {
        r"layers\.0\.mlp\.switch_mlp\.(gate|up)": affine(2, 32),
        r"layers\.0\.mlp\.switch_mlp\.down": affine(5, 64),
        r"layers\.2\.mlp\.switch_mlp\.down": affine(3, 32),
        r"in_proj_qkvz": affine(5, 32),
        r"out_proj": affine(4, 128),
        r"gate$": affine(8, 64),
        r"in_proj_ba": False,
    }
    return next((choice for pattern, choice in recipe.items() if re.search(pattern, path)), True)


WIDE_EXPERTS: Config = {"moe_intermediate_size": 64, "shared_expert_intermediate_size": 64}
# A random model magnifies the CPU backend's rounding from layer to layer. These keep the stream larger than what each
# block adds to it, and the logits small. Every misread tensor must still move the result far beyond the tolerance.
CALM = {"embed_tokens": 5.0, r"^model\.norm": 0.35}
CALM_DELTA = CALM | {"out_proj": 1.2, "down_proj": 0.5, "dt_bias": 8.0, "shared_expert_gate": 2.5}
COPIES = {
    "qwen3_5_moe": Copy({"q_bits": 4, "q_group_size": 64}, WIDE_EXPERTS, CALM_DELTA),
    "qwen3_5": Copy(
        {"quant_predicate": "mixed_3_6", "q_group_size": 128},
        {"hidden_size": 128, "tie_word_embeddings": False},
        CALM_DELTA | {"lm_head": 0.7},
    ),
    "qwen3_next": Copy(
        {"q_mode": "nvfp4", "quant_predicate": patchwork}, WIDE_EXPERTS, CALM_DELTA | {r"^model\.norm": 0.5}
    ),
    # The experts stay mxfp4. mlx-lm ignores truncate, swiglu_limit and swiglu_alpha.
    "gpt_oss": Copy(
        {"q_bits": 8, "q_group_size": 64},
        {"rope_scaling": OSS_YARN | {"truncate": True}, "swiglu_limit": 7.0, "swiglu_alpha": 1.702},
        {r"^model\.norm": 0.4},
    ),
    "gemma4": Copy({"q_mode": "mxfp8"}),
    # mlx-lm gives the latent's and the query's norms the config's epsilon, where transformers always has 1e-6.
    "glm4_moe_lite": Copy({"q_bits": 6, "q_group_size": 32}, {"rms_norm_eps": 1e-6}, CALM | {r"^model\.norm": 0.22}),
}


def load(folder: Path) -> Any:
    model = mlx_lm.load(str(folder))[0]
    model.set_dtype(mx.float32)
    return model


def log_probabilities(model: Any, tokens: list[int]) -> torch.Tensor:
    logits = model(mx.array([tokens]))[0]
    return torch.tensor([logits[length - 1].tolist() for length in LENGTHS]).log_softmax(-1)


def untied_tokens(model: Any, config: Config, seed: int) -> list[int]:
    """Every router of mlx-lm chooses with argpartition, so that is where the margins are read."""
    margins: list[float] = []
    partition, chosen = mx.argpartition, config.get("num_experts_per_tok") or config.get("top_k_experts") or 0

    def watch(scores: mx.array, kth: int, axis: int = -1) -> mx.array:
        ranks = torch.tensor(scores.tolist())
        if config["model_type"] == "glm4_moe_lite":  # negated sigmoids
            ranks *= -oracle.PER_SIGMOID
        elif config["model_type"].startswith("qwen"):  # probabilities
            ranks = ranks.log()
        margins.append(gap(ranks, chosen))
        return partition(scores, kth, axis)

    def margin(tokens: list[int], cache: Any) -> float:
        margins.clear()
        mx.eval(model(mx.array([tokens]), cache=cache))
        assert bool(margins) == bool(chosen)
        return min(margins, default=ROUTER_MARGIN)

    mx.disable_compile()
    with patch.object(mx, "argpartition", watch):
        return choose_tokens(margin, lambda: make_prompt_cache(model), ROUTER_MARGIN, (), seed)


def make_copy(name: str) -> None:
    folder, copy = HERE / "converted" / name, COPIES[name]
    fixture = replace(FIXTURES[name], config=FIXTURES[name].config | copy.config)
    fixture.scales = fixture.scales | copy.scales
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        original = Path(scratch, name)
        write_folder(original, name, fixture, SEEDS[name])
        config = fixture.whole_config(name)
        if name == "gemma4":  # mlx-lm reads the vocabulary's size only from the top of the config
            write_json(original / "config.json", config | {"vocab_size": VOCABULARY})
        mlx_lm.convert(str(original), str(folder), quantize=True, **copy.options)
        (folder / "README.md").unlink()
        model = load(folder)
        tokens = untied_tokens(model, text_config(config), SEEDS[name])
        missed = unnoticed(original, tokens, [mistake for mistake in fixture.mistakes if isinstance(mistake, Misread)])
        difference = log_probabilities(load(original), tokens) - oracle.log_probabilities(oracle.load(original), tokens)
    print(f"{name}: mlx-lm is within {difference.abs().max():.4f} of transformers")
    assert difference.abs().max() < AGREEMENT
    assert not missed, missed
    # The converter indents the tokenizer, which triples its size.
    tokenizer = folder / "tokenizer.json"
    write_json(tokenizer, json.loads(tokenizer.read_text("utf-8")))
    reference = HERE / "reference" / "converted" / f"{name}.json"
    write_reference(reference, {"mlx-lm": mlx_lm.__version__}, tokens, log_probabilities(model, tokens))


def fp8_layout(tensors: Tensors) -> Tensors:
    stored, (rows, columns) = glm_layout(tensors), FP8_BLOCK
    for name in [name for name in stored if re.search(r"proj\w*\.weight", name) and name not in STRAYS]:
        weight = stored[name].float()
        scales = torch.nn.functional.max_pool2d(weight.abs()[None], FP8_BLOCK, ceil_mode=True)[0] / FP8_LARGEST
        # Random blocks are all much alike. Headroom that varies makes a neighbour's scale plainly wrong.
        scales *= 1 + torch.arange(scales.numel()).view_as(scales) % 5
        spread = scales.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[: weight.shape[0], : weight.shape[1]]
        stored[name], stored[f"{name}_scale_inv"] = (weight / spread).to(torch.float8_e4m3fn), scales
    return stored


def make_fp8() -> None:
    folder, name = HERE / "converted" / "fp8", "glm4_moe_lite"
    scheme = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": FP8_BLOCK}
    fixture = replace(FIXTURES[name], config=FIXTURES[name].config | {"quantization_config": scheme}, layout=fp8_layout)
    write_folder(folder, name, fixture, SEEDS[name])
    tokens = oracle.untied_tokens(oracle.load(folder), ROUTER_MARGIN, (), SEEDS[name])
    expected = oracle.log_probabilities(oracle.load(folder), tokens)
    reference = HERE / "reference" / "converted" / "fp8.json"
    write_reference(reference, {"transformers": transformers.__version__}, tokens, expected)


def main() -> None:
    oracle.set_up()
    for name in sys.argv[1:] or [*COPIES, "fp8"]:
        if name == "fp8":
            make_fp8()
        else:
            make_copy(name)


if __name__ == "__main__":
    main()
