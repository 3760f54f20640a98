"""One `sluice serve` with Granite, and the official SDKs pointed at it. `make test-api` runs these tests.

A close choice between two tokens can go either way on another processor. So a test compares replies with each other, or
holds them to a schema with few values, or expects a word that leads its rivals by over 4 nats. No delay can fail one.
"""

import os
import subprocess
from pathlib import Path

import anthropic
import openai
import pytest
from apis import Chat, Messages, Responses
from server import MODEL, PATIENCE, serving

FOREIGN_SETTINGS = ("OPENAI_", "ANTHROPIC_", "OTEL_", "LLM_", "SLUICE_")


def pytest_addoption(parser):
    parser.addoption("--sluice", type=Path, required=True, help="the sluice executable")
    parser.addoption("--checkpoint", type=Path, required=True, help="Granite's Hugging Face folder")


@pytest.fixture(scope="session", autouse=True)
def private_environment():
    """No key, address or proxy of the developer's reaches a client."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(FOREIGN_SETTINGS) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("NO_PROXY", "*")  # or macOS's own settings would apply
        yield


@pytest.fixture(scope="session")
def server(pytestconfig, tmp_path_factory, private_environment):
    sluice, home = pytestconfig.getoption("sluice").resolve(), tmp_path_factory.mktemp("home")
    command = [sluice, "import", pytestconfig.getoption("checkpoint"), "--name", MODEL]
    subprocess.run(command, env=os.environ | {"SLUICE_HOME": str(home)}, check=True)
    with serving(sluice, home, "--budget", "2GiB") as running:
        yield running


def strict(server):
    """With these, an SDK checks every response and event against its own types, and hides no failure by a retry."""
    return {"api_key": server.key, "max_retries": 0, "timeout": PATIENCE, "_strict_response_validation": True}


@pytest.fixture
def openai_client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", **strict(server)) as client:
        yield client


@pytest.fixture
def anthropic_client(server):
    with anthropic.Anthropic(base_url=server.url, open_telemetry=False, **strict(server)) as client:
        yield client


@pytest.fixture(params=[Chat, Responses, Messages], ids=lambda kind: kind.__name__.lower())
def api(request):
    return request.param(request.getfixturevalue(f"{request.param.sdk.__name__}_client"))
