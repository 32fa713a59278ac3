import socket
from contextlib import ExitStack

import pytest
from anthropic.types import ToolParam
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types.responses import FunctionToolParam
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import TypeAdapter

from tests.support.builders import attempts_by_task, write_task
from tests.support.http_server import DROP, Response
from tests.support.model_replies import render
from tests.support.scripted_model import (
    FLAGGED,
    OUT_OF_QUOTA,
    OVERLOADED_IN_A_200,
    OVERLONG,
    Fail,
    Say,
    in_turn,
)

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}


def write_chat_task(root, task_id="greet", *checks, **fields):
    return write_task(root, task_id, *checks, target="chat", **fields)


def completion(content="hello", finish="stop", **fields):
    choice = {"finish_reason": finish, "message": {"role": "assistant", "content": content}}
    return Response(200, render("openai", {}, Say()).body | {"choices": [choice]} | fields)


def test_one_call_with_the_agents_parameters_and_no_agent_server(tmp_path, cli, model):
    agent = {"provider": "openai", "model": "m", "tools": [], "system_prompt": "Be brief.", "temperature": 0}
    write_chat_task(tmp_path, agent=agent)
    assert cli("run", env=model.chat_env).returncode == 0

    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Say hello."}]
    assert model.bodies == [{"model": "m", "temperature": 0, "messages": messages}]
    [attempt] = attempts_by_task(tmp_path)["greet"]
    assert (attempt["status"], attempt["turns"], attempt["tokens"]) == ("passed", 1, 37)
    assert attempt["cost_micro_cents"] is attempt["trace_id"] is None


@pytest.mark.parametrize(
    ("api", "route", "request_type", "tool_type", "limit"),
    [
        ("", "", None, None, "max_completion_tokens"),
        ("", "/responses", ResponseCreateParamsNonStreaming, FunctionToolParam, "max_output_tokens"),
        ("anthropic", "", MessageCreateParamsNonStreaming, ToolParam, "max_tokens"),
    ],
)
def test_one_suite_runs_on_each_api(tmp_path, cli, model, api, route, request_type, tool_type, limit):
    steps = [{"input": "One."}, {"input": "Two."}, {"input": "Three.", "new_session": True}]
    write_chat_task(tmp_path, "count", steps=steps, agent={"model": "counter", "system_prompt": "Count."})
    called = {"kind": "tool_called", "value": "weather", "matching": "Tromsø"}
    agent = {"model": "claude-haiku-4-5", "tools": [WEATHER], "max_completion_tokens": 99}
    write_chat_task(tmp_path, "call", called, agent=agent)
    model.script = lambda asked: Say(calls=[("weather", {"city": "Tromsø"})]) if asked.tools else "hello"
    env = {"HANGO_EVAL_CHAT_API": api, "HANGO_EVAL_CHAT_BASE_URL": f"{model.url}/v1{route}"}

    assert cli("run", "--fail-under", 1, env=model.chat_env | env).returncode == 0

    assert [[text for _, text in asked.messages] for asked in model.asked if not asked.tools] == [
        ["Count.", "One."],
        ["Count.", "One.", "hello", "Two."],
        ["Count.", "Three."],
    ]
    [call], [count] = attempts_by_task(tmp_path).values()
    assert (count["turns"], count["tokens"]) == (3, 111)
    assert call["cost_micro_cents"] == 30 * 100 + 7 * 500
    [body] = [asked.body for asked in model.asked if asked.tools]
    assert body[limit] == 99
    if request_type:
        TypeAdapter(request_type).validate_python(body, extra="forbid")
        TypeAdapter(tool_type).validate_python(body["tools"][0], extra="forbid")
    else:
        assert body["tools"] == [WEATHER]


def test_a_suite_may_mix_targets_and_the_key_is_optional(tmp_path, run, hango, model):
    write_chat_task(tmp_path, "bare")
    write_task(tmp_path, "served")
    model.key = None
    assert run("--fail-under", 1, env={"HANGO_EVAL_CHAT_BASE_URL": f"{model.url}/v1/"}).returncode == 0
    assert (len(hango.runs), len(model.requests)) == (1, 1)
    assert "Authorization" not in model.requests[0].headers


def test_each_kind_of_reply(tmp_path, cli, model):
    hidden_reasoning = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 925}
    cases = {
        "parts": (completion([{"type": "text", "text": "hello"}]), "passed", 37),
        "no-usage": (completion(usage=None), "passed", None),
        "refusal": (Say("I will not say hello.", stop="refusal"), "passed", 37),
        "cut-off": (Say("hello, and", stop="length"), "passed", 37),
        "total": (completion(usage=hidden_reasoning), "failed", 925),
        "reasoning": ("<think>Maybe hello? No.</think>Go away.", "failed", 37),
        "filtered": (Say("hello", stop="content_filter"), "failed", 37),
        "overlong": (OVERLONG, "failed", None),
        "broken-off": (completion(finish="error"), "error", None),
        "bad-request": (Fail(400, "invalid_request_error", "For tools, use /v1/responses."), "error", None),
        "flagged": (FLAGGED, "error", None),
        "not-json": (Response(200, b"hello"), "error", None),
    }
    limit, hello = {"kind": "max_tokens", "value": 100}, {"kind": "final_contains", "value": "hello"}
    for name in cases:
        write_chat_task(tmp_path, name, limit if name == "total" else hello, agent={"model": name})
    write_chat_task(tmp_path, "mute", {"kind": "final_not_contains", "value": "x"}, agent={"model": "mute"})
    cases["mute"] = (Say(reasoning="Hm.", stop="length"), "failed", 37)
    model.script = lambda asked: cases[asked.model][0]

    cli("run", "--retry-for", "0.2s", env=model.chat_env)

    first = {name: attempts[0] for name, attempts in attempts_by_task(tmp_path).items()}
    assert {name: (a["status"], a["tokens"]) for name, a in first.items()} == {
        name: case[1:] for name, case in cases.items()
    }
    assert {a["owner"] for a in first.values() if a["status"] == "error"} == {"provider"}
    assert "limit of output tokens" in first["mute"]["exception"]
    assert "too long" in first["overlong"]["exception"]
    assert "flagged" in first["flagged"]["reason"]
    assert "HANGO_EVAL_CHAT_API=responses" in first["bad-request"]["reason"]


def test_transient_faults_are_retried(tmp_path, cli, model):
    write_chat_task(tmp_path)
    model.script = in_turn(Response(520), Response(522), OVERLOADED_IN_A_200, DROP, "hello")
    cli("run", env=model.chat_env)
    assert [attempt["status"] for attempt in attempts_by_task(tmp_path)["greet"]] == ["passed"]
    assert len(model.requests) == 5


def test_a_slow_model_fails_and_is_not_asked_again(tmp_path, cli, model):
    write_chat_task(tmp_path)
    model.script = lambda asked: model.stopping.wait() and "hello"
    cli("run", "--timeout", "1s", env=model.chat_env)
    [attempt] = attempts_by_task(tmp_path)["greet"]
    assert (attempt["status"], attempt["reason"], attempt["tokens"]) == ("failed", "timeout", None)
    assert len(model.requests) == 1


def test_an_endpoint_that_takes_no_connection_is_not_a_slow_model(tmp_path, cli):
    write_chat_task(tmp_path)
    with socket.create_server(("127.0.0.1", 0), backlog=0) as deaf, ExitStack() as stack:
        for _ in range(4):  # Once its queue is full, the system drops further attempts without a word.
            filler = stack.enter_context(socket.socket())
            filler.setblocking(False)
            filler.connect_ex(deaf.getsockname())
        env = {"HANGO_EVAL_CHAT_BASE_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"}
        done = cli("run", "--timeout", "1s", "--retry-for", "0.1s", env=env)
    assert done.returncode == 3
    assert {attempt["status"] for attempt in attempts_by_task(tmp_path)["greet"]} == {"error"}


def test_waiting_for_a_busy_endpoint_is_not_the_agents_time(tmp_path, cli, model):
    write_chat_task(tmp_path)
    model.script = in_turn(Response(429, headers={"Retry-After": "2"}), "hello")
    cli("run", "--timeout", "1.9s", env=model.chat_env)
    assert attempts_by_task(tmp_path)["greet"][0]["status"] == "passed"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Fail(401, "invalid_api_key", "No."), "HANGO_EVAL_CHAT_API_KEY"),
        (OUT_OF_QUOTA, "quota or credit is spent"),
    ],
)
def test_a_wrong_key_or_a_spent_quota_stops_the_run_at_once(tmp_path, cli, model, reply, cause):
    write_chat_task(tmp_path)
    model.script = in_turn(reply)
    done = cli("run", "--repeat", 9, "--concurrency", 1, env=model.chat_env)
    assert (done.returncode, len(model.requests)) == (3, 1)
    assert cause in " ".join(done.stdout.split())


def test_extra_headers_and_a_query_are_sent_and_their_secrets_are_not_shown(tmp_path, cli, model):
    write_chat_task(tmp_path)
    secrets = "key-in-a-header-0123", "key-in-a-query-0123"
    env = {
        "HANGO_EVAL_CHAT_BASE_URL": f"{model.url}/deployments/d?api-version=2026-01-01&key={secrets[1]}",
        "HANGO_EVAL_CHAT_HEADERS": f"anthropic-workspace-id: w:1\napi-key: {secrets[0]}",
    }
    model.script = in_turn(f"hello {secrets}")
    assert cli("run", "--fail-under", 1, env=model.chat_env | env).returncode == 0

    [request] = model.requests
    assert request.target == f"/deployments/d/chat/completions?api-version=2026-01-01&key={secrets[1]}"
    assert (request.headers["anthropic-workspace-id"], request.headers["api-key"]) == ("w:1", secrets[0])
    assert "key-in-a" not in attempts_by_task(tmp_path)["greet"][0]["final_text"]


def test_ones_own_price_serves_cost_checks_and_the_budget(tmp_path, cli, model):
    write_chat_task(tmp_path, "greet", {"kind": "max_cost_micro_cents", "value": 10**9})
    options = ["--price", "test-model = $1000, $10000", "--budget", "0.15", "--repeat", 5, "--concurrency", 1]
    assert cli("run", *options, env=model.chat_env).returncode == 3
    attempts = attempts_by_task(tmp_path)["greet"]
    assert [(a["status"], a["cost_micro_cents"]) for a in attempts] == [("passed", 10_000_000)] * 2


@pytest.mark.parametrize(
    ("fields", "env", "cause"),
    [
        ({}, {"HANGO_EVAL_CHAT_BASE_URL": ""}, "set HANGO_EVAL_CHAT_BASE_URL"),
        ({"agent": {}}, {}, "needs 'agent.model'"),
        ({"agent": {"model": "m", "stream": True}}, {}, "takes no"),
        ({"agent": {"model": "m", "tools": ["search"]}}, {}, "tool definitions"),
        ({"checks": [{"kind": "max_cost_micro_cents", "value": 9}]}, {}, "--price test-model=INPUT,OUTPUT"),
        ({"checks": [{"kind": "file_exists", "path": "/a"}]}, {}, "does not report files"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(tmp_path, cli, model, fields, env, cause):
    write_chat_task(tmp_path, **fields)
    done = cli("run", env=model.chat_env | env)
    assert (done.returncode, model.requests) == (2, [])
    assert cause in done.stderr
    assert "greet.json" in done.stderr
