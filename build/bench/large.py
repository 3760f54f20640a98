"""Run generated models of real shapes with a quarter of their experts in slots, against the machine's limits.

`make bench-large` starts it. The packs stay in the work folder, for the next run.
"""

import json
import random
import shutil
import statistics
from pathlib import Path

from arguments import existing, new_parser, positive
from driver import THREADS, Model, Reply, check, missed_bytes, sampled
from limits import Limits, describe
from measure import MIB, TABLE_HEAD, Unavailable, available_memory, evict, measure_parts, report, spread
from shaped import checkpoint_bytes, write_checkpoint
from word_tokenizer import words

SHAPES = Path(__file__).parents[2] / "engine" / "testdata" / "shapes"
DEFAULT_SHAPES = [SHAPES / "Qwen3.5-35B-A3B.json", SHAPES / "gpt-oss-20b.json"]
IMPORT_LIMIT, BUDGET = 1024 * MIB, 4096 * MIB
BESIDE_WEIGHTS = 1536 * MIB  # the KV, the working memory and Sluice itself
CONTEXT, REPLY_TOKENS, WARMING_TOKENS, BUDGET_TOKENS = 128, 48, 16, 2048
DECODE_TARGET, BANDWIDTH_TARGET, BYTES_TARGET, TIME_TARGET = 0.8, 0.6, 1.2, 1.15


def prompt(tokens: int) -> str:
    return "".join(f" {word}" for word in random.Random(0).choices(words(100_000), k=tokens))


def depths(shape: Path) -> range:
    """Return the numbers of layers that are whole periods of the shape's pattern."""
    config = json.loads(shape.read_text())
    text = config.get("text_config", config)
    kinds = text.get("layer_types") or [""] * text["num_hidden_layers"]
    period = next(n for n in range(1, len(kinds) + 1) if kinds[:n] * (len(kinds) // n) == kinds)
    return range(period, len(kinds) + 1, period)


def choose_depth(shape: Path, wanted: int | None) -> int:
    """Return the most layers that were asked for, or else that memory holds."""
    whole = depths(shape)
    for layers in reversed(whole):
        if layers <= wanted if wanted else checkpoint_bytes(shape, layers) + BESIDE_WEIGHTS <= available_memory():
            return layers
    remedy = f"Give --layers {whole[0]} or more" if wanted else "Free some memory"
    raise SystemExit(f"{shape.stem} cannot be cut to fewer than {whole[0]} layers, its pattern's period. {remedy}.")


class Bench:
    def __init__(self, model: Model, limits: Limits, rounds: int, prefill_tokens: int) -> None:
        self.model, self.limits, self.rounds, self.prefill_tokens = model, limits, rounds, prefill_tokens
        self.import_record = model.library.parent / f"{model.name}.import.json"

    def generate(self, shape: Path, layers: int) -> None:
        checkpoint = self.model.library.parent / "checkpoint"
        shutil.rmtree(checkpoint, ignore_errors=True)
        self.model.remove()
        needed, free = 2 * checkpoint_bytes(shape, layers), shutil.disk_usage(self.model.work).free
        if needed > free:
            raise SystemExit(f"{shape.stem} takes {needed / 1e9:.0f} GB while it is imported, and {self.model.work} "
                             f"has {free / 1e9:.0f}. Make room, or give --layers.")
        try:
            write_checkpoint(shape, checkpoint, layers)
            evict(checkpoint)
            done = self.model.replace(checkpoint, watch=True)
        finally:
            shutil.rmtree(checkpoint, ignore_errors=True)
        self.import_record.write_text(json.dumps({"seconds": done.seconds, "peak_bytes": done.peak_bytes}))

    def quarter(self) -> int:
        return self.model.pack().experts // 4

    def importing(self) -> None:
        record = json.loads(self.import_record.read_text())
        peak = record["peak_bytes"]
        report("the import that made this pack, cold", f"{record['seconds']:.0f} s; a peak of {peak / MIB:.0f} MiB",
               f"under {IMPORT_LIMIT // MIB} MiB", peak < IMPORT_LIMIT)

    def decoded(self, slots: int) -> list[Reply]:
        """Return a reply a round from one process, after one that warms it up."""
        text = prompt(CONTEXT)
        rounds = [sampled(text, REPLY_TOKENS, seed) for seed in range(1, self.rounds + 1)]
        _, *replies = self.model.replies([sampled(text, WARMING_TOKENS, seed=0), *rounds], available_memory(), slots)
        return [check(reply, CONTEXT, REPLY_TOKENS, resident=not slots) for reply in replies]

    def decode(self) -> None:
        pack = self.model.pack()
        bandwidth = self.limits.memory()
        resident = self.decoded(slots=0)
        bandwidth = max(bandwidth, self.limits.memory())
        speeds, size = [reply["decode_tps"] for reply in resident], pack.token_bytes(CONTEXT + REPLY_TOKENS // 2)
        resident_speed = statistics.median(speeds)
        share = resident_speed * size / bandwidth
        report("resident decode, against the memory's limit",
               f"{share:.0%}: {spread(speeds)} tokens/s; the limit is {describe(size, bandwidth)}",
               f"at least {BANDWIDTH_TARGET:.0%}", share >= BANDWIDTH_TARGET)

        disk = self.limits.disk(pack)
        streamed = self.decoded(self.quarter())
        disk = max(disk, self.limits.disk(pack))
        speeds, missed = [reply["decode_tps"] for reply in streamed], statistics.mean(map(missed_bytes, streamed))
        share = statistics.median(speeds) * max(1 / resident_speed, missed / disk.rate)
        report(f"decode with {self.quarter()} of {pack.experts} experts in slots, against its bound",
               f"{share:.0%}: {spread(speeds)} tokens/s; resident {resident_speed:.1f}; "
               f"the disk allows {describe(missed, disk.rate)}",
               f"at least {DECODE_TARGET:.0%}", share >= DECODE_TARGET)
        report(f"the disk at its best depth of {disk.depth}, beside {THREADS} threads of arithmetic",
               f"{disk.busy_rate / 1e9:.1f} GB/s, and they lose {disk.work_lost:.0%} of their work")
        wasted = statistics.mean(reply["timing"]["prefetch"]["wasted_bytes"] for reply in streamed) / REPLY_TOKENS
        report("its experts that were in slots, and its wrong guesses",
               f"{1 - missed / pack.expert_bytes(pack.chosen):.0%}; {wasted / 1e6:.0f} MB a token")
        same = all(a["token_ids"] == b["token_ids"] for a, b in zip(resident, streamed, strict=True))
        report("its tokens", "the same" if same else "OTHERS", "the resident ones", same)

    def prefill(self) -> None:
        """Each side is a new process, so no expert is in a slot from an earlier prompt."""
        pack, tokens = self.model.pack(), self.prefill_tokens

        def read(*flags: object) -> Reply:
            done = self.model.command(prompt(tokens), 0, available_memory(), "--temperature", 0, *flags)
            return check(json.loads(done.output), tokens, 0, resident=not flags)

        disk = self.limits.disk(pack).rate
        streamed = read("--slots", self.quarter())
        disk = max(disk, self.limits.disk(pack).rate)
        size, experts = streamed["ssd_bytes"], pack.expert_bytes(pack.experts)
        report(f"prefill of {tokens:,} tokens with {self.quarter()} slots: bytes read, against the experts'",
               f"{size / experts:.2f}x: {size / 1e9:.1f} GB of {experts / 1e9:.1f}",
               f"at most {BYTES_TARGET}x", size <= BYTES_TARGET * experts)
        seconds, resident = tokens / streamed["prompt_tps"], tokens / read()["prompt_tps"]
        ratio = seconds / max(resident, size / disk)
        report("its time, against the slower of resident prefill and that reading",
               f"{ratio:.2f}x: {seconds:.1f} s, {tokens / seconds:.0f} tokens/s; resident {resident:.1f} s; "
               f"reading {size / disk:.1f} s at {disk / 1e9:.1f} GB/s", f"at most {TIME_TARGET}x", ratio <= TIME_TARGET)

    def budget(self) -> None:
        tokens = min(BUDGET_TOKENS, self.prefill_tokens)
        watched = self.model.command(prompt(tokens), REPLY_TOKENS, BUDGET, "--temperature", 1, "--seed", 1, watch=True)
        check(json.loads(watched.output), tokens, REPLY_TOKENS, resident=False)
        if watched.peak_bytes is None:
            raise Unavailable("watching memory needs Linux")
        report(f"`--budget 4GiB`, {tokens:,} + {REPLY_TOKENS} tokens: the peak, all processes",
               f"{watched.peak_bytes / MIB:.0f} MiB", f"at most {BUDGET // MIB} MiB", watched.peak_bytes <= BUDGET)


def main() -> None:
    parts = ["importing", "decode", "prefill", "budget"]
    parser = new_parser(__doc__, "a folder with the requests program and 45 GB of room", granite=False, only=parts,
                        rounds="replies of each side, for decode")
    parser.add_argument("--shape", type=existing, action="append",
                        help="a config from engine/testdata/shapes; may be repeated")
    parser.add_argument("--layers", type=positive, help="keep at most so many (default: all that memory holds)")
    parser.add_argument("--tokens", type=positive, default=8192, help="of the long prompt")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--fresh", action="store_true", help="generate and import the packs again")
    args = parser.parse_args()

    limits = Limits(args.work, THREADS)
    print(f"{THREADS} threads, {args.backend} backend; speeds are the median (least-most) of {args.rounds} replies. "
          "The weights are random, so the routers choose almost independently from token to token, and the hit rate "
          "is about the slots' share of the experts. Trained routers repeat themselves more.", flush=True)
    for shape in args.shape or DEFAULT_SHAPES:
        layers, whole = choose_depth(shape, args.layers), depths(shape)[-1]
        model = Model(args.sluice, args.work, "large", f"{shape.stem.lower()}-{layers}", args.backend)
        bench = Bench(model, limits, args.rounds, args.tokens)
        if args.fresh or not (model.imported() and bench.import_record.exists()):
            bench.generate(shape, layers)
        depth = f"all {whole} layers" if layers == whole else f"cut to {layers} of its {whole} layers"
        size = checkpoint_bytes(shape, layers)
        print(f"\n{shape.stem}'s shape, {depth}: {size / 1e9:.1f} GB.\n\n{TABLE_HEAD}", flush=True)
        measure_parts(bench, args.only or parts)


if __name__ == "__main__":
    try:
        main()
    except Unavailable as reason:
        raise SystemExit(f"This cannot be measured here: {reason}.") from reason
