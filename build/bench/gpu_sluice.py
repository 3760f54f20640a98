"""Sluice's side of the GPU benchmark: a process that keeps its model loaded, and makes one greedy reply at a time."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

CACHE_OFF = -1  # backend.PrefixCacheOff


@dataclass
class Reply:
    tokens: list[int]
    decode_tps: float
    prompt_tps: float  # up to the first token
    peak_bytes: int  # of MLX's buffers in use
    hit_rate: float | None = None
    waits: float | None = None  # for each decoded token, as are the operations
    operations: float | None = None
    host_time: dict[str, float] | None = None


class Sluice:
    """One process with so many slots a layer. It has a home of its own, whose pack is links to that of another."""

    def __init__(self, sluice: Path, requests: Path, home: Path, name: str, slots: int) -> None:
        own = home.with_name(f"{home.name}-{slots}")
        shutil.rmtree(own, ignore_errors=True)
        shutil.copytree(home / "models", own / "models", copy_function=os.link)
        pack_bytes = sum(file.stat().st_size for file in (own / "models" / name).rglob("*"))
        self.options = {
            "backend": "mlx",
            "slots": slots,
            "budget": pack_bytes + (4 << 30),
            "prefix_cache": CACHE_OFF,
            "predictor": "none",  # so that the slots alone set the hit rate
        }
        self.process = subprocess.Popen(
            [requests, sluice, name, "-"],
            env=os.environ | {"SLUICE_HOME": str(own)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def reply(self, text: str, count: int) -> Reply:
        assert self.process.stdin and self.process.stdout
        greedy = {"temperature": 0, "ignore_eos": True, "uncached": True, "timed": True}
        step = {"options": self.options, "request": greedy | {"prompt": text, "max_tokens": count}}
        print(json.dumps(step), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            raise SystemExit(f"Sluice failed with status {self.process.wait()}.")
        result = json.loads(line)
        if result["backend"] != "mlx" or len(result["token_ids"]) != count:
            raise SystemExit(f"Sluice drew {len(result['token_ids'])} of {count} tokens on {result['backend']}.")
        timing = result["timing"]
        return Reply(
            tokens=result["token_ids"],
            decode_tps=result["decode_tps"],
            prompt_tps=result["prompt_tokens"] / result["ttft_ms"] * 1000,
            peak_bytes=timing["peak_weight_bytes"] + result["peak_kv_bytes"] + timing["peak_activation_bytes"],
            hit_rate=result["cache_hit_rate"],
            waits=timing["decode_waits"] / (count - 1),
            operations=timing["decode_operations"] / (count - 1),
            host_time={part: seconds / (count - 1) for part, seconds in timing["decode_time"].items()},
        )

    def close(self) -> None:
        self.process.communicate()
