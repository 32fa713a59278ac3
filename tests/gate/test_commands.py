"""The gate as users meet it: through `compare` and `run`."""

import json

import pytest

from tests.support.builders import attempt, attempts_by_task, write_results, write_task
from tests.support.fake_hango import Answer

IDS = [f"task-{letter}" for letter in "abcdefghij"]
SURE = ("--confidence", "0.95")


def all_of(series, **changed):
    return dict.fromkeys(IDS, series) | {f"task-{letter}": other for letter, other in changed.items()}


@pytest.mark.parametrize(
    ("base", "candidate", "options", "code", "text"),
    [
        (all_of("P"), all_of("P", a="F"), (), 1, "is not statistically significant"),
        (all_of("P"), all_of("P", a="F"), ("--max-regression", "10"), 0, "from 100% to 90%"),
        (all_of("P", b="F"), all_of("P", a="F"), ("--fail-on-task-regression",), 1, "passing to failing"),
        (all_of("P", a="F"), all_of("P", a="F"), ("--fail-under", "0.9"), 0, "meets the floor"),
        (all_of("P"), all_of([attempt(cost_micro_cents=None)]), ("--max-cost-increase", "5"), 3, "no cost"),
        (all_of("P"), {"task-a": "PEEE"}, (), 3, "1 of 4 scored"),
        (all_of("P"), all_of("P"), SURE, 0, "held at 100%"),
        (all_of("PPP"), all_of("PPP", a="FFF"), SURE, 3, "more attempts per task would settle it"),
        (all_of("P" * 20), all_of("PPP", a="FFF"), SURE, 1, "task-a went from 20/20 to 0/3"),
    ],
)
def test_compare(cli, tmp_path, base, candidate, options, code, text):
    files = write_results(tmp_path / "base.json", base), write_results(tmp_path / "new.json", candidate)
    done = cli("compare", *files, *options, "--format", "json")
    assert done.returncode == code
    assert json.loads(done.stdout)["verdict"] == {0: "pass", 1: "fail", 3: "inconclusive"}[code]
    assert text in done.stdout


@pytest.mark.parametrize(
    ("depth", "passes", "code", "spent"),
    [
        (20, lambda number: number > 0, 0, range(5, 20)),
        (20, lambda number: number % 2, 1, range(4, 30)),
        (1, lambda number: False, 3, [30]),
    ],
    ids=["unlucky once", "halved", "broken against one attempt"],
)
def test_run_spends_on_the_task_in_doubt_and_compare_agrees(
    cli, run, hango, tmp_path, depth, passes, code, spent
):
    for task_id in IDS:
        write_task(tmp_path, task_id)
    base = write_results(tmp_path / "base.json", all_of("P" * depth))
    hango.agent = lambda turn: Answer(
        "hello" if "task-a" not in turn.agent["slug"] or passes(turn.number) else "no"
    )

    done = run("--baseline", base, *SURE, "--max-attempts", "30")

    assert done.returncode == code, done.stdout
    made = {task_id: len(attempts) for task_id, attempts in attempts_by_task(tmp_path).items()}
    assert made.pop("task-a") in spent
    assert max(made.values()) <= 6
    assert cli("compare", base, "evals/results/local.json", *SURE).returncode == code
