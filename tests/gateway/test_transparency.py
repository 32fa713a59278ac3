"""Watching changes nothing: the provider gets the same request, and the agent the same reply, as it comes."""

import gzip
import json
import shutil
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.http_server import Response
from tests.support.model_replies import Say, render
from tests.support.process import clean_environment
from tests.support.scripted_model import ScriptedModel

OBSERVED = ("httpx", "httpx2", "async", "requests", "urllib", "urllib3", "aiohttp")
PYTHON, COMMAND = "clients.py:answer", {"command": [sys.executable, "clients.py"]}


def steady(asked):
    """The same bytes each time, compressed if the input says so."""
    reply = render(asked.api, asked.body, Say("It is shipped."))
    if asked.input.endswith("gzip"):
        headers = {"Content-Encoding": "gzip", "Content-Type": "application/json"}
        return Response(200, gzip.compress(json.dumps(reply.body).encode()), headers)
    return reply


@pytest.fixture
def clients(shop):
    shutil.copy(Path(__file__).with_name("clients_agent.py"), shop.root / "clients.py")
    shop.model.script = steady
    return shop


def sent(model):
    def described(request):
        # How a connection is kept is between its two ends, and the case of a name means nothing.
        headers = sorted((name.lower(), value) for name, value in request.headers.items())
        return request.target, [pair for pair in headers if pair[0] != "connection"], request.body

    return {asked.input: described(asked.request) for asked in model.asked}


@pytest.mark.parametrize(
    ("target", "libraries"), [(PYTHON, OBSERVED), (COMMAND, ("httpx", "urllib"))], ids=["python", "command"]
)
def test_each_client_is_observed_unchanged_and_replays(clients, target, libraries):
    names = [f"{library}-{manner}" for library in libraries for manner in ("whole", "stream", "gzip")]
    for name in names:
        clients.task(name, {"kind": "max_tokens", "value": 37}, target=target, input=name)
    alone = subprocess.run(
        [sys.executable, "clients.py", *names],
        cwd=clients.root,
        env=clean_environment(clients.model.env),
        capture_output=True,
        check=True,
    )
    unwatched = sent(clients.model)
    clients.run("--replay", "--repeat", 2, label="main")
    assert sent(clients.model) == unwatched
    assert [clients.attempt(name)["final_text"] for name in names] == json.loads(alone.stdout)
    assert {(a["status"], a["tokens"]) for a in map(clients.attempt, names)} == {("passed", 37)}

    clients.gate()
    assert clients.cleared == set(names) and not clients.model.asked


@pytest.mark.parametrize("target", [PYTHON, COMMAND], ids=["python", "command"])
def test_a_stream_is_not_held_back(clients, target):
    marker = clients.root / "first-event-seen"

    def wait_until_seen(number):
        deadline = time.monotonic() + 60
        while number == 1 and not marker.exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def script(asked):
        marker.unlink(missing_ok=True)
        return Say("It is shipped.", each_event=wait_until_seen)

    clients.model.script = script
    for library in ("httpx", "async", "urllib", "aiohttp") if target == PYTHON else ("urllib",):
        clients.task(library, {"kind": "max_tokens", "value": 37}, target=target, input=f"{library}-stream")
    clients.run("--concurrency", 1)
    assert {task["attempts"][0]["status"] for task in clients.tasks.values()} == {"passed"}


def test_a_client_that_cannot_be_observed_is_noticed(clients):
    (clients.root / "mixed.py").write_text(
        "import clients\ndef answer(text):\n    return clients.answer('httpx') + clients.answer(text)\n"
    )
    for name in ("piecemeal", "generator"):
        clients.task(name, target="mixed.py:answer", input=name)
    clients.record("--max-attempts", 2)
    for task in clients.tasks.values():
        assert (task["attempts"][0]["status"], task["attempts"][0]["tokens"]) == ("passed", None)
        assert task["replay"]["not_recorded"] == "unreadable"


def test_an_agents_own_address_and_certificates_are_kept(shop):
    subprocess.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem "  # noqa: SIM905
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -days 2".split(),
        cwd=shop.root,
        capture_output=True,
        check=True,
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(shop.root / "cert.pem", shop.root / "key.pem")
    with ScriptedModel(lambda asked: "It is shipped.", key=None, tls=tls) as private:
        (shop.root / "own.py").write_text(
            "import httpx, ssl\n"
            "client = httpx.Client(verify=ssl.create_default_context(cafile='cert.pem'))\n"
            "def answer(text):\n"
            "    body = {'model': 'gpt-4o', 'messages': [{'role': 'user', 'content': text}]}\n"
            f"    return client.post('{private.url}/llm/chat/completions', json=body).text\n"
        )
        shop.task("one", target="own.py:answer")
        shop.run()
    assert (shop.attempt("one")["status"], shop.attempt("one")["tokens"]) == ("passed", 37)
    assert not shop.model.requests
