"""Sampled replies under varied schemas, judged by the jsonschema package."""

import json
import random
from collections import Counter

import jsonschema
from api_wire import CHAT_APIS, CUT, JSON, Answer, Question
from measure import report
from server import Server

SEEDS_A_SCHEMA = 4  # which share a prompt, so that it is read once
TOKENS = 72
PROMPTS = ["Describe a canal boat in JSON, briefly.", "Reply in plain prose, without JSON: what is a sluice?",
           "水門について短く答えてください。"]
KEYS = ["name", "id", "size", "tags", "état", "水位", "two words", 'a "quote"', "type", "$value"]
LEAVES: list[JSON] = [
    {"type": "boolean"},
    {"type": "null"},
    {"type": "integer"},
    {"type": "integer", "minimum": -40, "maximum": -3},
    {"type": "integer", "minimum": 10, "maximum": 999, "multipleOf": 7},
    {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
    {"type": "string"},
    {"type": "string", "minLength": 3, "maxLength": 8},
    {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
    {"type": "string", "format": "date"},
    {"type": "string", "format": "ipv4"},
    {"type": ["string", "null"], "maxLength": 12},
    {"enum": ["open", "closed", "naïve", "line\nbreak", "🌊"]},
    {"enum": [1, 2.5, None, "1", [True]]},
    {"const": {"depth": 3}},
    {"oneOf": [{"type": "boolean"}, {"type": "string", "maxLength": 4}]},
    {"allOf": [{"type": "integer", "minimum": 5}, {"maximum": 9}]},
    {"type": "object", "additionalProperties": {"type": "boolean"}},
    {"$ref": "#/$defs/chain"},
]
CHAIN = {"type": "object", "properties": {"next": {"anyOf": [{"$ref": "#/$defs/chain"}, {"type": "null"}]}},
         "required": ["next"], "additionalProperties": False}


def draw_value(draws: random.Random, depth: int) -> JSON:
    match draws.randrange(9) if depth else None:
        case 0:
            return draw_object(draws, depth - 1)
        case 1:
            least = draws.randrange(3)
            return {"type": "array", "items": draw_value(draws, depth - 1), "minItems": least, "maxItems": least + 1}
        case 2:
            return {"type": "array", "prefixItems": draws.sample(LEAVES, 2), "items": False, "minItems": 2}
        case 3:
            return {"anyOf": [draw_value(draws, depth - 1) for _ in range(2)]}
    return draws.choice(LEAVES)


def draw_object(draws: random.Random, depth: int) -> JSON:
    keys = draws.sample(KEYS, draws.randint(1, 3))
    return {"type": "object", "properties": {key: draw_value(draws, depth) for key in keys},
            "required": draws.sample(keys, draws.randint(1, len(keys))), "additionalProperties": False}


def question(number: int) -> Question:
    group = number // SEEDS_A_SCHEMA
    draws, as_call = random.Random(group), group % 3 == 2
    schema = draw_object(draws, 2) if as_call or draws.random() < 0.7 else draw_value(draws, 2)
    if "$ref" in json.dumps(schema):
        schema = schema | {"$defs": {"chain": CHAIN}}
    return Question(CHAT_APIS[number % len(CHAT_APIS)], draws.choice(PROMPTS), TOKENS,
                    {"temperature": 1, "seed": number}, schema, as_call, stream=number % 2 == 1)


def judge(asked: Question, answer: Answer) -> str:
    if answer.finish in CUT:
        return "cut"
    texts = answer.calls if asked.as_call else [answer.text]
    if not texts:
        print(f"{asked}\n{answer}\nIt has no call.")
        return "invalid"
    try:
        for text in texts:
            jsonschema.validate(json.loads(text), asked.schema, format_checker=jsonschema.FormatChecker())
    except (ValueError, jsonschema.ValidationError) as error:
        print(f"{asked}\n{answer}\n{error}")
        return "invalid"
    return "valid"


def measure_schemas(server: Server, replies: int) -> None:
    questions = [question(number) for number in range(replies)]
    for as_call, title in (False, "replies"), (True, "forced calls of a strict tool"):
        asked = [each for each in questions if each.as_call == as_call]
        verdicts = Counter(judge(each, each.ask(server)) for each in asked)
        report(f"{len(asked)} {title}, under {len({json.dumps(each.schema) for each in asked})} schemas",
               f"{verdicts['valid']} valid, {verdicts['cut']} cut at {TOKENS} tokens, {verdicts['invalid']} invalid",
               "none invalid", not verdicts["invalid"])
