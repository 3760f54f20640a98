"""Writes formats.json: a few rows in each quantized format, as MLX stores them and as MLX reads them back.

Run it in this folder, with mlx 0.32.4 installed.
"""

import base64
import json
from pathlib import Path

import mlx.core as mx
import numpy as np


def stored(array: mx.array) -> str:
    return base64.b64encode(np.array(array.view(mx.uint8)).tobytes()).decode()


def case(mode: str, bits: int, group: int) -> dict[str, object]:
    cols = max(2 * group, 64) if mode != "affine" else group
    sizes = mx.array([[0.01], [30.0]])  # nvfp4 gives the first row subnormal scales
    weights = (mx.random.normal((2, cols)) * sizes).astype(mx.bfloat16)
    parts = mx.quantize(weights, group_size=group, bits=bits, mode=mode)
    wide = [part.astype(mx.float32) if part.dtype == mx.bfloat16 else part for part in parts]
    values = mx.dequantize(*wide, group_size=group, bits=bits, mode=mode, dtype=mx.float32)
    matrix = {"rows": 2, "cols": cols, "dtype": "bf16", "bits": bits, "group": group, "mode": mode.replace("affine", "")}
    return {"matrix": matrix, "parts": [stored(part) for part in parts], "values": stored(values)}


mx.random.seed(1)
formats = [("affine", bits, 32 << index % 3) for index, bits in enumerate((2, 3, 4, 5, 6, 8))]
formats += [("mxfp4", 4, 32), ("mxfp8", 8, 32), ("nvfp4", 4, 16)]
Path("formats.json").write_text("[\n" + ",\n".join(json.dumps(case(*each)) for each in formats) + "\n]\n")
