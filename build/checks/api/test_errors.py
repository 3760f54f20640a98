"""Refusals arrive as each SDK's own exceptions, and name the field."""

import openai
import pytest
from apis import user

HELLO = [user("Hello")]


@pytest.fixture(params=["ask", "stream"])
def send(request, api):
    return getattr(api, request.param)


def test_an_unknown_model(api, send):
    with pytest.raises(api.sdk.NotFoundError, match="no-such-model"):
        send(HELLO, model="no-such-model")


def test_a_wrong_key(api, send):
    api.client = api.client.with_options(api_key="wrong")
    with pytest.raises(api.sdk.AuthenticationError):
        send(HELLO)


def test_a_foreign_origin(api, send):
    with pytest.raises(api.sdk.PermissionDeniedError):
        send(HELLO, extra_headers={"Origin": "https://example.com"})


def test_a_value_out_of_range(api, send):
    with pytest.raises(api.sdk.BadRequestError, match=api.limit_field):
        send(HELLO, limit=-1)


def test_an_option_that_is_not_supported(api, send):
    with pytest.raises(api.sdk.BadRequestError, match="mirostat"):
        send(HELLO, extra_body={"mirostat": 2})


def test_a_schema_that_cannot_be_enforced(api, send):
    schema = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}
    with pytest.raises(api.sdk.BadRequestError, match=f"{api.schema_field}.*uniqueItems"):
        send(HELLO, **api.schema(schema))


def test_a_prompt_longer_than_the_context(api):
    """Agents shorten their history on these words."""
    with pytest.raises(api.sdk.BadRequestError) as refusal:
        api.ask([user("1 " * 70_000)])
    if api.sdk is openai:
        assert refusal.value.code == "context_length_exceeded"
    else:
        assert refusal.value.body["error"]["message"].startswith("prompt is too long")
