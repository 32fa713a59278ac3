"""The arithmetic, against slower ways to the same numbers."""

from fractions import Fraction
from itertools import combinations, product
from math import comb, exp, isfinite, prod
from random import Random
from statistics import fmean

import pytest

from hango_eval.stats.constants import PRIOR_SHAPES, TASK_LOSSES, TOTAL_LOSSES
from hango_eval.stats.counts import Change, Tally
from hango_eval.stats.tasks import Prior, significant
from hango_eval.stats.total import estimate, rate_interval, total_evidence


def random_change(random, most=8):
    sizes = random.randint(1, most), random.randint(1, most)
    return Change(*(Tally(random.randint(0, size), size) for size in sizes))


def moment(a, b, power):
    """The mean of p ** power under Beta(a, b), exactly."""
    return prod((a + step) / (a + b + step) for step in range(power))


def chance(change, a, b, lost=0):
    """Of the attempts in one order, by multiplying out the polynomial in p."""
    (old_passes, old), (new_passes, new) = change
    kept = 1 - Fraction(lost)
    return float(
        sum(
            comb(old - old_passes, i)
            * comb(new - new_passes, j)
            * (-1) ** (i + j)
            * kept ** (new_passes + j)
            * moment(Fraction(a), Fraction(b), old_passes + new_passes + i + j)
            for i in range(old - old_passes + 1)
            for j in range(new - new_passes + 1)
        )
    )


def test_the_weights_add_up_to_one():
    assert sum(TASK_LOSSES.values()) == pytest.approx(1)
    assert sum(TOTAL_LOSSES.values()) == pytest.approx(1)


def test_a_tasks_evidence_is_the_bayes_factor_under_a_prior_fitted_to_the_other_tasks():
    random = Random(2)
    for _ in range(3):
        change, *others = [random_change(random, 5) for _ in range(4)]
        with_loss = without = 0
        for a, b in product(PRIOR_SHAPES, repeat=2):
            fit = prod(chance(other, a, b) for other in others)
            with_loss += fit * sum(
                weight * chance(change, a, b, lost) for lost, weight in TASK_LOSSES.items()
            )
            without += fit * chance(change, a, b)
        assert Prior.of([change, *others]).evidence(change) == pytest.approx(with_loss / without)


def test_a_rise_is_a_drop_with_passes_and_failures_swapped():
    random = Random(3)
    changes = [random_change(random) for _ in range(9)]
    mirrored = Prior.of(change.inverse for change in changes)
    for change in changes:
        assert Prior.of(changes).evidence(change, rise=True) == pytest.approx(
            mirrored.evidence(change.inverse)
        )


def test_the_same_counts_say_more_in_a_steady_suite_than_in_a_flaky_one():
    broken = Change(Tally(1, 1), Tally(0, 6))
    steady = Prior.of([broken, *[Change(Tally(1, 1), Tally(6, 6))] * 30])
    flaky = Prior.of([broken, *(Change(Tally(1, 1), Tally(n % 4, 6)) for n in range(30))])
    assert steady.evidence(broken) > 100 > 20 > flaky.evidence(broken)


def test_the_prior_cannot_make_much_of_counts_that_show_nothing():
    lucky = Change(Tally(1, 1), Tally(20, 40))
    assert Prior.of([lucky, *[Change(Tally(1, 1), Tally(6, 6))] * 11]).evidence(lucky) < 50


def test_extreme_counts_stay_finite():
    change = Change(Tally(10_000, 10_000), Tally(0, 10_000))
    prior = Prior.of([change])
    for evidence in prior.evidence(change), total_evidence([change] * 5000):
        assert isfinite(evidence)
        assert evidence > 1e50
    assert total_evidence([change] * 5000, rise=True) == 0


def test_with_equal_sides_a_total_is_a_ratio_of_normal_densities():
    change = Change(Tally(4, 4), Tally(1, 4))
    deals = [(sum(old) - (5 - sum(old))) / 4 for old in combinations([1] * 5 + [0] * 3, 4)]
    variance = 3 * fmean(drop**2 for drop in deals)

    def density(mean):
        return exp(-((3 * 0.75 - 0.5 - mean) ** 2) / (2 * variance))

    expected = sum(weight * density(3 * lost) for lost, weight in TOTAL_LOSSES.items()) / density(0)
    assert total_evidence([change] * 3, 0.5) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("tasks", [1, 3, 5, 12])
@pytest.mark.parametrize("depth", [6, 20, 40])
def test_one_failure_is_no_more_evidence_than_chance_allows(tasks, depth):
    """By chance, the one failure is the candidate's 3 times in `depth` + 3."""
    changes = [Change(Tally(depth, depth), Tally(passes, 3)) for passes in [2] + [3] * (tasks - 1)]
    assert total_evidence(changes) <= (depth + 3) / 3


def test_no_drop_can_exceed_what_there_is_to_lose():
    assert total_evidence([Change(Tally(20, 20), Tally(0, 20))], 1) == 0
    assert total_evidence([]) == 0


def test_tasks_that_fall_together_need_less_evidence_each():
    evidence = {"c": 1, "b": 100, "a": 150}
    assert significant(evidence, 10, 20) == ["a", "b"]
    assert significant(evidence, 10, 21) == []
    assert significant(evidence, 7, 21) == ["a", "b"]
    assert significant({}, 10, 20) == []


@pytest.mark.parametrize(("tasks", "before", "after"), [(12, 20, 3), (80, 1, 1), (80, 6, 3)])
def test_the_intervals_hold_the_truth(tasks, before, after):
    random, held = Random(4), []
    for _ in range(200):
        rates = [random.betavariate(0.5, 0.2) for _ in range(tasks)]
        changes = [
            Change(*(Tally(sum(random.random() < rate for _ in range(n)), n) for n in (before, after)))
            for rate in rates
        ]
        found, (low, high) = estimate(changes), rate_interval([change.after for change in changes])
        held.append(
            (
                abs(found.after - found.before) <= found.margin,
                found.after_interval[0] <= fmean(rates) <= found.after_interval[1],
                low <= fmean(rates) <= high,
            )
        )
    assert min(map(fmean, zip(*held, strict=True))) >= 0.91
    assert found.margin < 0.15


def test_unchanged_tasks_add_no_doubt_about_the_move():
    changes = [Change(Tally(4, 6), Tally(1, 3))] * 2
    alone, among = estimate(changes), estimate(changes, unchanged=[Tally(4, 6)] * 18)
    assert among.before - among.after == pytest.approx((alone.before - alone.after) / 10)
    assert among.margin == pytest.approx(alone.margin / 10, rel=0.2)


def test_wilsons_intervals_are_as_tables_give_them():
    assert Tally(20, 20).interval == (pytest.approx(0.8389, abs=1e-4), 1)
    assert Tally(15, 20).interval == pytest.approx((0.5313, 0.8881), abs=1e-4)
    assert Tally(0, 19).interval[0] == 0
