"""Import and run a checkpoint of Qwen3.5-35B-A3B's shape, with random weights, in far less memory than its size."""

import argparse
import json
import os
import random
import tempfile
from pathlib import Path

from measure import MIB, TABLE_HEAD, Run, Unavailable, evict, report, run
from shaped import write_checkpoint
from word_tokenizer import words

SHAPE = Path(__file__).parents[2] / "engine" / "testdata" / "shapes" / "Qwen3.5-35B-A3B.json"
IMPORT_LIMIT, BUDGET = 1024 * MIB, 4096 * MIB
PROMPT_TOKENS, REPLY_TOKENS = 2048, 128


def report_peak(measure: str, watched: Run, limit: int) -> None:
    if watched.peak_bytes is None:
        raise Unavailable("watching memory needs Linux")
    report(measure, f"{watched.peak_bytes / MIB:.0f} MiB", f"under {limit // MIB} MiB", watched.peak_bytes < limit)


def bench(sluice: Path, shape: Path, layers: int | None, backend: str, work: Path) -> None:
    checkpoint, home = work / "checkpoint", work / "home"
    os.environ["SLUICE_HOME"] = str(home)
    write_checkpoint(shape, checkpoint, layers)
    size = sum(file.stat().st_size for file in checkpoint.iterdir())
    print(f"{shape.stem}'s shape{f', {layers} layers' if layers else ''}, {size / 1e9:.1f} GB, {backend} backend.\n")
    print(TABLE_HEAD, flush=True)

    evict(checkpoint)
    imported = run(sluice, "import", checkpoint, "--name", "large", watch=True)
    report("import, cold", f"{imported.seconds:.0f} s")
    report_peak("its peak, all processes", imported, IMPORT_LIMIT)

    # The reply is sampled, because a greedy one can fall into a loop, which would flatter the hit rate.
    prompt = "".join(f" {word}" for word in random.Random(0).sample(words(100_000), PROMPT_TOKENS))
    command = [
        sluice,
        "run",
        "large",
        prompt,
        "--raw",
        "--json",
        "--backend",
        backend,
        "--budget",
        f"{BUDGET // MIB}MiB",
        "--prefix-cache",
        "off",
        "--ignore-eos",
        "--max-tokens",
        REPLY_TOKENS + 1,
        "--temperature",
        1,
        "--seed",
        1,
    ]
    evict(checkpoint, home)
    timed = json.loads(run(*command).output)
    assert timed["prompt_tokens"] == PROMPT_TOKENS and len(timed["token_ids"]) == REPLY_TOKENS + 1, timed
    seconds = PROMPT_TOKENS / timed["prompt_tps"]
    report(
        f"prompt of {PROMPT_TOKENS:,} tokens, `--budget 4GiB`, cold",
        f"{seconds:.1f} s, {timed['prompt_tps']:.0f} tokens/s",
    )
    report(f"decode of the next {REPLY_TOKENS}", f"{timed['decode_tps']:.1f} tokens/s")
    report("its hit rate", f"{timed['cache_hit_rate']:.0%}")
    evict(home)
    report_peak("the peak of the same run, all processes", run(*command, watch=True), BUDGET)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sluice", type=Path, help="the sluice executable")
    parser.add_argument(
        "work", type=Path, help="a folder with 40 GB of room; what is written there is deleted at the end"
    )
    parser.add_argument("--shape", type=Path, default=SHAPE, help="another config from engine/testdata/shapes")
    parser.add_argument("--layers", type=int, help="keep only so many layers")
    parser.add_argument("--backend", default="cpu")
    args = parser.parse_args()

    args.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="large.", dir=args.work) as work:
        try:
            bench(args.sluice.resolve(), args.shape, args.layers, args.backend, Path(work))
        except Unavailable as reason:
            raise SystemExit(f"This cannot be measured here: {reason}.") from reason


if __name__ == "__main__":
    main()
