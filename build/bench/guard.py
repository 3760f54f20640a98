"""Watch `sluice run`, from outside, while a neighbour in its cgroup takes memory and gives it back.

`make bench-guard` starts it. Linux only.
"""

import json
import os
import select
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from bisect import bisect
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from arguments import new_parser, positive
from measure import MIB, TABLE_HEAD, Group, Unavailable, counters, evict, memory_limit, report, run, store_files

HERE = Path(__file__).parent
PROMPT = "Write a long history of canals, locks and water mills, chapter by chapter."
LIMIT = 1280 * MIB
# The balanced guard leaves an eighth of the limit free, and takes a shortfall of up to an eighth of that for noise.
FREE = LIMIT // 8 * 7 // 8
GIVE_WAY_SECONDS = 2
SETTLING, SPEED_SECONDS = 10, 5  # from the start to the first step; and how long a speed is taken over
SAMPLE_SECONDS = 0.02


@dataclass
class Neighbour:
    title: str
    steps: list[int]  # bytes, a second apart
    hold: int  # seconds after the last step
    unloads: bool = False


HALF = Neighbour("takes half the limit", [LIMIT // 10] * 5, 10)
HARSH = Neighbour("takes nearly all", [128 * MIB] * 6 + [64 * MIB] * 4, 15, unloads=True)
NOBODY = Neighbour("", [], 0)


@dataclass
class Trace:
    """One reply. Times are seconds from the command's start."""

    output: bytes = b""
    writes: list[float] = field(default_factory=list)  # a streamed reply makes one for each token that has text
    held: list[tuple[float, int]] = field(default_factory=list)  # what the group is charged, less the neighbour's
    steps: list[float] = field(default_factory=list)
    left: float = 0  # when the neighbour did
    kills: int = 0

    def holding(self, start: float, end: float) -> float:
        return statistics.median(size for at, size in self.held if start <= at < end)

    def wait_until(self, start: float, least: float, most: float) -> float:
        return next((at - start for at, size in self.held if at >= start and least <= size <= most), float("inf"))

    def span(self, start: float, end: float) -> tuple[int, int]:
        """Return the first and the last write between two times."""
        return bisect(self.writes, start), bisect(self.writes, end) - 1

    def speed(self, first: int, last: int) -> float:
        return (last - first) / (self.writes[last] - self.writes[first]) if last > first else 0


def follow(output: socket.socket, other: "subprocess.Popen[bytes]", group: Group, neighbour: Neighbour) -> Trace:
    """Play the neighbour's part, and record until the command closes its output."""
    assert other.stdin
    trace, began = Trace(), time.perf_counter()
    while True:
        ready = select.select([output], [], [], SAMPLE_SECONDS)[0]
        now, done = time.perf_counter() - began, len(trace.steps)
        if ready:
            if not (piece := output.recv(MIB)):
                return trace
            trace.output += piece
            trace.writes.append(now)
        if done < len(neighbour.steps) and now >= SETTLING + done and other.poll() is None:
            os.write(other.stdin.fileno(), b"%d\n" % neighbour.steps[done])
            trace.steps.append(now)
        elif done and not trace.left and now >= trace.steps[-1] + neighbour.hold:
            other.stdin.close()
            other.wait()
            trace.left = now
        status = {} if other.returncode is not None else counters(Path(f"/proc/{other.pid}/status"))
        trace.held.append((now, group.used() - (status.get("RssAnon:", 0) << 10)))


class Bench:
    def __init__(self, sluice: Path, checkpoint: Path, home: Path, seconds: int) -> None:
        self.sluice, self.home = sluice, home
        os.environ["SLUICE_HOME"] = str(home)
        run(sluice, "import", checkpoint, "--name", "granite")
        self.tokens = 128
        self.tokens = round(seconds * json.loads(run(*self.command("--json")).output)["decode_tps"])
        self.result = json.loads(self.reply(NOBODY, "--json").output)
        assert self.result["cache_hit_rate"] == 1, "Granite is not resident in the cgroup"
        self.calm = self.reply(NOBODY)

    def command(self, *flags: str) -> list[Any]:
        return [self.sluice, "run", "granite", PROMPT, "--system", "You are a historian.", "--backend", "cpu",
                "--threads", "2", "--guard", "balanced", "--temperature", "1", "--seed", "1", "--ignore-eos",
                "--max-tokens", str(self.tokens), *flags]

    def reply(self, neighbour: Neighbour, *flags: str) -> Trace:
        for file in store_files(self.home):
            file.unlink()
        evict(self.home)
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)  # which keeps writes apart, unlike a pipe
        with (
            ours,
            memory_limit(LIMIT) as group,
            subprocess.Popen([*group.prefix, sys.executable, "-S", HERE / "neighbour.py"], stdin=subprocess.PIPE) as other,
            subprocess.Popen([*group.prefix, *self.command(*flags)], stdout=theirs.fileno()) as sluice,
        ):
            theirs.close()
            try:
                trace = follow(ours, other, group, neighbour)
            except BaseException:
                sluice.terminate()
                sluice.wait()  # or the group could not be removed
                raise
            trace.kills = group.kills()
        if sluice.returncode or other.returncode:
            raise SystemExit(f"Sluice ended with status {sluice.returncode} and the neighbour with {other.returncode}, "
                             f"after {len(trace.steps)} steps. The kernel killed {trace.kills} processes.")
        if neighbour.steps and not trace.left:
            raise SystemExit("The reply ended before the neighbour left: give more --seconds.")
        return trace

    def disturb(self, neighbour: Neighbour) -> None:
        """One reply gives its token ids, at its end. Another streams, and so gives its speed."""
        whole, streamed = traces = self.reply(neighbour, "--json"), self.reply(neighbour)
        sizes = ", ".join(str(step // MIB) for step in neighbour.steps)
        print(f"\nThe neighbour {neighbour.title} ({sizes} MiB, a second apart) and holds it for {neighbour.hold} s.\n")
        print(TABLE_HEAD)
        kills = whole.kills + streamed.kills
        report("processes killed", str(kills), "0", kills == 0)
        same = json.loads(whole.output)["token_ids"] == self.result["token_ids"] and streamed.output == self.calm.output
        report("token ids, and streamed text", "the same" if same else "OTHERS", "the undisturbed ones", same)
        if not neighbour.unloads:
            report_steps(neighbour, traces)
        self.report_course(streamed, neighbour)

    def report_course(self, trace: Trace, neighbour: Neighbour) -> None:
        first, left = trace.steps[0], trace.left
        before, during = trace.holding(first - 2, first), trace.holding(left - 2, left)
        report("Sluice's memory before, and as the hold ends", f"{before / MIB:.0f} MiB, {during / MIB:.0f} MiB")
        if neighbour.unloads:
            paused, resumed = max(zip(trace.writes, trace.writes[1:]), key=lambda pair: pair[1] - pair[0])
            figures = f"{resumed - paused:.1f} s, until {resumed - left:.1f} s after the neighbour left"
            report("the longest wait for a token", figures, "a pause", paused < left - SPEED_SECONDS < left < resumed)
            running = trace.holding(paused - 1, paused)
            report("its memory as it paused, and as the hold ends", f"{running / MIB:.0f} MiB, {during / MIB:.0f} MiB",
                   "lower, by unloading", during < 0.75 * running)
        back = trace.wait_until(left, 0.98 * before, LIMIT)
        report("from its leaving until Sluice holds 98% as much again", f"{back:.1f} s")
        for title, start in ("before", first - SPEED_SECONDS), ("during", left - SPEED_SECONDS), ("after", left + back):
            if start + SPEED_SECONDS > trace.writes[-1]:
                report(f"speed {title}", "unavailable: the reply had ended, so give more --seconds")
                continue
            span = trace.span(start, start + SPEED_SECONDS)
            speed, calm = trace.speed(*span), self.calm.speed(*span)
            report(f"speed {title}", f"{speed:.1f} tokens/s" + (f"; the same tokens undisturbed {calm:.1f}" if calm else ""))


def report_steps(neighbour: Neighbour, traces: tuple[Trace, ...]) -> None:
    """A step is answered once Sluice is small enough to leave FREE beside all that the neighbour has by then."""
    for step in range(len(neighbour.steps)):
        most = LIMIT - sum(neighbour.steps[: step + 1]) - FREE
        waits = [trace.wait_until(trace.steps[step], 0, most) for trace in traces]
        figures = ", ".join(f"{wait:.2f} s" if wait else "there already" for wait in waits)
        report(f"step {step + 1}: down to {most // MIB} MiB, in each reply", figures,
               f"within {GIVE_WAY_SECONDS} s", max(waits) <= GIVE_WAY_SECONDS)


def main() -> None:
    neighbours = {"half": HALF, "harsh": HARSH}
    parser = new_parser(__doc__, "a folder with 2 GB of room; what is written there is deleted at the end", only=neighbours)
    parser.add_argument("--seconds", type=positive, default=50, help="the reply's length, at the speed of its start")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="guard.", dir=args.work) as home:
        try:
            bench = Bench(args.sluice, args.checkpoint, Path(home), args.seconds)
            print(f"Granite 3.1 1B-A400M on 2 threads, in a cgroup of {LIMIT // MIB} MiB: a reply of {bench.tokens} tokens, "
                  f"streamed in {len(bench.calm.writes)} writes.", flush=True)
            for name in args.only or neighbours:
                bench.disturb(neighbours[name])
        except Unavailable as reason:
            raise SystemExit(f"This cannot be measured here: {reason}.") from reason


if __name__ == "__main__":
    main()
