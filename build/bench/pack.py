"""What a token must read and compute, by arithmetic on a pack's manifest and config (docs/pack-format.md)."""

import json
from pathlib import Path
from typing import Any

Matrix = dict[str, Any]

ALIGNMENT = 16 << 10
ITEM_BYTES = {"bf16": 2, "f16": 2, "f32": 4}
KV_ITEM_BYTES, RECURRENT_ITEM_BYTES = 2, 4
PROJECTIONS = ("gate", "up", "down")


def part_bytes(matrix: Matrix) -> list[int]:
    weights: int = matrix["rows"] * matrix["cols"]
    if "bits" not in matrix:
        return [weights * ITEM_BYTES[matrix["dtype"]]]
    codes, groups = weights * matrix["bits"] // 8, weights // matrix["group"]
    return [codes, groups] if "mode" in matrix else [codes, *[groups * ITEM_BYTES[matrix["dtype"]]] * 2]


def expert_parts(layer: dict[str, Any]) -> list[int]:
    parts = [size for name in PROJECTIONS for size in part_bytes(layer[name])]
    return parts + [layer[name]["rows"] * ITEM_BYTES[layer["bias"]] for name in PROJECTIONS if "bias" in layer]


class Pack:
    """Knows the layers of Granite, Qwen3.5 and gpt-oss: full and sliding attention, and gated delta nets."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        manifest, config = (json.loads((folder / name).read_text()) for name in ("manifest.json", "config.json"))
        self.config: dict[str, Any] = config.get("text_config", config)
        self.expert_layers: list[dict[str, Any]] = manifest["experts"]
        self.layer_types: list[str] = self.config.get("layer_types") or ["full_attention"] * len(self.expert_layers)
        self.experts = len(self.expert_layers[0]["checksums"])
        self.chosen: int = self.config["num_experts_per_tok"]
        self.head_width: int = self.config.get("head_dim") or (
            self.config["hidden_size"] // self.config["num_attention_heads"]
        )

        dense: list[Matrix] = manifest["dense"]
        ends = {name: matrix for matrix in dense for name in ("embed_tokens", "lm_head") if name in matrix["name"]}
        self.body = [matrix for matrix in dense if matrix not in ends.values()]
        self.output = ends.get("lm_head", ends["embed_tokens"])

    def expert_files(self) -> list[Path]:
        return sorted(self.folder.glob("experts-*.bin"))

    def record_bytes(self) -> int:
        """Return an expert's size on the disk, with its padding."""
        return sum(-(-size // ALIGNMENT) * ALIGNMENT for size in expert_parts(self.expert_layers[0]))

    def expert_bytes(self, each_layer: int) -> int:
        return each_layer * sum(sum(expert_parts(layer)) for layer in self.expert_layers)

    def attended(self, context: int) -> int:
        """Return the positions that a token attends to, over all the layers."""
        spans = {"full_attention": context, "sliding_attention": min(context, self.config.get("sliding_window") or 0)}
        return sum(spans[kind] for kind in self.layer_types if kind != "linear_attention")

    def state_bytes(self, context: int) -> int:
        """Return the size of the keys, values and recurrent states."""
        c = self.config
        size: int = self.attended(context) * 2 * c["num_key_value_heads"] * self.head_width * KV_ITEM_BYTES
        if layers := self.layer_types.count("linear_attention"):
            state = c["linear_num_value_heads"] * c["linear_key_head_dim"] * c["linear_value_head_dim"]
            size += layers * state * RECURRENT_ITEM_BYTES
        return size

    def token_bytes(self, context: int) -> int:
        """Return what decoding one token reads from memory."""
        dense = sum(sum(part_bytes(matrix)) for matrix in [*self.body, self.output])
        return dense + self.expert_bytes(self.chosen) + self.state_bytes(context)

    def prefill_operations(self, tokens: int) -> tuple[int, int]:
        """Return the multiply-adds of a prompt's matrices and of its attention. Only its last token needs logits."""
        routed = [layer[name] for layer in self.expert_layers for name in PROJECTIONS] * self.chosen
        weights = sum(matrix["rows"] * matrix["cols"] for matrix in self.body + routed)
        pairs = sum(self.attended(context) for context in range(1, tokens + 1))
        return (
            tokens * weights + self.output["rows"] * self.output["cols"],
            pairs * 2 * self.config["num_attention_heads"] * self.head_width,
        )
