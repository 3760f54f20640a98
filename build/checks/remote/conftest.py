"""Granite in one user's library, real servers that offer it, and other users. `make test-remote` runs these tests."""

import os
import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import hosts
import pytest
from user import MODEL, User

FOREIGN_SETTINGS = ("AWS_", "MINIO_", "RCLONE_", "SLUICE_")


def pytest_addoption(parser):
    parser.addoption("--sluice", type=Path, required=True, help="the sluice executable")
    parser.addoption("--rclone", type=Path, required=True, help="an rclone that has `serve s3`")
    parser.addoption("--checkpoint", type=Path, required=True, help="Granite's Hugging Face folder")


@pytest.fixture(scope="session", autouse=True)
def private_environment():
    """No credential or proxy of the developer's is used, and nothing looks beyond loopback for one."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(FOREIGN_SETTINGS) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        yield


@pytest.fixture(scope="session")
def owner(pytestconfig, tmp_path_factory, private_environment):
    owner = User(pytestconfig.getoption("sluice").resolve(), tmp_path_factory.mktemp("owner"))
    owner.succeeds("import", pytestconfig.getoption("checkpoint"), "--name", MODEL)
    yield owner
    shutil.rmtree(owner.home)


@pytest.fixture(scope="session")
def local_tokens(owner):
    reply = owner.reply()
    assert reply["cache_hit_rate"] < 0.9, "the budget must make the model stream"
    return reply["token_ids"]


@pytest.fixture
def user(owner, tmp_path_factory):
    user = User(owner.sluice, tmp_path_factory.mktemp("user"))
    yield user
    shutil.rmtree(user.home)


@pytest.fixture
def offer(owner, pytestconfig, tmp_path_factory):
    """Return a function that starts a server of a kind, for the rest of the test."""
    kinds = {"share": hosts.share, "web": hosts.web, "s3": partial(hosts.s3, rclone=pytestconfig.getoption("rclone"))}
    with ExitStack() as started:
        yield lambda kind: started.enter_context(kinds[kind](owner, tmp_path_factory.mktemp(kind)))
