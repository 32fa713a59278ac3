"""Which questions stay open, and so cost attempts."""

from fractions import Fraction

import pytest

from hango_eval.gate.comparison import count
from hango_eval.stats.assessment import assess, needed
from tests.gate.scenes import DEEP, settings, spread, suite

STEADY = suite(DEEP, size=10)
CLEARED = "P" * 6


def assessed(base, *series, rest=CLEARED, **options):
    candidate = suite(*series, size=len(base.tasks), rest=rest)
    rules = settings(**options)
    return assess(count(base.tasks, candidate.tasks), rules.max_regression, rules.fail_on_task_regression)


def test_the_evidence_needed_is_one_over_the_error_rate():
    assert [needed(Fraction(level)) for level in ("0.5", "0.95", "0.9999")] == [2, 20, 10_000]


@pytest.mark.parametrize(
    ("before", "after", "is_open"),
    [
        (DEEP, "PPP", True),
        (DEEP, "PPPP", False),
        (spread(19, 20), "PPP", False),
        (spread(19, 20), "PPF", True),
        (spread(15, 20), "PPF", False),
        (spread(15, 20), "PFF", True),
        (DEEP, spread(34, 40), False),
        (spread(15, 20), spread(20, 40), True),
        (spread(15, 20), spread(25, 40), False),
        (spread(5, 20), "F" * 6, True),
        (spread(4, 20), "F" * 6, False),
        (spread(40, 200), "F" * 40, True),
    ],
    ids=range(12),
)
def test_when_a_task_is_cleared(before, after, is_open):
    assert assessed(suite(before, DEEP, size=10), after).open_tasks == (["t0"] if is_open else [])


def test_a_task_that_cannot_use_up_the_allowance_is_left_alone():
    assert assessed(STEADY, "PPF", max_regression="9").open_tasks == ["t0"]
    found = assessed(STEADY, "PPF", max_regression="10")
    assert (found.open_tasks, found.local.evidence, found.flip.evidence) == ([], 0, 0)


def test_a_task_that_a_mended_one_makes_up_for_is_left_alone():
    base = suite(DEEP, "F" * 20, DEEP, size=10)
    assert assessed(base, "PPF").open_tasks == []


def test_a_real_drop_is_followed_until_its_size_is_clear():
    assert assessed(STEADY, spread(8, 20), max_regression="5").open_tasks == ["t0"]
    assert assessed(STEADY, spread(12, 20), max_regression="7").open_tasks == []
    assert assessed(STEADY, "F" * 6, max_regression="5").local.evidence >= 20


def test_a_mended_task_is_followed_too_while_the_balance_is_unclear():
    base = suite(DEEP, DEEP, "F" * 20, DEEP, size=10)
    assert assessed(base, "FFF", "FPF", "PPP").open_tasks == ["t0", "t1", "t2"]


@pytest.mark.parametrize(
    ("before", "after", "broken"),
    [("P", "PFFFF", True), ("P", "PFFF", False), ("PPF", "PFFFF", False), ("PF", "FFFFF", False)],
)
def test_a_task_looks_broken_at_a_fifth_of_its_rate(before, after, broken):
    assert assessed(suite(before, DEEP, size=10), after).broken == (["t0"] if broken else [])


def test_a_broken_task_counts_only_beyond_the_allowance_and_the_mended_ones():
    shallow = suite("P", size=10)
    assert assessed(shallow, "FFF", "PPF", max_regression="9").broken == ["t0"]
    assert assessed(shallow, "FFF", "PPF", max_regression="10").broken == []
    assert assessed(suite("P", "P", "F" * 20, DEEP, size=10), "FFF", "PPF").broken == []


@pytest.mark.parametrize(
    ("before", "after", "allowed", "is_open"),
    [
        (20, 20, "0", False),
        (20, 19, "0", True),
        (16, 15, "0", False),
        (20, 17, "10", True),
        (20, 19, "10", False),
        (20, 19, "1", True),
        (16, 13, "12", False),
    ],
)
def test_when_the_total_is_cleared(before, after, allowed, is_open):
    found = assessed(suite(spread(before, 20), size=12), *[spread(after, 20)] * 12, max_regression=allowed)
    assert bool(found.broad.open_tasks) == is_open


@pytest.mark.parametrize(("allowed", "is_open"), [("20", True), ("34", False)])
def test_few_attempts_do_not_clear_a_drop_that_is_near_the_allowance(allowed, is_open):
    found = assessed(suite(DEEP, size=2), "PPF", "PPP", max_regression=allowed)
    assert bool(found.broad.open_tasks) == is_open


def test_a_doubt_about_the_size_of_a_drop_clears_like_any_total():
    assert assessed(STEADY, spread(8, 20), max_regression="5.8").open_tasks == []


def test_the_total_reads_the_depth_that_nearly_all_tasks_reach():
    counts = count(STEADY.tasks, suite("P", "PPPF", "PPP", "PPPPP", size=10).tasks)
    assert counts.depth == 3
    assert [counts.even[key].after for key in ("t0", "t1")] == [(1, 1), (3, 3)]
    assert count(STEADY.tasks[:9], suite("P", "PPP", size=9).tasks).depth == 1
