"""A project as release 0.2.0 left it. The files under `0.2.0/` are never edited.

That release wrote `stored/` with two runs of `run --record --replay`, and an `accept` between them.
`examples.json` has the task files of its examples, and the fingerprints that it gave them.
"""

import json
import shutil
from pathlib import Path

import pytest

import hango_eval
from hango_eval.records.logs import read_conversations, read_index
from hango_eval.records.store import read_results
from tests.formats.test_formats import with_the_keys_of
from tests.support.model_replies import Say

SAMPLE = Path(__file__).parent / "0.2.0"
BASELINE = "stored/main.json"
EXAMPLES = json.loads((SAMPLE / "examples.json").read_text(encoding="utf-8"))


@pytest.fixture
def project(cli, tmp_path):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    return cli


def script(asked):
    is_lookup = asked.input.startswith("Find") and not asked.results
    return Say(calls=[("lookup_order", {})]) if is_lookup else f"You said: {asked.input}"


def test_results_and_logs_lose_nothing():
    stored = json.loads((SAMPLE / BASELINE).read_text())
    lines = (SAMPLE / "stored/logs/main/conversations.jsonl").read_text().splitlines()
    logged = [each.model_dump(mode="json") for each in read_conversations(SAMPLE / "stored", "main")]

    assert stored["acceptances"] and len(stored["history"]["runs"]) == 2
    assert with_the_keys_of(stored, read_results(SAMPLE / BASELINE).model_dump(mode="json")) == stored
    conversations = [json.loads(line) for line in lines]
    assert with_the_keys_of(conversations, logged) == conversations
    assert [entry.verdict for entry in read_index(SAMPLE / "stored")] == ["no-baseline", "pass"]


def test_the_commands_that_read_a_run_read_it(project, tmp_path):
    here = ("--results-dir", "stored")

    assert project("compare", BASELINE, BASELINE).returncode == 0
    assert "hopeless" in project("history", BASELINE).stdout
    assert "lookup_order" in project("show", "main", "order", *here).stdout
    audit = json.loads(project("audit", "--format", "json", *here).stdout)
    assert [each["id"] for each in audit["never_passed"]] == ["hopeless"]
    assert project("rescore", "main", "--label", "again", *here).returncode == 0

    def graded(label):
        tasks = read_results(tmp_path / f"stored/{label}.json").tasks
        return {task.id: [(each.status, each.score) for each in task.attempts] for task in tasks}

    assert graded("again") == graded("main")


def test_it_serves_as_a_baseline_with_its_history_and_spent_acceptance(project, model, tmp_path):
    model.script = script
    options = ("--baseline", BASELINE, "--record", "--replay", "--max-attempts", 2)

    done = project("run", *options, env=model.env)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "edited" not in done.stdout and "on purpose" not in done.stdout
    then = read_results(SAMPLE / BASELINE)
    now = read_results(tmp_path / "evals/results/local.json")
    assert [(t.id, t.fingerprint, t.agent_fingerprint) for t in now.tasks] == [
        (t.id, t.fingerprint, t.agent_fingerprint) for t in then.tasks
    ]
    assert now.history.runs[:2] == then.history.runs
    assert [each.id for each in now.acceptances] == [each.id for each in then.acceptances]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda each: each["example"])
def test_its_examples_load_with_the_same_fingerprints(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in example["files"].items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")

    tasks = hango_eval.load(example["folder"])

    assert {task.id: task.fingerprint for task in tasks} == example["fingerprints"]
