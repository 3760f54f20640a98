"""Writes a tiny checkpoint in each layout and format, and the values that torch, transformers or MLX read from it.

Run with torch, transformers 5.27.1 and mlx 0.32.4: python storage/testdata/make_formats.py

Each folder of formats/ is a checkpoint, and the file beside it has the weights as the model uses them, under the
pack's names. formats_test.go has the blueprint.
"""

import json
from pathlib import Path
from typing import Any

import mlx.core as mx
import torch
from safetensors.torch import save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

HIDDEN, WIDTH, EXPERTS, HEADS, KEY, VALUE, TABLE_ROWS = 64, 32, 2, 2, 32, 8, (7, 7, 3)
LAYER = "model.layers.0."
TABLE = LAYER + "ngram_embedding"
PROJECTIONS = {"gate_proj": (WIDTH, HIDDEN), "up_proj": (WIDTH, HIDDEN), "down_proj": (HIDDEN, WIDTH)}
KV_SHAPE = (HEADS * (KEY + VALUE), HIDDEN)


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape).bfloat16()


def fp8_codes(*shape: int) -> torch.Tensor:
    """Every code but the two NaNs."""
    return (torch.randint(0, 127, shape) + 128 * torch.randint(0, 2, shape)).byte().view(torch.float8_e4m3fn)


class Checkpoint:
    """Starts as a vendor's, plain and without experts."""

    def __init__(self, prefix: str = "model.", **config: Any) -> None:
        self.prefix, self.config = prefix, config
        self.stored: dict[str, torch.Tensor] = {}
        self.values: dict[str, torch.Tensor] = {}
        self.plain("model.embed_tokens.weight", normal(5, HIDDEN))
        self.plain(LAYER + "conv1d.weight", normal(6, 1, 4))
        self.plain(LAYER + "layer_scalar", normal(1))
        self.stored["model.norm.weight"] = normal(HIDDEN) / 64
        self.values["model.norm.weight"] = 1 + self.stored["model.norm.weight"].float()
        self.stored[LAYER + "multipliers"] = torch.tensor([3, 2**40 + 1])
        self.stored[LAYER + "kv_b_proj.weight"] = normal(*KV_SHAPE)
        self.split_kv(self.stored[LAYER + "kv_b_proj.weight"])
        self.plain(TABLE + ".weight", normal(sum(TABLE_ROWS), WIDTH))

    def plain(self, name: str, tensor: torch.Tensor) -> None:
        self.stored[name] = self.values[name] = tensor

    def split_kv(self, values: torch.Tensor) -> None:
        keys, outputs = values.reshape(HEADS, KEY + VALUE, HIDDEN).split([KEY, VALUE], dim=1)
        self.values[LAYER + "embed_q.weight"] = keys.transpose(1, 2)
        self.values[LAYER + "unembed_out.weight"] = outputs

    def experts(self, projection: str, stack: torch.Tensor, kind: str = "weight") -> None:
        for expert, values in enumerate(stack):
            self.values[f"{LAYER}mlp.experts.{expert}.{projection}.{kind}"] = values

    def interleaved(self, gate_up: torch.Tensor, down: torch.Tensor) -> None:
        """Takes [experts, inputs, outputs], as GptOssExperts does."""
        self.experts("gate_proj", gate_up[..., ::2].transpose(1, 2))
        self.experts("up_proj", gate_up[..., 1::2].transpose(1, 2))
        self.experts("down_proj", down.transpose(1, 2))
        both = self.stored[LAYER + "mlp.experts.gate_up_proj_bias"] = normal(EXPERTS, 2 * WIDTH)
        last = self.stored[LAYER + "mlp.experts.down_proj_bias"] = normal(EXPERTS, HIDDEN)
        for projection, bias in zip(PROJECTIONS, (both[:, ::2], both[:, 1::2], last)):
            self.experts(projection, bias, "bias")

    def save(self, name: str) -> None:
        folder = Path(__file__).parent / "formats" / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config, indent=2) + "\n")
        (folder / "tokenizer.json").write_text("{}\n")
        stored = {self.prefix + key.removeprefix("model."): t.contiguous().clone() for key, t in self.stored.items()}
        save_file(stored, folder / "model.safetensors")
        save_file({key: t.contiguous().clone() for key, t in self.values.items()}, folder.with_suffix(".safetensors"))


def fp8_by_expert() -> None:
    """Blocks that divide no matrix, and a table with one scale."""
    block = (24, 40)
    quantization = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": block}
    c = Checkpoint("model.language_model.", text_config={"quantization_config": quantization})

    def add(name: str, rows: int, cols: int) -> torch.Tensor:
        codes, scales = fp8_codes(rows, cols), torch.rand(-(-rows // block[0]), -(-cols // block[1])) / 100
        c.stored |= {name: codes, name + "_scale_inv": scales}
        spread = scales.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
        return (codes.float() * spread[:rows, :cols]).bfloat16()

    c.split_kv(add(LAYER + "kv_b_proj.weight", *KV_SHAPE))
    for projection, shape in PROJECTIONS.items():
        names = [f"{LAYER}mlp.experts.{expert}.{projection}.weight" for expert in range(EXPERTS)]
        c.experts(projection, torch.stack([add(name, *shape) for name in names]))
    codes, scale = fp8_codes(sum(TABLE_ROWS), WIDTH), torch.tensor([0.000199]).bfloat16()
    del c.stored[TABLE + ".weight"]
    c.stored |= {f"{TABLE}.shard_{i}.weight": shard for i, shard in enumerate(codes.split(list(TABLE_ROWS)))}
    c.stored[TABLE + ".weight_scale"], c.values[TABLE + ".weight"] = scale, codes.bfloat16() * scale
    c.save("fp8")


def fp8_fused() -> None:
    c = Checkpoint(quantization_config={"quant_method": "fp8", "scale_fmt": "ue8m0", "weight_block_size": [16, 16]})

    def add(name: str, rows: int, cols: int, dtype: torch.dtype) -> torch.Tensor:
        codes = fp8_codes(EXPERTS, rows, cols)
        scales = torch.randint(115, 122, (EXPERTS, rows // 16, cols // 16)).byte().view(dtype)
        c.stored |= {f"{LAYER}mlp.experts.{name}": codes, f"{LAYER}mlp.experts.{name}_scale_inv": scales}
        values: torch.Tensor = Fp8Dequantize(None)._dequantize_one(codes, scales, torch.bfloat16)
        return values

    gate, up = add("gate_up_proj", 2 * WIDTH, HIDDEN, torch.float8_e8m0fnu).chunk(2, dim=1)
    for projection, stack in zip(PROJECTIONS, (gate, up, add("down_proj", HIDDEN, WIDTH, torch.uint8))):
        c.experts(projection, stack)
    c.save("fp8-fused")


def vendor_mxfp4() -> None:
    c = Checkpoint(gpt_oss=True, quantization_config={"quant_method": "mxfp4"})

    def add(name: str, rows: int, cols: int) -> torch.Tensor:
        blocks = torch.randint(0, 256, (EXPERTS, rows, cols // 32, 16)).byte()
        scales = torch.randint(118, 130, (EXPERTS, rows, cols // 32)).byte()
        c.stored |= {f"{LAYER}mlp.experts.{name}_blocks": blocks, f"{LAYER}mlp.experts.{name}_scales": scales}
        values: torch.Tensor = convert_moe_packed_tensors(blocks, scales)
        return values

    c.interleaved(add("gate_up_proj", 2 * WIDTH, HIDDEN), add("down_proj", HIDDEN, WIDTH))
    c.save("mxfp4")


def transposed() -> None:
    c = Checkpoint(gpt_oss=True)
    gate_up = c.stored[LAYER + "mlp.experts.gate_up_proj"] = normal(EXPERTS, HIDDEN, 2 * WIDTH)
    down = c.stored[LAYER + "mlp.experts.down_proj"] = normal(EXPERTS, WIDTH, HIDDEN)
    c.interleaved(gate_up, down)
    c.save("transposed")


def to_torch(array: mx.array) -> torch.Tensor:
    dtype = {mx.uint32: torch.uint32, mx.uint8: torch.uint8, mx.bfloat16: torch.bfloat16, mx.float32: torch.float32}
    return torch.tensor(array.tolist(), dtype=dtype[array.dtype])


def mlx_mixed(name: str, stack: str, biased: bool, split: bool, table_mode: dict[str, Any]) -> None:
    """Every mode, under a default that only one module has."""
    quantization: dict[str, Any] = {"bits": 4, "group_size": 32, "mode": "mxfp4"}
    c = Checkpoint("language_model.model.", gpt_oss=biased, quantization=quantization)
    c.plain("model.norm.weight", c.values["model.norm.weight"].bfloat16())
    c.plain(LAYER + "conv1d.weight", normal(6, 4, 1))

    def add(module: str, shape: tuple[int, ...], listed: bool, **layout: Any) -> torch.Tensor:
        codes, *rest = mx.quantize(mx.random.normal(shape).astype(mx.bfloat16), **layout)
        c.stored |= {f"{module}.{k}": to_torch(v) for k, v in zip(("weight", "scales", "biases"), (codes, *rest))}
        if listed:
            quantization["language_model." + module] = layout
        if "mode" not in layout:
            rest = [part.astype(mx.float32) for part in rest]
        return to_torch(mx.dequantize(codes, *rest, **layout, dtype=mx.float32))

    c.values["model.embed_tokens.weight"] = add("model.embed_tokens", (5, HIDDEN), True, bits=8, group_size=64)
    if split:
        del c.stored[LAYER + "kv_b_proj.weight"]
        for half, rows, cols in (("embed_q", HIDDEN, KEY), ("unembed_out", VALUE, HIDDEN)):
            c.values[f"{LAYER}{half}.weight"] = add(LAYER + half, (HEADS, rows, cols), False, bits=6, group_size=32)
    else:
        c.split_kv(add(LAYER + "kv_b_proj", KV_SHAPE, True, bits=3, group_size=32))
    for (projection, shape), mode in zip(PROJECTIONS.items(), ("mxfp4", "mxfp8", "nvfp4")):
        module = f"{LAYER}mlp.{stack}.{projection}"
        c.experts(projection, add(module, (EXPERTS, *shape), mode == "mxfp8", mode=mode))
        if biased:
            c.stored[module + ".bias"] = normal(EXPERTS, shape[0])
            c.experts(projection, c.stored[module + ".bias"], "bias")
    del c.stored[TABLE + ".weight"]
    shard = ".shards." if split else ".shard_"
    shards = [add(f"{TABLE}{shard}{i}", (rows, WIDTH), True, **table_mode) for i, rows in enumerate(TABLE_ROWS)]
    c.values[TABLE + ".weight"] = torch.cat(shards)
    c.save(name)


def main() -> None:
    torch.manual_seed(1)
    mx.random.seed(1)
    fp8_by_expert()
    fp8_fused()
    vendor_mxfp4()
    transposed()
    mlx_mixed("mlx-biased", "experts", biased=True, split=False, table_mode={"bits": 5, "group_size": 32})
    mlx_mixed("mlx-split", "experts.switch_glu", biased=False, split=True, table_mode={"mode": "nvfp4"})


if __name__ == "__main__":
    main()
