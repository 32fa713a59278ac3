"""`--resume` keeps no attempt that another build behind the same address made."""

import pytest

from tests.support.builders import read_results, write_task
from tests.support.fake_hango import Answer

DOLLAR = 100_000_000


@pytest.mark.parametrize("sign", ["none", "header", "forgotten runs", "behaviour"])
def test_a_new_build_is_noticed(run, hango, tmp_path, sign):
    def serve_as(version):
        def intercept(request, serve):
            response = serve(request)
            response.headers = {**response.headers, "X-Version": version}
            return response

        hango.intercept = intercept

    write_task(tmp_path, "greet")
    hango.agent = lambda turn: Answer("hello", cost=DOLLAR)
    serve_as("1")
    assert run("--repeat", 8, "--concurrency", 1, "--budget", 4).returncode == 3
    old = {attempt["id"] for attempt in read_results(tmp_path)["tasks"][0]["attempts"]}

    if sign == "header":
        serve_as("2")
    elif sign == "forgotten runs":
        hango.runs.clear()
    elif sign == "behaviour":
        hango.agent = lambda turn: Answer("no")
    assert run("--repeat", 8, "--resume").returncode == 0
    now = {attempt["id"] for attempt in read_results(tmp_path)["tasks"][0]["attempts"]}
    assert (len(now), len(now & old)) == (8, 4 if sign == "none" else 0)


def test_harder_tasks_that_come_later_are_not_taken_for_a_new_build(run, hango, tmp_path):
    write_task(tmp_path, "a-easy")
    write_task(tmp_path, "b-hard", {"kind": "final_contains", "value": "never said"})
    hango.agent = lambda turn: Answer("hello", cost=DOLLAR)
    assert run("--repeat", 8, "--concurrency", 1, "--budget", 8).returncode == 3

    run("--repeat", 8, "--resume")

    assert len(hango.runs) == 16
