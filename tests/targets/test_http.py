"""An HTTP route as the agent."""

import json

import pytest

from tests.support.builders import attempts_by_task, write_task
from tests.support.http_server import DROP, Response, StandIn

HOSTILE = 'Say hello "}, {session} {messages} {api_key} \\ é\n'
KEY = "server-key-0123456789"


def events(*data, kind="text/event-stream"):
    frame = "{}\n" if "json" in kind else "data: {}\r\n\r\n"
    body = "".join(
        frame.format(item if isinstance(item, str) else json.dumps(item)) for item in data
    ).encode()
    return Response(
        200, (body[start : start + 7] for start in range(0, len(body), 7)), {"Content-Type": kind}
    )


def cut_off():
    yield b'data: {"delta": "hello"}\n\n'
    raise ConnectionError


class Agent(StandIn):
    def handle(self, request):
        if request.parts[-1] == "slow":
            self.stopping.wait()
        if request.parts[-1] == "busy" and len(self.sent("busy")) < 3:
            return Response(429 if len(self.sent("busy")) == 1 else 503)
        call = {"id": "c1", "function": {"name": "refund", "arguments": '{"amount": 5}'}}
        return {
            "plain": Response(200, b"hello"),
            "stream": events(
                {"tool": {"name": "refund", "args": {"amount": 5}}},
                {"delta": "hel"},
                "ping",
                {"delta": "lo"},
                {"usage": {"in": 3, "out": 4}},
                "[DONE]",
            ),
            "lines": events({"delta": "hel"}, {"delta": "lo"}, kind="application/x-ndjson"),
            "stream-error": events({"delta": "hello"}, {"type": "error", "message": "no such order"}),
            "stream-overloaded": events({"delta": "hello"}, {"error": {"type": "overloaded_error"}}),
            "cut-off": Response(200, cut_off(), {"Content-Type": "text/event-stream"}),
            "dropped": DROP,
            "crashes": Response(500, {"detail": "KeyError: 'order'"}),
            "bare-500": Response(500, b"Internal Server Error"),
            "limited": Response(500, {"detail": "openai.RateLimitError: Error code: 429"}),
            "null": Response(200, {"reply": {"text": None}}),
            "html": Response(200, b"<html>", {"Content-Type": "text/html"}),
            "missing": Response(404, {"detail": "Not Found"}),
            "locked": Response(401),
            "wrapped": Response(200, {"reply": {"text": "hello"}, "usage": {"in": 2**64 - 1, "out": 1}}),
        }.get(
            request.parts[-1],
            Response(200, {"reply": {"text": "hello", "calls": [call]}, "usage": {"in": 3, "out": 4}}),
        )

    def sent(self, name):
        return [request for request in self.requests if request.parts[-1] == name]


@pytest.fixture
def agent():
    with Agent() as server:
        yield server


def route(url, **fields):
    return {"url": url, "body": {"message": "{input}"}, "answer": "reply.text"} | fields


def firsts(root):
    return {name: attempts[0] for name, attempts in attempts_by_task(root).items()}


def test_requests_and_what_is_read_of_the_replies(cli, agent, tmp_path):
    body = {"message": "{input}", "chat": "{session}", "all": "{messages}", "tagged": "<{input}>", "n": 1}
    steps = [{"input": HOSTILE}, {"input": "b"}, {"input": "c", "new_session": True}]
    write_task(tmp_path, "steps", target=route("/{session}/steps?v=1", body=body), steps=steps)
    checks = [
        {"kind": "final_equals", "value": "hello"},
        {"kind": "tool_called", "value": "refund", "arguments": {"amount": 5}},
    ]
    usage = {"input_tokens": "usage.in", "output_tokens": "usage.out"}
    write_task(tmp_path, "json", *checks, target=route("json", tool_calls="reply.calls", **usage))
    write_task(
        tmp_path, "stream", *checks, target=route("/stream", answer="delta", tool_calls="tool", **usage)
    )
    write_task(tmp_path, "lines", checks[0], target=route("/lines", answer="delta"))
    write_task(tmp_path, "plain", checks[0], target=route(f"{agent.url}/plain", answer=None))
    write_task(tmp_path, "busy", target=route("/busy", headers={"X-Key": "{api_key}"}))

    done = cli("run", "--base-url", f"{agent.url}/v2/", "--api-key", KEY, "--fail-under", 1)

    assert done.returncode == 0, done.stdout + done.stderr
    assert [firsts(tmp_path)[name]["tokens"] for name in ("json", "stream", "plain")] == [7, 7, None]
    first, second, third = (request.json for request in agent.sent("steps"))
    asked = {"role": "user", "content": HOSTILE}
    assert first == {
        "message": HOSTILE,
        "chat": first["chat"],
        "all": [asked],
        "tagged": f"<{HOSTILE}>",
        "n": 1,
    }
    assert second["all"] == [
        asked,
        {"role": "assistant", "content": "hello"},
        {"role": "user", "content": "b"},
    ]
    assert first["chat"] == second["chat"] != third["chat"] and len(third["all"]) == 1
    assert agent.sent("steps")[0].target == f"/v2/{first['chat']}/steps?v=1"
    keys = [
        (headers["Authorization"], headers["X-Key"])
        for headers in (agent.sent(name)[0].headers for name in ("json", "plain", "busy"))
    ]
    assert keys == [(f"Bearer {KEY}", None), (None, None), (None, KEY)]


def test_whose_fault_each_bad_reply_is(cli, agent, tmp_path):
    streams = ("stream-error", "stream-overloaded", "cut-off")
    for name in (*streams, "dropped", "crashes", "bare-500", "limited", "null", "html", "missing", "slow"):
        write_task(
            tmp_path, name, target=route(f"/{name}", answer="delta" if name in streams else "reply.text")
        )
    write_task(tmp_path, "no-answer", target=route("/json", answer="reply.txet"))
    write_task(tmp_path, "no-event", target=route("/stream", answer="text"))
    never = {"kind": "tool_not_called", "value": "refund"}
    write_task(tmp_path, "no-calls", never, target=route("/json", tool_calls="reply.cals"))
    write_task(tmp_path, "huge", target=route("/wrapped", input_tokens="usage.in", output_tokens="usage.out"))
    (tmp_path / "checks.py").write_text("def wrote_nothing(attempt): return '/a' not in attempt.files")
    write_task(
        tmp_path, "no-files", {"kind": "python", "value": "checks.py:wrote_nothing"}, target=route("/json")
    )

    cli("run", "--base-url", agent.url, "--timeout", "5s")

    first = firsts(tmp_path)
    failed = {name for name, attempt in first.items() if attempt["status"] == "failed"}
    assert failed == {"stream-error", "crashes", "null", "slow"} and first["slow"]["reason"] == "timeout"
    assert all(first[name]["status"] == "error" for name in first.keys() - failed)
    assert {name for name in first if first[name].get("owner") == "provider"} == {
        "stream-overloaded",
        "limited",
    }
    assert "has no 'reply.txet'; it holds {reply: {text, calls" in first["no-answer"]["reason"]
    assert "input_tokens" in first["huge"]["reason"] and "not captured" in first["no-files"]["reason"]
    assert "has no event with 'text'" in first["no-event"]["reason"]
    assert "is not JSON" in first["html"]["reason"] and "Check the target's url" in first["missing"]["reason"]
    # A step that may have taken effect is not sent again within its attempt.
    assert len(agent.sent("dropped")) == len(attempts_by_task(tmp_path)["dropped"])


def test_a_server_that_is_down_or_refuses_the_key_stops_the_run(cli, agent, tmp_path):
    write_task(tmp_path, target=route("/locked"))

    done = cli("run", "--base-url", agent.url)
    assert done.returncode == 3 and "rejected the API key" in done.stdout + done.stderr

    agent.stop()
    done = cli("run", "--base-url", agent.url, "--retry-for", "0.2s")
    assert done.returncode == 3 and "unreachable or down" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"body": {"message": "{imput}"}}, "unknown variable {imput}"),
        ({"body": {"message": "hi"}}, "the agent would not get the input"),
        ({"url": "localhost:8000/chat"}, "'url' should be an address"),
        ({"answer": "reply["}, "target.answer: 'reply[' is not JMESPath"),
        ({"anwser": "reply"}, "Did you mean 'answer'?"),
        ({"url": "/chat"}, "set HANGO_EVAL_BASE_URL"),
        ({"headers": {"X-Key": "{api_key}"}}, "set HANGO_EVAL_API_KEY"),
    ],
)
def test_a_route_that_cannot_work_is_refused(cli, agent, tmp_path, fields, cause):
    write_task(tmp_path, target=route(f"{agent.url}/chat") | fields)

    done = cli("run")

    assert (
        (done.returncode, agent.requests) == (2, []) and cause in done.stderr and "greet.json" in done.stderr
    )
