"""Time Granite in one process, and split over two on loopback that each have that one's budget.

`make bench-split` starts it. Each process computes on one thread, since MLX spins a core in the one that waits.
"""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from arguments import new_parser
from driver import Model, Reply
from measure import MIB, TABLE_HEAD, report, run, spread
from server import MODEL

BUDGETS = 2048, 600, 450  # MiB: one process holds every expert; only two do; neither does
PROMPT = " ".join((Path(__file__).parent / "texts" / "prose.txt").read_text().split()[:380])  # about 500 tokens
STEPS = 128


def free_hosts() -> str:
    with ExitStack() as held:
        ports = [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(2)]
    return ",".join(f"127.0.0.1:{port}" for port in ports)


@contextmanager
def following(sluice: Path, home: Path, hosts: str, budget: int) -> Iterator[None]:
    command = [str(sluice), "split", MODEL, "--hosts", hosts, "--rank", "1", "--backend", "cpu", "--threads", "1",
               "--budget", f"{budget}MiB", "--prefix-cache", "off"]
    with subprocess.Popen(command, env=os.environ | {"SLUICE_HOME": str(home)}, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def ask(model: Model, budget: int, *split: object) -> Reply:
    run(model.sluice, "split", MODEL, *split)
    sampling = "--temperature", 1, "--seed", 1  # a greedy reply can loop, which would flatter the hit rate
    reply: Reply = json.loads(model.command(PROMPT, STEPS, budget * MIB, "--threads", 1, *sampling).output)
    return reply


def measure(args: Namespace, model: Model, second: Path, budget: int) -> None:
    hosts = free_hosts()
    with following(args.sluice, second, hosts, budget):
        pairs = [(ask(model, budget, "--off"), ask(model, budget, "--hosts", hosts, "--rank", 0))
                 for _ in range(args.rounds)]
    if any(one["token_ids"] != two["token_ids"] for one, two in pairs):
        raise SystemExit("The split changed the tokens.")
    for phase, key in ("prefill", "prompt_tps"), ("decode", "decode_tps"):
        alone, split = ([reply[key] for reply in side] for side in zip(*pairs))
        share = spread([100 * two / one for one, two in zip(alone, split)])
        report(f"{phase} at {budget} MiB: one process; two; their ratio", f"{spread(alone)}; {spread(split)}; {share}%")


def main() -> None:
    parser = new_parser(__doc__, "a folder with 2 GB of room", rounds="in each of which both sides have a turn")
    args = parser.parse_args()
    print("Granite 3.1 1B-A400M, one thread a process. Speeds are tokens/s, as the median (least-most).\n")
    print(TABLE_HEAD, flush=True)
    with tempfile.TemporaryDirectory(prefix="split.", dir=args.work) as work:
        model, second = Model(args.sluice, Path(work), "first", MODEL), Path(work) / "second"
        model.replace(args.checkpoint)
        shutil.copytree(model.library, second / "models", copy_function=os.link)
        for budget in BUDGETS:
            measure(args, model, second, budget)


if __name__ == "__main__":
    main()
