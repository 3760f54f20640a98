"""What describes a tiny model, and the mistakes that its reference must be able to tell."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

HERE = Path(__file__).parent
TRAINED_TOKENS = 296
VOCABULARY = 307  # Not a multiple of 8, and six rows longer than the tokenizer, as in padded checkpoints.
END_OF_TEXT, TURN_END = TRAINED_TOKENS, TRAINED_TOKENS + 2

Config = dict[str, Any]
Tensors = dict[str, torch.Tensor]

COMMON: Config = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "hidden_act": "silu",
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 0.02,
    "attention_bias": False,
    "bos_token_id": END_OF_TEXT,
    "eos_token_id": END_OF_TEXT,
    "pad_token_id": None,
}


@dataclass
class Misread:
    """A mistake: every stored tensor whose name matches the pattern is changed."""

    what: str
    pattern: str
    change: Callable[[torch.Tensor], torch.Tensor]


@dataclass
class Miswired:
    """A mistake: an attribute is set on every module of transformers' model whose name matches the pattern."""

    what: str
    pattern: str
    attribute: str
    value: object


# A Config overrides keys, the way a faulty engine might misread them.
Mistake = Config | Misread | Miswired


@dataclass
class Fixture:
    architecture: str
    dtype: str
    config: Config
    mistakes: list[Mistake]
    # Turns transformers' tensors into the vendor's. Without it, transformers saves them.
    layout: Callable[[Tensors], Tensors] | None = None
    # Multiplies the random tensors whose names match a pattern.
    scales: dict[str, float] = field(default_factory=dict)
    # Where the prompt has END_OF_TEXT.
    ends: tuple[int, ...] = ()

    def whole_config(self, name: str) -> Config:
        """Returns config.json. A model that also sees images has its language model under text_config."""
        identity, text = {"model_type": name, "architectures": [self.architecture]}, COMMON | self.config
        if self.architecture.endswith("ForCausalLM"):
            return identity | {"torch_dtype": self.dtype} | text
        return identity | {
            "tie_word_embeddings": text["tie_word_embeddings"],
            "text_config": {"model_type": f"{name}_text", "dtype": self.dtype} | text,
            "vision_config": {"depth": 1, "hidden_size": 8, "hidden_act": "gelu_pytorch_tanh"},
        }


def text_config(config: Config) -> Config:
    text: Config = config.get("text_config", config)
    return text


def write_json(path: Path, value: object, indent: int | None = None) -> None:
    separators = None if indent else (",", ":")
    path.write_text(json.dumps(value, indent=indent, separators=separators, ensure_ascii=False) + "\n", "utf-8")
