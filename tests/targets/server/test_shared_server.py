"""A server that is also busy with others' work, and what belongs to a run in the messages that it keeps."""

import socket

import pytest

from tests.support.builders import attempts_by_task, write_json, write_task
from tests.support.fake_hango import Answer, error
from tests.support.http_server import Response
from tests.support.process import wait_until

NEVER = {"kind": "tool_not_called", "value": "rm"}


def test_two_runs_on_one_tenant_each_test_their_own_agent(cli, run, hango, tmp_path):
    write_task(tmp_path / "theirs", script={"text": "broken"})
    write_task(tmp_path, script={"text": "hello"})

    def after_their_run(request, serve):
        if request.path == "/v1/sessions" and len(hango.runs) == 1 and not started:
            started.append(True)
            run(cwd=tmp_path / "theirs")
        return serve(request)

    started, hango.intercept = [], after_their_run

    assert run("--repeat", 3, "--concurrency", 1, "--fail-under", 1).returncode == 0
    assert attempts_by_task(tmp_path / "theirs")["greet"][0]["final_text"] == "broken"


@pytest.mark.parametrize("stream", [True, False], ids=["followed", "polled"])
def test_time_in_the_queue_is_not_the_agents(run, hango, tmp_path, stream):
    write_task(tmp_path, "patient", script={"queued": 5})
    write_task(tmp_path, "slow", script={"queued": 1, "seconds": 600})
    hango.intercept = lambda request, serve: (
        serve(request) if stream or not request.path.endswith("/events") else error(404, "no")
    )

    run("--timeout", "3s")

    [patient], [slow] = attempts_by_task(tmp_path).values()
    assert (patient["status"], slow["status"], slow["reason"]) == ("passed", "failed", "timeout")
    assert patient["duration_ms"] < 3000 <= slow["duration_ms"]


def test_the_answer_is_the_last_message_of_the_step_that_has_text(run, hango, tmp_path):
    write_task(tmp_path, script={"calls": ["ls"], "text": " "})

    def with_text_beside_the_call(request, serve):
        reply = serve(request)
        if request.path.endswith("/messages"):
            reply.body["data"][1]["content"] = "hello"
        return reply

    hango.intercept = with_text_beside_the_call

    assert run("--fail-under", 1).returncode == 0


@pytest.mark.parametrize("marked_by", ["run_id", "profile"])
def test_a_subagents_calls_count_and_its_words_are_not_the_answer(run, hango, tmp_path, marked_by):
    write_json(tmp_path / "p.json", {"message": {"subagent": "parent"}})
    write_task(tmp_path, "greet", NEVER)
    hango.agent = lambda _: Answer("", ["ls"])
    mark = {"run_id": "inner"} if marked_by == "run_id" else {"parent": "call-0"}
    inner = [
        {"role": "user", "content": "Tidy up."},
        {"role": "assistant", "content": "Gone.", "tool_calls": [{"id": "x", "name": "rm", "arguments": {}}]},
        {"role": "tool", "content": "", "tool_call_id": "x"},
    ]

    def with_a_subagent(request, serve):
        reply = serve(request)
        if request.path.endswith("/messages"):
            reply.body["data"][1]["content"] = "Delegating."
            reply.body["data"][2:2] = [message | mark for message in inner]
        return reply

    hango.intercept = with_a_subagent

    run("--api-profile", "p.json")

    [attempt] = attempts_by_task(tmp_path)["greet"]
    assert (attempt["status"], attempt["tools"], attempt["final_text"]) == (
        "failed",
        ["ls", "rm"],
        "Delegating.",
    )


def test_a_run_that_has_succeeded_by_its_start_reply_is_not_followed(run, hango, tmp_path):
    write_task(tmp_path)

    def when_it_has_ended(request, serve):
        reply = serve(request)
        return Response(200, hango.runs[reply.body["id"]].describe()) if reply.status == 202 else reply

    hango.intercept = when_it_has_ended

    assert run("--fail-under", 1).returncode == 0
    [[attempt]], [served] = attempts_by_task(tmp_path).values(), hango.runs.values()
    assert attempt["trace_id"] == served.trace_id
    assert not any(request.path.startswith("/v1/runs") for request in hango.requests)


def test_behind_the_gateway_a_run_is_started_with_a_trace_to_pass_on(run, hango, tmp_path):
    write_task(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    run("--gateway", port, env={"OPENAI_BASE_URL": hango.url, "ANTHROPIC_BASE_URL": hango.url})

    assert [request.parts[-1] for request in hango.requests if "traceparent" in request.headers] == ["runs"]


def test_a_server_that_never_answers_is_asked_once(run, hango, tmp_path):
    write_task(tmp_path)
    hango.intercept = lambda *_: (hango.stopping.wait(), Response())[1]

    done = run("--retry-for", "1s", "--repeat", 50)

    assert (done.returncode, len(hango.requests)) == (3, 1) and "no reply in 6s" in done.stderr


def test_an_attempt_is_kept_when_a_signal_comes_while_its_agent_is_removed(cli, hango, tmp_path):
    write_task(tmp_path, isolate=True)
    hango.intercept = lambda request, serve: (
        request.method == "DELETE" and hango.stopping.wait(),
        serve(request),
    )[1]

    with cli.start("run", env=hango.env) as process:
        wait_until(lambda: any(request.method == "DELETE" for request in hango.requests))
        process.terminate()
        process.communicate()

    assert [attempt["status"] for attempt in attempts_by_task(tmp_path)["greet"]] == ["passed"]
