"""What only OpenAI's APIs have."""

import json
import math

import openai
import pytest
from apis import SYSTEM, Chat, Responses, user
from server import MODEL

STORY = [user("Tell a long story about a lock keeper.")]
RAW = {"model": MODEL, "prompt": "The days of the week are Monday, Tuesday, Wed", "max_tokens": 4, "temperature": 0}


def test_models(openai_client):
    (listed,) = openai_client.models.list()
    assert listed.id == MODEL
    assert openai_client.models.retrieve(MODEL) == listed
    with pytest.raises(openai.NotFoundError):
        openai_client.models.retrieve("no-such-model")


def test_a_completion_is_the_same_streamed_and_not(openai_client):
    whole = openai_client.completions.create(**RAW)
    assert whole.choices[0].text.startswith("nesday")
    assert (whole.choices[0].finish_reason, whole.usage.completion_tokens) == ("length", 4)

    # The SDK's type for a chunk is that of a whole completion, which cannot have a null finish reason.
    lenient = openai.OpenAI(base_url=openai_client.base_url, api_key=openai_client.api_key, max_retries=0)
    with lenient:
        *chunks, last = lenient.completions.create(**RAW, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.choices[0].text
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["length"]
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)


def test_a_stop_text_ends_a_reply_inside_a_token(openai_client):
    chat = Chat(openai_client)
    text = chat.ask(STORY, limit=12).text
    stop = text[15:24]
    whole, (streamed, deltas) = chat.ask(STORY, stop=[stop]), chat.stream(STORY, stop=stop)
    assert (whole.text, whole.finish) == (text[: text.index(stop)], "stop")
    assert streamed == whole
    assert "".join(deltas) == whole.text

    (choice,) = openai_client.completions.create(**RAW, stop="sda").choices
    assert (choice.text, choice.finish_reason) == ("ne", "stop")


def test_logprobs(openai_client):
    body = Chat(openai_client).body(STORY, limit=6, logprobs=True, top_logprobs=3)
    (choice,) = openai_client.chat.completions.create(**body).choices
    tokens = choice.logprobs.content
    assert len(tokens) == 6
    assert b"".join(bytes(token.bytes) for token in tokens).decode() == choice.message.content
    for token in tokens:
        top = [other.logprob for other in token.top_logprobs]
        assert (len(top), top[0], token.top_logprobs[0].token) == (3, token.logprob, token.token)
        assert top == sorted(top, reverse=True)
        assert 0 < sum(map(math.exp, top)) <= 1.001

    chunks = openai_client.chat.completions.create(**body, stream=True)
    scored = [chunk.choices[0].logprobs for chunk in chunks]
    assert [token for part in scored if part for token in part.content] == tokens

    body = Responses(openai_client).body(STORY, limit=6, top_logprobs=3, include=["message.output_text.logprobs"])
    (message,) = openai_client.responses.create(**body).output
    assert [token.logprob for token in message.content[0].logprobs] == [token.logprob for token in tokens]


def test_logprobs_of_a_completion(openai_client):
    (choice,) = openai_client.completions.create(**RAW, logprobs=2).choices
    assert "".join(choice.logprobs.tokens) == choice.text
    assert choice.logprobs.token_logprobs == [max(top.values()) for top in choice.logprobs.top_logprobs]


def test_json_mode(openai_client):
    """Any object will do, so the model may write one that is longer than the limit."""
    turn = Chat(openai_client).ask([user("Say hello.")], response_format={"type": "json_object"}, limit=32)
    assert turn.text.lstrip().startswith("{")
    assert turn.finish == "length" or isinstance(json.loads(turn.text), dict)


def test_the_count_of_input_tokens_is_the_usage(openai_client):
    count = openai_client.responses.input_tokens.count(model=MODEL, instructions=SYSTEM, input=STORY)
    assert count.input_tokens == Responses(openai_client).ask(STORY, limit=1).prompt_tokens


def test_an_error_has_its_field_in_param(openai_client):
    with pytest.raises(openai.BadRequestError) as refusal:
        openai_client.completions.create(**RAW | {"temperature": 9})
    assert (refusal.value.type, refusal.value.param) == ("invalid_request_error", "temperature")
