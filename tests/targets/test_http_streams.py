"""What an HTTP target's stream may hide, and what its sessions keep."""

import itertools

import pytest

import hango_eval
from tests.support.builders import task
from tests.support.http_server import Response, StandIn
from tests.targets.test_http import events

HELLO = {"delta": "hello"}
NEVER = {"kind": "tool_not_called", "value": "delete_account"}


class Agent(StandIn):
    def handle(self, request):
        return self.reply(request)


@pytest.fixture
def agent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Agent() as server:
        yield server


def at(agent, name, *checks, path="tool", **fields):
    target = {"url": f"{agent.url}/chat", "body": {"say": "{input}"}, "answer": "delta", "tool_calls": path}
    return task(name, *checks, target=target, **{"input": name} | fields)


def statuses(evaluation):
    return {each.id: each.attempts[0].status for each in evaluation.results.tasks}


def test_a_stream_that_says_the_run_failed_is_a_failed_run(agent):
    endings = {
        "ag-ui": {"type": "RUN_ERROR", "message": "no such order"},
        "responses": {"type": "response.failed"},
        "agno": {"event": "RunError"},
        "json-rpc": {"jsonrpc": "2.0", "id": 1, "error": {"message": "no such order"}},
        "vercel": {"type": "finish", "finishReason": "error"},
        "status": {"status": "failed"},
        "ok-tool": {"type": "tool_error", "error": "no such order"},
        "ok-result": {"tool_name": "find", "status": "error"},
        "ok-done": {"type": "RUN_FINISHED", "error": None},
    }
    agent.reply = lambda request: events(HELLO, endings[request.json["say"]])

    found = statuses(hango_eval.run([at(agent, name) for name in endings]))

    assert found == {name: "passed" if name.startswith("ok") else "failed" for name in endings}


def test_a_call_that_is_streamed_in_pieces_or_as_a_name_is_seen(agent):
    pieces = [{"name": "delete_"}, {"name": "account", "arguments": '{"id":'}, {"arguments": " 7}"}]
    streams = {
        "pieces": [{"tool": [{"index": 0, "function": piece}]} for piece in pieces],
        "name": [{"tool": "delete_account"}],
    }
    agent.reply = lambda request: events(*streams[request.json["say"]], HELLO)
    tasks = [at(agent, "pieces", NEVER | {"arguments": {"id": 7}}), at(agent, "name", NEVER)]

    assert statuses(hango_eval.run(tasks)) == {"pieces": "failed", "name": "failed"}


def test_cookies_last_for_a_session_and_reach_no_other(agent):
    numbers = itertools.count()

    def reply(request):
        sent = request.headers.get("Cookie", "")
        headers = {} if "chat=" in sent else {"Set-Cookie": f"chat={next(numbers)}; Secure; HttpOnly"}
        return Response(200, {"delta": "hello"}, headers)

    agent.reply = reply
    steps = [{"input": "a"}, {"input": "b"}, {"input": "c", "new_session": True}, {"input": "d"}]
    document = at(agent, "chat", steps=steps)
    document["target"]["headers"] = {"Cookie": "lang=en"}

    hango_eval.run([document], repeat=2, concurrency=1)

    expected = [cookie for number in range(4) for cookie in ("lang=en", f"lang=en; chat={number}")]
    assert [request.headers["Cookie"] for request in agent.requests] == expected
