"""The hook, with each client, against handlers that change, delay and watch its calls."""

import asyncio
import gzip
import json
import random
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from hango_eval.gateway import routes
from hango_eval.gateway.exchange import Answer, Exchange
from hango_eval.gateway.gateway import Gateway
from hango_eval.gateway.handlers import Handler
from hango_eval.gateway.hook.aiohttp_client import _CopiedConnection
from hango_eval.runner.attempt import run_attempt
from hango_eval.settings import Settings
from hango_eval.suite.loading import load_tasks
from hango_eval.targets import AttemptContext
from hango_eval.targets.opening import open_targets
from hango_eval.worker.pool import Workers
from tests.support.http_server import DROP
from tests.support.model_replies import Say

CLIENTS = ("httpx", "async", "requests", "urllib", "urllib3", "aiohttp")


@pytest.fixture
def attempt_each(shop, monkeypatch):
    """Makes one attempt with each client, in this process, and gives each one's last step."""
    (shop.root / "clients.py").write_text(Path(__file__).with_name("clients_agent.py").read_text())
    monkeypatch.chdir(shop.root)
    for name, value in shop.model.env.items():
        monkeypatch.setenv(name, value)

    async def attempts(new_handler, manner, is_replayed):
        for client in CLIENTS:
            shop.task(client, target="clients.py:answer", input=f"{client}-{manner}")
        tasks = load_tasks(shop.root / "evals/tasks")
        gateway = Gateway(Settings())
        [target] = open_targets(tasks, Settings(), lambda: None, gateway.around).values()
        workers = Workers(tasks, sys.executable, 60)
        workers.handlers |= gateway.worker_entrance.topics
        steps = {}

        async def make(attempt):
            await run_attempt(attempt, target, None, None, 60, lambda *_: None)
            steps[attempt.task.id] = attempt.transcript.last

        async with workers:
            await workers.ready()
            for task in tasks:
                attempt = AttemptContext(task, handlers=[new_handler()], is_replayed=is_replayed)
                await workers.undisturbed(lambda attempt=attempt: attempt, make)
        await gateway.close()
        return steps

    return lambda new_handler, manner, is_replayed=False: asyncio.run(
        attempts(new_handler, manner, is_replayed)
    )


class AskingTwice(Handler):
    async def handle(self, exchange, send):
        for addition in (b" once", b" and again"):
            await send(held := exchange.held(exchange.body.replace(b"-stream", b"-stream" + addition)))
        exchange.answer_with(Answer(held.status, {"content-type": "text/event-stream"}, held.reply))


@pytest.mark.process
def test_a_handler_can_send_other_bodies_through_the_agents_own_client(shop, attempt_each):
    shop.model.script = lambda asked: Say(asked.input.split()[-1])

    steps = attempt_each(AskingTwice, "stream")

    expected = [f"{client}-stream {addition}" for client in CLIENTS for addition in ("once", "and again")]
    assert sorted(asked.input for asked in shop.model.asked) == sorted(expected)
    assert {asked.request.headers["X-Odd"] for asked in shop.model.asked} == {"kept"}
    for step in steps.values():
        assert step.state == "succeeded" and "once" not in step.replies[-1].content
        assert "chat.completion.chunk" in step.replies[-1].content


class Dawdling(Handler):
    async def handle(self, exchange, send):
        await asyncio.sleep(30)
        exchange.answer_with(Answer(200, {}, json.dumps({}).encode()))


@pytest.mark.process
def test_a_clients_own_timeout_holds_while_a_replay_keeps_it_waiting(shop, attempt_each, monkeypatch):
    monkeypatch.setenv("READ_TIMEOUT", "0.05")

    steps = attempt_each(Dawdling, "whole", is_replayed=True)

    assert not shop.model.requests
    assert [name for name, step in steps.items() if "Timeout" not in step.failure] == []


@pytest.mark.process
def test_a_lost_connection_is_the_providers_fault(shop, attempt_each):
    shop.model.script = lambda asked: DROP

    steps = attempt_each(Handler, "whole")

    assert {name: step.provider_fault[0] for name, step in steps.items()} == dict.fromkeys(
        CLIENTS, "transient"
    )


def test_a_version_of_httpx_that_cannot_be_watched_is_an_error(shop):
    (shop.root / "httpx.py").write_text(
        "class BaseTransport: ...\nclass AsyncBaseTransport: ...\n"
        "class SyncByteStream: ...\nclass AsyncByteStream: ...\nclass Client: ...\nclass AsyncClient: ...\n"
    )
    (shop.root / "new.py").write_text("import httpx\ndef answer(text):\n    return 'shipped'\n")
    shop.task("one", target="new.py:answer")

    done = shop.cli("run")

    assert done.returncode == 2 and "cannot watch model calls through this version of httpx" in done.stderr


@pytest.mark.process
def test_only_a_clients_tight_limits_are_told(attempt_each, monkeypatch):
    told = {}

    class Noting(Handler):
        async def handle(self, exchange, send):
            told[exchange.texts[0]] = exchange.connection_settings
            exchange.answer_with(Answer(200, {"content-type": "text/plain"}, b"shipped"))

    attempt_each(Noting, "generous")
    monkeypatch.setenv("READ_TIMEOUT", "0.9")
    attempt_each(Noting, "tight")

    assert [told[f"{client}-generous"] for client in CLIENTS] == [{}] * len(CLIENTS)
    assert told["httpx-tight"] == {"connect timeout": 0.9, "write timeout": 0.9, "pool timeout": 0.9}
    assert told["requests-tight"] == told["urllib-tight"] == {"connect timeout": 0.9}


IMPATIENT = """
import asyncio, os, httpx
async def answer(text):
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}
    async with httpx.AsyncClient() as client:
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        call = asyncio.create_task(client.post(url, json=body))
        while not os.path.exists(text):
            await asyncio.sleep(0.01)
        call.cancel()
        while os.path.exists(text):
            await asyncio.sleep(0.01)
    return "shipped"
"""


@pytest.mark.process
def test_a_call_that_is_cancelled_while_it_waits_for_the_gate_is_ended(shop, attempt_each):
    (shop.root / "clients.py").write_text(IMPATIENT)

    class Waiting(Handler):
        async def handle(self, exchange, send):
            marker = shop.root / exchange.texts[0]
            marker.touch()
            try:
                await asyncio.sleep(600)
            finally:
                marker.unlink()

    steps = attempt_each(Waiting, "cancelled")

    assert {step.state for step in steps.values()} == {"succeeded"} and not shop.model.requests


@pytest.mark.parametrize(
    ("body", "headers", "kind"),
    [
        (gzip.compress(b'{"model": "m", "messages": []}'), {"content-encoding": "gzip"}, "understood"),
        (b"packed in some other way", {"content-encoding": "unknown"}, "unread"),
        (b'{"survey": 7}', {}, "unrelated"),
    ],
    ids=["gzip", "unknown", "tool"],
)
def test_only_json_that_names_no_model_is_taken_for_a_tools(body, headers, kind):
    exchange = Exchange("POST", "https://own.example/chat/completions", headers, body, at_provider=False)

    assert exchange.kind == kind


@pytest.mark.parametrize(
    ("piece", "is_progress"),
    [
        (b"\n\n", False),
        (b"19\r\n: OPENROUTER PROCESSING\n\n\r\n", False),
        (b'event: ping\ndata: {"type": "ping"}\n\n', False),
        (b': keep-alive\n\ndata: {"choices": []}\n\n', True),
    ],
)
def test_a_keep_alive_is_no_progress(piece, is_progress):
    exchange = Exchange("POST", "https://own.example/chat/completions", {}, b"{}")
    exchange.begin_reply(200, {}, chunked=True)
    exchange.receive(piece)

    assert exchange.last_data_at and bool(exchange.last_progress_at) == is_progress


def test_a_named_host_without_a_path_is_a_providers_only_under_its_api():
    environment = {"CO_API_URL": "http://own.example"}
    paths = ("/v1/x", "/v2/chat", "/tools/find")

    found = [routes.providers().at_provider(f"http://own.example{path}", environment) for path in paths]

    assert found == [True, True, False]


class Slow(Handler):
    async def handle(self, exchange, send):
        exchange.answer_with(Answer(200, {"content-type": "text/plain"}, b"shipped", seconds=0.2))


@pytest.mark.process
def test_a_slow_stream_is_replayed_as_slowly_and_trips_no_read_timeout(attempt_each, monkeypatch):
    monkeypatch.setenv("READ_TIMEOUT", "0.15")

    steps = attempt_each(Slow, "whole")

    assert {(step.replies[-1].content, step.duration_ms >= 200) for step in steps.values()} == {
        ("shipped", True)
    }


@pytest.mark.parametrize("seed", range(20))
def test_an_aiohttp_reply_is_copied_whole_however_it_is_split(seed):
    chance = random.Random(seed)
    body = b"".join(chance.choices([b"\r\n", b"HTTP/1.1 500 ", b"0", b"x"], k=40))
    early = chance.choice([b"", b"HTTP/1.1 100 Continue\r\n\r\n"])
    raw = early + b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    cuts = sorted(chance.sample(range(1, len(raw)), 12))
    call, passed_on, on_release = Mock(), [], []
    protocol = SimpleNamespace(data_received=passed_on.append, exception=lambda: None)
    _CopiedConnection(SimpleNamespace(protocol=protocol, add_callback=on_release.append), call)

    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        protocol.data_received(raw[start:end])
    on_release[0]()

    assert b"".join(passed_on) == raw
    assert b"".join(each.args[0] for each in call.copy.call_args_list) == body
    assert call.begin_reply.call_args.args[0] == 200
    call.tell.assert_called_once_with(end=True)
