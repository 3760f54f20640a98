"""Wherever Granite's experts are, its tokens are the local ones. No delay can fail a test."""

import filecmp
import json
import mmap
import secrets

import pytest
from hosts import wait_until
from user import MODEL, QUESTION

NO_CACHE = "--remote-cache", "off"


def tiers_used(reply):
    return {name for name, tier in reply["tiers"].items() if tier["reads"]}


def holds(file, text):
    if not file.stat().st_size:
        return False
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text.encode()) >= 0


@pytest.mark.parametrize("kind", ["share", "web", "s3"])
def test_experts_come_from_the_server_and_then_from_the_cache(kind, offer, owner, user, local_tokens):
    user.imports(offer(kind))
    assert user.disk_bytes() < owner.disk_bytes() / 3, "the import fetched experts"
    cold = user.reply("--remote-cache", "1GB")
    assert cold["token_ids"] == local_tokens
    assert tiers_used(cold) == {"network", "cache"}
    warm = user.reply("--remote-cache", "1GB", "--predictor", "none")  # a guess could want what the first run did not
    assert warm["token_ids"] == local_tokens
    assert tiers_used(warm) == {"cache"}


def test_a_model_that_is_half_remote_can_be_made_local(offer, owner, user, local_tokens):
    host = offer("share")
    user.imports(host, "--keep", "50%")
    half = user.reply(*NO_CACHE)
    assert half["token_ids"] == local_tokens
    assert tiers_used(half) == {"pack", "network"}

    user.succeeds("remote", MODEL, "--keep", "100%")
    host.kill()
    user.succeeds("check", MODEL)
    assert user.reply()["token_ids"] == local_tokens
    for file in owner.pack.glob("*.bin"):
        assert filecmp.cmp(file, user.pack / file.name, shallow=False)


def test_a_reply_outlives_one_of_two_servers_but_not_both(offer, user, local_tokens):
    both = [offer("web"), offer("web")]
    user.imports(both[0])
    user.succeeds("remote", MODEL, "--add", both[1].url)
    running = user.start("run", MODEL, *QUESTION, *NO_CACHE)
    # The reply takes over a thousand reads. A kill that comes after them can only miss a fault.
    wait_until(lambda: sum(host.expert_reads() for host in both) > 200 or running.poll() is not None)
    spare, busier = sorted(both, key=lambda host: host.expert_reads())
    busier.kill()
    assert json.loads(user.finish(running))["token_ids"] == local_tokens
    assert busier.expert_reads() >= 100
    assert user.reply(*NO_CACHE)["token_ids"] == local_tokens

    spare.kill()
    refusal = user.fails("run", MODEL, *QUESTION, *NO_CACHE)
    assert spare.url in refusal and busier.url in refusal


@pytest.mark.parametrize("kind", ["share", "s3"])
def test_a_wrong_secret_is_refused_and_the_right_one_is_only_in_the_keyring(kind, offer, user):
    host = offer(kind)
    right, wrong = host.settings[host.secret], secrets.token_hex(20)
    user.settings = host.settings | {host.secret: wrong}
    assert host.secret in user.fails("import", host.url, "--name", MODEL)
    assert not user.pack.exists()

    user.imports(host)
    user.succeeds("info", MODEL)
    user.succeeds("remote", MODEL)
    user.succeeds("doctor", "--report", user.home / "report")
    user.settings[host.secret] = wrong
    assert host.secret in user.fails("run", MODEL, *QUESTION)

    keyring = user.home / "credentials.json"
    assert keyring.stat().st_mode & 0o077 == 0
    for secret, places in (right, [keyring]), (wrong, []):
        assert secret not in user.seen + host.log.read_text()
        assert [file for file in user.files() if holds(file, secret)] == places
