"""Time Granite with its experts behind a link of 1 Gbit/s, on a `sluice serve --share` in another network namespace.

`make bench-remote` starts it. It needs Linux and root.

A cold run is held against the time that the link needs for the bytes that had to cross. Those are the network's bytes
in one more run of the same request, with no predictor, so a wrong guess or a second fetch counts against a timed run.
The slots are fixed, since those bytes depend on them, and what a budget holds can differ from process to process.
"""

import json
import os
import shutil
import statistics
import tempfile
from argparse import Namespace
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from arguments import new_parser, positive
from driver import THREADS, Model, Reply
from link import FAR_ADDRESS, Link, inside, linked
from measure import MIB, TABLE_HEAD, Unavailable, evict, report, run, spread
from server import MODEL, serving

MEGABITS = 1000
LINK_TARGET, LOCAL_TARGET = 80, 90  # per cent
PROSE = Path(__file__).parent / "texts" / "prose.txt"
PROMPT_WORDS = 380  # about 500 tokens


@dataclass(frozen=True)
class Case:
    name: str
    home: str
    cache: str = "off"
    cold: bool = False


LOCAL = Case("local", "local")
HALF = Case("odd experts remote, no disk cache", "half", cold=True)
COLD = Case("all remote, cold disk cache", "remote", cache="2GB", cold=True)
WARM = Case("all remote, warm disk cache", "remote", cache="2GB")
CASES = LOCAL, HALF, COLD, WARM  # each warm run has the cache that the cold one before it filled


@dataclass(frozen=True)
class Phase:
    """A request that is all prefill or all decode, since a prompt would warm the cache for its reply."""

    name: str
    prompt: str
    steps: int  # after the first token


def seconds(reply: Reply) -> float:
    """Return the time from the request to the last token. The model is loaded before it."""
    steps = len(reply["token_ids"]) - 1
    return float(reply["ttft_ms"] / 1000 + (steps / reply["decode_tps"] if steps else 0))


def speed(reply: Reply) -> float:
    return float(reply["prompt_tokens"] + len(reply["token_ids"]) - 1) / seconds(reply)


def crossed(reply: Reply) -> int:
    return int(reply["tiers"]["network"]["bytes"])


def report_share(measure: str, shares: list[float], target: int) -> None:
    percents = [100 * share for share in shares]
    report(measure, f"{spread(percents)}%", f"{target}%", statistics.median(percents) >= target)


class Bench:
    def __init__(self, args: Namespace, work: Path, link: Link) -> None:
        self.args, self.work, self.link = args, work, link
        self.replies: dict[tuple[Phase, Case], list[Reply]] = defaultdict(list)
        self.rates: list[float] = []  # of the link, in each round
        self.phases = (Phase("prefill", " ".join(PROSE.read_text().split()[:PROMPT_WORDS]), 0),
                       Phase("decode", "The", args.tokens - 1))

    def model(self, home: str) -> Model:
        """Return a data folder's model, and make that folder the one that commands use."""
        return Model(self.args.sluice, self.work, home, MODEL)

    def ask(self, phase: Phase, case: Case, *flags: str) -> Reply:
        """Each reply has a new process. It is sampled, since a greedy one can loop, which would spare the link."""
        model = self.model(case.home)
        if case.cold:
            shutil.rmtree(self.work / case.home / "remote-cache", ignore_errors=True)
        evict(self.work / case.home)
        reply: Reply = json.loads(model.command(phase.prompt, phase.steps, self.args.budget * MIB, "--temperature", 1,
                                                "--seed", 1, "--slots", self.args.slots, "--remote-cache", case.cache,
                                                *flags).output)
        if case.cold and not crossed(reply):
            raise SystemExit(f"{case.name}: nothing crossed the link in the {phase.name}. Lower --slots.")
        return reply

    def measure(self, url: str) -> None:
        for case, flags in (HALF, ["--keep", "50%"]), (COLD, []):
            self.model(case.home)
            run(self.args.sluice, "import", url, "--name", MODEL, *flags)
        needed = {(phase, case): crossed(self.ask(phase, case, "--predictor", "none"))
                  for phase in self.phases for case in CASES if case.cold}
        for _ in range(self.args.rounds):
            self.rates.append(self.link.throughput())
            for phase in self.phases:
                for case in CASES:
                    self.replies[phase, case].append(self.ask(phase, case))

        report("the link, by a bare TCP stream, Mbit/s", spread([rate * 8 / 1e6 for rate in self.rates]))
        for phase in self.phases:
            for case in CASES:
                self.report_case(phase, case, needed.get((phase, case), 0))
        same = all(reply["token_ids"] == self.replies[phase, LOCAL][0]["token_ids"]
                   for (phase, _), replies in self.replies.items() for reply in replies)
        report("tokens, against the local ones", "the same" if same else "DIFFERENT", "the same", same)
        if not same:
            raise SystemExit("Where the experts were changed the tokens.")

    def report_case(self, phase: Phase, case: Case, needed: int) -> None:
        replies = self.replies[phase, case]
        tokens = replies[0]["prompt_tokens"] + phase.steps
        report(f"{phase.name} of {tokens} tokens, {case.name}", spread([speed(reply) for reply in replies]))
        if case.cold:
            fetched = statistics.median(map(crossed, replies))
            report("MB that had to cross, and that did", f"{needed / 1e6:.0f}, {fetched / 1e6:.0f}")
            # The best probe is the link's: a busy machine must not lower the bar.
            least = needed / max(self.rates)
            report_share("its share of what the link allows", [least / seconds(one) for one in replies], LINK_TARGET)
        elif case is WARM:
            shares = [speed(warm) / speed(local) for warm, local in zip(replies, self.replies[phase, LOCAL])]
            report_share("its share of local speed", shares, LOCAL_TARGET)


def main() -> None:
    parser = new_parser(__doc__, "a folder with 3 GB of room", rounds="in each of which every case has a turn")
    parser.add_argument("--budget", type=positive, default=600, help="of every case, in MiB")
    parser.add_argument("--slots", type=positive, default=12, help="of 32 a layer; the budget must hold them")
    parser.add_argument("--tokens", type=positive, default=32, help="to decode")
    args = parser.parse_args()

    print(f"Granite 3.1 1B-A400M, {THREADS} threads, a budget of {args.budget} MiB, {args.slots} slots a layer. "
          "Speeds are tokens/s, as the median (least-most).\n")
    print(TABLE_HEAD, flush=True)
    try:
        with linked(MEGABITS) as link, tempfile.TemporaryDirectory(prefix="remote.", dir=args.work) as work:
            bench = Bench(args, Path(work), link)
            bench.model(LOCAL.home).replace(args.checkpoint)
            shutil.copytree(bench.work / LOCAL.home / "models", bench.work / "server" / "models")
            flags = "--listen", f"{FAR_ADDRESS}:0", "--share", MODEL
            with inside(link.far), serving(args.sluice, bench.work / "server", *flags) as server, inside(link.near):
                os.environ |= {"SLUICE_REMOTE_KEY": server.key, "NO_PROXY": FAR_ADDRESS}
                bench.measure(f"{server.url}/packs/{MODEL}")
    except Unavailable as reason:
        report("the remote tier", f"unavailable: {reason}")


if __name__ == "__main__":
    main()
