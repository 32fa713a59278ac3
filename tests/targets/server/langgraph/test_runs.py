"""Starting a run once, and telling how it ended."""

import random

import pytest

from tests.support.builders import attempts_by_task, write_task
from tests.support.http_server import DROP, Response
from tests.targets.server.langgraph.stand_in import Outcome, ai, used


def is_start(request):
    return request.method == "POST" and request.path.endswith("/runs")


@pytest.mark.parametrize("fault", [DROP, Response(504)], ids=["dropped", "gateway-timeout"])
@pytest.mark.parametrize("seconds", [0, 0.3], ids=["ended", "live"])
def test_a_lost_reply_starts_no_second_run(attempt, server, fault, seconds):
    def lose_reply(request, serve):
        reply = serve(request)
        return fault if is_start(request) else reply

    server.intercept, server.graph = lose_reply, lambda text: Outcome([ai(text)], seconds=seconds)
    result = attempt(steps=[{"input": "One."}, {"input": "hello"}])
    assert (result["status"], result["turns"], len(server.runs)) == ("passed", 2, 2)


def test_a_request_that_arrives_just_before_its_repeat_is_the_run(attempt, server):
    held = []

    def delay_the_first(request, serve):
        if is_start(request) and not held:
            held.append(request)
            return Response(504)
        if is_start(request):
            serve(held[0])
        return serve(request)

    server.intercept, server.graph = delay_the_first, lambda text: Outcome([ai(text)], seconds=1)
    result = attempt()
    assert (result["status"], [result["run_id"]]) == ("passed", list(server.runs))


def test_requests_are_retried_and_runs_are_not(run, server, tmp_path):
    luck = random.Random(9)

    def flaky(request, serve):
        if (draw := luck.random()) < 0.08:
            return Response(503)
        reply = serve(request)
        return DROP if draw < 0.16 else reply

    server.intercept = flaky
    write_task(tmp_path)
    assert run("--repeat", 36).returncode == 0
    assert [each["status"] for each in attempts_by_task(tmp_path)["greet"]] == ["passed"] * 36
    assert len(server.runs) == len(server.threads) == 36


def test_the_duration_is_the_servers_own_and_the_cost_is_unknown(attempt, server):
    server.graph = lambda text: Outcome([ai(text)], reported_seconds=42.5)
    result = attempt()
    assert (result["status"], result["duration_ms"], result["cost_micro_cents"]) == ("passed", 42_500, None)


@pytest.mark.parametrize(
    ("status", "thread_status", "reason"),
    [
        ("success", "interrupted", "awaiting_approval"),
        ("error", "error", "failed"),
        ("timeout", "error", "failed"),
    ],
)
def test_a_run_that_does_not_finish_is_the_agents_failure(attempt, server, status, thread_status, reason):
    server.graph = lambda text: Outcome([ai(text)], status=status, thread_status=thread_status)
    result = attempt()
    assert (result["status"], result["reason"], len(server.runs)) == ("failed", reason, 1)


def test_the_graphs_error_is_the_attempts_exception(attempt, server, cli):
    error = {"error": "KeyError", "message": "no such model"}
    server.graph = lambda _: Outcome([], {"messages": []}, "error", "error", error)
    result = attempt()
    assert (result["reason"], result["tokens"]) == ("failed", None)
    assert "no such model" in cli("show", "local", "greet").stdout
    assert result["exception"] == "KeyError: no such model"


def test_a_run_that_the_server_or_the_provider_ends_is_an_error(attempt, server):
    server.graph = lambda text: Outcome([ai(text)], status="interrupted", thread_status="interrupted")
    assert attempt()["owner"] == "harness"
    error = {"error": "OpenAIRateLimitError", "message": "An internal error occurred"}
    server.graph = lambda _: Outcome([], {}, "error", "error", error)
    assert attempt()["owner"] == "provider"


def test_time_in_the_queue_is_not_the_agents(attempt, server):
    server.graph = lambda text: Outcome([ai(text)], pending=4, reported_seconds=4)
    result = attempt(options=("--timeout", "2s"))
    assert result["status"] == "passed" and result["duration_ms"] < 2000


def test_a_timeout_cancels_the_run(attempt, server):
    server.graph = lambda _: Outcome(used("ls"), seconds=600)
    result = attempt(options=("--timeout", "0.3s"))
    assert (result["status"], result["reason"], result["tokens"]) == ("failed", "timeout", None)
    assert [run.status for run in server.runs.values()] == ["interrupted"]


def test_an_unknown_status_is_an_error(attempt, server):
    server.graph = lambda text: Outcome([ai(text)], status="paused")
    result = attempt()
    assert result["status"] == "error"
    assert "unknown status 'paused'" in result["reason"]
