"""What only Anthropic's API has."""

import anthropic
import pytest
from apis import SYSTEM, Messages, user
from server import MODEL

STORY = [user("Tell a long story about a lock keeper.")]
BELL = {"name": "ring_bell", "input_schema": {"type": "object"}}


def test_models(anthropic_client):
    (listed,) = anthropic_client.models.list()
    assert listed.id == MODEL
    assert anthropic_client.models.retrieve(MODEL) == listed
    with pytest.raises(anthropic.NotFoundError):
        anthropic_client.models.retrieve("no-such-model")


@pytest.mark.parametrize("tools", [[], [BELL]], ids=["text", "tools"])
def test_the_count_of_tokens_is_the_usage(anthropic_client, tools):
    count = anthropic_client.messages.count_tokens(model=MODEL, system=SYSTEM, messages=STORY, tools=tools)
    assert count.input_tokens == Messages(anthropic_client).ask(STORY, tools=tools, limit=1).prompt_tokens


def test_a_stop_sequence_is_named(anthropic_client):
    messages = Messages(anthropic_client)
    text = messages.ask(STORY, limit=12).text
    stop = text[15:24]
    body = messages.body(STORY, stop_sequences=[stop])
    with anthropic_client.messages.stream(**body) as stream:
        streamed = stream.get_final_message()
    for message in anthropic_client.messages.create(**body), streamed:
        assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", stop)
        assert message.content[0].text == text[: text.index(stop)]


def test_a_final_assistant_turn_is_continued(anthropic_client):
    history = [user("List the days of the week."), {"role": "assistant", "content": "Monday, Tuesday, Wed"}]
    assert Messages(anthropic_client).ask(history, limit=4).text.startswith("nes")


def test_fields_that_cannot_change_the_reply_do_not(anthropic_client):
    messages = Messages(anthropic_client)
    system = [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}]
    body = messages.body(STORY, system=system, limit=4, metadata={"user_id": "someone"})
    assert messages.turn(anthropic_client.beta.messages.create(**body)) == messages.ask(STORY, limit=4)
