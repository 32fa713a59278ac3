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


@pytest.mark.parametrize("path", ["tool", "[tool][?name]", "tool || `[]`"])
def test_a_path_that_matches_nowhere_passes_no_never_rule(agent, path):
    def calling(key):
        return lambda request: events({key: {"name": "find"}} if request.json["say"] == "busy" else {}, HELLO)

    tasks = [at(agent, name, NEVER, path=path, critical=True) for name in ("busy", "quiet")]
    agent.reply = calling("tool")
    base = hango_eval.run(tasks, label="base")
    assert statuses(base) == {"busy": "passed", "quiet": "passed"}

    # The baseline shows that the path works, and that this task calls nothing.
    assert statuses(hango_eval.run(tasks, only="quiet", baseline=base.path)) == {"quiet": "passed"}
    alone = statuses(hango_eval.run(tasks, only="quiet"))
    assert alone == {"quiet": "passed" if "||" in path else "error"}

    agent.reply = calling("tool_call")
    renamed = hango_eval.run(tasks, baseline=base.path)
    assert statuses(renamed) == {"busy": "error", "quiet": "error"}
    assert renamed.verdict.exit_code == 3
    assert "matched in no attempt" in renamed.results.tasks[0].attempts[0].reason
