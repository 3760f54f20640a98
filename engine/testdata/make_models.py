"""Writes the tiny seeded models in models/ and transformers' log-probabilities for them in reference/.

Takes the names of some families, or makes all. Needs torch, transformers and tokenizers. Every reference is computed in
float32 from the folder as it was saved. The script fails unless each listed mistake moves a log-probability by far more
than the tests' tolerance.
"""

import sys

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


def make(name: str) -> list[str]:
    """Returns the mistakes that the reference cannot tell."""
    folder, fixture = HERE / "models" / name, FIXTURES[name]
    write_folder(folder, name, fixture, SEEDS[name])
    tokens = untied_tokens(folder, ROUTER_MARGIN, fixture.ends, SEEDS[name])
    expected = log_probabilities(load(folder), tokens)
    write_reference(HERE / "reference" / f"{name}.json", {"transformers": transformers.__version__}, tokens, expected)

    unnoticed = []
    mistakes: list[Mistake] = [*fixture.mistakes, {"rms_norm_eps": 1e-6}]
    for mistake in mistakes:
        shift = (log_probabilities(load(folder, mistake), tokens) - expected).abs().max().item()
        what = mistake if isinstance(mistake, dict) else mistake.what
        print(f"  {shift:5.2f} from {what}", flush=True)
        if not shift > MISTAKE_FLOOR:
            unnoticed.append(f"{name}: {what}")
    return unnoticed


def main() -> None:
    set_up()
    if unnoticed := [mistake for name in sys.argv[1:] or FIXTURES for mistake in make(name)]:
        raise SystemExit("These mistakes would go unnoticed:\n" + "\n".join(unnoticed))


if __name__ == "__main__":
    main()
