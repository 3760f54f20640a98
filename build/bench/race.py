"""The rows in which Sluice and its peers take turns at one task."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from driver import Model, Reply, check, missed_bytes, sampled
from limits import Limits, describe
from measure import MIB, spread
from peers import Peer, Settings, Task
from search import ranked, spelled

RESIDENT_BUDGET = 2048 * MIB
COLD_BUDGET = 500 * MIB  # the kernel's own tables for the processes count against the limit
WARMING_TOKENS = 64
DECODE_TRIAL, LONG_TRIAL, COLD_TRIAL = Task(512, 48), Task(1536, 48), Task(16, 12, cold=True)


def for_prefill(peer: Peer) -> list[Settings]:
    return ranked(peer, Task(512, 0), peer.choices.weights | peer.choices.attention | {"ubatch": ["512", "256"]})[:2]


def for_decode(peer: Peer) -> list[Settings]:
    return ranked(peer, DECODE_TRIAL, peer.choices.weights | peer.choices.attention)[:2]


def for_long_decode(peer: Peer) -> list[Settings]:
    return ranked(peer, LONG_TRIAL, peer.choices.attention, fixed=for_decode(peer)[0])[:1]


def for_cold_decode(peer: Peer) -> list[Settings]:
    return ranked(peer, COLD_TRIAL, peer.choices.mapped)[:1]


@dataclass
class Race:
    title: str
    task: Task
    targets: tuple[float, float]  # against llama.cpp and ik_llama.cpp
    entrants: Callable[[Peer], list[Settings]]  # a trial is one noisy sample, so quick rows enter the runner-up too


RACES = {
    "decode": Race("resident decode after 512 tokens", Task(512, 128), (1.4, 1.1), for_decode),
    "long": Race("resident decode after 4,096 tokens", Task(4096, 64), (1.8, 1.8), for_long_decode),
    "prefill": Race("prefill of 512 tokens", Task(512, 0), (3, 1.2), for_prefill),
    "cold": Race("decode under a 512 MiB limit, cold", Task(128, 48, cold=True), (12, 8), for_cold_decode),
}


@dataclass
class Side:
    peer: Peer
    settings: Settings
    speeds: list[float]


class Track:
    def __init__(
        self, model: Model, peers: list[Peer], limits: Limits, prompt: Callable[[int], str], rounds: int
    ) -> None:
        self.model, self.peers, self.limits, self.prompt, self.rounds = model, peers, limits, prompt, rounds

    def table_head(self) -> str:
        pairs = [name for peer in self.peers for name in (peer.name, "ratio")]
        columns = ["measure", "Sluice", *pairs, "share of the limit"]
        return f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}"

    def ours(self, task: Task) -> Reply:
        requests = [sampled(self.prompt(task.prompt), task.tokens) | {"uncached": True}]
        if not task.cold:
            requests.insert(0, sampled(self.prompt(WARMING_TOKENS), 0))
        with task.conditions(self.model.folder) as prefix:
            reply = self.model.replies(requests, COLD_BUDGET if task.cold else RESIDENT_BUDGET, prefix=prefix)[-1]
        assert reply["reused_prefix_tokens"] == 0
        return check(reply, task.prompt, task.tokens, resident=not task.cold)

    def run(self, race: Race) -> None:
        task, pack = race.task, self.model.pack()
        sides = [Side(peer, settings, []) for peer in self.peers for settings in race.entrants(peer)]
        replies, bandwidth, disk = [], 0.0, 0.0
        for _ in range(self.rounds):
            bandwidth = max(bandwidth, self.limits.memory() if task.tokens else 0)
            disk = max(disk, self.limits.disk(pack).rate if task.cold else 0)
            replies.append(self.ours(task))
            for side in sides:
                side.speeds.append(side.peer.speed(task, side.settings))

        ours = [reply["decode_tps" if task.tokens else "prompt_tps"] for reply in replies]
        cells = [race.title, spread(ours)]
        for peer, target in zip(self.peers, race.targets, strict=False):
            entered = [side for side in sides if side.peer is peer]
            best = max(entered, key=lambda side: statistics.median(side.speeds))
            ratio = statistics.median(ours) / statistics.median(best.speeds)
            verdict = "met" if ratio >= target else "MISSED"
            cells += [f"{spread(best.speeds)}; {spelled(best.settings)}", f"{ratio:.2f}x; {target}x {verdict}"]
        share = ""
        if task.tokens:
            reads = [(float(pack.token_bytes(task.prompt + task.tokens // 2)), bandwidth, "memory")]
            reads += [(statistics.mean(map(missed_bytes, replies)), disk, "disk")] if task.cold else []
            size, rate, source = max(reads, key=lambda read: read[0] / read[1])
            share = f"{statistics.median(ours) * size / rate:.0%} of {describe(size, rate)}, from {source}"
        print(f"| {' | '.join([*cells, share])} |", flush=True)
