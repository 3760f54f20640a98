#!/usr/bin/env python3
"""Compare Sluice's MLX backend with mlx-lm on a GPU, on random 4-bit weights in the shape of OLMoE.

Needs mlx, mlx-lm and a built sluice, but no Go. The work folder takes 8 GB, and is reused by later runs.
"""

import argparse
import json
import os
import random
import statistics
import string
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx_lm.generate import generate_step, wired_limit
from mlx_lm.utils import load_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

NAME = "olmoe-random"
LAYERS, EXPERTS, TOP_K, HIDDEN, WIDTH, HEADS, VOCAB = 16, 64, 8, 2048, 1024, 16, 50304
END = "<|endoftext|>"
TARGET = 0.9

CONFIG = {
    "model_type": "olmoe",
    "torch_dtype": "bfloat16",
    "num_hidden_layers": LAYERS,
    "num_experts": EXPERTS,
    "num_experts_per_tok": TOP_K,
    "norm_topk_prob": False,
    "hidden_size": HIDDEN,
    "hidden_act": "silu",
    "intermediate_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_key_value_heads": HEADS,
    "vocab_size": VOCAB,
    "eos_token_id": VOCAB - 1,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
    "quantization": {"group_size": 64, "bits": 4},
}


@dataclass
class Run:
    """One greedy generation."""

    tokens: list[int]
    decode_tps: float
    prompt_tps: float
    hit_rate: float | None = None


def quantized(name: str, shape: tuple[int, ...], deviation: float) -> dict[str, mx.array]:
    parts = mx.quantize((mx.random.normal(shape) * deviation).astype(mx.bfloat16), group_size=64, bits=4)
    return {f"{name}.{kind}": part for kind, part in zip(("weight", "scales", "biases"), parts, strict=True)}


def linear(name: str, *shape: int, gain: float = 1.0) -> dict[str, mx.array]:
    """Weights that turn inputs of unit size into outputs of size gain."""
    return quantized(name, shape, gain / shape[-1] ** 0.5)


def norm(name: str) -> dict[str, mx.array]:
    return {f"{name}.weight": mx.ones(HIDDEN, dtype=mx.bfloat16)}


def layer(index: int) -> dict[str, mx.array]:
    """Attention adds little, so the token's own embedding steers the router and the choice of experts spreads."""
    at = f"model.layers.{index}"
    weights = linear(f"{at}.self_attn.o_proj", HIDDEN, HIDDEN, gain=0.25)
    for name in ("input_layernorm", "post_attention_layernorm", "self_attn.q_norm", "self_attn.k_norm"):
        weights |= norm(f"{at}.{name}")
    for name in "qkv":
        weights |= linear(f"{at}.self_attn.{name}_proj", HIDDEN, HIDDEN)
    weights |= linear(f"{at}.mlp.gate", EXPERTS, HIDDEN)
    for name in ("gate", "up"):
        weights |= linear(f"{at}.mlp.switch_mlp.{name}_proj", EXPERTS, WIDTH, HIDDEN)
    return weights | linear(f"{at}.mlp.switch_mlp.down_proj", EXPERTS, HIDDEN, WIDTH)


def ends() -> dict[str, mx.array]:
    embedding = quantized("model.embed_tokens", (VOCAB, HIDDEN), 1.0)
    return embedding | norm("model.norm") | linear("lm_head", VOCAB, HIDDEN)


def make_tokenizer() -> Tokenizer:
    """Text is encoded one token a byte. The rest of the vocabulary is words that only the model says."""
    tokens = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens += [f"Ġw{number}" for number in range(len(tokens), VOCAB - 1)]
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([END])
    return tokenizer


def make_model(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    mx.random.seed(0)
    weight_map: dict[str, str] = {}
    for index in range(LAYERS + 1):
        shard = f"model-{index + 1:05}-of-{LAYERS + 1:05}.safetensors"
        weights = layer(index) if index < LAYERS else ends()
        mx.save_safetensors(str(folder / shard), weights, metadata={"format": "mlx"})
        weight_map |= dict.fromkeys(weights, shard)
    mx.clear_cache()
    make_tokenizer().save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END}))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    (folder / "config.json").write_text(json.dumps(CONFIG))  # last, since it marks the folder as whole


def run_peer(model: Any, prompt: list[int], count: int) -> Run:
    """Time mlx-lm's own pipelined loop, without the cost of turning tokens into text."""
    tokens: list[int] = []
    times = [time.perf_counter()]
    with wired_limit(model):
        for token, _ in generate_step(mx.array(prompt), model, max_tokens=count):
            tokens.append(int(token))
            times.append(time.perf_counter())
    return Run(tokens, (count - 1) / (times[-1] - times[1]), len(prompt) / (times[1] - times[0]))


def judge(model: Any, prompt: list[int], run: Run) -> str:
    """Score a run's tokens with mlx-lm. Free-running tokens part for good at the first near-tie, and say little."""
    logits = model(mx.array([prompt + run.tokens[:-1]]))[0, len(prompt) - 1 :].astype(mx.float32)
    gaps = logits.max(axis=-1) - logits[mx.arange(len(run.tokens)), mx.array(run.tokens)]
    best, worst = (gaps == 0).mean().item(), gaps.max().item()
    return f"{best:.0%} are its first choice, and the rest within {worst:.2f} of it in log-probability"


@dataclass
class Sluice:
    """The sluice command, with a library of its own in the work folder."""

    binary: Path
    work: Path

    def call(self, *arguments: str | Path) -> str:
        environment = os.environ | {"SLUICE_HOME": str(self.work / "home")}
        done = subprocess.run(
            [self.binary, *arguments], env=environment, stdout=subprocess.PIPE, text=True, check=False
        )
        if done.returncode != 0:
            sys.exit(f"sluice {arguments[0]} failed with status {done.returncode}")
        return done.stdout

    def run(self, count: int, *options: str) -> Run:
        greedy = ("--raw", "--backend", "mlx", "--temperature", "0", "--ignore-eos", "--json", "--prefix-cache", "off")
        prompt = self.work / "prompt.txt"
        reply = json.loads(
            self.call("run", NAME, "--prompt-file", prompt, *greedy, "--max-tokens", str(count), *options)
        )
        if reply["backend"] != "mlx":
            sys.exit(f"sluice ran on its {reply['backend']} backend; see `sluice doctor`")
        return Run(reply["token_ids"], reply["decode_tps"], reply["prompt_tps"], reply["cache_hit_rate"])


def agreement(a: Run, b: Run) -> str:
    count = min(len(a.tokens), len(b.tokens))
    same = next((i for i in range(count) if a.tokens[i] != b.tokens[i]), count)
    return f"all {count} equal" if same == count else f"the first {same} of {count} equal"


def report(label: str, runs: list[Run]) -> float:
    """Print a side's speeds, and return its median decode speed."""
    decode = statistics.median(run.decode_tps for run in runs)
    each = ", ".join(f"{run.decode_tps:.1f}" for run in runs)
    prompt = statistics.median(run.prompt_tps for run in runs)
    print(f"{label:<18} decode {decode:6.1f} tokens/s ({each}), prompt {prompt:.0f} tokens/s", flush=True)
    return decode


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sluice", type=Path, help="the sluice executable")
    parser.add_argument("work", type=Path, help="a folder for the model and its pack")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side, in turn")
    parser.add_argument("--prompt-tokens", type=int, default=512)
    parser.add_argument("--tokens", type=int, default=512, help="tokens to generate")
    parser.add_argument("--streamed-tokens", type=int, default=64, help="the same, with a quarter of the experts")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    sluice = Sluice(arguments.sluice.resolve(), arguments.work.resolve())
    folder = sluice.work / NAME
    if not (folder / "config.json").exists():
        make_model(folder)
    if NAME not in sluice.call("list"):
        sluice.call("import", folder, "--name", NAME)
    text = "".join(random.Random(0).choices(string.ascii_letters, k=arguments.prompt_tokens))
    (sluice.work / "prompt.txt").write_text(text)
    prompt = make_tokenizer().encode(text).ids
    model, _ = load_model(folder)

    # The first run of each side compiles kernels. mlx-lm then stays warm, while each run of Sluice is a new process.
    run_peer(model, prompt, arguments.tokens)
    sluice.run(8, "--slots", str(EXPERTS))
    peer, resident = [], []
    for _ in range(arguments.rounds):
        peer.append(run_peer(model, prompt, arguments.tokens))
        resident.append(sluice.run(arguments.tokens, "--slots", str(EXPERTS)))

    print(f"{mx.device_info()['device_name']}: {arguments.tokens} tokens after {len(prompt)}")
    peer_speed = report("mlx-lm", peer)
    ratio = report("sluice, resident", resident) / peer_speed
    print(f"ratio {ratio:.2f} (target {TARGET}); tokens against mlx-lm: {agreement(resident[0], peer[0])}")
    print(f"mlx-lm reading its own tokens: {judge(model, prompt, peer[0])}")
    print(f"mlx-lm reading Sluice's tokens: {judge(model, prompt, resident[0])}", flush=True)

    streamed = sluice.run(arguments.streamed_tokens, "--slots", str(EXPERTS // 4))
    report(f"sluice, {EXPERTS // 4} slots", [streamed])
    print(f"hit rate {streamed.hit_rate:.2f}; tokens against resident: {agreement(streamed, resident[0])}")
    # mlx-lm rounds differently, so its tokens may part from ours at a near-tie. Our own may never differ.
    if any(run.tokens != resident[0].tokens[: len(run.tokens)] for run in [*resident, streamed]):
        sys.exit("Sluice's tokens differ between runs")


if __name__ == "__main__":
    main()
