"""Faults that leave something about a run unknown must not decide its result."""

import itertools
import time

import pytest

from hango_eval.checks.base import GradingContext
from hango_eval.checks.limits import MaxDuration
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import Step, Transcript
from tests.support.builders import attempts_by_task, read_results, write_json, write_task
from tests.support.fake_hango import Answer, error
from tests.support.faults import QUICKLY, on
from tests.support.http_server import Response

NEVER = {"kind": "tool_not_called", "value": "rm"}
NOT_SAID = {"kind": "final_not_contains", "value": "password"}


def only_attempt(tmp_path):
    [attempt] = attempts_by_task(tmp_path)["greet"]
    return attempt


def fail_once(hango, is_target, reply):
    pending = [reply]
    hango.intercept = lambda request, serve: (
        pending.pop()(request, serve) if pending and is_target(request) else serve(request)
    )


def test_a_missing_answer_passes_no_check(run, tmp_path):
    write_task(tmp_path, "greet", NOT_SAID, NEVER, script={"text": None})

    assert run().returncode == 3


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"run_id": ""}, "failed"),
        ({"run_id": "other"}, "error"),
        ({"content": [{"text": {"a": 1}}]}, "error"),
    ],
)
def test_an_odd_answer_is_never_read_as_empty(run, hango, tmp_path, change, status):
    write_task(tmp_path, "greet", NOT_SAID, script={"text": "the password"})
    on(hango, "/messages", lambda normal: (normal.body["data"][-1].update(change), normal)[1])

    run()

    assert only_attempt(tmp_path)["status"] == status


@pytest.mark.parametrize(("expression", "status"), [('"next_cursor"', "failed"), ('"next-page"', "error")])
def test_an_expression_that_finds_no_cursor_does_not_end_the_paging(run, hango, tmp_path, expression, status):
    write_json(tmp_path / "p.json", {"routes": {"messages": {"fields": {"next_cursor": expression}}}})
    write_task(tmp_path, "greet", NEVER, script={"calls": ["ls", "rm"]})
    hango.page_size = 3

    run("--api-profile", "p.json")

    assert only_attempt(tmp_path)["status"] == status


@pytest.mark.parametrize(
    ("script", "reason"), [({"seconds": 600}, "timeout"), ({"state": "failed"}, "failed")]
)
def test_a_run_that_failed_stays_a_failure_when_it_cannot_be_read(run, hango, tmp_path, script, reason):
    write_task(tmp_path, script=script)
    on(hango, "/messages", lambda _: error(409, "not now"))

    assert run("--timeout", "1s", "--fail-under", 1).returncode == 1
    assert (only_attempt(tmp_path)["reason"], only_attempt(tmp_path)["tools"]) == (reason, None)


def test_a_slow_run_does_not_slip_past_the_timeout_while_its_read_is_retried(run, hango, tmp_path):
    write_task(tmp_path, script={"seconds": 2})
    fail_once(hango, lambda request: len(request.parts) == 3, lambda *_: error(429, "busy", Retry_After=2))

    run("--timeout", "1s")

    assert only_attempt(tmp_path)["status"] == "error"


def test_a_lost_start_reply_does_not_make_a_slow_run_quick(run, hango, tmp_path):
    write_task(tmp_path, "greet", {"kind": "max_duration", "value": 1}, script={"seconds": 2.8})

    def late_failure(request, serve):
        serve(request)
        time.sleep(3)
        return error(502, "lost")

    fail_once(hango, lambda request: request.path.endswith("/runs"), late_failure)

    run()

    assert (only_attempt(tmp_path)["status"], only_attempt(tmp_path)["duration_ms"]) == ("error", None)


def test_a_throttled_stream_does_not_make_a_quick_run_slow(run, hango, tmp_path):
    write_task(tmp_path, "greet", {"kind": "max_duration", "value": 20}, script={"seconds": 0.3})
    on(hango, "/events", lambda _: error(429, "busy", Retry_After=30))

    assert run("--fail-under", 1).returncode == 0
    assert sum("events" in request.path for request in hango.requests) == 1


def test_one_broken_session_is_not_a_dead_server(run, hango, tmp_path):
    write_task(tmp_path)
    hango.intercept = lambda request, serve: (
        error(500, "no")
        if request.parts[2:] == [next(iter(hango.sessions), ""), "messages"]
        else serve(request)
    )

    assert run(*QUICKLY, "--repeat", 12, "--concurrency", 1).returncode == 0
    assert read_results(tmp_path)["complete"]


def test_several_long_retry_afters_are_waited_out(run, hango, tmp_path):
    write_task(tmp_path)
    asked = itertools.count()
    on(hango, "/sessions", lambda normal: normal if next(asked) > 2 else error(429, "busy", Retry_After=0.6))

    assert run(*QUICKLY, "--fail-under", 1).returncode == 0


def test_zero_tokens_with_a_cost_is_not_yet_the_usage(run, hango, tmp_path):
    write_task(tmp_path)
    early = Response(200, {"input_tokens": 0, "output_tokens": 0, "cost_micro_cents": 5})
    fail_once(hango, lambda request: request.path == "/v1/usage" and hango.runs, lambda *_: early)

    run()

    assert only_attempt(tmp_path)["tokens"] == 120


def test_an_incomplete_baseline_costs_no_run(run, hango, tmp_path):
    write_task(tmp_path)
    run("--label", "base", "--budget", 0)

    assert (run("--baseline", "evals/results/base.json").returncode, hango.runs) == (3, {})


@pytest.mark.parametrize(
    ("check", "status"),
    [
        ({"kind": "tool_not_called", "value": "a", "matching": "hg-test"}, "error"),
        ({"kind": "python", "value": "code.py:yes"}, "error"),
        ({"kind": "final_contains", "value": "hg-test-0123456789abcdef"}, "error"),
        ({"kind": "tool_not_called", "value": "a"}, "passed"),
        ({"kind": "tool_called", "value": "a"}, "failed"),
    ],
)
def test_rescoring_a_redacted_conversation_judges_only_what_it_can(cli, run, hango, tmp_path, check, status):
    (tmp_path / "code.py").write_text("def yes(): return True")
    hango.agent = lambda _: Answer(hango.key)
    write_task(tmp_path, "greet", check)
    run()

    cli("rescore", "local", "--label", "new", env=hango.env)

    assert attempts_by_task(tmp_path, "new")["greet"][0]["status"] == status


def test_rescoring_does_not_hand_a_check_another_kind_of_seed(cli, run, tmp_path):
    (tmp_path / "code.py").write_text("def seed(): return {1, 2}\ndef has(a): return a.seed == {1, 2}")
    write_task(tmp_path, "greet", {"kind": "python", "value": "code.py:has"}, setup="code.py:seed")
    assert run("--fail-under", 1).returncode == 0

    assert cli("rescore", "local", "--label", "new").returncode == 3


@pytest.mark.parametrize(
    ("likely", "bounds", "score"),
    [
        (900, (600, 1000), True),
        (900, (850, 1100), True),
        (1100, (1001, 5000), False),
        (None, (0, 900), True),
        (None, (1500, 9000), False),
        (1100, (1000, 1251), None),
        (900, (700, 1001), None),
    ],
)
def test_a_duration_is_judged_unless_wide_bounds_straddle_the_limit(likely, bounds, score):
    check = MaxDuration(kind="max_duration", value=1)
    context = GradingContext(None, Transcript([Step("", duration_ms=likely, duration_range_ms=bounds)]), "")

    if score is None:
        with pytest.raises(AttemptError, match="unknown"):
            check.evaluate(context)
    else:
        assert check.evaluate(context).score is score
