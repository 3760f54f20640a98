"""Writes the tiny seeded models in models/ and transformers' log-probabilities for them in reference/.

Takes the names of some families, or makes all. Needs torch, transformers and tokenizers. Every reference is computed in
float32 from the folder as it was saved. The script fails unless each listed mistake moves a log-probability by far more
than the tests' tolerance.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import transformers
from checkpoint import write_folder
from fixture import HERE, Mistake
from hybrid_families import HYBRID
from oracle import load, log_probabilities, set_up, untied_tokens
from other_families import OTHERS
from plain_families import PLAIN
from prompts import write_reference

ROUTER_MARGIN = 0.1  # Least gap between the logits of the last chosen expert and the first one left out.
MISTAKE_FLOOR = 0.4  # The tests allow 0.1.

FIXTURES = PLAIN | HYBRID | OTHERS
SEEDS = {name: seed for seed, name in enumerate(FIXTURES, start=1)}


def unnoticed(folder: Path, tokens: list[int], mistakes: Sequence[Mistake]) -> list[str]:
    """Returns the mistakes that these tokens cannot tell."""
    expected, missed = log_probabilities(load(folder), tokens), []
    for mistake in mistakes:
        shift = (log_probabilities(load(folder, mistake), tokens) - expected).abs().max().item()
        what = mistake if isinstance(mistake, dict) else mistake.what
        print(f"  {shift:5.2f} from {what}", flush=True)
        if not shift > MISTAKE_FLOOR:
            missed.append(f"{folder.name}: {what}")
    return missed


def make(name: str) -> list[str]:
    folder, fixture = HERE / "models" / name, FIXTURES[name]
    write_folder(folder, name, fixture, SEEDS[name])
    tokens = untied_tokens(load(folder), ROUTER_MARGIN, fixture.ends, SEEDS[name])
    expected = log_probabilities(load(folder), tokens)
    write_reference(HERE / "reference" / f"{name}.json", {"transformers": transformers.__version__}, tokens, expected)
    return unnoticed(folder, tokens, [*fixture.mistakes, {"rms_norm_eps": 1e-6}])


def main() -> None:
    set_up()
    if missed := [mistake for name in sys.argv[1:] or FIXTURES for mistake in make(name)]:
        raise SystemExit("These mistakes would go unnoticed:\n" + "\n".join(missed))


if __name__ == "__main__":
    main()
