"""mlx-lm's side of the GPU benchmark. MLX reads its settings once, so each set of them has a process of its own."""

import functools
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

import mlx.core as mx
from gpu_sluice import Reply
from mlx_lm.generate import generate_step, wired_limit
from mlx_lm.models.switch_layers import SwitchGLU
from mlx_lm.utils import load_model
from tokenizers import Tokenizer

Settings = tuple[str, ...]  # MLX's variables that are set to 0

NO_CUDNN, NO_GRAPHS = "MLX_CUDA_USE_CUDNN_SDPA", "MLX_USE_CUDA_GRAPHS"
SETTINGS: list[Settings] = [(), (NO_CUDNN,), (NO_GRAPHS,), (NO_CUDNN, NO_GRAPHS)] if mx.cuda.is_available() else [()]
READ_TYPES = ("uint32", "uint8")  # on CUDA, a buffer of up to 8 bytes is cheaper to read


@functools.cache
def load(folder: Path) -> tuple[Any, Tokenizer]:
    return load_model(folder)[0], Tokenizer.from_file(str(folder / "tokenizer.json"))


def generate(folder: Path, text: str, count: int) -> Reply:
    """Time mlx-lm's own pipelined loop, without the cost of turning tokens into text."""
    model, tokenizer = load(folder)
    prompt = tokenizer.encode(text).ids
    tokens: list[int] = []
    mx.reset_peak_memory()
    times = [time.perf_counter()]
    with wired_limit(model):
        for token, _ in generate_step(mx.array(prompt), model, max_tokens=count):
            tokens.append(int(token))
            times.append(time.perf_counter())
    decode_tps = (count - 1) / (times[-1] - times[1])
    return Reply(tokens, decode_tps, len(prompt) / (times[1] - times[0]), mx.get_peak_memory())


def generate_reading_routes(folder: Path, text: str, count: int, read_type: str) -> Reply:
    """Read each layer's experts on the host, as streaming must."""
    usual = SwitchGLU.__call__

    def read_first(module: SwitchGLU, x: mx.array, experts: mx.array) -> Any:
        if x.shape[-2] == 1:
            experts.astype(getattr(mx, read_type)).tolist()
        return usual(module, x, experts)

    SwitchGLU.__call__ = read_first
    try:
        return generate(folder, text, count)
    finally:
        SwitchGLU.__call__ = usual


def judge(folder: Path, text: str, tokens: list[int]) -> str:
    model, tokenizer = load(folder)
    prompt = tokenizer.encode(text).ids
    logits = model(mx.array([prompt + tokens[:-1]]))[0, len(prompt) - 1 :].astype(mx.float32)
    gaps = logits.max(axis=-1) - logits[mx.arange(len(tokens)), mx.array(tokens)]
    best, worst = (gaps == 0).mean().item(), gaps.max().item()
    return f"{best:.0%} are its first choice, and the rest within {worst:.2f} of it in log-probability"


class Peer:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder = folder
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with patch.dict(os.environ, dict.fromkeys(settings, "0")):
            self.process.submit(int)  # which starts it

    def reply(self, text: str, count: int) -> Reply:
        return self.process.submit(generate, self.folder, text, count).result()

    def reply_reading_routes(self, text: str, count: int, read_type: str) -> Reply:
        return self.process.submit(generate_reading_routes, self.folder, text, count, read_type).result()

    def judge(self, text: str, tokens: list[int]) -> str:
        """Score a reply. The two sides round differently, so their own replies part for good at the first near-tie."""
        return self.process.submit(judge, self.folder, text, tokens).result()

    def close(self) -> None:
        self.process.shutdown()
