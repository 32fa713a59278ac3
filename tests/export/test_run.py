"""Exports as part of `run`, where they never change the verdict."""

import shlex
import subprocess
import sys
from datetime import datetime

import pytest

from tests.export.files import check, on_version_3, on_version_4, write_run
from tests.support.builders import attempt, attempts_by_task, write_results, write_task
from tests.support.docs import blocks_in
from tests.support.http_server import Response
from tests.support.process import clean_environment

NEVER = {"kind": "final_contains", "value": "never said"}


def test_scores_land_on_the_traces_and_the_report_links_there(tmp_path, run, langfuse, braintrust):
    write_task(tmp_path, "greet", NEVER, {"kind": "final_contains", "value": "hello"})
    base = write_results(tmp_path / "base.json", {"greet": "P"})
    done = run("--repeat", 2, "--confidence", "off", "--baseline", base, env=langfuse.env | braintrust.env)

    assert done.returncode == 1
    attempts = attempts_by_task(tmp_path)["greet"]
    for each in attempts:
        scores = [(check["name"], check["score"]) for check in each["checks"]]
        assert langfuse.scores_on(each["trace_id"]) == sorted([*scores, ("task_score", 0.5)])
    assert len(langfuse.readable) == 2
    dates = {datetime.fromisoformat(attempt["started_at"]) for attempt in attempts}
    assert {score["timestamp"] for score in langfuse.scores.values()} == dates
    assert f"{langfuse.url}/project/project-1/traces/{attempts[0]['trace_id']}" in done.stdout
    assert langfuse.links[0][0] in done.stdout
    assert not braintrust.requests


def test_cases_ungated_checks_and_crashes_are_sent_and_replayed_attempts_are_not(
    tmp_path, push, langfuse, braintrust
):
    tasks = {
        "refunds/a b": [attempt(replayed=True), attempt(checks=[check("judge", 0.0, gate=False)])],
        "refunds/a-b": [attempt("failed", reason="failed", exception="KeyError: 'id'")],
        "cleared": [attempt(replayed=True)],
    }
    path = write_run(tmp_path / "pr.json", tasks)
    push(path, langfuse)
    push(path, braintrust)

    informed, crashed = braintrust.rows("pr")
    assert (informed["scores"], informed["metadata"]["ungated"]) == ({"judge": 0, "task_score": 1}, ["judge"])
    assert crashed["metadata"]["reasons"]["task_score"] == "failed: KeyError: 'id'"
    assert len(langfuse.readable) == len(langfuse.items) == 2
    assert [score["name"] for score in langfuse.scores.values() if "gate" in score["metadata"]] == ["judge"]
    assert "cleared" not in langfuse.everything_received + braintrust.everything_received


@on_version_3
def test_pushing_the_file_of_a_run_duplicates_nothing(tmp_path, run, push, langfuse):
    write_task(tmp_path)
    run(env=langfuse.env | {"LANGFUSE_BASE_URL": "", "LANGFUSE_HOST": langfuse.url + "/"})
    assert (len(langfuse.scores), len(langfuse.links)) == (2, 1)
    push("evals/results/local.json", langfuse)
    assert (len(langfuse.scores), len(langfuse.links)) == (2, 1)


@on_version_4
@pytest.mark.parametrize("reply", [Response(401), Response(503), Response(200, {"data": 7, "version": "4"})])
def test_trouble_there_is_a_warning(tmp_path, run, langfuse, reply):
    write_task(tmp_path)
    langfuse.intercept = lambda *_: reply
    done = run(env=langfuse.env | {"HANGO_EVAL_PUSH_TIMEOUT": "0.5s"})
    assert done.returncode == 0
    assert f"warning: Langfuse at {langfuse.url}" in done.stderr
    assert attempts_by_task(tmp_path)["greet"][0]["status"] == "passed"


@on_version_4
def test_a_bad_setting_stops_the_run_only_if_the_service_was_asked_for(tmp_path, run, hango, langfuse):
    write_task(tmp_path)
    env = langfuse.env | {"HANGO_EVAL_LANGFUSE_VERSION": "new"}
    assert (run("--push", "langfuse", env=env).returncode, hango.requests) == (2, [])
    done = run(env=env)
    assert (done.returncode, langfuse.requests) == (0, [])
    assert "warning: Nothing goes to Langfuse: HANGO_EVAL_LANGFUSE_VERSION" in done.stderr


def test_without_keys_one_line_says_so(tmp_path, run):
    write_task(tmp_path)
    assert run().stderr.count("Langfuse") == 1


@on_version_4
def test_the_commands_in_the_docs(tmp_path, cli, hango, langfuse, braintrust):
    write_task(tmp_path)
    blocks = blocks_in("docs/langfuse-and-braintrust.md")
    commands = [line for language, _, text in blocks if language == "sh" for line in text.splitlines()]
    for command in commands:
        done = cli(*shlex.split(command, comments=True)[1:], env=hango.env | langfuse.env | braintrust.env)
        assert (done.returncode, "warning" in done.stderr) == (0, False), done.stderr
    assert braintrust.labelled("change")["base_exp_id"] == braintrust.labelled("main")["id"]
    runs = [name for name, *_ in langfuse.readable]
    assert runs == ["change", "change (repeat 2)", "change (repeat 3)", "main"]


@pytest.mark.process
def test_scores_are_sent_from_inside_a_running_event_loop(tmp_path, hango, langfuse):
    write_task(tmp_path)
    cell = "import asyncio, hango_eval\nasync def cell(): hango_eval.run()\nasyncio.run(cell())"

    env = clean_environment(hango.env | langfuse.env)
    subprocess.run([sys.executable, "-c", cell], cwd=tmp_path, env=env, check=True)

    assert ("task_score", 1) in langfuse.scores_on(attempts_by_task(tmp_path)["greet"][0]["trace_id"])
