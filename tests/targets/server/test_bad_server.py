"""A server that misbehaves never changes a result, and never makes the gate green."""

import itertools
import time

import pytest

from tests.support.builders import attempts_by_task, read_results, write_task
from tests.support.fake_hango import error
from tests.support.faults import QUICKLY, Faults, on, renamed, stable
from tests.support.http_server import DROP, Response
from tests.support.process import cap_memory

NEVER = {"kind": "tool_not_called", "value": "rm"}
STREAM = {"Content-Type": "text/event-stream"}


def test_every_fault_at_once_gives_the_clean_results_and_no_second_run(run, hango, tmp_path):
    checks = [{"kind": "file_exists", "path": "/a"}, {"kind": "max_cost_micro_cents", "value": 5000}, NEVER]
    for index in range(12):
        script = {"calls": ["ls", "rm"][: index % 3], "files": {"/a": ""}, "seconds": 0.02}
        write_task(tmp_path, f"t{index}", *checks, script=script, isolate=index == 0)
    run("--repeat", 3, "--label", "clean")
    hango.intercept = faults = Faults(hango, seed=1)

    done = run("--repeat", 3, "--label", "faulty", "--baseline", "evals/results/clean.json")

    clean, faulty = (attempts_by_task(tmp_path, label).values() for label in ("clean", "faulty"))
    assert [list(map(stable, attempts)) for attempts in faulty] == [list(map(stable, a)) for a in clean]
    assert (done.returncode, len(hango.runs), len(hango.agents)) == (0, 72, 11)
    assert faults.count > 30


def test_a_cut_stream_resumes_after_its_last_event(run, hango, tmp_path):
    write_task(tmp_path, script={"seconds": 1})
    cuts = iter([True])

    def cut_once(events):
        yield next(events)
        if next(cuts, False):
            raise ConnectionError
        yield from events

    on(hango, "/events", lambda normal: Response(200, cut_once(normal.body), STREAM))

    run()

    resumed = [request.headers.get("Last-Event-ID") for request in hango.requests if "events" in request.path]
    assert resumed == [None, "1"]


@pytest.mark.parametrize("stream", ["missing", "silent", "lying"])
def test_the_state_comes_from_the_run_whatever_the_stream_does(run, hango, tmp_path, stream):
    write_task(tmp_path, script={"seconds": 0.3})

    def events():
        yield b'event: run.state\ndata: {"state": "failed"}\n\n' if stream == "lying" else b": ping\n\n"
        hango.stopping.wait()

    on(
        hango,
        "/events",
        lambda _: error(404, "no") if stream == "missing" else Response(200, events(), STREAM),
    )

    assert run("--fail-under", 1).returncode == 0


def test_retry_after_is_respected_beyond_the_usual_patience(run, hango, tmp_path):
    write_task(tmp_path)
    asked = []

    def busy_once(normal):
        asked.append(time.monotonic())
        return normal if asked[1:] else error(429, "busy", Retry_After=1)

    on(hango, "/runs", busy_once)

    assert run(*QUICKLY, "--fail-under", 1).returncode == 0
    assert asked[1] - asked[0] >= 1


def test_a_server_that_takes_few_runs_at_once_is_eased_off_and_loses_nothing(run, hango, tmp_path):
    write_task(tmp_path, script={"seconds": 0.15})
    hango.intercept = lambda request, serve: (
        error(429, "busy", Retry_After=0)
        if request.path.endswith("/runs")
        and sum(r.state == "running" for r in list(hango.runs.values())) >= 2
        else serve(request)
    )

    done = run("--repeat", 20, "--concurrency", 16, "--retry-for", "1s")

    assert [attempt["status"] for attempt in attempts_by_task(tmp_path)["greet"]] == ["passed"] * 20
    assert "easing off to 8" in (tmp_path / done.stderr.splitlines()[-1].removeprefix("Log: ")).read_text()


def test_a_wrong_key_stops_the_run_at_once_and_is_not_repeated(run, hango, tmp_path):
    write_task(tmp_path)

    done = run("--repeat", 100, env={"HANGO_EVAL_API_KEY": "wrong-key-123"})

    assert done.returncode == 3 and "rejected the API key" in done.stderr
    assert len(hango.requests) <= 2
    assert "wrong-key-123" not in done.stdout + done.stderr + str(read_results(tmp_path))


@pytest.mark.parametrize("earlier_tokens", [0, 900], ids=["fresh tenant", "used tenant"])
def test_a_server_that_ignores_the_usage_filter_stops_the_run(run, hango, tmp_path, earlier_tokens):
    write_task(tmp_path)
    totals = lambda: earlier_tokens + len(hango.runs)  # noqa: E731
    on(
        hango,
        "/usage",
        lambda _: Response(200, {"input_tokens": totals(), "output_tokens": 0, "cost_micro_cents": 0}),
    )

    done = run("--repeat", 9, "--concurrency", 1)

    assert done.returncode == 3 and "ignores the run_id filter" in done.stderr
    assert len(hango.runs) == (0 if earlier_tokens else 1)
    assert attempts_by_task(tmp_path) == {"greet": []}


def test_an_unreachable_server_is_exit_3(run, hango, tmp_path):
    write_task(tmp_path)
    hango.stop()

    done = run(*QUICKLY, "--repeat", 1000)

    assert done.returncode == 3 and f"{hango.url} is unreachable" in done.stderr


@pytest.mark.parametrize("reply", [DROP, error(503, "down"), error(429, "busy", Retry_After=86400)])
def test_a_server_that_goes_down_stops_a_big_suite_and_keeps_what_was_done(run, hango, tmp_path, reply):
    write_task(tmp_path)
    hango.intercept = lambda request, serve: reply if len(hango.runs) > 20 else serve(request)

    done = run(*QUICKLY, "--repeat", 5000)

    results = read_results(tmp_path)
    assert (done.returncode, results["complete"]) == (3, False)
    assert 5 <= len(results["tasks"][0]["attempts"]) <= 50


def test_one_route_that_always_fails_does_not_cost_the_whole_suite(run, hango, tmp_path):
    for index in range(50):
        write_task(tmp_path, f"t{index}", NEVER)
    on(hango, "/messages", lambda _: error(400, "no"))

    done = run("--repeat", 4)

    assert done.returncode == 3 and "in a row ended in errors" in done.stderr
    assert len(hango.runs) < 30


def test_errors_are_kept_out_of_the_rate_and_give_no_verdict(run, hango, tmp_path):
    write_task(tmp_path, "greet", NEVER)
    works = iter([True])
    on(hango, "/messages", lambda normal: normal if next(works, False) else error(400, "no"))

    done = run("--repeat", 4)

    assert done.returncode == 3 and "1 of 4 scored" in done.stdout
    assert sorted(str(attempt["score"]) for attempt in attempts_by_task(tmp_path)["greet"]) == [
        "1.0",
        *["None"] * 3,
    ]


def test_usage_that_never_comes_is_unknown_and_never_zero(run, tmp_path):
    script = {"tokens": 0, "cost": 0}
    write_task(tmp_path, "free", script=script)
    write_task(tmp_path, "ceiling", {"kind": "max_cost_micro_cents", "value": 9}, script=script)

    assert run().returncode == 3

    [ceiling], [free] = attempts_by_task(tmp_path).values()
    assert (free["status"], free["tokens"], free["cost_micro_cents"]) == ("passed", None, None)
    assert ceiling["status"] == "error"


@pytest.mark.parametrize(
    ("ending", "field"),
    [
        ("/agents", "id"),
        ("/sessions", "id"),
        ("/runs", "id"),
        *(("/messages", name) for name in ("data", "role", "content", "tool_calls")),
        *(("/messages", name) for name in ("name", "arguments", "is_error", "tool_call_id")),
        ("/files", "content"),
        ("/usage", "cost_micro_cents"),
    ],
)
def test_a_missing_field_is_an_error_that_names_it(run, hango, tmp_path, ending, field):
    checks = (
        NEVER,
        {"kind": "tool_called", "value": "ls", "outcome": "ok"},
        {"kind": "file_exists", "path": "/a"},
    )
    write_task(tmp_path, "greet", *checks, script={"calls": ["ls"], "files": {"/a": ""}})
    on(hango, ending, renamed(field, "other"))

    assert run().returncode == 3

    [attempt] = attempts_by_task(tmp_path)["greet"]
    assert attempt["status"] == "error"
    # Only a check that asks for a call's outcome misses `is_error`, and it names the call.
    place = "a call of ls" if field == "is_error" else ending.strip("/")
    assert f"'{field}'" in attempt["reason"] and place in attempt["reason"]


def endless_pages():
    numbers = itertools.count()
    return lambda _: Response(200, {"data": [], "next_cursor": str(next(numbers))})


@pytest.mark.parametrize(
    ("ending", "reply", "cause"),
    [
        ("/messages", lambda _: Response(200, itertools.repeat(b" " * 2**20)), "limit of 64 MB"),
        ("/events", lambda _: Response(200, itertools.repeat(b"data: " * 2**16), STREAM), "limit of 16 MB"),
        ("/messages", lambda _: Response(200, b"[" * 10**6), "nested more than 100"),
        ("/messages", lambda _: Response(200, b"<html>"), "not usable JSON"),
        ("/messages", lambda _: Response(200, {"data": [], "next_cursor": None}), "no messages"),
        ("/messages", lambda _: Response(200, {"data": [], "next_cursor": "1"}), "same page twice"),
        ("/messages", endless_pages(), "limit of 10,000 pages"),
        ("/sessions", lambda _: Response(307, b"", {"Location": "/elsewhere"}), "redirect to /elsewhere"),
    ],
)
def test_a_reply_past_a_limit_or_of_no_use_is_refused(run, hango, tmp_path, ending, reply, cause):
    write_task(tmp_path, "greet", NEVER)
    on(hango, ending, reply)

    assert run(preexec_fn=cap_memory).returncode == 3
    assert cause in attempts_by_task(tmp_path)["greet"][0]["reason"]
