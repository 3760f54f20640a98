"""The tokenizer and chat template that all the tiny models share."""

import json
from pathlib import Path

from fixture import END_OF_TEXT, TRAINED_TOKENS, TURN_END, write_json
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


def write_tokenizer(folder: Path) -> None:
    write_json(folder / "generation_config.json", {"eos_token_id": [TURN_END, END_OF_TEXT]}, indent=2)
    write_json(folder / "tokenizer.json", json.loads(byte_level_tokenizer().to_str()))
    tokenizer_config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "chat_template": CHATML,
    }
    write_json(folder / "tokenizer_config.json", tokenizer_config, indent=2)
