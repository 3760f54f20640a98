"""Drive Sluice for the CPU tables: through its command, or with several requests to one warm process."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from measure import MIB, Run, run
from pack import Pack

Reply = dict[str, Any]

THREADS = 2
CACHE_OFF = -1  # backend.PrefixCacheOff


def sampled(prompt: str, tokens: int, seed: int = 1) -> dict[str, Any]:
    """Ask for so many decode steps. A greedy reply can fall into a loop, which would flatter the hit rate."""
    sampling = {"temperature": 1, "seed": seed}
    return {"prompt": prompt, "max_tokens": tokens + 1, "ignore_eos": True, "timed": True} | sampling


def missed_bytes(reply: Reply) -> float:
    """Return what a decode step needed from the disk, on average. Wrong guesses were not needed."""
    timing = reply["timing"]
    return float(timing["decode_bytes"] - timing["prefetch"]["wasted_bytes"]) / (len(reply["token_ids"]) - 1)


def check(reply: Reply, prompt: int, tokens: int, resident: bool) -> Reply:
    """Refuse a reply that is not the work that was meant."""
    if (reply["prompt_tokens"], len(reply["token_ids"])) != (prompt, tokens + 1):
        raise SystemExit(f"Sluice was to read {prompt} tokens and draw {tokens + 1}, but read {reply['prompt_tokens']} "
                         f"and drew {len(reply['token_ids'])}. {reply.get('notice', '')}")
    if resident and reply["ssd_bytes"]:
        raise SystemExit("A resident run read experts from the disk. Free some memory, or measure fewer layers.")
    return reply


class Model:
    """A model in the library under `work`, which also holds the requests program."""

    def __init__(self, sluice: Path, work: Path, home: str, name: str, backend: str = "cpu") -> None:
        self.sluice, self.work, self.name, self.backend = sluice, work, name, backend
        self.library = work / home / "models"
        self.folder = self.library / name
        os.environ["SLUICE_HOME"] = str(self.library.parent)

    def imported(self) -> bool:
        return (self.folder / "manifest.json").exists()

    def pack(self) -> Pack:
        return Pack(self.folder)

    def remove(self) -> None:
        if self.imported():
            run(self.sluice, "remove", self.name)

    def replace(self, checkpoint: Path, *flags: str, prefix: Sequence[str] = (), watch: bool = False) -> Run:
        self.remove()
        return run(self.sluice, "import", checkpoint, "--name", self.name, *flags, prefix=prefix, watch=watch)

    def command(self, prompt: str, tokens: int, budget: int, *flags: object, watch: bool = False) -> Run:
        """Run `sluice run` for so many decode steps."""
        return run(self.sluice, "run", self.name, prompt, "--raw", "--json", "--backend", self.backend,
                   "--threads", THREADS, "--budget", f"{budget // MIB}MiB", "--prefix-cache", "off", "--ignore-eos",
                   "--max-tokens", tokens + 1, *flags, watch=watch)

    def replies(
        self, requests: list[dict[str, Any]], budget: int, slots: int = 0, prefix: Sequence[str] = ()
    ) -> list[Reply]:
        options = {"backend": self.backend, "threads": THREADS, "budget": budget, "slots": slots,
                   "prefix_cache": CACHE_OFF}
        steps = self.library.parent / "steps.json"
        steps.write_text(json.dumps([{"options": options, "request": request} for request in requests]))
        return list(json.loads(run(self.work / "requests", self.sluice, self.name, steps, prefix=prefix).output))
