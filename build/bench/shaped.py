"""Write a checkpoint of a real model's shape, with random weights, as mlx-lm's converter would lay it out.

Each layer changes the residual stream a little, so routing follows the token: it spreads over all the experts, and one
token's choice says almost nothing of the next one's. A trained model's is more repetitive, and so easier to cache.
"""

import argparse
import functools
import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from word_tokenizer import write_tokenizer

Config = dict[str, Any]

CHUNK = 1 << 22
ITEM_BYTES = {"U8": 1, "BF16": 2, "U32": 4}
GROUP, FP4_GROUP = 64, 32
FP4_RMS = 2.93  # of its sixteen values
BRANCH_GAIN = 0.3  # of each matrix that writes to the residual stream


@dataclass
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    pattern: bytes | None = None  # repeated to fill the tensor; None for random bytes

    @property
    def size(self) -> int:
        return math.prod(self.shape) * ITEM_BYTES[self.dtype]

    def chunks(self, source: np.random.SFC64) -> Iterator[memoryview]:
        repeated = self.pattern and self.pattern * -(-min(CHUNK, self.size) // len(self.pattern))
        step = len(repeated) if repeated else CHUNK
        for start in range(0, self.size, step):
            count = min(step, self.size - start)
            yield memoryview(repeated or source.random_raw(-(-count // 8)).view(np.uint8).data)[:count]


def bfloat16(name: str, shape: tuple[int, ...], *values: float) -> Tensor:
    halves = np.array(values, "<f4").view("<u2")[1::2]
    return Tensor(name, "BF16", shape, halves.tobytes())


class Weights:
    """Describes tensors, and notes in `quantization` the modules that are not in the default format."""

    def __init__(self, config: Config, bits: int) -> None:
        self.config, self.hidden, self.bits = config, config["hidden_size"], bits
        self.quantization: Config = {"group_size": GROUP, "bits": bits, "mode": "affine"}
        self.random = np.random.default_rng(0)

    def vector(self, name: str, shape: tuple[int, ...], mean: float, deviation: float) -> Tensor:
        return bfloat16(name, shape, *self.random.normal(mean, deviation, math.prod(shape)))

    def norm(self, module: str, width: int) -> Tensor:
        return self.vector(f"{module}.weight", (width,), 1, 0.05)

    def affine(self, module: str, *shape: int, gain: float = 1, bits: int | None = None) -> Iterator[Tensor]:
        """Yield a matrix, or a stack of them, whose outputs are about gain times as large as its inputs."""
        *rows, columns = shape
        bits = bits or self.bits
        levels = 1 << bits
        if bits != self.bits:
            self.quantization[module] = {"group_size": GROUP, "bits": bits}
        # With a power of two for a scale, the bias that centres the codes is exact in bfloat16.
        scale = 2.0 ** round(math.log2(gain / math.sqrt(columns * (levels**2 - 1) / 12)))
        yield Tensor(f"{module}.weight", "U32", (*rows, columns * bits // 32))
        yield bfloat16(f"{module}.scales", (*rows, columns // GROUP), scale)
        yield bfloat16(f"{module}.biases", (*rows, columns // GROUP), -scale * (levels - 1) / 2)

    def mxfp4(self, module: str, *shape: int, gain: float = 1) -> Iterator[Tensor]:
        *rows, columns = shape
        self.quantization[module] = {"group_size": FP4_GROUP, "bits": 4, "mode": "mxfp4"}
        exponent = round(math.log2(gain / FP4_RMS / math.sqrt(columns)))
        yield Tensor(f"{module}.weight", "U32", (*rows, columns // 8))
        yield Tensor(f"{module}.scales", "U8", (*rows, columns // FP4_GROUP), bytes([127 + exponent]))

    def ends(self, prefix: str) -> Iterator[Tensor]:
        vocabulary = self.config["vocab_size"]
        yield from self.affine(f"{prefix}model.embed_tokens", vocabulary, self.hidden, gain=math.sqrt(self.hidden))
        yield self.norm(f"{prefix}model.norm", self.hidden)
        yield from self.affine(f"{prefix}lm_head", vocabulary, self.hidden)

    def mlp(self, width: int) -> list[tuple[str, int, int, float]]:
        """Return each projection's name, rows, columns and gain."""
        inward = [(name, width, self.hidden, 1.0) for name in ("gate_proj", "up_proj")]
        return [*inward, ("down_proj", self.hidden, width, BRANCH_GAIN)]

    def attention(self, gated: bool) -> list[tuple[str, int, int, float]]:
        queries, keys = (
            self.config[key] * self.config["head_dim"] for key in ("num_attention_heads", "num_key_value_heads")
        )
        inward = {"q_proj": queries * (1 + gated), "k_proj": keys, "v_proj": keys}
        return [
            *((name, rows, self.hidden, 1.0) for name, rows in inward.items()),
            ("o_proj", self.hidden, queries, BRANCH_GAIN),
        ]


def delta_net(w: Weights, module: str) -> Iterator[Tensor]:
    c = w.config
    heads, value_dim = c["linear_num_value_heads"], c["linear_value_head_dim"]
    channels = 2 * c["linear_num_key_heads"] * c["linear_key_head_dim"] + heads * value_dim
    for name, rows in {"qkv": channels, "z": heads * value_dim, "b": heads, "a": heads}.items():
        yield from w.affine(f"{module}.in_proj_{name}", rows, w.hidden)
    yield w.vector(f"{module}.conv1d.weight", (channels, c["linear_conv_kernel_dim"], 1), 0, 0.3)
    yield w.vector(f"{module}.A_log", (heads,), -1, 1)
    yield w.vector(f"{module}.dt_bias", (heads,), 0, 1)
    yield w.norm(f"{module}.norm", value_dim)
    yield from w.affine(f"{module}.out_proj", w.hidden, heads * value_dim, gain=BRANCH_GAIN)


def qwen3_5_layer(w: Weights, layer: str, kind: str) -> Iterator[Tensor]:
    c = w.config
    if kind == "linear_attention":
        yield from delta_net(w, f"{layer}.linear_attn")
    else:
        for name, rows, columns, gain in w.attention(gated=True):
            yield from w.affine(f"{layer}.self_attn.{name}", rows, columns, gain=gain)
        yield w.norm(f"{layer}.self_attn.q_norm", c["head_dim"])
        yield w.norm(f"{layer}.self_attn.k_norm", c["head_dim"])
    yield from w.affine(f"{layer}.mlp.gate", c["num_experts"], w.hidden, bits=8)
    yield from w.affine(f"{layer}.mlp.shared_expert_gate", 1, w.hidden, bits=8)
    for name, rows, columns, gain in w.mlp(c["shared_expert_intermediate_size"]):
        yield from w.affine(f"{layer}.mlp.shared_expert.{name}", rows, columns, gain=gain)
    for name, rows, columns, gain in w.mlp(c["moe_intermediate_size"]):
        yield from w.affine(f"{layer}.mlp.switch_mlp.{name}", c["num_experts"], rows, columns, gain=gain)


def gpt_oss_layer(w: Weights, layer: str, _kind: str) -> Iterator[Tensor]:
    experts = w.config["num_local_experts"]
    for name, rows, columns, gain in w.attention(gated=False):
        # Nothing gates this attention, and at full strength its averages would make all tokens alike.
        yield from w.affine(f"{layer}.self_attn.{name}", rows, columns, gain=gain / 2)
        yield w.vector(f"{layer}.self_attn.{name}.bias", (rows,), 0, 0.01)
    yield w.vector(f"{layer}.self_attn.sinks", (w.config["num_attention_heads"],), 2, 1)
    yield from w.affine(f"{layer}.mlp.router", experts, w.hidden)
    yield w.vector(f"{layer}.mlp.router.bias", (experts,), 0, 0.01)
    for name, rows, columns, gain in w.mlp(w.config["intermediate_size"]):
        yield from w.mxfp4(f"{layer}.mlp.experts.{name}", experts, rows, columns, gain=gain)
        yield w.vector(f"{layer}.mlp.experts.{name}.bias", (experts, rows), 0, 0.01)


@dataclass
class Family:
    prefix: str
    bits: int
    layer: Callable[[Weights, str, str], Iterator[Tensor]]


FAMILIES = {"qwen3_5_moe": Family("language_model.", 4, qwen3_5_layer), "gpt_oss": Family("", 8, gpt_oss_layer)}


def write_shard(path: Path, tensors: Iterable[Tensor], source: np.random.SFC64) -> list[str]:
    """Return the names of the tensors."""
    ordered, end = sorted(tensors, key=lambda tensor: -ITEM_BYTES[tensor.dtype]), 0  # so that each is aligned
    header: Config = {"__metadata__": {"format": "mlx"}}
    for tensor in ordered:
        header[tensor.name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [end, end + tensor.size]}
        end += tensor.size
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in ordered:
            file.writelines(tensor.chunks(source))
    return [tensor.name for tensor in ordered]


def plan_checkpoint(shape: Path, layers: int | None) -> tuple[Config, list[list[Tensor]]]:
    """Return the config and the tensors of each shard."""
    config = json.loads(shape.read_text())
    if config["model_type"] not in FAMILIES:
        raise SystemExit(f"{shape} is a {config['model_type']}, but only {' and '.join(FAMILIES)} can be written.")
    family, text = FAMILIES[config["model_type"]], config.get("text_config", config)
    text["layer_types"] = text["layer_types"][:layers]
    text["num_hidden_layers"] = len(text["layer_types"])

    weights = Weights(text, family.bits)
    shards = [list(weights.ends(family.prefix))]
    for index, kind in enumerate(text["layer_types"]):
        layer = f"{family.prefix}model.layers.{index}"
        norms = [weights.norm(f"{layer}.{name}_layernorm", weights.hidden) for name in ("input", "post_attention")]
        shards.append([*norms, *family.layer(weights, layer, kind)])
    config["quantization"] = config["quantization_config"] = weights.quantization
    return config, shards


@functools.cache
def checkpoint_bytes(shape: Path, layers: int | None) -> int:
    return sum(tensor.size for shard in plan_checkpoint(shape, layers)[1] for tensor in shard)


def write_checkpoint(shape: Path, folder: Path, layers: int | None = None) -> None:
    if folder.exists():
        raise SystemExit(f"{folder} exists. Name a new folder.")
    config, shards = plan_checkpoint(shape, layers)
    folder.mkdir(parents=True)
    source, files = np.random.SFC64(0), dict[str, str]()
    for number, tensors in enumerate(shards, start=1):
        name = f"model-{number:05}-of-{len(shards):05}.safetensors"
        files |= dict.fromkeys(write_shard(folder / name, tensors, source), name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}, indent=2))
    write_tokenizer(folder, config.get("text_config", config)["eos_token_id"])
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", type=Path, help="a config from engine/testdata/shapes")
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--layers", type=int, help="keep only so many layers")
    args = parser.parse_args()
    write_checkpoint(args.shape, args.folder, args.layers)


if __name__ == "__main__":
    main()
