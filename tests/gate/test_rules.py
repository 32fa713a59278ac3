"""The rules that read the figures as they are."""

from fractions import Fraction
from random import Random

import pytest

from hango_eval.records.results import Attempt
from tests.gate.scenes import DEEP, accepting, spread, suite, verdict


def scored(*scores):
    return [Attempt(status="passed" if score == 1 else "failed", score=score) for score in scores]


def costing(*costs):
    return [Attempt(status="passed", score=1, cost_micro_cents=cost) for cost in costs]


@pytest.mark.parametrize(("allowed", "outcome"), [("0", "fail"), ("9.999999", "fail"), ("10", "pass")])
def test_the_gate_fails_only_on_more_than_is_allowed(allowed, outcome):
    found = verdict(suite("P", size=10), suite("F", "P", size=10), max_regression=allowed)
    assert found.outcome == outcome
    verb = "fell" if outcome == "fail" else "went"
    assert found.headline == f"pass rate {verb} from 100% to 90% (allowed: {allowed} points)"
    assert found.blamed == (("t0",) if outcome == "fail" else ())


def test_the_plain_verdict_is_exactly_the_rule():
    random = Random(1)
    for _ in range(300):
        size = random.randint(1, 6)
        sides = [["".join(random.choices("PPF", k=random.randint(1, 5))) for _ in range(size)] for _ in "ab"]
        sides[0][0] += "P"
        before, after = (sum(Fraction(s.count("P"), len(s)) for s in side) * 100 / size for side in sides)
        base, candidate = (suite(*side) for side in sides)
        assert verdict(base, candidate, max_regression=max(before - after, Fraction())).outcome == "pass"
        if before > after:
            hair = Fraction(1, 10**20)
            assert verdict(base, candidate, max_regression=before - after - hair).outcome == "fail"


@pytest.mark.parametrize(
    ("before", "after", "headline"),
    [
        ("PPF", "PFP", "pass rate held at 66.7%"),
        ("PF", "PP", "no significant change in pass rate (50% → 100%)"),
        ("PF" * 20, DEEP, "task t0 improved, from 20/40 to 20/20; pass rate rose from 50% to 100%"),
        ("P", spread(9999, 10_000), "pass rate went from 100% to 99.99% (allowed: 1 point)"),
        (spread(2000, 3000), spread(1999, 2999), "pass rate went from 66.67% to 66.66% (allowed: 1 point)"),
        (spread(1, 5000), "F", "pass rate went from 0.02% to 0% (allowed: 1 point)"),
        (spread(4999, 5000), spread(4999, 5000), "pass rate held at 99.98%"),
        (spread(1, 5000), spread(1, 5000), "pass rate held at 0.02%"),
    ],
    ids=range(8),
)
def test_different_rates_never_read_the_same(before, after, headline):
    level = accepting(everything=True)
    base, run = suite(before, acceptances=level), suite(after, acceptances=level)
    assert verdict(base, run, max_regression="1").headline == headline


def test_the_worst_task_is_blamed_first_and_unchanged_ones_not_at_all():
    found = verdict(suite("PPP", "PPP", "PPP", "PPF"), suite("PPF", "PPP", "FFF", "PPP", "F"))
    assert found.blamed == ("t2", "t0")


def test_a_task_that_starts_failing_fails_the_task_rule_though_another_improved():
    base, candidate = suite("PPP", "FFF"), suite("FFF", "PPP")
    assert verdict(base, candidate).outcome == "pass"
    found = verdict(base, candidate, fail_on_task_regression=True)
    assert (found.outcome, found.blamed) == ("fail", ("t0",))
    assert found.headline.startswith("task t0 went from 3/3 to 0/3, from passing to failing;")
    assert found.notes[0] == "Pass rate held at 50%."


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [("PPP", "PPF", "pass"), ("PPF", "PFF", "fail"), ("PP", "PF", "fail"), ("PF", "FF", "pass")],
)
def test_passing_means_a_majority(before, after, outcome):
    options = {"max_regression": "100", "fail_on_task_regression": True}
    assert verdict(suite(before), suite(after), **options).outcome == outcome


@pytest.mark.parametrize(
    ("size", "names"), [(2, "t0 and t1"), (4, "t0, t1, t2 and t3"), (5, "t0, t1, t2 and 2 others")]
)
def test_every_broken_rule_is_reported(size, names):
    found = verdict(
        suite("P", size=size), suite("F", size=size), fail_on_task_regression=True, fail_under="1"
    )
    assert f"{size} tasks went from passing to failing: {names}." in found.notes
    assert "Mean score 0 is below the floor of 1." in found.notes
    assert len(found.blamed) == size


@pytest.mark.parametrize(
    ("tasks", "floor", "headline"),
    [
        ([scored(1)] * 9 + [scored(0)], "0.9", "mean score 0.9 meets the floor of 0.9"),
        ([scored(0.7)] * 3, "0.7", "mean score 0.7 meets the floor of 0.7"),
        ([scored(2 / 3), scored(1 / 3)], "0.5", "mean score 0.5 meets the floor of 0.5"),
        ([scored(2 / 3)] * 3 + [scored(1)] * 7, "0.9", "mean score 0.9 meets the floor of 0.9"),
        ([scored(2 / 3)], "0.5", "mean score 0.67 meets the floor of 0.5"),
        ([scored(0.999)], "0.5", "mean score 0.999 meets the floor of 0.5"),
        ([scored(0.8999999)], "0.9", "mean score 0.8999999 is below the floor of 0.9"),
        ([scored(1, 1, 1), scored(0)], "0.6", "mean score 0.5 is below the floor of 0.6"),
        ([[Attempt(status="passed")] * 3 + [Attempt(status="failed")] * 2], "0", "mean score 0.6 meets"),
        (["P" * 9 + "E"], "1", "mean score 1 meets the floor of 1"),
    ],
)
def test_the_floor_is_exact_and_needs_no_baseline(tasks, floor, headline):
    found = verdict(None, suite(*tasks), fail_under=floor)
    assert found.headline.startswith(headline)
    assert found.outcome == ("pass" if "meets" in headline else "fail")


def test_the_floor_covers_new_tasks_and_outranks_a_useless_baseline():
    assert verdict(suite("P"), suite("P", "F"), fail_under="0.9").outcome == "fail"
    assert verdict(suite("F"), suite("F"), fail_under="0.9").outcome == "fail"
    assert verdict(suite("F"), suite("P"), fail_under="0.9").outcome == "inconclusive"


DOLLAR = 10**8


@pytest.mark.parametrize(
    ("before", "after", "outcome", "headline"),
    [
        ([0], [0], "pass", "pass rate held"),
        ([100], [110], "pass", "pass rate held"),
        ([100, None], [110, 110, 110], "pass", "pass rate held"),
        ([0], [1], "fail", "the suite's cost rose from $0.00 to $0.00000001 (allowed: 10%)"),
        (
            [DOLLAR],
            [1_333_333_333],
            "fail",
            "the suite's cost rose 1233%, from $1.00 to $13.33 (allowed: 10%)",
        ),
        ([DOLLAR], [110_100_000], "fail", "the suite's cost rose 10.1%, from $1.00 to $1.10 (allowed: 10%)"),
        ([DOLLAR], [4 * DOLLAR, None], "fail", "the suite's cost rose 100%, from $1.00 to $2.00 or more"),
        ([None], [1], "inconclusive", "the cost limit cannot be checked: the baseline has no cost for t0"),
        ([0], [0, None], "inconclusive", "the cost limit cannot be checked: no cost for t0"),
    ],
)
def test_the_cost_limit(before, after, outcome, headline):
    found = verdict(suite(costing(*before)), suite(costing(*after)), max_cost_increase="10")
    assert found.outcome == outcome
    assert found.headline.startswith(headline)


def test_the_cost_is_summed_over_shared_tasks():
    base = suite(costing(100), costing(10))
    assert (
        verdict(base, suite(costing(90), costing(20), costing(999)), max_cost_increase="0").outcome == "pass"
    )
    assert verdict(base, suite(costing(101), costing(10)), max_cost_increase="0").outcome == "fail"


@pytest.mark.parametrize(
    ("base", "candidate", "remark"),
    [
        (suite("PPP", size=12), suite("PPF", "PPP", size=12), "The drop is not statistically significant."),
        (suite("PPP", "PPF"), suite("PPF", "PPP"), "The drop in t0 is not statistically significant."),
        (
            suite(DEEP, size=12),
            suite("FFF", "PPP", size=12),
            "The drop in t0 is statistically significant, at 95% confidence.",
        ),
        (
            suite(DEEP, size=12),
            suite("PPF", size=12),
            "The drop is statistically significant, at 95% confidence.",
        ),
    ],
)
def test_without_confidence_a_note_says_whether_a_drop_could_be_luck(base, candidate, remark):
    assert verdict(base, candidate).notes[0].startswith(remark)


def test_a_level_run_has_no_notes():
    assert verdict(suite("PF"), suite("FP")).notes == ()
