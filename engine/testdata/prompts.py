"""Chooses the tokens of a reference, and writes it."""

import copy
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from fixture import END_OF_TEXT, VOCABULARY, write_json

LENGTHS = [1, 2, 7, 40, 41, 300, 600]
MOST_DRAWS = 2000

# Runs tokens after those in a cache, and returns the least margin of any choice that the model made for them.
Margin = Callable[[list[int], Any], float]


def gap(scores: torch.Tensor, chosen: int) -> float:
    """Returns the least gap, in any row, between the last score chosen and the first one left out."""
    ranked = scores.sort(descending=True).values
    return float((ranked[..., chosen - 1] - ranked[..., chosen]).min())


def choose_tokens(
    margin: Margin, new_cache: Callable[[], Any], least: float, ends: tuple[int, ...], seed: int
) -> list[int]:
    """Draws tokens one by one, and draws again whenever a choice nearly ties."""
    chance, cache = random.Random(seed), new_cache()
    tokens: list[int] = []
    while len(tokens) < max(LENGTHS):
        for _ in range(MOST_DRAWS):
            drawn = [chance.randrange(VOCABULARY)] + [END_OF_TEXT] * (len(tokens) + 1 in ends)
            trial = copy.deepcopy(cache)  # a recurrent state cannot be cut back
            if all(margin([token], trial) >= least for token in drawn):
                break
        else:
            raise SystemExit(f"Every token at position {len(tokens)} nearly ties. Try another seed.")
        tokens, cache = tokens + drawn, trial
    assert margin(tokens, new_cache()) > 0.99 * least
    return tokens


def write_reference(path: Path, source: dict[str, str], tokens: list[int], expected: torch.Tensor) -> None:
    print(f"{path.stem}: top probabilities", [round(p, 2) for p in expected.max(-1).values.exp().tolist()], flush=True)
    cases = [
        {"tokens": tokens[:length], "logprobs": [round(value, 4) for value in row]}
        for length, row in zip(LENGTHS, expected.tolist(), strict=True)
    ]
    path.parent.mkdir(exist_ok=True)
    write_json(path, {**source, "cases": cases})
