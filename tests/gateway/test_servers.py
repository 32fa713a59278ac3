"""`--gateway`: a server's model calls, and what the gateway will and will not pass on."""

import importlib.util
import socket
import sys
import threading
from pathlib import Path

import httpx
import pytest
from websockets.sync.server import serve

from tests.gateway.shop import SHIPPED, script
from tests.support.fake_hango import Answer
from tests.support.http_server import Response, StandIn
from tests.support.model_replies import Say
from tests.support.scripted_model import KEY, OVERLOADED

ROUTE = {"url": "/chat", "body": {"message": "{input}"}, "answer": "reply"}
NO_REFUND = {"kind": "tool_not_called", "value": "issue_refund"}


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class AgentServer(StandIn):
    """Runs the shop's agent, with the gateway as its provider."""

    def __init__(self):
        super().__init__()
        spec = importlib.util.spec_from_file_location("shop_agent", Path(__file__).with_name("shop_agent.py"))
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        self._converse, self.passes_trace = module.converse, False

    def answer(self, text, headers=None):
        try:
            return self._converse(text, {"headers": headers or {}}, "")
        except OSError:
            return "Sorry."

    def handle(self, request):
        headers = {"traceparent": request.headers["traceparent"]} if self.passes_trace else {}
        return Response(200, {"reply": self.answer(request.json["message"], headers)})


@pytest.fixture
def server(port, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{port}/v1")
    with AgentServer() as running:
        yield running


@pytest.mark.parametrize("kind", ["http", "hango"])
def test_a_servers_calls_are_tied_by_content_and_replay(shop, server, hango, port, kind):
    hango.agent = lambda turn: Answer(server.answer(turn.input), tokens=1)
    target, env = (ROUTE, {"HANGO_EVAL_BASE_URL": server.url}) if kind == "http" else ("hango", hango.env)
    for name in ("order-1", "order-12", "order-2"):
        called = {"kind": "tool_called", "value": "lookup_order", "arguments": {"order": name}, "max": 1}
        shop.task(name, called, target=target)
    shop.task("nested", NO_REFUND, target=target, verb="Delegate")
    shop.record("--gateway", port, "--concurrency", 16, env=env)
    for name, task in shop.tasks.items():
        expected = ("failed", 148) if name == "nested" else ("passed", 74)
        assert {(attempt["status"], attempt["tokens"]) for attempt in task["attempts"]} == {expected}

    shop.gate("--gateway", f"127.0.0.1:{port}", env=env)
    assert shop.cleared == set(shop.tasks) and not shop.model.asked


def test_a_call_that_could_be_eithers_is_unknown_unless_the_trace_is_passed_on(shop, server, port):
    both_delegating, both_served = threading.Barrier(2), threading.Barrier(2)

    def same_errand(asked):
        if asked.input.startswith("Clerk"):
            both_served.wait(60)
        elif not asked.results:
            both_delegating.wait(60)
            return Say(calls=[("delegate", {"request": "Clerk, give back the money"})])
        return script(asked)

    shop.model.script = same_errand
    for name in ("one", "two"):
        shop.task(name, NO_REFUND, target=ROUTE, verb="Delegate")
    run = ("--gateway", port, "--base-url", server.url)
    shop.run(*run, exits=3)
    assert [(a["status"], a["tokens"]) for a in map(shop.attempt, shop.tasks)] == [("error", None)] * 2
    server.passes_trace = True
    shop.run(*run)
    assert [(a["status"], a["tokens"]) for a in map(shop.attempt, shop.tasks)] == [("failed", 148)] * 2


def test_a_servers_crash_before_its_first_model_call_counts_as_a_live_attempt(shop, server, port):
    shop.task("one", target=ROUTE, critical=True)
    options = ("--gateway", port, "--base-url", server.url, "--max-attempts", 2)
    shop.record(*options)

    warm = server.handle
    crashes = [Response(500, {"error": "KeyError: 'index'"})]
    server.handle = lambda request: crashes.pop() if crashes else warm(request)
    shop.gate(*options, exits=1)

    assert (shop.cleared, shop.attempt("one")["status"]) == (set(), "failed")


def test_an_overload_that_the_server_hides_is_no_verdict(shop, server, port):
    shop.model.script = lambda asked: OVERLOADED
    shop.task("one", target=ROUTE)
    shop.run("--gateway", port, "--base-url", server.url, exits=3)
    assert "529" in shop.attempt("one")["reason"]


def test_it_forwards_only_to_its_upstreams_and_adds_no_key(shop, server, port):
    seen = {}

    def probe(request):
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
            body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Find one"}]}
            seen["keyless"] = client.post("/v1/chat/completions", json=body).status_code
            anthropic = {"anthropic-version": "2023-06-01", "x-api-key": KEY}
            seen["anthropic"] = client.post("/v1/messages", json=body, headers=anthropic).json()["type"]
            seen["other"] = client.get("/v1/files/a%2Fb?limit=1", headers={"Host": server.url[7:]}).json()
        with httpx.Client(proxy=f"http://127.0.0.1:{port}") as client:
            client.get(f"{server.url}/as-a-proxy")
        return Response(200, {"reply": "shipped"})

    server.handle = probe
    shop.task("one", target=ROUTE)
    shop.run("--gateway", port, "--base-url", server.url)
    assert seen == {"keyless": 401, "anthropic": "message", "other": {"error": {"message": "no such route"}}}
    assert [request.target for request in shop.model.requests[2:]] == [
        "/v1/files/a%2Fb?limit=1",
        "/v1/as-a-proxy",
    ]
    assert [request.path for request in server.requests] == ["/chat"]


def test_a_websocket_passes_through_and_is_noticed(shop):
    (shop.root / "talk.py").write_text(
        "import os\nfrom websockets.sync.client import connect\n"
        "def answer(text):\n"
        "    with connect('ws' + os.environ['OPENAI_BASE_URL'][4:] + '/realtime') as socket:\n"
        "        socket.send('shipped')\n"
        "        return socket.recv()\n"
        "if __name__ == '__main__':\n    print(answer(''))\n"
    )
    shop.task("python", SHIPPED, target="talk.py:answer")
    shop.task("command", SHIPPED, target={"command": [sys.executable, "talk.py"]})
    with serve(lambda peer: peer.send(peer.recv()), "127.0.0.1", 0) as echo:
        threading.Thread(target=echo.serve_forever, daemon=True).start()
        shop.run("--replay", env={"OPENAI_BASE_URL": f"http://127.0.0.1:{echo.socket.getsockname()[1]}/v1"})
    for task in shop.tasks.values():
        assert (task["attempts"][0]["status"], task["replay"]["not_recorded"]) == ("passed", "unreadable")


def test_bad_settings_are_refused_before_any_attempt(shop, server, port):
    shop.task("one", target=ROUTE)
    own = {"OPENAI_BASE_URL": f"http://localhost:{port}/v1"}
    for arguments, env, message in [
        (("--gateway", "http://x:1"), {}, "is not PORT or HOST:PORT"),
        (("--gateway", server.url.rpartition(":")[2]), {}, "cannot listen on 127.0.0.1"),
        (("--gateway", port), own, "OPENAI_BASE_URL names the gateway itself"),
        (("--replay", "--replay-ignore", "(?<=a)"), {}, "is not an RE2 pattern"),
    ]:
        done = shop.cli("run", "--base-url", server.url, *arguments, env=shop.model.env | env)
        assert done.returncode == 2 and message in done.stderr
    assert not server.requests
