"""What serving and a schema cost in decode speed.

A machine's speed drifts, so replies are short, and each is compared with one taken just before or after it. A process
can also be lucky in where its memory lies, so both sides are started anew for each round.
"""

import json
import math
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from api_wire import JSON, Answer, Question, accepted, events
from driver import CACHE_OFF, THREADS
from measure import report, spread
from server import MODEL, Server

TOKENS = 25
FREE = Question("chat", "List the planets as JSON, each with a name, a mass and a description.", TOKENS,
                {"temperature": 0}, stream=True)
PLANET: JSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "mass": {"type": "number"}, "description": {"type": "string"}},
    "required": ["name", "mass", "description"], "additionalProperties": False,
}
HELD = replace(FREE, schema={"type": "array", "items": PLANET, "minItems": 8})
SERVING_TARGET, SCHEMA_TARGET = 3, 10  # per cent
LEAST_PAIRS = 6  # with fewer, even the whole range is no 95% interval


@dataclass
class Sample:
    text: str
    decode: float  # tokens a second, from the first to the last
    whole: float  # tokens a second, from sending the request to its end


def served(server: Server, question: Question) -> Sample:
    """Lines are parsed afterwards, since the client shares its cores with the model."""
    began = time.perf_counter()
    with closing(question.send(server)) as connection:
        lines = [(time.perf_counter(), line) for line in accepted(connection)]
    answer, first = Answer(), 0.0
    for arrived, line in lines:
        for event in events([line]):
            answer.add(question.api, event)
        if answer.text and not first:
            first = arrived
    assert answer.finish == "length", answer
    end = lines[-1][0]
    return Sample(answer.text, (TOKENS - 1) / (end - first), TOKENS / (end - began))


@contextmanager
def unserved(sluice: Path, requests: Path, home: Path, budget: int) -> Iterator[Callable[[], Sample]]:
    """Yield a function that puts the free question to a worker without a server, which times its own decoding."""
    step = json.dumps({
        "options": {"backend": "cpu", "threads": THREADS, "budget": budget, "prefix_cache": CACHE_OFF},
        "request": {"messages": FREE.messages(), "max_tokens": TOKENS} | FREE.options,
    })
    with subprocess.Popen([requests, sluice, MODEL, "-"], env=os.environ | {"SLUICE_HOME": str(home)},
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask() -> Sample:
            assert process.stdin and process.stdout
            began = time.perf_counter()
            print(step, file=process.stdin, flush=True)
            reply = json.loads(process.stdout.readline())
            return Sample(reply["text"], reply["decode_tps"], TOKENS / (time.perf_counter() - began))

        yield ask


Triple = tuple[Sample, Sample, Sample]  # without the server, served, and served under the schema


def take_turns(server: Server, direct: Callable[[], Sample], pairs: int) -> list[Triple]:
    """The served reply is between its two rivals, which change places. The first triple warms up, and is dropped."""
    triples = []
    for number in range(pairs + 1):
        if number % 2:
            alone, free, held = direct(), served(server, FREE), served(server, HELD)
        else:
            held, free, alone = served(server, HELD), served(server, FREE), direct()
        assert alone.text == free.text, "the server gave another reply"
        triples.append((alone, free, held))
    return triples[1:]


def report_cost(title: str, pairs: list[tuple[float, float]], target: int | None = None) -> None:
    """The interval is the sign test's, which assumes nothing about the noise."""
    costs = sorted(100 * (1 - speed / base) for base, speed in pairs)
    cost, outside = statistics.median(costs), max(0, math.floor(len(costs) / 2 - 0.98 * math.sqrt(len(costs))) - 1)
    interval = f"{costs[outside]:.1f} to {costs[-1 - outside]:.1f}" if len(costs) >= LEAST_PAIRS else "unavailable"
    figures = f"{cost:.1f}% (95% interval {interval}; single pairs {costs[0]:.0f} to {costs[-1]:.0f})"
    report(title, figures, f"under {target}%" if target else "", cost < target if target else None)


def report_speeds(triples: list[Triple]) -> None:
    for title, samples in zip(("without the server", "served and streamed", "and under a schema"), zip(*triples)):
        report(f"decoding {title}", f"{spread([sample.decode for sample in samples])} tokens/s")
    report_cost(f"the cost of serving, in {len(triples)} pairs",
                [(alone.decode, free.decode) for alone, free, _ in triples], SERVING_TARGET)
    report_cost("the cost of the schema", [(free.decode, held.decode) for _, free, held in triples], SCHEMA_TARGET)
    report_cost(f"serving, over a whole request of {TOKENS} tokens",
                [(alone.whole, free.whole) for alone, free, _ in triples])
    report_cost("the schema likewise, with the vocabulary's index made anew for half of them",
                [(free.whole, held.whole) for _, free, held in triples])
