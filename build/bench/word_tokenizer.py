"""A byte-level BPE tokenizer as large as a real model's, in which a space and a few letters are one token."""

import itertools
import json
import string
from pathlib import Path

SPACE = "\u0120"  # as byte-level tokenizers spell it
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def words(count: int) -> list[str]:
    """Return a, b, ..., aa, ab, and so on."""
    spellings = (itertools.product(string.ascii_lowercase, repeat=length) for length in itertools.count(1))
    return ["".join(letters) for letters in itertools.islice(itertools.chain.from_iterable(spellings), count)]


def write_tokenizer(folder: Path, end_token: int) -> None:
    """Fill every id below end_token, and put the special tokens from there on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in [*printable, *range(256, 512 - len(printable))]]
    merged = [SPACE + word for word in words(end_token - len(alphabet))]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    exact = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": number, "content": text} | exact for number, text in enumerate(SPECIAL, end_token)],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {token: number for number, token in enumerate(alphabet + merged)},
            "merges": [[token[:-1], token[-1]] for token in merged],
        },
    }
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": SPECIAL[-1], "chat_template": CHATML}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer, ensure_ascii=False), "utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2))
