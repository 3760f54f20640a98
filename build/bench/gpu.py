#!/usr/bin/env python3
"""Compare Sluice's MLX backend with mlx-lm on a GPU, on random 4-bit weights in a real model's shape.

Needs mlx, mlx-lm, and sluice and build/bench/requests built. The work folder takes twice the model's size, and is
reused by later runs. The GPU holds the model four times at once.
"""

import argparse
import os
import random
import statistics
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import mlx.core as mx
from gpu_peer import READ_TYPES, SETTINGS, Peer, Settings
from gpu_shapes import SHAPES, write_checkpoint
from gpu_sluice import Reply, Sluice
from word_tokenizer import words

PEER, RESIDENT, HALF, MISSING = "mlx-lm", "Sluice, resident", "Sluice, half in slots", "Sluice, some misses"
READING = "mlx-lm, a read a layer"
HIT_RATE = 0.9
TRIAL_TOKENS = 24

Replies = dict[str, list[Reply]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sluice", type=Path, help="the sluice executable")
    parser.add_argument("requests", type=Path, help="the requests executable")
    parser.add_argument("work", type=Path, help="a folder for the model and its pack")
    parser.add_argument("--shape", choices=SHAPES, default="olmoe")
    parser.add_argument("--rounds", type=int, default=5, help="replies of each side, in turn")
    parser.add_argument("--context", type=int, default=512, help="tokens before those that are decoded")
    parser.add_argument("--tokens", type=int, default=128, help="tokens to decode")
    parser.add_argument("--missing-tokens", type=int, default=32, help="the same, with misses")
    parser.add_argument("--prefill", type=int, default=2048, help="tokens of the long prompt")
    return parser.parse_args()


def prepare(sluice: Path, work: Path, shape: str) -> tuple[Path, Path]:
    """Return the checkpoint, and a home that has its pack."""
    folder, home = work / shape / "checkpoint", work / shape / "home"
    if not (folder / "config.json").exists():
        write_checkpoint(SHAPES[shape], folder)
    if not (home / "models" / shape / "manifest.json").exists():
        environment = os.environ | {"SLUICE_HOME": str(home)}
        subprocess.run([sluice, "import", folder, "--name", shape], env=environment, check=True)
    return folder, home


def prompt(tokens: int) -> str:
    return "".join(f" {word}" for word in random.Random(0).choices(words(700), k=tokens))


@dataclass
class Best:
    """The peer's fastest settings for each kind of work."""

    decode: Settings
    reading: Settings
    read_type: str
    prefill: Settings


def tune_peer(folder: Path, short: str, long: str) -> Best:
    decode: dict[Settings, float] = {}
    reading: dict[tuple[Settings, str], float] = {}
    prefill: dict[Settings, float] = {}
    for settings in SETTINGS:
        with closing(Peer(folder, settings)) as peer:
            decode[settings] = max(peer.reply(short, TRIAL_TOKENS).decode_tps for _ in range(3))
            for read_type in READ_TYPES:
                reading[settings, read_type] = peer.reply_reading_routes(short, TRIAL_TOKENS, read_type).decode_tps
            prefill[settings] = max(peer.reply(long, 2).prompt_tps for _ in range(2))
        reads = " and ".join(f"{reading[settings, read_type]:.0f}" for read_type in READ_TYPES)
        print(
            f"mlx-lm with {' and '.join(settings) or 'nothing'} off:",
            f"decode {decode[settings]:.0f}, with reads {reads}, prefill {prefill[settings]:.0f}",
            flush=True,
        )
    fastest = max(reading, key=reading.__getitem__)
    return Best(max(decode, key=decode.__getitem__), *fastest, max(prefill, key=prefill.__getitem__))


def interleave(sides: dict[str, Callable[[], Reply]], rounds: int) -> Replies:
    """Run each side once to compile its kernels and fill its slots, and then so many times in turn."""
    replies: Replies = {name: [] for name in sides}
    for _ in range(1 + rounds):
        for name, reply in sides.items():
            replies[name].append(reply())
    return {name: each[1:] for name, each in replies.items()}


def spread(values: list[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f}-{max(values):.{digits}f})"


def print_ratio(label: str, ours: list[float], theirs: list[float], target: str) -> None:
    print(f"{label}: {spread([a / b for a, b in zip(ours, theirs, strict=True)], 2)} times the peer{target}")


def print_decode(replies: Replies) -> None:
    speeds = {name: [reply.decode_tps for reply in each] for name, each in replies.items()}
    for name, each in replies.items():
        line, last = f"  {name:<32} {spread(speeds[name], 1):<22} tokens/s", each[-1]
        if last.host_time is not None:
            parts = ", ".join(f"{part[:-2]} {1000 * seconds:.2f}" for part, seconds in last.host_time.items())
            line += f"; hits {last.hit_rate:.1%}; a token: {last.waits:.1f} waits, {last.operations:.0f} operations"
            line += f"; ms: {parts}"
        print(line)
    print_ratio("resident decode", speeds[RESIDENT], speeds[PEER], " (target 1.1)")
    print_ratio("half in slots", speeds[HALF], speeds[READING], " with a read a layer (target 1.3)")
    print_ratio("some misses", speeds[MISSING], speeds[READING], " with a read a layer, which never misses")


def print_prefill(replies: Replies) -> None:
    speeds = {name: [reply.prompt_tps for reply in each] for name, each in replies.items()}
    peaks = {name: [reply.peak_bytes / 2**20 for reply in each] for name, each in replies.items()}
    for name in replies:
        print(f"  {name:<32} {spread(speeds[name], 0):<22} tokens/s; peak {max(peaks[name]):.0f} MiB")
    print_ratio("resident prefill", speeds[RESIDENT], speeds[PEER], " (target 1.0)")
    print_ratio("peak memory", peaks[RESIDENT], peaks[PEER], " (target at most 1.0)")


def check(replies: Replies) -> None:
    ours = [reply for name in (RESIDENT, HALF, MISSING) for reply in replies.get(name, [])]
    longest = max((reply.tokens for reply in ours), key=len)
    if any(reply.tokens != longest[: len(reply.tokens)] for reply in ours):
        raise SystemExit("Sluice's tokens differ between replies.")
    if any(reply.hit_rate != 1 for reply in replies[HALF]):
        raise SystemExit("A reply with half the experts in slots missed.")
    print(f"Sluice's {len(ours)} replies have the same tokens, {len(set(longest))} of them distinct.", flush=True)


def main() -> None:
    arguments = parse_arguments()
    sluice, shape, count = arguments.sluice.resolve(), arguments.shape, 1 + arguments.tokens
    folder, home = prepare(sluice, arguments.work.resolve(), shape)
    short, long, experts = prompt(arguments.context), prompt(arguments.prefill), SHAPES[shape]["num_experts"]
    slots = {RESIDENT: experts, HALF: experts // 2, MISSING: round(HIT_RATE * experts / 2)}
    best = tune_peer(folder, short, long)
    print(f"{shape} on {mx.device_info()['device_name']}: median (range) of {arguments.rounds} rounds; {best}")

    with ExitStack() as stack:
        ours = {
            name: stack.enter_context(closing(Sluice(sluice, arguments.requests.resolve(), home, shape, size)))
            for name, size in slots.items()
        }
        with closing(Peer(folder, best.decode)) as peer, closing(Peer(folder, best.reading)) as reader:
            with ThreadPoolExecutor() as threads:  # every side loads at once
                loads = [peer.reply, reader.reply, *(side.reply for side in ours.values())]
                list(threads.map(lambda reply: reply(short, 2), loads))
            sides: dict[str, Callable[[], Reply]] = {
                PEER: partial(peer.reply, short, count),
                READING: partial(reader.reply_reading_routes, short, count, best.read_type),
            }
            sides |= {name: partial(ours[name].reply, short, count) for name in (RESIDENT, HALF)}
            sides[MISSING] = partial(ours[MISSING].reply, short, 1 + arguments.missing_tokens)
            decode = interleave(sides, arguments.rounds)
            print(f"Decode of {arguments.tokens} tokens after {arguments.context}:")
            print_decode(decode)
            check(decode)
            for name in (PEER, RESIDENT):
                print(f"mlx-lm reading the tokens of {name}: {peer.judge(short, decode[name][0].tokens)}")

        with closing(Peer(folder, best.prefill)) as peer:
            sides = {PEER: partial(peer.reply, long, 2)}
            sides |= {name: partial(ours[name].reply, long, 2) for name in (RESIDENT, HALF)}
            prefill = interleave(sides, arguments.rounds)
            print(f"Prefill of {arguments.prefill} tokens:")
            print_prefill(prefill)
            check(prefill)


if __name__ == "__main__":
    main()
