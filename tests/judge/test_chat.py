import pytest

from tests.support.builders import attempts_by_task, write_task
from tests.support.fake_model import completion
from tests.support.http_server import Response


def write_chat_task(root, task_id="greet", *checks, **fields):
    return write_task(root, task_id, *checks, target="chat", **fields)


def test_one_call_with_the_agents_parameters_and_no_agent_server(tmp_path, cli, model):
    agent = {"provider": "openai", "model": "m", "tools": [], "system_prompt": "Be brief.", "temperature": 0}
    write_chat_task(tmp_path, agent=agent)
    assert cli("run", env=model.chat_env).returncode == 0

    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Say hello."}]
    assert model.bodies == [{"model": "m", "temperature": 0, "messages": messages}]
    [attempt] = attempts_by_task(tmp_path)["greet"]
    assert (attempt["status"], attempt["turns"], attempt["tokens"]) == ("passed", 1, 37)
    assert attempt["cost_micro_cents"] is attempt["trace_id"] is None


def test_steps_share_a_history_until_a_new_session(tmp_path, cli, model):
    steps = [{"input": "One."}, {"input": "Two."}, {"input": "Three.", "new_session": True}]
    write_chat_task(tmp_path, steps=steps, agent={"model": "m", "system_prompt": "Count."})
    cli("run", env=model.chat_env)
    assert [[message["content"] for message in body["messages"]] for body in model.bodies] == [
        ["Count.", "One."],
        ["Count.", "One.", "hello", "Two."],
        ["Count.", "Three."],
    ]
    [attempt] = attempts_by_task(tmp_path)["greet"]
    assert (attempt["turns"], attempt["tokens"]) == (3, 111)


def test_a_suite_may_mix_targets_and_the_key_is_optional(tmp_path, run, hango, model):
    write_chat_task(tmp_path, "bare")
    write_task(tmp_path, "served")
    model.key = ""
    assert run("--fail-under", 1, env={"HANGO_EVAL_CHAT_BASE_URL": f"{model.url}/v1/"}).returncode == 0
    assert (len(hango.runs), len(model.requests)) == (1, 1)
    assert "Authorization" not in model.requests[0].headers


def test_tool_calls_are_checked_but_not_run(tmp_path, cli, model):
    tools = [{"type": "function", "function": {"name": "weather"}}]
    called = {"kind": "tool_called", "value": "weather", "matching": "Tromsø"}
    write_chat_task(tmp_path, "greet", called, agent={"model": "m", "tools": tools})
    function = {"name": "weather", "arguments": '{"city": "Troms\\u00f8"}'}
    model.reply = lambda body: completion(None, "tool_calls", tool_calls=[{"id": "1", "function": function}])
    assert cli("run", "--fail-under", 1, env=model.chat_env).returncode == 0
    assert [body["tools"] for body in model.bodies] == [tools]


def test_each_kind_of_reply(tmp_path, cli, model):
    no_usage = completion("hello")
    del no_usage.body["usage"]
    cases = {
        "parts": (completion([{"type": "text", "text": "hello"}]), "passed", 37),
        "no-usage": (no_usage, "passed", None),
        "refusal": (completion(None, refusal="I will not say hello."), "passed", 37),
        "filtered": (completion("hello", "content_filter"), "failed", 37),
        "broken-off": (completion("hello", "error"), "error", None),
        "bad-request": (Response(400, {"error": {"message": "no such parameter"}}), "error", None),
        "not-json": (Response(200, b"hello"), "error", None),
    }
    for name in cases:
        write_chat_task(tmp_path, name, agent={"model": name})
    model.reply = lambda body: cases[body["model"]][0]
    assert cli("run", env=model.chat_env).returncode == 3
    seen = {name: (a["status"], a["tokens"]) for name, [a] in attempts_by_task(tmp_path).items()}
    assert seen == {name: case[1:] for name, case in cases.items()}


def test_a_slow_model_fails_and_is_not_asked_again(tmp_path, cli, model):
    write_chat_task(tmp_path)
    model.reply = lambda body: model.stopping.wait() and "hello"
    cli("run", "--timeout", "0.5s", env=model.chat_env)
    [attempt] = attempts_by_task(tmp_path)["greet"]
    assert (attempt["status"], attempt["reason"], attempt["tokens"]) == ("failed", "timeout", None)
    assert len(model.requests) == 1


def test_waiting_for_a_busy_endpoint_is_not_the_agents_time(tmp_path, cli, model):
    write_chat_task(tmp_path)
    replies = [Response(429, headers={"Retry-After": "2"}), "hello"]
    model.reply = lambda body: replies.pop(0)
    cli("run", "--timeout", "1.9s", env=model.chat_env)
    assert attempts_by_task(tmp_path)["greet"][0]["status"] == "passed"


def test_a_wrong_key_stops_the_run(tmp_path, cli, model):
    write_chat_task(tmp_path)
    model.key = "another"
    done = cli("run", "--repeat", 9, "--concurrency", 1, env=model.chat_env)
    assert (done.returncode, len(model.requests)) == (3, 1)
    assert "HANGO_EVAL_CHAT_API_KEY" in done.stdout


@pytest.mark.parametrize(
    ("fields", "env", "cause"),
    [
        ({}, {"HANGO_EVAL_CHAT_BASE_URL": ""}, "set HANGO_EVAL_CHAT_BASE_URL"),
        ({"agent": {}}, {}, "needs 'agent.model'"),
        ({"agent": {"model": "m", "stream": True}}, {}, "takes no"),
        ({"agent": {"model": "m", "tools": ["search"]}}, {}, "tool definitions"),
        ({"checks": [{"kind": "max_cost_micro_cents", "value": 9}]}, {}, "does not report cost"),
        ({"checks": [{"kind": "file_exists", "path": "/a"}]}, {}, "does not report files"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(tmp_path, cli, model, fields, env, cause):
    write_chat_task(tmp_path, **fields)
    done = cli("run", env=model.chat_env | env)
    assert (done.returncode, model.requests) == (2, [])
    assert cause in done.stderr
    assert "greet.json" in done.stderr
