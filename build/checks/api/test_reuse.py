"""What the server does not read twice."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from apis import Chat, user
from server import idle, tokens

PROGRESS = "sluice_prompt_progress_ratio"
GENERATED = tokens("generated")


def test_two_agents_that_take_turns_reuse_all_but_their_new_message(api):
    name = type(api).__name__
    agents = {f"{role} ({name}). " + "Keep every answer short and plain. " * 5: [] for role in ("Planner", "Critic")}
    last = {}
    for country in "France", "Italy", "Spain":
        for system, history in agents.items():
            history.append(user(f"What is the capital of {country}? Answer with one word."))
            turn = api.ask(history, system=system, limit=2)
            history += turn.history
            if before := last.get(system):
                # A reply's last token is drawn, but never read. Its first is the one that the tokenizer would give.
                assert before.prompt_tokens + before.reply_tokens - 1 <= turn.cached_tokens < turn.prompt_tokens
            else:
                assert turn.cached_tokens < turn.prompt_tokens / 2
            last[system] = turn


def test_a_retry_goes_on_from_where_a_disconnect_stopped_the_prompt(server, openai_client):
    """A prompt is read layer by layer, so what is kept shows in its progress, and not always in its cached tokens.

    A look at the progress that comes late sees more of it, and so can only miss a fault.
    """
    chat = Chat(openai_client)
    chat.ask([user("Hello")], limit=1)  # loading the model has a progress of its own
    history = [user(" ".join(f"Barge {number} passed the lock." for number in range(60)))]
    endless = chat.body(history, limit=20_000, stream=True, ignore_eos=True)
    before = server.wait_until(idle)
    with closing(server.request("/v1/chat/completions", json.dumps(endless))):
        server.wait_until(lambda metrics: metrics[PROGRESS] >= 0.5)
    assert server.wait_until(idle)[GENERATED] == before[GENERATED], "the disconnect did not stop the work"

    with ThreadPoolExecutor() as pool:
        retry = pool.submit(chat.ask, history, limit=1)
        resumed = server.wait_until(lambda metrics: metrics[PROGRESS] > 0 or retry.done())[PROGRESS] or 1
    turn = retry.result()
    cached = turn.cached_tokens / turn.prompt_tokens
    assert cached + resumed * (1 - cached) >= 0.4, "the retry started over"
