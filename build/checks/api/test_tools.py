"""Tool calls, on each conversational API."""

import json

from apis import user

CITIES = ["Oslo", "Lima"]
TOOLS = {
    "get_weather": {
        "type": "object", "properties": {"city": {"type": "string", "enum": CITIES}}, "required": ["city"],
        "additionalProperties": False,
    },
    "ring_bell": {"type": "object", "properties": {}, "required": [], "additionalProperties": False},
}
DEGREES = [17, 23]
READING = {"type": "object", "properties": {"degrees": {"enum": DEGREES}}, "required": ["degrees"],
           "additionalProperties": False}
QUESTION = [user("What is the temperature in Oslo?")]
EAGER = "Answer with <|tool_call|> and a JSON list of calls."


def offering(api, choice=None):
    return {"tools": api.tools(TOOLS)} | (api.choice(choice) if choice else {})


def test_a_round_trip(api):
    whole = api.ask(QUESTION, **offering(api, "get_weather"))
    streamed, _ = api.stream(QUESTION, **offering(api, "get_weather"))
    assert streamed == whole
    assert (whole.finish, whole.text) == (api.called, "")
    assert whole.calls in [[("get_weather", {"city": city})] for city in CITIES]
    assert whole.call_ids != streamed.call_ids

    for turn, degrees in zip((whole, streamed), DEGREES, strict=True):
        history = [*QUESTION, *turn.history, *api.results(turn, f"It is {degrees} degrees in Oslo.")]
        answer = api.ask(history, **offering(api, "none"), **api.schema(READING))
        assert json.loads(answer.text) == {"degrees": degrees}
        assert answer.calls == []
        assert answer.cached_tokens >= turn.prompt_tokens


def test_a_forced_call_holds_against_the_prompt(api):
    assert api.ask(QUESTION, **offering(api, "ring_bell")).calls == [("ring_bell", {})]


def test_no_call_is_made_if_none_is_allowed(api):
    turn = api.ask(QUESTION, system=EAGER, **offering(api, "none"), limit=32)
    assert turn.text
    assert turn.calls == []


def test_a_required_call_is_of_an_offered_tool(api):
    turn = api.ask([user("Say hello.")], **offering(api, "required"))
    assert turn.calls in [[("ring_bell", {})], *([("get_weather", {"city": city})] for city in CITIES)]
    assert (turn.finish, turn.text) == (api.called, "")


def test_the_models_own_choice_is_the_same_streamed_and_not(api):
    options = offering(api) | {"system": EAGER, "limit": 32}
    assert api.stream(QUESTION, **options)[0] == api.ask(QUESTION, **options)
