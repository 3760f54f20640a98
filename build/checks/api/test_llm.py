"""The `llm` command, set up as docs/clients.md says."""

import json
import os
import subprocess
import sys

import pytest
from server import MODEL, PATIENCE, tokens

NAMES = ["Marigold", "Primrose"]


@pytest.fixture(params=["chat", "responses"])
def llm(request, server, tmp_path):
    (tmp_path / "keys.json").write_text(json.dumps({"sluice": server.key}))
    (tmp_path / "extra-openai-models.yaml").write_text(f"""
- model_id: sluice
  model_name: {MODEL}
  api_base: {server.url}/v1
  api_key_name: sluice
  supports_schema: true
  responses: {request.param == "responses"}
""")

    def run(*arguments):
        command = [sys.executable, "-m", "llm", "-m", "sluice", "-o", "temperature", "0", "-o", "max_tokens", "48"]
        environment = os.environ | {"LLM_USER_PATH": str(tmp_path)}
        return subprocess.run([*command, *arguments], env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                              text=True, check=True, timeout=PATIENCE).stdout

    return run


def test_a_conversation(llm, server):
    """Each turn has the ones before it, since the server finds their prompt in its cache."""
    schema = {"type": "object", "properties": {"name": {"enum": NAMES}}, "required": ["name"],
              "additionalProperties": False}
    turns = [
        ["--system", "Answer in one short sentence.", "My boat is called Marigold. Say hello."],
        ["--continue", "What is my boat called?"],
        ["--continue", "--schema", json.dumps(schema), "Give its name as JSON."],
    ]
    last_prompt = 0
    for arguments in turns:
        before, reply, after = server.metrics(), llm(*arguments), server.metrics()
        prompt, cached = (after[tokens(kind)] - before.get(tokens(kind), 0) for kind in ("prompt", "cached"))
        assert reply.strip()
        assert last_prompt <= cached < prompt
        last_prompt = prompt
    assert json.loads(reply) in [{"name": name} for name in NAMES]
