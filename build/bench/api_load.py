"""Many clients at once, some of which hang up and ask again, on a server whose budget makes it stream its experts."""

import random
import select
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from api_wire import CHAT_APIS, JSON, PATHS, Answer, Question, accepted, events
from measure import MIB, Unavailable, counters, family_peak, report
from server import Metrics, Server, idle

WORDS = (Path(__file__).parent / "texts" / "prose.txt").read_text().split()
TOKENS, MOST_WORDS = 12, 80
SCHEMA: JSON = {"type": "object", "properties": {"topic": {"type": "string"}}, "required": ["topic"]}
QUEUED, READING, WRITING = PHASES = "queued", "in prefill", "in mid-stream"
HANG_UP_SHARE = 0.5
SETTLING_SECONDS = 5
SCRAPES = 101
MEMORY_SLACK = 0.02  # of the budget


def questions(count: int) -> list[Question]:
    """Some start alike, so that they meet in the cache of prefixes."""
    draws, drawn = random.Random(1), []
    for seed, api in zip(range(count), cycle(PATHS)):
        start = 50 * draws.randrange(8)
        prompt = " ".join(WORDS[start : start + draws.randint(10, MOST_WORDS)])
        schema = SCHEMA if api in CHAT_APIS and draws.random() < 0.25 else None
        sampling = {"temperature": 1, "seed": seed}
        drawn.append(Question(api, prompt, TOKENS, sampling, schema, stream=draws.random() < 0.6))
    return drawn


def hang_up(server: Server, question: Question, phase: str, draws: random.Random) -> str:
    """Aim to leave in a phase, and return the one that the request was in, by what had arrived."""
    # Only these APIs say that a prompt has been accepted before they have any text.
    api = question.api if question.api in CHAT_APIS else "chat"
    with closing(replace(question, api=api, stream=True).send(server)) as connection:
        if phase == QUEUED and not select.select([connection.sock], [], [], draws.uniform(0, 2))[0]:
            return QUEUED
        answer, wanted = Answer(), draws.randint(1, 12)
        with accepted(connection) as response:
            for event in events(response):
                answer.add(api, event)
                if answer.finish:
                    break
                if phase == WRITING and len(answer.text) >= wanted:
                    return WRITING
                if phase != WRITING and event.get("type") != "ping":
                    arrived = select.select([response], [], [], draws.uniform(0, 0.2))[0]
                    return WRITING if arrived else READING
    return "too late"


def play_client(server: Server, own: list[Question], seed: int) -> tuple[list[Answer], list[str]]:
    draws, answers, left = random.Random(seed), [], []
    for question in own:
        while draws.random() < HANG_UP_SHARE:
            left.append(hang_up(server, question, draws.choice(PHASES), draws))
        answers.append(question.ask(server))
    return answers, left


def at_rest(server: Server) -> Metrics:
    server.wait_until(idle)
    time.sleep(SETTLING_SECONDS)
    workers = [pid for file in Path(f"/proc/{server.pid}/task").glob("*/children") for pid in file.read_text().split()]
    resident = sum(counters(Path(f"/proc/{pid}/status"))["VmRSS:"] << 10 for pid in workers)
    # A scrape counts its own goroutines too, which are a few more or fewer by chance.
    scrapes = [server.metrics() for _ in range(SCRAPES)]
    usual = {key: statistics.median_low(scrape[key] for scrape in scrapes) for key in scrapes[0]}
    return usual | {"worker_bytes": resident}


def warm(server: Server) -> None:
    """Load the model, fill its slots and take each path once, with a prompt that no client sends."""
    prompt = " ".join(reversed(WORDS[:MOST_WORDS]))
    for api in PATHS:
        Question(api, prompt, TOKENS, schema=SCHEMA if api == "chat" else None, stream=True).ask(server)


def measure_load(server: Server, budget: int, clients: int, asked: list[Question], solo: list[Answer]) -> None:
    if not Path("/proc/self/status").exists():
        raise Unavailable("watching memory needs Linux")
    warm(server)
    before, began = at_rest(server), time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        played = list(pool.map(lambda client: play_client(server, asked[client::clients], client), range(clients)))
    seconds, after = time.perf_counter() - began, at_rest(server)

    left = Counter(phase for _, phases in played for phase in phases)
    report(f"disconnects among {clients} clients, in {seconds:.0f} s",
           ", ".join(f"{left[each]} {each}" for each in PHASES), "some of each", all(left[each] for each in PHASES))
    same = sum(got == want for client, (answers, _) in enumerate(played)
               for got, want in zip(answers, solo[client::clients], strict=True))
    report("finished replies that equal their solo runs", f"{same} of {len(asked)}", "all", same == len(asked))
    peak = family_peak(server.pid)
    report("the peaks of server and worker, added", f"{peak / MIB:.0f} MiB", f"at most {budget // MIB} MiB",
           peak <= budget)
    for title, key in ("goroutines", "go_goroutines"), ("open files", "process_open_fds"):
        report(f"the server's {title}, before and after", f"{before[key]:.0f}, {after[key]:.0f}", "no more",
               after[key] <= before[key])
    slack = MEMORY_SLACK * budget
    for title, key in ("server", "process_resident_memory_bytes"), ("worker", "worker_bytes"):
        report(f"the {title}'s resident memory, before and after",
               f"{before[key] / MIB:.1f}, {after[key] / MIB:.1f} MiB",
               f"at most {slack / MIB:.0f} MiB more", after[key] <= before[key] + slack)
