"""Servers that show things late, or show only a sign of them. No `doctor` has been run on these."""

import itertools
from collections import Counter

import pytest

from tests.support.builders import attempts_by_task, write_task
from tests.support.fake_hango import error
from tests.support.http_server import Response
from tests.targets.server.dialects import obedient

SAVE = "Save the word teal to /notes/a.txt"
TOKENS = {"input_tokens": 50, "output_tokens": 10}


def first_attempts(tmp_path):
    return {name: attempts[0] for name, attempts in attempts_by_task(tmp_path).items()}


def changing_messages(change):
    def intercept(request, serve):
        normal = serve(request)
        if request.parts[-1] != "messages":
            return normal
        return Response(200, normal.body | {"data": change(normal.body["data"])})

    return intercept


def test_calls_that_are_kept_elsewhere_make_their_checks_errors(run, hango, tmp_path):
    write_task(tmp_path, "never", {"kind": "tool_not_called", "value": "write_file"}, input=SAVE)
    write_task(tmp_path, "called", {"kind": "tool_called", "value": "write_file"}, input=SAVE)
    write_task(tmp_path, "file", {"kind": "file_exists", "path": "/notes/b.txt"}, input=SAVE)
    write_task(tmp_path, "idle", {"kind": "tool_not_called", "value": "write_file"})
    hango.agent = obedient
    hango.intercept = changing_messages(
        lambda messages: [each | {"tool_calls": None} for each in messages if each["role"] != "tool"]
    )

    done = run()

    statuses = {name: attempt["status"] for name, attempt in first_attempts(tmp_path).items()}
    assert statuses == {"never": "error", "called": "error", "file": "error", "idle": "passed"}
    assert "routes.steps" in done.stderr


def test_a_result_that_is_kept_elsewhere_is_not_a_failure_of_the_agent(run, hango, tmp_path):
    write_task(tmp_path, "works", {"kind": "tool_called", "value": "write_file", "outcome": "ok"}, input=SAVE)
    hango.agent = obedient
    hango.intercept = changing_messages(
        lambda messages: [each for each in messages if each["role"] != "tool"]
    )

    run()

    attempt = first_attempts(tmp_path)["works"]
    assert attempt["status"] == "error" and "unknown whether a call of write_file failed" in attempt["reason"]


def test_each_thing_may_come_a_moment_late(run, hango, tmp_path):
    ceiling = {"kind": "max_cost_micro_cents", "value": 1500}
    write_task(tmp_path, "greet", ceiling, steps=[{"input": "Hello."}, {"input": "Goodbye."}])
    asked = Counter()

    def lagging(request, serve):
        asked[request.target] += 1
        times = asked[request.target]
        if request.parts[-1] == "runs" and times == 2:
            return error(409, "the session is locked")
        if request.parts[-1] in hango.runs and times == 1:
            return error(404, "no such run")
        if request.query.get("run_id") not in hango.runs:
            return serve(request)
        # At first there is nothing, and then tokens that have not been priced.
        totals = [{"calls": 0}, {"calls": 1, **TOKENS}, {"calls": 1, "cost_micro_cents": 1000, **TOKENS}]
        return Response(200, {"usage": None, "totals": totals[min(times, 3) - 1]})

    hango.intercept = lagging
    run()

    attempt = first_attempts(tmp_path)["greet"]
    assert (attempt["status"], attempt["cost_micro_cents"], len(hango.runs)) == ("failed", 2000, 2)


def test_an_answer_that_is_stored_late_is_waited_for(run, hango, tmp_path):
    write_task(tmp_path, "greet", {"kind": "final_contains", "value": "done"}, input=SAVE)
    hango.agent = obedient
    readings = itertools.count(1)
    hango.intercept = changing_messages(lambda messages: messages if next(readings) > 4 else messages[:-1])

    run()

    assert first_attempts(tmp_path)["greet"]["status"] == "passed"


SIGNS = {
    "another-agent": ("sessions", lambda body: body | {"agent_id": "default"}, "with another"),
    "another-file": ("files", lambda body: body | {"path": "/old/a.txt"}, "another file"),
    "part-of-a-file": ("files", lambda body: body | {"next_offset": 2}, "'next_offset'"),
    "part-of-the-usage": ("usage", lambda body: body | {"child_run_ids": ["r"]}, "'child_run_ids'"),
    "part-of-a-reply": (
        "messages",
        lambda body: body | {"data": [each | {"truncated": True} for each in body["data"]]},
        "'truncated'",
    ),
    "the-last-page": (
        "messages",
        lambda body: body | {"data": body["data"][-1:], "prev_cursor": "c"},
        "without the run's input",
    ),
}


@pytest.mark.parametrize("sign", SIGNS)
def test_a_sign_that_a_reply_is_not_the_whole_truth_is_an_error(run, hango, tmp_path, sign):
    route, change, cause = SIGNS[sign]
    write_task(tmp_path, "greet", {"kind": "file_exists", "path": "/notes/a.txt"}, input=SAVE)
    hango.agent = obedient
    hango.intercept = lambda request, serve: (
        Response(200, change(serve(request).body)) if request.parts[-1] == route else serve(request)
    )

    done = run()

    assert done.returncode == 3 and cause in done.stdout + done.stderr


def test_one_deletion_that_finds_no_agent_does_not_end_the_tidying(run, hango, tmp_path):
    write_task(tmp_path, "greet", isolate=True)
    deletions = itertools.count()

    def first_arrives_twice(request, serve):
        if request.method == "DELETE" and not next(deletions):
            serve(request)
        return serve(request)

    hango.intercept = first_arrives_twice
    run("--repeat", 3, "--concurrency", 1)

    assert (len(hango.runs), hango.agents) == (3, {})
