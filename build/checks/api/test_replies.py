"""Text and schemas, on each conversational API."""

import json
from typing import Literal

import pydantic
from apis import Chat, Messages, Responses, user

CAPITAL = [user("What is the capital of France? Answer with one word.")]
STORY = [user("Tell a long story about a lock keeper.")]


class Position(pydantic.BaseModel):
    hemisphere: Literal["northern", "southern"]
    coastal: bool


class City(pydantic.BaseModel):
    name: Literal["Paris", "Lima"]
    position: Position


def test_a_reply_is_the_same_streamed_and_not(api):
    whole, (streamed, deltas) = api.ask(CAPITAL), api.stream(CAPITAL)
    assert "paris" in whole.text.lower()
    assert (whole.finish, whole.calls) == (api.ended, [])
    assert streamed == whole
    assert "".join(deltas) == whole.text


def test_the_limit_cuts_a_reply(api):
    whole, (streamed, deltas) = api.ask(STORY, limit=8), api.stream(STORY, limit=8)
    assert (whole.finish, whole.reply_tokens) == (api.cut, 8)
    assert streamed == whole
    assert len(deltas) > 1
    assert "".join(deltas) == whole.text


def test_every_api_gives_the_model_the_same_prompt(openai_client, anthropic_client):
    apis = Chat(openai_client), Responses(openai_client), Messages(anthropic_client)
    turns = [api.ask(STORY, limit=8) for api in apis]
    assert len({(turn.text, turn.prompt_tokens) for turn in turns}) == 1


def test_a_seed_decides_a_sampled_reply(api):
    def sample(seed):
        return api.ask(STORY, limit=8, extra_body={"temperature": 1, "seed": seed})

    first = sample(1)
    assert sample(1) == first
    assert any(sample(seed).text != first.text for seed in range(2, 20))


def test_a_reply_parses_as_a_pydantic_model(api):
    assert isinstance(api.parse([user("Describe Paris in JSON.")], City, limit=128), City)


def test_a_schema_holds_against_the_prompt(api):
    """The model is not shown the schema, so only enforcement can give this reply."""
    schema = {"type": "object", "properties": {"zq": {"const": "水門"}}, "required": ["zq"],
              "additionalProperties": False}
    whole, (streamed, deltas) = api.ask(STORY, **api.schema(schema)), api.stream(STORY, **api.schema(schema))
    assert (json.loads(whole.text), whole.finish) == ({"zq": "水門"}, api.ended)
    assert streamed == whole
    assert "".join(deltas) == whole.text
