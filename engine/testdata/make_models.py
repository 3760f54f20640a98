"""Writes the tiny seeded models in models/ and transformers' log-probabilities for them in reference/.

Needs torch, transformers and tokenizers. Every reference is computed in float32 from the folder as it was saved.
The script fails unless each listed mistake moves a log-probability by far more than the tests' tolerance.
"""

import json
import random
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)

HERE = Path(__file__).parent
LENGTHS = [1, 2, 7, 40, 41, 300, 600]
TRAINED_TOKENS = 296
VOCABULARY = 307  # Not a multiple of 8, and six rows longer than the tokenizer, as in padded checkpoints.
ROUTER_MARGIN = 0.1  # Least gap between the logits of the last chosen expert and the first one left out.
MISTAKE_FLOOR = 0.4  # The tests allow 0.1.

END_OF_TEXT, TURN_END = TRAINED_TOKENS, TRAINED_TOKENS + 2
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CORPUS = """The quick brown fox jumps over the lazy dog. The user asks, the assistant answers, the system listens.

The water in the upper pond is held by the gate, and the gate lets through only what the mill needs.

    The brown water turns the wheel, the wheel turns the stone, and the quick fox watches the miller."""
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

Config = dict[str, Any]


@dataclass
class Fixture:
    """One model. Each mistake overrides keys of config, the way a faulty engine might misread them."""

    architecture: str
    dtype: str
    config: Config
    mistakes: list[Config]


COMMON: Config = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "hidden_act": "silu",
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 0.02,
    "attention_bias": False,
    "bos_token_id": END_OF_TEXT,
    "eos_token_id": END_OF_TEXT,
    "pad_token_id": None,
}
LLAMA3: Config = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN: Config = {"rope_type": "yarn", "rope_theta": 20000.0, "factor": 16.0, "original_max_position_embeddings": 256}

FIXTURES = {
    "granitemoe": Fixture(
        "GraniteMoeForCausalLM",
        "bfloat16",
        {
            "num_hidden_layers": 3,
            "num_key_value_heads": 1,
            "intermediate_size": 64,
            "num_local_experts": 8,
            "num_experts_per_tok": 3,
            "tie_word_embeddings": True,
            "embedding_multiplier": 0.6,
            "attention_multiplier": 0.17,
            "residual_multiplier": 0.45,
            "logits_scaling": 0.8,
            "rope_theta": 1500.0,
            "rope_scaling": None,
        },
        [
            {"rope_theta": 10000.0},
            {"num_experts_per_tok": 2},
            {"embedding_multiplier": 1.0},
            {"attention_multiplier": 0.25},
            {"residual_multiplier": 1.0},
            {"logits_scaling": 1.0},
        ],
    ),
    "qwen3_moe": Fixture(
        "Qwen3MoeForCausalLM",
        "bfloat16",
        {
            "num_hidden_layers": 2,
            "head_dim": 32,
            "intermediate_size": 64,
            "moe_intermediate_size": 128,
            "num_experts": 8,
            "num_experts_per_tok": 2,
            "norm_topk_prob": True,
            "decoder_sparse_step": 1,
            "mlp_only_layers": [0],
            "tie_word_embeddings": False,
            "rope_theta": 1000000.0,
            "rope_scaling": None,
        },
        [{"rope_theta": 10000.0}, {"num_experts_per_tok": 3}, {"norm_topk_prob": False}],
    ),
    "olmoe": Fixture(
        "OlmoeForCausalLM",
        "float16",
        {
            "num_hidden_layers": 2,
            "intermediate_size": 64,
            "num_experts": 8,
            "num_experts_per_tok": 2,
            "norm_topk_prob": False,
            "clip_qkv": None,
            "tie_word_embeddings": False,
            "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
        },
        [
            {"rope_parameters": {"rope_type": "default", "rope_theta": 10000.0}},
            {"num_experts_per_tok": 3},
            {"norm_topk_prob": True},
        ],
    ),
    "llama": Fixture(
        "LlamaForCausalLM",
        "float32",
        {
            "num_hidden_layers": 3,
            "intermediate_size": 128,
            "attention_bias": True,
            "mlp_bias": True,
            "tie_word_embeddings": False,
            "rope_theta": 5000.0,
            "rope_scaling": LLAMA3,
        },
        [{"rope_theta": 10000.0}, {"rope_scaling": None}, {"rope_scaling": LLAMA3 | {"high_freq_factor": 2.0}}],
    ),
    "qwen3": Fixture(
        "Qwen3ForCausalLM",
        "bfloat16",
        {
            "num_hidden_layers": 3,
            "head_dim": 32,
            "intermediate_size": 128,
            "tie_word_embeddings": True,
            "rope_parameters": YARN,
        },
        [
            {"rope_parameters": YARN | {"rope_theta": 10000.0}},
            {"rope_parameters": YARN | {"attention_factor": 1.0}},
            {"rope_parameters": {"rope_type": "default", "rope_theta": 20000.0}},
        ],
    ),
}


def write_json(path: Path, value: object, indent: int | None = None) -> None:
    separators = None if indent else (",", ":")
    path.write_text(json.dumps(value, indent=indent, separators=separators, ensure_ascii=False) + "\n", "utf-8")


def byte_level_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(WORDS), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=TRAINED_TOKENS, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([CORPUS], trainer)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ["<think>", "</think>"]])
    assert tokenizer.token_to_id("<|im_end|>") == TURN_END
    return tokenizer


def randomize(model: torch.nn.Module, generator: torch.Generator) -> None:
    """Gives every block an output as large as its input, so that none can be wrong unnoticed."""
    for name, weight in sorted(model.named_parameters()):
        noise = torch.randn(weight.shape, generator=generator)
        if "norm" in name:
            weight.copy_(0.4 + 1.4 * torch.rand(weight.shape, generator=generator))
        elif name.endswith("bias"):
            weight.copy_(0.5 * noise)
        elif "embed_tokens" in name or "lm_head" in name:
            weight.copy_(0.3 * noise)
        else:
            weight.copy_(1.1 * noise / weight.shape[-1] ** 0.5)


def configure(config: Config) -> Any:
    return transformers.AutoConfig.for_model(**json.loads(json.dumps(config)))


def load(folder: Path, config: Config) -> Any:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, config=configure(config), dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model.eval()


def watch_routers(model: Any, margins: list[float]) -> None:
    """Appends to margins each router's least margin, whenever the model runs."""

    def record(router: Any, inputs: tuple[torch.Tensor]) -> None:
        logits = (inputs[0] @ router.weight.T).sort(descending=True).values
        chosen = model.config.num_experts_per_tok
        margins.append((logits[..., chosen - 1] - logits[..., chosen]).min().item())

    routers = [module for module in model.modules() if type(module).__name__.endswith("Router")]
    assert bool(routers) == hasattr(model.config, "num_experts_per_tok")
    for router in routers:
        router.register_forward_pre_hook(record)


def choose_tokens(model: Any, chance: random.Random) -> list[int]:
    """Draws tokens one by one, and draws again whenever a router nearly ties."""
    margins: list[float] = []
    watch_routers(model, margins)
    cache = transformers.DynamicCache()
    tokens: list[int] = []
    while len(tokens) < max(LENGTHS):
        token = chance.randrange(VOCABULARY)
        margins.clear()
        model(torch.tensor([[token]]), cache=cache)
        if all(margin >= ROUTER_MARGIN for margin in margins):
            tokens.append(token)
        else:
            cache.crop(-1)
    margins.clear()
    model(torch.tensor([tokens]))
    assert all(margin > 0.99 * ROUTER_MARGIN for margin in margins)
    return tokens


def log_probabilities(model: Any, tokens: list[int]) -> torch.Tensor:
    """Returns [len(LENGTHS), VOCABULARY]."""
    return torch.stack([model(torch.tensor([tokens[:length]])).logits[0, -1].log_softmax(-1) for length in LENGTHS])


def write_folder(folder: Path, config: Config, seed: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    model = transformers.AutoModelForCausalLM.from_config(configure(config), dtype=torch.float32)
    randomize(model, torch.Generator().manual_seed(seed))
    model.to(getattr(torch, config["torch_dtype"])).save_pretrained(folder, save_original_format=True)
    # transformers would save only its newest spelling of the keys.
    write_json(folder / "config.json", config, indent=2)
    write_json(folder / "generation_config.json", {"eos_token_id": [TURN_END, END_OF_TEXT]}, indent=2)
    write_json(folder / "tokenizer.json", json.loads(byte_level_tokenizer().to_str()))
    tokenizer_config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "chat_template": CHATML,
    }
    write_json(folder / "tokenizer_config.json", tokenizer_config, indent=2)


def make(name: str, fixture: Fixture, seed: int) -> None:
    folder = HERE / "models" / name
    identity = {"model_type": name, "architectures": [fixture.architecture], "torch_dtype": fixture.dtype}
    config = identity | COMMON | fixture.config
    write_folder(folder, config, seed)

    tokens = choose_tokens(load(folder, config), random.Random(seed))
    expected = log_probabilities(load(folder, config), tokens)
    print(f"{name}: top probabilities", [round(p, 2) for p in expected.max(-1).values.exp().tolist()])
    for mistake in [*fixture.mistakes, {"rms_norm_eps": 1e-6}]:
        shift = (log_probabilities(load(folder, config | mistake), tokens) - expected).abs().max().item()
        print(f"  {shift:5.2f} from {mistake}")
        assert shift > MISTAKE_FLOOR

    cases = [
        {"tokens": tokens[:length], "logprobs": [round(value, 4) for value in row]}
        for length, row in zip(LENGTHS, expected.tolist(), strict=True)
    ]
    write_json(HERE / "reference" / f"{name}.json", {"transformers": transformers.__version__, "cases": cases})


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    for seed, (name, fixture) in enumerate(FIXTURES.items(), start=1):
        make(name, fixture, seed)


if __name__ == "__main__":
    main()
