"""`--resume` keeps no attempt that another build behind the same address made."""

import re

import pytest

from hango_eval.llm import formats
from hango_eval.records.logs import read_conversations
from hango_eval.records.results import Results
from hango_eval.runner.plan import resume_keys
from hango_eval.settings import Settings
from hango_eval.suite.loading import load_tasks
from tests.support import builders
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


def test_after_a_long_pause_a_finished_task_starts_again_if_it_now_fails(run, hango, tmp_path):
    for task_id in ("a-broken", "b-sound", "c-unfinished"):
        write_task(tmp_path, task_id, input=task_id)
    hango.agent = lambda turn: Answer("hello", cost=DOLLAR)
    assert run("--repeat", 2, "--concurrency", 1, "--budget", 4).returncode == 3
    sound = read_results(tmp_path)["tasks"][1]["attempts"]
    journal = tmp_path / "evals/results/journal/local.jsonl"
    journal.write_text(re.sub(r'("started_at":")\d{4}', r"\g<1>2020", journal.read_text()))

    hango.agent = lambda turn: Answer("no" if turn.input == "a-broken" else "hello")
    run("--repeat", 2, "--resume")

    attempts = [task["attempts"] for task in read_results(tmp_path)["tasks"]]
    statuses = [[attempt["status"] for attempt in each] for each in attempts]
    assert statuses == [["failed"] * 2, ["passed"] * 2, ["passed"] * 2]
    assert [attempt["id"] for attempt in attempts[1]] == [attempt["id"] for attempt in sound]
    assert len(hango.runs) == 4 + 2 + 4
    logged = {each.attempt.id for each in read_conversations(tmp_path / "evals/results", "local")}
    assert logged == {attempt["id"] for each in attempts for attempt in each}


@pytest.mark.parametrize(
    ("before", "statuses"), [("no", ["failed"] * 2), ("hello", ["passed"] * 2 + ["failed"])]
)
def test_a_critical_tasks_failure_outlives_a_long_pause(run, hango, tmp_path, before, statuses):
    write_task(tmp_path, "a-critical", critical=True)
    write_task(tmp_path, "b-unfinished")
    hango.agent = lambda turn: Answer(before, cost=DOLLAR)
    run("--repeat", 2, "--concurrency", 1, "--budget", 2)
    journal = tmp_path / "evals/results/journal/local.jsonl"
    journal.write_text(re.sub(r'("started_at":")\d{4}', r"\g<1>2020", journal.read_text()))

    answers = iter(["no"])
    hango.agent = lambda turn: Answer(next(answers, "hello"))
    done = run("--repeat", 2, "--resume")

    attempts = read_results(tmp_path)["tasks"][0]["attempts"]
    assert (done.returncode, [attempt["status"] for attempt in attempts]) == (1, statuses)


def test_every_variable_that_holds_a_models_address_is_watched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "agent.py").touch()
    write_task(tmp_path, "greet", target="agent.py:answer")
    tasks = load_tasks(Settings().tasks)
    results = Results.model_validate(builders.results({"greet": "P"}) | {"git_commit": None})

    def changes_the_keys(variable):
        before = resume_keys(tasks, results, Settings())
        monkeypatch.setenv(variable, "http://localhost:1/moved")
        return resume_keys(tasks, results, Settings()) != before

    assert [name for name in formats.address_variables() if not changes_the_keys(name)] == []
    assert not changes_the_keys("ACTIONS_RESULTS_URL")
