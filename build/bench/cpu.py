"""Measure Sluice's CPU backend on Granite, against its peers and its promises, in one run. `make bench` starts it."""

import functools
import json
import os
import shutil
import statistics
import time
from pathlib import Path

import numpy as np
from arguments import new_parser
from driver import THREADS, Model, Reply, check
from limits import Limits
from measure import MIB, TABLE_HEAD, Unavailable, evict, measure_parts, memory_limit, report, run, spread
from peers import COLD_LIMIT, IkLlamaCpp, LlamaCpp, Peer, ik_bench
from race import RACES, RESIDENT_BUDGET, Track

HERE = Path(__file__).parent
TEXTS = sorted((HERE / "texts").iterdir())
# The prose is enough for the short rows. Long prompts go on into a licence, without its line breaks and indents.
LICENCE = " ".join((HERE.parent / "package" / "licences" / "GPL-3.0.txt").read_text().split())
TEXT = f"{(HERE / 'texts' / 'prose.txt').read_text()}\n{LICENCE}"
USUAL_TOKENS, TENFOLD_TOKENS = 512, 5120
PEAK_NOISE = 16 * MIB  # what the budget allows the processes to grow by as they work


@functools.cache
def prompt(model: Model, tokens: int) -> str:
    """Return the start of the text that is exactly this many tokens."""
    file = model.library.parent / "text"
    file.write_text(TEXT)
    return run(model.work / "divergence", "cut", model.library, model.name, file, tokens).output


class Promises:
    """The rows that have no peer."""

    def __init__(self, model: Model, checkpoint: Path, rounds: int) -> None:
        self.model, self.checkpoint, self.rounds = model, checkpoint, rounds

    def beside(self, name: str) -> Model:
        return Model(self.model.sluice, self.model.work, self.model.library.parent.name, name)

    def scaling(self) -> None:
        pack = self.model.pack()
        runs: dict[int, list[Reply]] = {USUAL_TOKENS: [], TENFOLD_TOKENS: []}
        for _ in range(self.rounds):
            for tokens, replies in runs.items():
                done = self.model.command(prompt(self.model, tokens), 0, RESIDENT_BUDGET, "--temperature", 0)
                replies.append(check(json.loads(done.output), tokens, 0, resident=True))

        short, long = ([tokens / reply["prompt_tps"] for reply in replies] for tokens, replies in runs.items())
        few, many = map(pack.prefill_operations, runs)
        ratio, needed = statistics.median(long) / statistics.median(short), sum(many) / sum(few)
        terms = " against ".join(" + ".join(f"{count / 1e9:,.0f}" for count in counts) for counts in (many, few))
        report(f"prefill of {TENFOLD_TOKENS:,} tokens against {USUAL_TOKENS}: time",
               f"{ratio:.1f}x: {spread(long)} s and {spread(short)} s",
               f"at most {needed:.1f}x: {terms} billion multiply-adds, of matrices + attention", ratio <= needed)
        costs = np.linalg.solve([few, many], [statistics.median(short), statistics.median(long)])
        if all(costs > 0):  # noise can leave attention with no time at all
            report("the rates that fit those two times",
                   "matrices {:.0f} and attention {:.0f} billion multiply-adds a second".format(*(1e-9 / costs)))

        if runs[USUAL_TOKENS][0]["peak_memory_bytes"] is None:
            raise Unavailable("Sluice cannot measure its peak here")
        low, high = (statistics.median(reply["peak_memory_bytes"] for reply in replies) for replies in runs.values())
        growth = pack.state_bytes(TENFOLD_TOKENS) - pack.state_bytes(USUAL_TOKENS)
        report("its peak memory", f"{(high - low) / MIB:.0f} MiB more: {high / MIB:.0f} and {low / MIB:.0f} MiB",
               f"the KV's {growth / MIB:.0f} MiB more, and at most {PEAK_NOISE // MIB} beside it",
               high - low <= growth + PEAK_NOISE)

    def budget(self) -> None:
        text = prompt(self.model, USUAL_TOKENS)
        resident = json.loads(self.model.command(text, 300, RESIDENT_BUDGET, "--temperature", 0).output)
        watched = self.model.command(text, 300, 400 * MIB, "--temperature", 0, watch=True)
        same = json.loads(watched.output)["token_ids"] == resident["token_ids"]
        report("`--budget 400MiB`, 512 + 300 tokens", "the same tokens" if same else "OTHER TOKENS",
               "the resident tokens", same)
        if watched.peak_bytes is None:
            raise Unavailable("watching memory needs Linux")
        report("its peak, all processes", f"{watched.peak_bytes / MIB:.0f} MiB", "at most 400 MiB",
               watched.peak_bytes <= 400 * MIB)

    def quality(self) -> None:
        """Both packs are made anew, since this row judges the importer."""
        model, exact = self.model, self.beside("exact")
        model.replace(self.checkpoint)
        exact.replace(self.checkpoint, "--quantize", "none")
        compared = run(model.work / "divergence", "compare", model.library, exact.name, model.name, *TEXTS)
        results = json.loads(compared.output)
        exact.remove()
        tokens = sum(result["tokens"] for result in results)
        mean = sum(result["mean_kl"] * result["tokens"] for result in results) / tokens
        each = ", ".join(f"{text.stem} {result['mean_kl']:.3f}" for text, result in zip(TEXTS, results, strict=True))
        report("default pack against float32, mean KL", f"{mean:.3f} over {tokens} tokens ({each})",
               "at most 0.09", mean <= 0.09)

    def importing(self) -> None:
        weights, copy, again = self.checkpoint / "model.safetensors", self.model.work / "copy", self.beside("again")
        evict(weights)
        began = time.perf_counter()
        with weights.open("rb") as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target, 4 * MIB)
            os.fsync(target.fileno())
        copying = time.perf_counter() - began
        copy.unlink()
        evict(weights)
        with memory_limit(COLD_LIMIT) as group:
            imported = again.replace(self.checkpoint, prefix=group.prefix, watch=True)
        again.remove()
        assert imported.peak_bytes is not None
        figures = f"{imported.peak_bytes / MIB:.0f} MiB; {imported.seconds:.1f} s, and a plain copy {copying:.1f} s"
        report("import of the 2.7 GB checkpoint, cold", figures, "under 512 MiB", imported.peak_bytes < 512 * MIB)


def main() -> None:
    promises = ["scaling", "budget", "quality", "importing"]
    parser = new_parser(__doc__, "a folder with the divergence and requests programs and 9 GB of room",
                        only=[*RACES, *promises], rounds="runs of each side, in turn")
    parser.add_argument("--ik-bench", type=ik_bench, metavar="PATH",
                        help="the llama-bench of an ik_llama.cpp that you built")
    args = parser.parse_args()
    chosen = args.only or [*RACES, *promises]

    model = Model(args.sluice, args.work, "home", "default")
    if not model.imported():
        model.replace(args.checkpoint)
    print(f"Granite 3.1 1B-A400M, {THREADS} threads; speeds are tokens/s, "
          f"the median (least-most) of {args.rounds} rounds.", flush=True)

    if races := [RACES[name] for name in chosen if name in RACES]:
        peers: list[Peer] = [LlamaCpp(args.work, args.checkpoint, TEXT)]
        peers += [IkLlamaCpp(args.work, args.ik_bench)] if args.ik_bench else []
        track = Track(model, peers, Limits(args.work, THREADS), functools.partial(prompt, model), args.rounds)
        print(f"\n{track.table_head()}", flush=True)
        for race in races:
            try:
                track.run(race)
            except Unavailable as reason:
                print(f"| {race.title} | unavailable: {reason} |", flush=True)
    if parts := [name for name in chosen if name in promises]:
        print(f"\n{TABLE_HEAD}", flush=True)
        measure_parts(Promises(model, args.checkpoint, args.rounds), parts)


if __name__ == "__main__":
    main()
