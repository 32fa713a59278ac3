"""The arithmetic, against slower ways to the same numbers."""

from math import comb, exp, isfinite, pi, sin
from random import Random

import pytest

from hango_eval.stats.evidence import (
    TASK_DROPS,
    TOTAL_DROPS,
    Change,
    Tally,
    group_evidence,
    group_reaching,
    task_evidence,
    total_evidence,
)

# Evenly spaced angles give rates that follow Jeffreys' prior.
RATES = [sin(pi / 2 * (step + 0.5) / 300) ** 2 for step in range(300)]


def chance(tally, rate):
    return comb(tally.scored, tally.passes) * rate**tally.passes * (1 - rate) ** (tally.scored - tally.passes)


def integrated(change, lost=0):
    return sum(chance(change.before, rate) * chance(change.after, rate * (1 - lost)) for rate in RATES)


def random_tally(random):
    scored = random.randint(1, 30)
    return Tally(random.randint(0, scored), scored)


def test_the_weights_add_up_to_one():
    assert sum(TASK_DROPS.values()) == pytest.approx(1)
    assert sum(TOTAL_DROPS.values()) == pytest.approx(1)


def test_the_closed_form_equals_the_integral():
    random = Random(2)
    for _ in range(30):
        change = Change(random_tally(random), random_tally(random))
        after_a_drop = sum(weight * integrated(change, lost) for lost, weight in TASK_DROPS.items())
        assert task_evidence(change) == pytest.approx(after_a_drop / integrated(change))


def test_extreme_counts_stay_finite():
    change = Change(Tally(10_000, 10_000), Tally(0, 10_000))
    for evidence in task_evidence(change), total_evidence([change] * 5000, known_to_differ=True):
        assert isfinite(evidence)
        assert evidence > 1e50
    assert task_evidence(change.inverse) < 1e-50


def likelihood_ratio(excess, at_stake, variance):
    def density(mean):
        return exp(-((excess - mean) ** 2) / (2 * variance))

    return sum(weight * density(lost * at_stake) for lost, weight in TOTAL_DROPS.items()) / density(0)


def test_a_total_is_a_ratio_of_normal_densities():
    changes = [Change(Tally(8, 8), Tally(1, 4))] * 2
    own = 2 * (17 / 18 * 1 / 18 / 8 + 0.3 * 0.7 / 4)
    shuffled = 2 * (9 / 12 * 3 / 12 * 12 / 11) * (1 / 8 + 1 / 4)
    assert total_evidence(changes, 0.5, known_to_differ=True) == pytest.approx(likelihood_ratio(1, 2, own))
    assert total_evidence(changes) == pytest.approx(likelihood_ratio(1.5, 2, shuffled))


def test_no_drop_can_exceed_what_there_is_to_lose():
    assert total_evidence([Change(Tally(20, 20), Tally(0, 20))], 1) == 0
    assert total_evidence([]) == 0


def test_tasks_that_fall_together_need_less_evidence_each():
    evidence = {"c": 1, "b": 100, "a": 150}
    assert group_evidence(evidence, 10) == 20
    assert group_reaching(20, evidence, 10) == ["a", "b"]
    assert group_reaching(21, evidence, 10) == []
    assert group_evidence({}, 10) == 0
