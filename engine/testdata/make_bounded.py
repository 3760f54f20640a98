"""Writes reference/bounded/FAMILY-SINK-WINDOW.json: a tiny model's log-probabilities with StreamingLLM's attention.

Needs torch and transformers, whose own models run here one token at a time. As in StreamingLLM (Xiao et al., 2023), a
layer of full attention caches its keys unrotated, attends to the first and the latest, and rotates each to its place
among those at every step. Sliding and recurrent layers are untouched. The script fails unless it agrees with stock
transformers while the text fits, and unless each likely mistake moves a log-probability by more than the tests allow.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

import torch
import transformers
from fixture import HERE
from make_models import ROUTER_MARGIN, SEEDS
from oracle import load, set_up, untied_tokens
from prompts import LENGTHS, write_reference

AGREEMENT = 1e-4
MISTAKE_FLOOR = 0.25  # The tests allow 0.002, and 0.1 for gpt-oss on the CPU backend.


@dataclass(frozen=True)
class Bound:
    sink: int
    window: int  # with the token itself
    text_positions: bool = False  # a mistake: keys keep their places in the text

    def kept(self, tokens: int) -> torch.Tensor:
        return torch.tensor([i for i in range(tokens) if i < self.sink or i >= tokens - self.window])

    def mistakes(self) -> list["Bound"]:
        near = [replace(self, window=self.window + 1), replace(self, window=self.window - 1)]
        near.append(Bound(self.sink + 1, self.window - 1))
        # Scores depend on distances alone, so with no sink any numbering will do.
        return near + [replace(self, text_positions=True)] * (self.sink > 0)


# Most hold 40 tokens, so that LENGTHS has the last text that fits and the first that does not.
CASES = [
    ("granitemoe", Bound(4, 36)),
    ("granitemoe", Bound(5, 280)),
    ("llama", Bound(0, 40)),
    ("llama", Bound(260, 30)),
    ("gpt_oss", Bound(12, 28)),
    ("gemma4", Bound(4, 36)),
    ("qwen3_5_moe", Bound(3, 37)),
    ("glm4_moe_lite", Bound(7, 33)),
]


def rotate(model: Any, heads: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Applies the model's own rotation to [1, heads, len(positions), width]."""
    apply, angles = sys.modules[type(model).__module__].apply_rotary_pos_emb, model.model.rotary_emb
    family = model.config.model_type
    if family == "gemma4_text":
        return torch.as_tensor(apply(heads, *angles(heads, positions[None], "full_attention")))
    if family == "qwen3_5_moe_text":  # an image's three axes, which are equal for text
        positions = positions.expand(3, 1, -1)
    cos, sin = angles(heads, positions if positions.dim() > 1 else positions[None])
    # GLM rotates the end of a head. Its rotation by nothing has already put the pairs in this function's order.
    still = getattr(model.config, "qk_nope_head_dim", 0)
    return torch.cat([heads[..., :still], apply(heads[..., still:], heads[..., still:], cos, sin)[0]], -1)


@contextmanager
def bounded(name: str, bound: Bound) -> Iterator[Any]:
    """Yields the model. Its cache still has the evicted keys, which nothing reads again."""
    model = load(HERE / "models" / name)
    source = sys.modules[type(model).__module__]
    stock = source.eager_attention_forward
    layers = [layer.self_attn for layer in model.model.layers if hasattr(layer, "self_attn")]
    full = [layer for layer in layers if not getattr(layer, "sliding_window", None)]

    def rotate_by_nothing(_: Any, args: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        cos, sin = keywords["position_embeddings"]
        return args, keywords | {"position_embeddings": (torch.ones_like(cos), torch.zeros_like(sin))}

    def attend(layer: Any, queries: Any, keys: Any, values: Any, mask: Any, **keywords: Any) -> Any:
        if layer not in full:
            return stock(layer, queries, keys, values, mask, **keywords)
        rows = []
        for tokens, query in enumerate(queries.split(1, dim=2), start=keys.shape[2] - queries.shape[2] + 1):
            kept = bound.kept(tokens)
            places = kept if bound.text_positions else torch.arange(len(kept))
            query, seen = rotate(model, query, places[-1:]), rotate(model, keys[:, :, kept], places)
            rows.append(stock(layer, query, seen, values[:, :, kept], None, **keywords)[0])
        return torch.cat(rows, dim=1), None

    for layer in full:
        layer.register_forward_pre_hook(rotate_by_nothing, with_kwargs=True)
    with patch.object(source, "eager_attention_forward", attend):
        yield model


def token_by_token(name: str, bound: Bound, tokens: list[int]) -> torch.Tensor:
    """Returns [len(tokens), VOCABULARY]."""
    with bounded(name, bound) as model:
        cache = transformers.DynamicCache(config=model.config)
        logits = [model(torch.tensor([[token]]), cache=cache).logits[0, 0] for token in tokens]
    return torch.stack(logits).log_softmax(-1)


def make(name: str, bound: Bound) -> None:
    with bounded(name, bound) as model:
        tokens = untied_tokens(model, ROUTER_MARGIN, (), SEEDS[name])
    expected, rows = token_by_token(name, bound, tokens), [length - 1 for length in LENGTHS]

    fits = bound.sink + bound.window
    stock = load(HERE / "models" / name)(torch.tensor([tokens[:fits]])).logits[0].log_softmax(-1)
    if not (gap := (expected[:fits] - stock).abs().max().item()) < AGREEMENT:
        raise SystemExit(f"{name} is {gap} from stock transformers while the text fits.")

    path = HERE / "reference" / "bounded" / f"{name}-{bound.sink}-{bound.window}.json"
    write_reference(path, {"transformers": transformers.__version__}, tokens, expected[rows])
    for mistake in bound.mistakes():
        shift = (token_by_token(name, mistake, tokens) - expected)[rows].abs().max().item()
        print(f"  {shift:5.2f} from {mistake}", flush=True)
        if not shift > MISTAKE_FLOOR:
            raise SystemExit(f"{path.name} cannot tell {mistake}.")


def main() -> None:
    set_up()
    for name, bound in CASES:
        if name in sys.argv[1:] or len(sys.argv) == 1:
            make(name, bound)


if __name__ == "__main__":
    main()
