"""Matching two sets of results, task by task."""

from fractions import Fraction

from hango_eval.gate.comparison import compare
from hango_eval.records.results import Attempt
from hango_eval.settings import Rules
from tests.gate.scenes import DEEP, gate, marked, suite, task


def test_tasks_are_marked_and_the_worse_ones_come_first():
    base = suite("P", "PP", "P", "F", "P", "P")
    base.tasks[0].fingerprint = base.tasks[1].fingerprint = "old"
    candidate = suite("P", "PF", "F", "P", unselected=["t4"])
    candidate.tasks[0].fingerprint = "new"
    candidate.tasks.append(task("a", "F"))
    comparison = compare(base, candidate, Rules())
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
    total = compare(None, suite("P" * 9 + "E", "F"), Rules()).after
    assert (total.pass_rate, total.score) == (Fraction(1, 2), 0.5)
    assert (total.attempts, total.scored, total.passed) == (11, 10, 9)


def test_medians_leave_out_what_is_unknown():
    def taking(*turns):
        return [Attempt(status="passed", turns=count) for count in turns]

    comparison = compare(None, suite(taking(9, 1, 2, None), taking(1, 2, 5, 30), taking(None)), Rules())
    assert [row.after.turns for row in comparison.rows] == [2, 3.5, None]
    assert (comparison.after.turns, comparison.after.tokens) == (2.75, None)


def test_follow_ups_do_not_lift_a_rate_or_a_score():
    after = gate(suite(DEEP, size=12), "F" + "P" * 99, size=12).comparison.rows[0].after
    assert (after.rated, after.pass_rate, after.score) == ((3, 4), Fraction(3, 4), 0.75)
    assert after.passed == after.scored - 1 > 5


def test_the_planned_attempts_are_those_that_began_first():
    def began(status, second):
        return Attempt(status=status, started_at=f"2027-01-01T00:00:0{second}")

    run = marked(suite([began("passed", 3), began("failed", 1), began("passed", 2)]), planned=2)
    assert compare(None, run, Rules()).after.pass_rate == Fraction(1, 2)


def test_only_a_significant_move_has_a_trend():
    base = suite(DEEP, "F" * 20, DEEP, "PF" * 10, DEEP, size=12)
    comparison = gate(base, "F", "P", "F" + "P" * 99, "PPF", size=12).comparison
    assert {row.id: row.trend for row in comparison.rows if row.trend != "same"} == {
        "t0": "worse",
        "t1": "better",
    }
    assert comparison.trend == comparison.total.trend == "same"
    assert compare(suite("F" * 20), suite("P"), Rules()).rows[0].trend == "same"


def test_any_group_of_tasks_has_an_estimate():
    comparison = gate(suite(DEEP, size=12), *["PF"] * 6, size=12).comparison
    fell, held = comparison.estimate(comparison.rows[:6], among=2), comparison.estimate(comparison.rows[6:])
    assert (fell.before, fell.after, fell.trend, held.after, held.trend) == (1, 0.5, "worse", 1, "same")
    assert fell.after_interval[0] < 0.4 < 0.6 < fell.after_interval[1] < fell.before_interval[0]
    assert comparison.estimate([]) is None
