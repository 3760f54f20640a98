"""The machine's read rates, from the probes in limits.c."""

import json
from pathlib import Path
from typing import NamedTuple

from measure import run
from pack import Pack

SOURCE = Path(__file__).with_suffix(".c")


class Disk(NamedTuple):
    """Ordered by its rate. Rates are bytes a second."""

    rate: float  # at the best queue depth
    depth: int
    busy_rate: float  # while the threads compute
    work_lost: float  # by them, as a share


class Limits:
    def __init__(self, work: Path, threads: int) -> None:
        self.program, self.threads = work / "limits", threads
        run("cc", "-O2", "-pthread", SOURCE, "-o", self.program)

    def memory(self) -> float:
        """Return the bytes a second that the threads read together."""
        return float(json.loads(run(self.program, "memory", self.threads).output)["rate"])

    def disk(self, pack: Pack) -> Disk:
        """Time uncached reads of the pack's experts."""
        probed = run(self.program, "disk", self.threads, pack.record_bytes(), *pack.expert_files())
        return Disk(**json.loads(probed.output))


def describe(size: float, rate: float) -> str:
    """Give the arithmetic of a limit on decoding."""
    return f"{rate / size:.1f} tokens/s: {size / 1e6:,.0f} MB a token at {rate / 1e9:.1f} GB/s"
