"""The three conversational APIs behind one set of methods, each written as a user of its SDK would write it."""

import json
from dataclasses import dataclass, field

import anthropic
import openai
from server import MODEL

SYSTEM = "You are a concise assistant."  # Granite's own has the date in it


@dataclass
class Turn:
    """A reply. Two are equal if the model did the same."""

    text: str
    calls: list  # of (name, arguments)
    finish: str
    prompt_tokens: int
    reply_tokens: int
    cached_tokens: int = field(compare=False)
    call_ids: list = field(compare=False)
    history: list = field(compare=False)  # the SDK's own objects, to be sent back as they came


def user(text):
    return {"role": "user", "content": text}


class API:
    """`ask` and `stream` give a Turn, `stream` with the deltas of its text. `parse` gives a pydantic object.

    `choice` and `schema` give options for them. A choice allows one call at most.
    """

    def __init__(self, client):
        self.client = client

    def ask(self, history, **options):
        return self.turn(self.resource.create(**self.body(history, **options)))


class Chat(API):
    sdk = openai
    ended, cut, called = "stop", "length", "tool_calls"
    limit_field, schema_field = "max_completion_tokens", "response_format"

    @property
    def resource(self):
        return self.client.chat.completions

    def body(self, history, system=SYSTEM, limit=64, **options):
        messages = [{"role": "system", "content": system}, *history]
        return {"model": MODEL, "messages": messages, "max_completion_tokens": limit, "temperature": 0} | options

    def stream(self, history, **options):
        with self.resource.stream(**self.body(history, **options), stream_options={"include_usage": True}) as events:
            deltas = [event.delta for event in events if event.type == "content.delta"]
            # get_final_completion refuses a reply that the limit has cut.
            return self.turn(events.current_completion_snapshot), deltas

    def parse(self, history, kind, **options):
        return self.resource.parse(**self.body(history, **options), response_format=kind).choices[0].message.parsed

    def turn(self, completion):
        (choice,), usage = completion.choices, completion.usage
        calls = choice.message.tool_calls or []
        assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
        return Turn(
            choice.message.content or "", [(call.function.name, json.loads(call.function.arguments)) for call in calls],
            choice.finish_reason, usage.prompt_tokens, usage.completion_tokens,
            usage.prompt_tokens_details.cached_tokens, [call.id for call in calls], [choice.message],
        )

    def tools(self, schemas):
        functions = [{"name": name, "parameters": schema, "strict": True} for name, schema in schemas.items()]
        return [{"type": "function", "function": function} for function in functions]

    def choice(self, name):
        choice = name if name in ("none", "required") else {"type": "function", "function": {"name": name}}
        return {"tool_choice": choice, "parallel_tool_calls": False}

    def results(self, turn, text):
        return [{"role": "tool", "tool_call_id": call, "content": text} for call in turn.call_ids]

    def schema(self, schema):
        return {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}}


class Responses(API):
    sdk = openai
    ended, cut, called = "completed", "max_output_tokens", "completed"
    limit_field, schema_field = "max_output_tokens", "text.format"

    @property
    def resource(self):
        return self.client.responses

    def body(self, history, system=SYSTEM, limit=64, **options):
        return {"model": MODEL, "instructions": system, "input": history, "max_output_tokens": limit,
                "temperature": 0} | options

    def stream(self, history, **options):
        with self.resource.stream(**self.body(history, **options)) as stream:
            events = list(stream)
        assert [event.sequence_number for event in events] == list(range(len(events)))
        assert events[-1].type == f"response.{events[-1].response.status}"
        deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
        return self.turn(events[-1].response), deltas

    def parse(self, history, kind, **options):
        return self.resource.parse(**self.body(history, **options), text_format=kind).output_parsed

    def turn(self, response):
        calls, usage = [item for item in response.output if item.type == "function_call"], response.usage
        assert usage.total_tokens == usage.input_tokens + usage.output_tokens
        return Turn(
            response.output_text, [(call.name, json.loads(call.arguments)) for call in calls],
            response.incomplete_details.reason if response.status == "incomplete" else response.status,
            usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens,
            [call.call_id for call in calls], response.output,
        )

    def tools(self, schemas):
        return [{"type": "function", "name": name, "parameters": schema, "strict": True}
                for name, schema in schemas.items()]

    def choice(self, name):
        choice = name if name in ("none", "required") else {"type": "function", "name": name}
        return {"tool_choice": choice, "parallel_tool_calls": False}

    def results(self, turn, text):
        return [{"type": "function_call_output", "call_id": call, "output": text} for call in turn.call_ids]

    def schema(self, schema):
        return {"text": {"format": {"type": "json_schema", "name": "reply", "schema": schema}}}


class Messages(API):
    sdk = anthropic
    ended, cut, called = "end_turn", "max_tokens", "tool_use"
    limit_field, schema_field = "max_tokens", "output_config.format"

    @property
    def resource(self):
        return self.client.messages

    def body(self, history, system=SYSTEM, limit=64, extra_body=None, **options):
        """The SDK has no argument for the temperature."""
        return {"model": MODEL, "system": system, "messages": history, "max_tokens": limit,
                "extra_body": {"temperature": 0} | (extra_body or {})} | options

    def stream(self, history, **options):
        with self.resource.stream(**self.body(history, **options)) as stream:
            deltas = list(stream.text_stream)
            return self.turn(stream.get_final_message()), deltas

    def parse(self, history, kind, **options):
        return self.resource.parse(**self.body(history, **options), output_format=kind).parsed_output

    def turn(self, message):
        calls, usage = [block for block in message.content if block.type == "tool_use"], message.usage
        return Turn(
            "".join(block.text for block in message.content if block.type == "text"),
            [(call.name, call.input) for call in calls], message.stop_reason,
            usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens, usage.output_tokens,
            usage.cache_read_input_tokens, [call.id for call in calls],
            [{"role": "assistant", "content": message.content}],
        )

    def tools(self, schemas):
        return [{"name": name, "input_schema": schema, "strict": True} for name, schema in schemas.items()]

    def choice(self, name):
        if name == "none":
            return {"tool_choice": {"type": "none"}}
        choice = {"type": "any"} if name == "required" else {"type": "tool", "name": name}
        return {"tool_choice": choice | {"disable_parallel_tool_use": True}}

    def results(self, turn, text):
        return [user([{"type": "tool_result", "tool_use_id": call, "content": text} for call in turn.call_ids])]

    def schema(self, schema):
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}
