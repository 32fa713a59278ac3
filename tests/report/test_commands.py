"""A suggested command exits 1 while the fault is there, and 0 once it is gone."""

import json
import shlex
from pathlib import Path

import pytest

from hango_eval.settings import Settings
from tests.report import scenes
from tests.report.scenes import failed, passed, rendered, results, task
from tests.support.builders import write_results, write_task
from tests.support.fake_hango import Answer

OTHERS = [f"other-{number}" for number in range(8)]


@pytest.mark.parametrize(
    ("baseline", "fields", "options", "fails_every", "expected"),
    [
        ("P" * 20, {}, [], 2, "--baseline base.json --repeat"),
        ("P", {}, [], 1, "--only greet"),
        ("PPP", {}, ["--confidence", "off", "--repeat", "3"], 3, "--confidence off --repeat 3"),
        (None, {"critical": True}, ["--repeat", "5"], 5, "--only greet --repeat 20"),
        (None, {}, [], 1, "--fail-under 1"),
        ("P" * 20, {}, ["--record", "--label", "base", "--results-dir", "."], 1, "--fail-under 0.5"),
    ],
    ids=["halved", "one baseline attempt", "exact rule", "critical", "no baseline", "baseline replaced"],
)
def test_the_rerun_is_a_test_of_the_fault(
    run, hango, tmp_path, baseline, fields, options, fails_every, expected
):
    write_task(tmp_path, "greet", input="Please say hello.", **fields)
    for name in OTHERS:
        write_task(tmp_path, name)
    if baseline:
        write_results(tmp_path / "base.json", dict.fromkeys(["greet", *OTHERS], baseline))
        options = [*options, "--baseline", "base.json"]
    asked = []

    def faulty(turn):
        if "Please" not in turn.input:
            return Answer("hello")
        asked.append(turn)
        return Answer("hello" if len(asked) % fails_every else "no")

    hango.agent = faulty
    [command] = [line for line in run(*options).stdout.splitlines() if "Rerun: " in line]
    assert expected in command
    rerun = shlex.split(command.partition("hango-eval run")[2])

    assert run(*rerun).returncode == 1
    hango.agent = lambda turn: Answer("hello")
    assert run(*rerun).returncode == 0


def steps(base, candidate, rules=None, **context):
    return json.loads(rendered("json", base, candidate, rules, **context))["next_steps"]


def test_a_rule_about_the_whole_suite_is_tested_on_the_runs_own_selection():
    settings = Settings(select=("smoke",), baseline=Path("evals/results/local.json"), timeout=30)
    sides = results(task("t", passed())), results(task("t", passed(cost_micro_cents=10**7)))
    assert steps(*sides, scenes.exact(max_cost_increase=5), settings=settings)[-1] == (
        "Rerun: hango-eval run smoke --baseline evals/results/local.json --label rerun --confidence off "
        "--max-cost-increase 5 --timeout 30s"
    )


def test_too_many_tasks_to_name_are_tested_as_a_suite():
    sides = (results(*(task(f"t{number}", each) for number in range(21))) for each in (passed(), failed()))
    assert steps(*sides)[1] == "Rerun: hango-eval run --baseline evals/results/main.json --confidence off"


def test_compare_suggests_its_own_baseline_and_the_runs_tasks_folder(cli, tmp_path):
    sides = [
        results(task("t", each, file="my/evals/a/b/t.yaml", folder="a/b")) for each in (passed(), failed())
    ]
    scenes.write(tmp_path, *sides)
    output = cli("compare", "base.json", "candidate.json").stdout
    assert "hango-eval run --only t --baseline base.json --confidence off --tasks my/evals\n" in output
