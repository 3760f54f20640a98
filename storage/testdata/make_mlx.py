"""Writes a tiny MLX checkpoint with every affine width, and what mx.dequantize makes of it.

Run with mlx 0.32.4: python storage/testdata/make_mlx.py

library/version-1 is that checkpoint as the first pack format stored it. It stands for the packs that users have,
so it is never made again.
"""

import json
from pathlib import Path

import mlx.core as mx

HIDDEN, WIDTH, EXPERTS, VOCABULARY = 128, 32, 2, 5
DEFAULT = {"bits": 4, "group_size": 64}
# Each module's shape, and its layout where that is not the default.
MODULES: dict[str, tuple[tuple[int, ...], dict[str, int] | None]] = {
    "model.embed_tokens": ((VOCABULARY, HIDDEN), {"bits": 6, "group_size": 128}),
    "model.layers.0.proj": ((3, HIDDEN), {"bits": 2, "group_size": 32}),
    "model.layers.0.mlp.gate": ((EXPERTS, HIDDEN), {"bits": 8, "group_size": 64}),
    "model.layers.0.mlp.switch_mlp.gate_proj": ((EXPERTS, WIDTH, HIDDEN), None),
    "model.layers.0.mlp.switch_mlp.up_proj": ((EXPERTS, WIDTH, HIDDEN), {"bits": 3, "group_size": 64}),
    "model.layers.0.mlp.switch_mlp.down_proj": ((EXPERTS, HIDDEN, WIDTH), {"bits": 5, "group_size": 32}),
}


def main() -> None:
    mx.random.seed(1)
    here = Path(__file__).parent
    stored = {"model.norm.weight": mx.random.normal((HIDDEN,)).astype(mx.bfloat16)}
    values = {"model.norm.weight": stored["model.norm.weight"].astype(mx.float32)}
    for module, (shape, override) in MODULES.items():
        layout = override or DEFAULT
        codes, scales, biases = mx.quantize(mx.random.normal(shape).astype(mx.bfloat16), **layout)
        stored |= {f"{module}.weight": codes, f"{module}.scales": scales, f"{module}.biases": biases}
        values[f"{module}.weight"] = mx.dequantize(
            codes, scales.astype(mx.float32), biases.astype(mx.float32), **layout
        )
    overrides = {module: override for module, (_, override) in MODULES.items() if override}
    config = {
        "model_type": "tiny",
        "hidden": HIDDEN,
        "width": WIDTH,
        "experts": EXPERTS,
        "layers": 1,
        "vocabulary": VOCABULARY,
        "quantization": {**DEFAULT, "mode": "affine", **overrides},
    }
    folder = here / "mlx"
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    (folder / "tokenizer.json").write_text("{}\n")
    mx.save_safetensors(str(folder / "model.safetensors"), stored)
    mx.save_safetensors(str(here / "dequantized.safetensors"), values)


if __name__ == "__main__":
    main()
