"""Measure `sluice serve` from outside, on loopback: replies under schemas, a load with disconnects, and decode speed.

`make bench-api` starts it. The load needs Linux.
"""

import os
import shutil
import tempfile
from argparse import Namespace
from contextlib import AbstractContextManager
from pathlib import Path

from api_load import measure_load, questions
from api_schemas import measure_schemas
from api_speed import report_speeds, take_turns, unserved
from arguments import new_parser, positive
from driver import THREADS
from measure import MIB, TABLE_HEAD, measure_parts, run
from server import MODEL, Server, serving

PARTS = "schemas", "load", "speed"
RESIDENT_BUDGET = 2048 * MIB


class Bench:
    def __init__(self, args: Namespace, work: Path) -> None:
        self.args, self.work = args, work
        os.environ["SLUICE_HOME"] = str(work)
        run(args.sluice, "import", args.checkpoint, "--name", MODEL)

    def new_home(self) -> Path:
        """Return a data folder with the model, and no cached prefixes."""
        home = Path(tempfile.mkdtemp(dir=self.work))
        shutil.copytree(self.work / "models", home / "models", copy_function=os.link)
        return home

    def server(self, budget: int = RESIDENT_BUDGET, cache: str = "off") -> AbstractContextManager[Server]:
        return serving(self.args.sluice, self.new_home(), "--threads", THREADS, "--budget", f"{budget // MIB}MiB",
                       "--prefix-cache", cache)

    def schemas(self) -> None:
        with self.server() as server:
            measure_schemas(server, self.args.replies)

    def load(self) -> None:
        """The solo runs have a server of their own, with every expert in memory."""
        asked, budget = questions(self.args.clients * self.args.questions), self.args.budget * MIB
        with self.server() as server:
            solo = [question.ask(server) for question in asked]
        with self.server(budget, cache="1GB") as server:
            measure_load(server, budget, self.args.clients, asked, solo)

    def speed(self) -> None:
        triples = []
        for _ in range(self.args.rounds):
            with (
                self.server() as server,
                unserved(self.args.sluice, self.args.work / "requests", self.new_home(), RESIDENT_BUDGET) as direct,
            ):
                triples += take_turns(server, direct, self.args.pairs)
        report_speeds(triples)


def main() -> None:
    parser = new_parser(__doc__, "a folder with the requests program and 2 GB of room", only=PARTS,
                        rounds="of the speed, each with new processes")
    parser.add_argument("--pairs", type=positive, default=24, help="of replies in a round")
    parser.add_argument("--replies", type=positive, default=200, help="under schemas")
    parser.add_argument("--clients", type=positive, default=32, help="of the load")
    parser.add_argument("--questions", type=positive, default=2, help="that each client sees through")
    parser.add_argument("--budget", type=positive, default=400, help="of the load, in MiB")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="api.", dir=args.work) as work:
        bench = Bench(args, Path(work))
        print(f"Granite 3.1 1B-A400M, {THREADS} threads. Speeds are the median (least-most).\n")
        print(TABLE_HEAD, flush=True)
        measure_parts(bench, args.only or PARTS)


if __name__ == "__main__":
    main()
