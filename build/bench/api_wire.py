"""One question, as each of the server's APIs wants it asked, and the reply that comes back."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPResponse
from typing import Any

from server import MODEL, Server

JSON = dict[str, Any]

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages",
         "completions": "/v1/completions"}
CHAT_APIS = ("chat", "responses", "messages")
CUT = ("length", "incomplete", "max_tokens")
SYSTEM = "You are a helpful assistant."  # Granite's own has the date in it
TOOL = "record"


@dataclass
class Question:
    api: str
    prompt: str
    tokens: int
    options: JSON = field(default_factory=dict)  # that every API spells alike
    schema: JSON | None = None
    as_call: bool = False  # the schema is that of a strict tool, which must be called
    stream: bool = False

    def send(self, server: Server) -> HTTPConnection:
        body = {"model": MODEL, "stream": self.stream} | self.options | self.conversation() | self.constraint()
        return server.request(PATHS[self.api], json.dumps(body))

    def ask(self, server: Server) -> "Answer":
        with closing(self.send(server)) as connection:
            response = accepted(connection)
            return Answer.of(self.api, events(response) if self.stream else [json.load(response)])

    def messages(self) -> list[JSON]:
        return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": self.prompt}]

    def conversation(self) -> JSON:
        match self.api:
            case "chat":
                return {"messages": self.messages(), "max_tokens": self.tokens}
            case "responses":
                return {"input": self.messages(), "max_output_tokens": self.tokens}
            case "messages":
                return {"system": SYSTEM, "messages": self.messages()[1:], "max_tokens": self.tokens}
        return {"prompt": self.prompt, "max_tokens": self.tokens}

    def constraint(self) -> JSON:
        if self.schema is None:
            return {}
        named = {"name": TOOL, "strict": True}
        match self.api, self.as_call:
            case "chat", False:
                return {"response_format": {"type": "json_schema", "json_schema": named | {"schema": self.schema}}}
            case "chat", True:
                return {"tools": [{"type": "function", "function": named | {"parameters": self.schema}}],
                        "tool_choice": {"type": "function", "function": {"name": TOOL}}}
            case "responses", False:
                return {"text": {"format": named | {"type": "json_schema", "schema": self.schema}}}
            case "responses", True:
                return {"tools": [named | {"type": "function", "parameters": self.schema}],
                        "tool_choice": {"type": "function", "name": TOOL}}
            case "messages", False:
                return {"output_config": {"format": {"type": "json_schema", "schema": self.schema}}}
            case "messages", True:
                return {"tools": [named | {"input_schema": self.schema}], "tool_choice": {"type": "tool", "name": TOOL}}
        raise ValueError(f"{self.api} takes no schema")


@dataclass
class Answer:
    text: str = ""
    calls: list[str] = field(default_factory=list)  # the arguments of each
    finish: str = ""

    @classmethod
    def of(cls, api: str, parts: Iterable[JSON]) -> "Answer":
        answer = cls()
        for part in parts:
            answer.add(api, part)
        if not answer.finish:
            raise RuntimeError(f"a reply of the {api} API had no end: {answer}")
        return answer

    def add(self, api: str, part: JSON) -> None:
        """Take in a whole body, or one event of a stream."""
        if part.get("error") or part.get("type") == "error":
            raise RuntimeError(f"the {api} API failed in the middle of a reply: {part}")
        {"responses": self.add_response, "messages": self.add_message}.get(api, self.add_choices)(part)

    def add_choices(self, part: JSON) -> None:
        for choice in part["choices"]:
            message = choice.get("message") or choice.get("delta") or {}
            self.text += choice.get("text") or message.get("content") or ""
            pieces = (call["function"].get("arguments") for call in message.get("tool_calls") or [])
            self.calls += filter(None, pieces)
            self.finish = choice["finish_reason"] or self.finish

    def add_response(self, part: JSON) -> None:
        match part:
            case {"type": "response.output_text.delta", "delta": delta}:
                self.text += delta
            case {"type": "response.function_call_arguments.done", "arguments": arguments}:
                self.calls.append(arguments)
            case {"type": "response.completed" | "response.incomplete", "response": response}:
                self.finish = response["status"]
            case {"object": "response", "output": output, "status": status}:
                self.finish = status
                self.text = "".join(piece["text"] for item in output for piece in item.get("content", []))
                self.calls = [item["arguments"] for item in output if item["type"] == "function_call"]

    def add_message(self, part: JSON) -> None:
        match part:
            case {"delta": {"text": delta}}:
                self.text += delta
            case {"delta": {"partial_json": arguments}} if arguments:
                self.calls.append(arguments)
            case {"delta": {"stop_reason": reason}}:
                self.finish = reason
            case {"type": "message", "content": blocks, "stop_reason": reason}:
                self.text, self.finish = "".join(block.get("text", "") for block in blocks), reason
                self.calls = [json.dumps(block["input"]) for block in blocks if block["type"] == "tool_use"]


def accepted(connection: HTTPConnection) -> HTTPResponse:
    response = connection.getresponse()
    if response.status != 200:
        raise RuntimeError(f"the server answered {response.status}: {response.read().decode()}")
    return response


def events(lines: Iterable[bytes]) -> Iterator[JSON]:
    return (json.loads(line.removeprefix(b"data: ")) for line in lines if line.startswith(b"data: {"))
