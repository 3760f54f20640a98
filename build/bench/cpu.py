"""Compare Sluice's CPU backend with llama.cpp on Granite, in one run. `make bench` starts it."""

import argparse
import json
import os
import shutil
import statistics
import sysconfig
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from granite_gguf import write_gguf
from measure import MIB, TABLE_HEAD, Unavailable, evict, memory_limit, report, run, spread

HERE = Path(__file__).parent
PROSE = (HERE / "texts" / "prose.txt").read_text()
THREADS = 2
FORMATS = ("Q4_0", "Q4_K_M")
COLD_LIMIT, COLD_BUDGET = 512 * MIB, "500MiB"  # the kernel's own tables for the processes count against the limit


def compare(measure: str, key: str, samples: dict[str, list[Any]], target: float, remark: str = "") -> None:
    """Report Sluice's median against that of the peer's best setting for this measure."""
    rates = {side: [sample[key] for sample in runs] for side, runs in samples.items()}
    ours = rates.pop("Sluice")
    best = max(rates, key=lambda side: statistics.median(rates[side]))
    ratio = statistics.median(ours) / statistics.median(rates[best])
    figures = f"{ratio:.2f}x: {spread(ours)} tokens/s{remark}; llama.cpp {spread(rates[best])} ({best})"
    report(measure, figures, f"at least {target}x", ratio >= target)


class Bench:
    def __init__(self, sluice: Path, checkpoint: Path, work: Path, rounds: int) -> None:
        self.sluice, self.checkpoint, self.work, self.rounds = sluice, checkpoint.resolve(), work, rounds
        self.library = work / "home" / "models"
        os.environ["SLUICE_HOME"] = str(self.library.parent)

    def prepare(self) -> None:
        site = Path(sysconfig.get_path("platlib"))
        run("cc", "-O2", HERE / "peer.c", "-o", self.work / "peer", f"-I{site}/include", f"-L{site}/lib", "-lllama",
            f"-Wl,-rpath,{site}/lib")
        if not all(self.gguf(name).exists() for name in FORMATS):
            write_gguf(self.checkpoint, self.gguf("F16"))
            for name in FORMATS:
                run(self.work / "peer", "quantize", self.gguf("F16"), self.gguf("partial"), name)
                self.gguf("partial").rename(self.gguf(name))
            self.gguf("F16").unlink()
        shutil.rmtree(self.library, ignore_errors=True)
        run(self.sluice, "import", self.checkpoint, "--name", "default")

    def gguf(self, name: str) -> Path:
        return self.work / f"{name}.gguf"

    def prompt(self, tokens: int) -> str:
        """Return the start of the prose that is exactly this many tokens."""
        return run(self.work / "divergence", "cut", self.library, "default", HERE / "texts" / "prose.txt", tokens).output

    def ours(self, prompt: str, tokens: int, *flags: object) -> list[object]:
        return [self.sluice, "run", "default", prompt, "--raw", "--json", "--backend", "cpu", "--threads", THREADS,
                "--prefix-cache", "off", "--ignore-eos", "--max-tokens", tokens + 1, *flags]

    def peer(self, name: str, prompt: int, tokens: int, repack: bool, flash: bool) -> list[object]:
        return [self.work / "peer", "time", self.gguf(name), PROSE, prompt, tokens, THREADS, int(repack), int(flash)]

    def interleave(self, sides: dict[str, list[object]], start: Callable[[list[object]], str]) -> dict[str, list[Any]]:
        samples = defaultdict(list)
        for _ in range(self.rounds):
            for side, command in sides.items():
                samples[side].append(json.loads(start(command)))
        return samples

    def resident(self) -> None:
        sides = {"Sluice": self.ours(self.prompt(512), 128, "--temperature", 1, "--seed", 1, "--budget", "2GiB")}
        for name in FORMATS:
            sides[f"{name}, flash attention"] = self.peer(name, 512, 128, repack=True, flash=True)
            sides[name] = self.peer(name, 512, 128, repack=True, flash=False)
        samples = self.interleave(sides, lambda command: run(*command).output)
        assert all(sample["prompt_tokens"] == 512 and sample["cache_hit_rate"] == 1 for sample in samples["Sluice"])
        assert not any(sample["reused_prefix_tokens"] for sample in samples["Sluice"])
        compare("resident decode after 512 tokens", "decode_tps", samples, 1.0)
        compare("prefill of 512 tokens", "prompt_tps", samples, 1.0)

    def cold(self) -> None:
        def start(command: list[object]) -> str:
            evict(self.library, *map(self.gguf, FORMATS))
            with memory_limit(COLD_LIMIT) as group:
                return run(*command, prefix=group.prefix).output

        # Sluice samples, because a greedy reply can fall into a loop, which would flatter its hit rate.
        sides = {"Sluice": self.ours(self.prompt(128), 64, "--temperature", 1, "--seed", 1, "--budget", COLD_BUDGET)}
        sides |= {name: self.peer(name, 128, 64, repack=False, flash=True) for name in FORMATS}
        samples = self.interleave(sides, start)
        hits = f", {samples['Sluice'][0]['cache_hit_rate']:.0%} hits"
        compare("decode under a 512 MiB limit, cold", "decode_tps", samples, 6.0, hits)

    def budget(self) -> None:
        prompt = self.prompt(512)
        resident = json.loads(run(*self.ours(prompt, 300, "--temperature", 0, "--budget", "2GiB")).output)
        watched = run(*self.ours(prompt, 300, "--temperature", 0, "--budget", "400MiB"), watch=True)
        same = json.loads(watched.output)["token_ids"] == resident["token_ids"]
        report("`--budget 400MiB`, 512 + 300 tokens", "the same tokens" if same else "OTHER TOKENS", "the resident tokens", same)
        if watched.peak_bytes is None:
            raise Unavailable("watching memory needs Linux")
        report("its peak, all processes", f"{watched.peak_bytes / MIB:.0f} MiB", "at most 400 MiB", watched.peak_bytes <= 400 * MIB)

    def quality(self) -> None:
        run(self.sluice, "import", self.checkpoint, "--name", "exact", "--quantize", "none")
        texts = sorted((HERE / "texts").iterdir())
        results = json.loads(run(self.work / "divergence", "compare", self.library, "exact", "default", *texts).output)
        run(self.sluice, "remove", "exact")
        tokens = sum(result["tokens"] for result in results)
        mean = sum(result["mean_kl"] * result["tokens"] for result in results) / tokens
        each = ", ".join(f"{text.stem} {result['mean_kl']:.3f}" for text, result in zip(texts, results, strict=True))
        report("default pack against float32, mean KL", f"{mean:.3f} over {tokens} tokens ({each})", "at most 0.09", mean <= 0.09)

    def importing(self) -> None:
        weights, copy = self.checkpoint / "model.safetensors", self.work / "copy"
        evict(weights)
        began = time.perf_counter()
        with weights.open("rb") as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target, 4 * MIB)
            os.fsync(target.fileno())
        copying = time.perf_counter() - began
        copy.unlink()
        evict(weights)
        with memory_limit(COLD_LIMIT) as group:
            imported = run(self.sluice, "import", self.checkpoint, "--name", "again", prefix=group.prefix, watch=True)
        run(self.sluice, "remove", "again")
        assert imported.peak_bytes is not None
        figures = f"{imported.peak_bytes / MIB:.0f} MiB; {imported.seconds:.1f} s, and a plain copy {copying:.1f} s"
        report("import of the 2.7 GB checkpoint, cold", figures, "under 512 MiB", imported.peak_bytes < 512 * MIB)


def main() -> None:
    measures = ["resident", "cold", "budget", "quality", "importing"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sluice", type=Path, help="the sluice executable")
    parser.add_argument("checkpoint", type=Path, help="Granite's Hugging Face folder")
    parser.add_argument("work", type=Path, help="a folder with the divergence program and 6 GB of room")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side, in turn")
    parser.add_argument("--only", choices=measures, action="append")
    args = parser.parse_args()

    bench = Bench(args.sluice, args.checkpoint, args.work, args.rounds)
    bench.prepare()
    print(f"Granite 3.1 1B-A400M, {THREADS} threads; speeds are the median (least-most) of {args.rounds} rounds.\n")
    print(TABLE_HEAD, flush=True)
    for name in args.only or measures:
        try:
            getattr(bench, name)()
        except Unavailable as reason:
            print(f"| {name} | unavailable: {reason} | | |", flush=True)


if __name__ == "__main__":
    main()
