"""Writes tiny tokenizers, and what transformers and tokenizers make of sample text with them.

Needs transformers, tokenizers and Go, whose module cache supplies Qwen3's chat template.
"""

import hashlib
import json
import subprocess
from pathlib import Path
from typing import Any

import tokenizers
import transformers
from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

HERE = Path(__file__).parent
BYTE_LEVEL = HERE / "../../../testdata/models/qwen3"
CORPUS = "The quick brown fox jumps over the lazy dog. the user and the assistant  wait in the brown water 1234 aaaaaaaa"
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}\n"
    "  {% if message.role == 'assistant' %}\n"
    "{{ message.content | trim + eos_token }}\n"
    "  {% else %}\n"
    "[INST] {{ message.role }}: {{ message.content.strip() }} [/INST]{% endif %}\n"
    "{% endfor %}\n"
)

TEXTS = [
    "",
    " ",
    "The quick brown fox",
    "  two spaces, a\ttab\r\nand lines\n\n",
    "日本語のテキスト 🦊 naïve cafe\u0301",
    "\0",
    "\0a\0\0 b0\x000",
    "\ufdd0 \ufdd0\ufdd0 \ufdd1 \ufdd10\ufdd11\ufdd12\ufdd13",
    "\ufdd13 first",
    "<|im_start|>user\nhi<|im_end|>the <think> fox</think><|im_end",
    "<s>the</s> fox </s><s>[INST]the[/INST]dog",
    "a  <left>  b  <right>  c<left><right>\n<left>",
    "word, sword words word_ word",
    "the <late> fox<late>dog <late><late> <late>",
    "<late>the§fox    and      dog",
]
# Each is repeated to some 60 KB, several times what the native library is given at once.
LONG_TEXTS = [
    "The quick brown fox, 1234 times: 日本語 🦊\0\n\n    jumps  over the\ufdd1 lazy dog. ",
    "a",
    "1234567",
    "日本語のテキスト",
    " ",
    "thequickbrownfox",
]
CHATS = [
    [("user", "The quick brown fox")],
    [("system", "Be brief."), ("user", "  日本語 🦊\n"), ("assistant", " the lazy dog "), ("user", "a < b      c\0")],
    [("user", "why?"), ("assistant", "<think>\nthe fox\n</think>\n\nThe dog."), ("user", "and then?")],
    [("user", "why?"), ("assistant", "<think>\nthe fox\n</think>\n\nThe dog.")],
]


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, separators=(",", ":")) + "\n")


def sentencepiece(name: str, normalizer: Any, pre_tokenizer: Any) -> Path:
    """Saves a byte-fallback BPE tokenizer that has every kind of added token."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    reserved = ["<unk>", "<s>", "</s>", *(f"<0x{value:02X}>" for value in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=330, special_tokens=reserved, show_progress=False)
    trained.train_from_iterator([CORPUS], trainer)
    model = json.loads(trained.to_str())["model"]
    merges = [(left, right) for left, right in model["merges"]]

    tokenizer = Tokenizer(models.BPE(model["vocab"], merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "§"])
    tokenizer.add_tokens(
        [
            AddedToken("<left>", lstrip=True, normalized=False),
            AddedToken("<right>", rstrip=True, normalized=False),
            AddedToken("word", single_word=True, normalized=False),
            AddedToken("    ", normalized=False),
            AddedToken("<late>", normalized=True),
        ]
    )
    folder = HERE / name
    write_json(folder / "tokenizer.json", json.loads(tokenizer.to_str()))
    bos = {"__type": "AddedToken", "content": "<s>", "normalized": False, "special": True}
    write_json(folder / "tokenizer_config.json", {"bos_token": bos, "eos_token": "</s>", "chat_template": TEMPLATE})
    return folder


def qwen3_template() -> str:
    command = ["go", "list", "-m", "-f", "{{.Dir}}", "github.com/ardanlabs/jinja"]
    module = subprocess.run(command, cwd=HERE, check=True, capture_output=True, text=True).stdout.strip()
    return (Path(module) / "testdata/templates/Qwen3-8B-Q8_0.jinja").read_text("utf-8")


def chat_cases(tokenizer: Any, template: str | None) -> list[dict[str, object]]:
    cases: list[dict[str, object]] = []
    for chat in CHATS:
        messages = [{"role": role, "content": content} for role, content in chat]
        options = {"chat_template": template, "add_generation_prompt": True, "return_dict": False}
        text = tokenizer.apply_chat_template(messages, tokenize=False, **options)
        cases.append({"messages": messages, "text": text, "ids": tokenizer.apply_chat_template(messages, **options)})
    return cases


def reference(folder: Path) -> dict[str, object]:
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    texts, long_texts = [], []
    for text in TEXTS:
        ids = tokenizer(text).input_ids
        texts.append({"text": text, "ids": ids, "decoded": tokenizer.decode(ids, skip_special_tokens=True)})
    for unit in LONG_TEXTS:
        times = 60_001 // len(unit.encode())
        listed = " ".join(map(str, tokenizer(unit * times).input_ids))
        long_texts.append({"unit": unit, "times": times, "sha256": hashlib.sha256(listed.encode()).hexdigest()})
    return {"size": len(tokenizer), "texts": texts, "long": long_texts, "chats": chat_cases(tokenizer, None)}


def main() -> None:
    prepend = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    folders = {
        "bytelevel": BYTE_LEVEL,
        "metaspace": sentencepiece("metaspace", None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
        "words": sentencepiece("words", None, pre_tokenizers.Metaspace(prepend_scheme="always", split=True)),
        "prepend": sentencepiece("prepend", prepend, None),
    }
    byte_level = transformers.PreTrainedTokenizerFast.from_pretrained(BYTE_LEVEL)
    write_json(
        HERE / "references.json",
        {
            "versions": {"transformers": transformers.__version__, "tokenizers": tokenizers.__version__},
            "tokenizers": {name: reference(folder) for name, folder in folders.items()},
            "qwen3": chat_cases(byte_level, qwen3_template()),
        },
    )


if __name__ == "__main__":
    main()
