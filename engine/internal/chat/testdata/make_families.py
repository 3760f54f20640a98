"""Writes tiny tokenizers of each family's kind, and digests of the prompts that transformers makes with its template.

Needs transformers, tokenizers, Go, whose module cache supplies the templates, and the Granite checkpoint of `make test`.
"""

import hashlib
import json
import subprocess
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

import transformers
from make_references import CORPUS, HERE, write_json
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

GRANITE = HERE / "../../../../build/work/checkpoints/granite"
NOW = datetime.fromisoformat("2025-03-04T12:00:00")
O200K_WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

SWITCH = {"on": {"enable_thinking": True}, "off": {"enable_thinking": False}}
EFFORTS = {effort: {"reasoning_effort": effort} for effort in ("low", "medium", "high")}
# A template, its tokenizer, and what each thinking choice means to it.
FAMILIES: list[tuple[str, str, dict[str, Any]]] = [
    ("Qwen3-8B-Q8_0", "tags", SWITCH),
    ("Qwen3-VL-30B-A3B-Instruct-Q8_0", "tags", {}),
    ("Qwen3.5-35B-A3B-Q8_0", "tags", SWITCH),
    ("Qwen3.6-35B-A3B-UD-Q4_K_M", "tags", SWITCH),
    ("NVIDIA-Nemotron-3-Super", "tags", SWITCH),
    ("GLM-5.2", "tags", SWITCH | {"high": EFFORTS["high"]}),
    ("gemma-4-26B-A4B-it-UD-Q8_K_XL", "gemma", SWITCH),
    ("gpt-oss-20b-Q8_0", "harmony", EFFORTS),
]

TOOLS = [
    {
        "name": "weather",
        "description": 'The "forecast" for a city <b> & 東京',
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "Its name,\nin any language"},
                "days": {"type": "integer", "minimum": 1, "default": 3},
                "unit": {"type": "string", "enum": ["c", "f"], "default": "c"},
                "Above": {"type": ["number", "null"], "maximum": 1e21, "multipleOf": 0.5},
                "hourly": {"type": "boolean", "default": False},
                "at": {
                    "type": "array",
                    "items": {
                        "type": "object",
                        "properties": {"y": {"type": "number"}, "x": {"type": "string", "format": "date"}},
                        "required": ["y"],
                    },
                },
                "either": {"oneOf": [{"type": "string"}, {"type": "array", "items": {"type": "integer"}}]},
            },
            "required": ["city"],
            "additionalProperties": False,
        },
    },
    {"name": "clock", "description": "The time", "parameters": {"type": "object", "properties": {}}},
]
ARGUMENTS = {
    "city": 'Zürich "Nord"\n\\ 🦊',
    "days": 2,
    "hourly": True,
    "Above": None,
    "at": [{"y": -1.5, "x": "a, b: {c}"}, {"y": 20.0}],
}
WEATHER = {"id": "a1", "name": "weather", "arguments": ARGUMENTS}
CLOCK = {"id": "b2", "name": "clock", "arguments": {}}

SYSTEM = {"role": "system", "content": " Be brief.\n"}
QUESTION = {"role": "user", "content": "  Will it rain in 東京? It's 12345 o'clock.\n\n"}
ANSWER = {"role": "assistant", "content": "The quick brown fox.", "reasoning": "They ask\nabout the fox."}
CALLING = {"role": "assistant", "content": "", "reasoning": "I need the forecast.", "tool_calls": [WEATHER]}
FORECAST = {"role": "tool", "content": '{"rain": "no\\n"}', "tool_call_id": "a1"}
TIME = {"role": "tool", "content": "noon", "tool_call_id": "b2"}
REQUESTS: dict[str, dict[str, Any]] = {
    "question": {"messages": [QUESTION]},
    "reasoning": {"messages": [SYSTEM, QUESTION, ANSWER, QUESTION]},
    "tools": {"messages": [QUESTION], "tools": TOOLS},
    "result": {"messages": [SYSTEM, QUESTION, CALLING, FORECAST], "tools": TOOLS},
    "rounds": {
        "messages": [
            QUESTION,
            CALLING,
            FORECAST,
            {"role": "assistant", "content": "And the time.", "tool_calls": [CLOCK]},
            TIME,
            ANSWER,
            QUESTION,
        ],
        "tools": TOOLS,
    },
    "parallel": {"messages": [QUESTION, CALLING | {"tool_calls": [WEATHER, CLOCK]}, FORECAST, TIME], "tools": TOOLS},
}


def byte_level() -> Tokenizer:
    """Returns a tokenizer with o200k's pipeline."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(O200K_WORDS), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=300, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([CORPUS], trainer)
    return tokenizer


def gemma_style() -> Tokenizer:
    """Returns a tokenizer with the pipeline of transformers' GemmaTokenizer, which never divides a text into words."""
    model = json.loads((HERE / "prepend/tokenizer.json").read_text())["model"]
    merges = [(left, right) for left, right in model["merges"]]
    tokenizer = Tokenizer(models.BPE(model["vocab"], merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer


def save(name: str, tokenizer: Tokenizer, config: dict[str, str], special: str, shown: str = "") -> None:
    tokenizer.add_special_tokens(special.split())
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in shown.split()])
    write_json(HERE / name / "tokenizer.json", json.loads(tokenizer.to_str()))
    write_json(HERE / name / "tokenizer_config.json", config)


def as_transformers_takes(message: dict[str, Any], kind: str) -> dict[str, Any]:
    turn: dict[str, Any] = {key: message[key] for key in ("role", "content", "tool_call_id") if key in message}
    if "reasoning" in message:
        turn["thinking" if kind == "harmony" else "reasoning_content"] = message["reasoning"]
    if calls := message.get("tool_calls"):
        functions = [{"name": call["name"], "arguments": call["arguments"]} for call in calls]
        turn["tool_calls"] = [
            {"id": call["id"], "type": "function", "function": function}
            for call, function in zip(calls, functions, strict=True)
        ]
        if kind == "granite":  # its template has no place for calls
            turn["content"] += "<|tool_call|>" + json.dumps(functions, ensure_ascii=False)
    if kind == "granite" and turn["role"] == "tool":
        turn["role"] = "tool_response"
    return turn


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def prompts(folder: Path, template: str | None, thinking: dict[str, Any]) -> dict[str, dict[str, list[str]]]:
    """Returns the digests of the text and of the ids, for each thinking choice and request."""
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    digests: dict[str, dict[str, list[str]]] = {}
    for choice in ["", *thinking]:
        for name, request in REQUESTS.items():
            if folder.name == "harmony" and name == "parallel":
                continue  # the template would drop the second call
            text = tokenizer.apply_chat_template(
                [as_transformers_takes(message, folder.name) for message in request["messages"]],
                tools=[{"type": "function", "function": tool} for tool in request.get("tools", [])] or None,
                chat_template=template,
                add_generation_prompt=True,
                tokenize=False,
                **thinking.get(choice, {}),
            )
            ids = tokenizer(text, add_special_tokens=False).input_ids
            digests.setdefault(choice, {})[name] = [digest(str(text)), digest(" ".join(map(str, ids)))]
    return digests


def main() -> None:
    save(
        "tags",
        byte_level(),
        {"eos_token": "<|im_end|>"},
        "<|im_start|> <|im_end|> [gMASK] <sop> <|system|> <|user|> <|assistant|> <|observation|> <|tool_call|>",
        "<think> </think> <tool_call> </tool_call> <tool_response> </tool_response> "
        "<arg_key> </arg_key> <arg_value> </arg_value>",
    )
    save(
        "harmony",
        byte_level(),
        {"eos_token": "<|return|>"},
        "<|return|> <|constrain|> <|channel|> <|start|> <|end|> <|message|> <|call|>",
    )
    save(
        "gemma",
        gemma_style(),
        {"bos_token": "<bos>", "eos_token": "<eos>"},
        "<bos> <eos> <|turn> <turn|> <|think|> <|channel> <channel|> <|tool> <tool|> <|tool_call> <tool_call|> "
        '<|tool_response> <tool_response|> <|"|>',
    )
    command = ["go", "list", "-m", "-f", "{{.Dir}}", "github.com/ardanlabs/jinja"]
    module = Path(subprocess.run(command, cwd=HERE, check=True, capture_output=True, text=True).stdout.strip())
    families = {
        name: {
            "tokenizer": kind,
            "prompts": prompts(HERE / kind, (module / f"testdata/templates/{name}.jinja").read_text("utf-8"), thinking),
        }
        for name, kind, thinking in FAMILIES
    }
    references = {"requests": REQUESTS, "families": families, "granite": prompts(GRANITE, None, {})}
    write_json(HERE / "families.json", {"transformers": transformers.__version__} | references)


if __name__ == "__main__":
    with mock.patch("transformers.utils.chat_template_utils.datetime", now=lambda: NOW):
        main()
