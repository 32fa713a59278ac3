"""The commits that a drift names hold all of the fall that it states."""

import pytest

from hango_eval.gate.history import record
from hango_eval.records.results import Attempt, Results, TaskResult


def drift_after(failing_by_run):
    """In each run, so many of 50 tasks fail one attempt in two. The runs' commits are named from 1."""
    base = None
    for number, failing in enumerate(failing_by_run, 1):
        tasks = []
        for index in range(50):
            statuses = ["passed", "failed" if (index + 7 * number) % 50 < failing else "passed"] * 3
            tasks.append(TaskResult(id=f"t{index}", attempts=[Attempt(status=each) for each in statuses]))
        run = Results(format_version=1, label="main", git_commit=str(number), tasks=tasks)
        record(base, run)
        base = run
    return base.history.drift


@pytest.mark.parametrize(
    ("failing_by_run", "commits"),
    [
        ([0, 0, 0, 12, 12, 12, 12, 12], ("3", "4")),
        ([0, 0, 0, 6, 6, 6, 12, 12, 12], ("3", "7")),
        ([0, 0, 0, 6, 12, 12, 12], ("3", "5")),
    ],
    ids=["one step", "two steps apart", "two steps in a row"],
)
def test_the_range_holds_each_step_and_no_more(failing_by_run, commits):
    drift = drift_after(failing_by_run)
    assert (drift.last_good, drift.first_bad) == commits
    assert drift.before - drift.after == pytest.approx(0.12, abs=0.03)
