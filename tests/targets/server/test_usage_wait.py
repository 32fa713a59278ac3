"""While the first runs show whether usage is prompt, other attempts go ahead where that is safe."""

import time

import pytest

from tests.support.builders import attempts_by_task, write_json, write_task
from tests.support.http_server import Response

CEILING = {"kind": "max_cost_micro_cents", "value": 3000}
HALF = {"input_tokens": 50, "output_tokens": 10, "cost_micro_cents": 2500}


def serve_totals(hango, *, rest_after=None):
    """Bare totals, which double after `rest_after` seconds. Returns the times of each run's readings."""
    looks = {}

    def totals(request, serve):
        normal = serve(request)
        if request.parts[1] != "usage" or not normal.body["input_tokens"]:
            return normal
        times = looks.setdefault(request.target, [])
        times.append(time.monotonic())
        parts = 2 if rest_after and times[-1] - times[0] > rest_after else 1
        return Response(200, {name: amount * parts for name, amount in HALF.items()})

    hango.intercept = totals
    return looks


def overlapped(looks):
    first, second, *_ = looks.values()
    return second[0] < first[-1]


def test_five_runs_are_watched_at_once_and_the_rest_are_read_once(run, hango, tmp_path):
    # Slow enough that some runs end after the first watched one has settled, and before the fifth has.
    write_task(tmp_path, "greet", CEILING, script={"seconds": 0.2})
    looks = serve_totals(hango)

    assert run("--repeat", 12, "--concurrency", 1, "--fail-under", 1).returncode == 0

    assert overlapped(looks)
    assert [len(times) > 1 for times in looks.values()] == [True] * 5 + [False] * 7


def test_runs_that_waited_for_the_watched_ones_are_read_again_on_a_late_server(run, hango, tmp_path):
    write_task(tmp_path, "greet", CEILING)
    serve_totals(hango, rest_after=0.5)

    run("--repeat", 8)

    attempts = attempts_by_task(tmp_path)["greet"]
    assert [(each["status"], each["cost_micro_cents"]) for each in attempts] == [("failed", 5000)] * 8


@pytest.mark.parametrize("reason", ["budget", "file"])
def test_an_attempt_keeps_its_place_if_more_depends_on_it(run, hango, tmp_path, reason):
    checks = [{"kind": "file_contains", "path": "/a.txt", "value": "teal"}] if reason == "file" else []
    write_task(tmp_path, "greet", CEILING, *checks)
    looks = serve_totals(hango)

    run("--repeat", 2, "--concurrency", 1, *(["--budget", 1] if reason == "budget" else []))

    assert not overlapped(looks)


def test_a_profile_can_say_that_usage_is_never_late(run, hango, tmp_path):
    write_task(tmp_path, "greet", CEILING)
    write_json(tmp_path / "prompt.json", {"usage_delay": 0})
    looks = serve_totals(hango)

    assert run("--repeat", 2, "--api-profile", "prompt.json", "--fail-under", 1).returncode == 0

    assert [len(times) for times in looks.values()] == [1, 1]
