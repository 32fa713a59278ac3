"""Matching two sets of results, task by task."""

from fractions import Fraction

from hango_eval.gate.comparison import compare
from hango_eval.records.results import Attempt
from tests.gate.scenes import suite, task


def test_tasks_are_marked_and_the_worse_ones_come_first():
    base = suite("P", "PP", "P", "F", "P", "P")
    base.tasks[0].fingerprint = base.tasks[1].fingerprint = "old"
    candidate = suite("P", "PF", "F", "P", unselected=["t4"])
    candidate.tasks[0].fingerprint = "new"
    candidate.tasks.append(task("a", "F"))
    comparison = compare(base, candidate)
    assert [(row.id, row.presence, row.edited, row.change) for row in comparison.rows] == [
        ("t2", "shared", False, -1),
        ("t1", "shared", False, Fraction(-1, 2)),
        ("a", "new", False, None),
        ("t0", "shared", True, 0),
        ("t3", "shared", False, 1),
        ("t4", "unselected", False, None),
        ("t5", "removed", False, None),
    ]
    assert comparison.pass_rates == (Fraction(3, 4), Fraction(5, 8))


def test_a_task_with_more_attempts_weighs_no_more():
    total = compare(None, suite("P" * 9 + "E", "F")).after
    assert (total.pass_rate, total.score) == (Fraction(1, 2), 0.5)
    assert (total.attempts, total.scored, total.passed) == (11, 10, 9)


def test_medians_leave_out_what_is_unknown():
    def taking(*turns):
        return [Attempt(status="passed", turns=count) for count in turns]

    comparison = compare(None, suite(taking(9, 1, 2, None), taking(1, 2, 5, 30), taking(None)))
    assert [row.after.turns for row in comparison.rows] == [2, 3.5, None]
    assert (comparison.after.turns, comparison.after.tokens) == (2.75, None)
