"""Evidence: how many times likelier some counts are after a drop than without one.

Such a ratio may be looked at after every attempt. Luck takes it to 1/α at most α of the time.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import exp, log

from hango_eval.gate.counts import Change, Tally

TASK_DROPS = {0.98: 0.2, 0.75: 0.15, 0.5: 0.62, 0.2: 0.02, 0.1: 0.008, 0.03: 0.002}
"""The shares of its pass rate that one task may have lost, and the weight of each."""

TOTAL_DROPS = {0.5: 0.2, 0.2: 0.6, 0.1: 0.12, 0.05: 0.05, 0.02: 0.02, 0.005: 0.01}
"""The same for several tasks together, beyond what is allowed."""

_JEFFREYS = 0.5
_LARGEST_LOG = 200.0


def _log_sum(logs: list[float]) -> float:
    top = max(logs)
    return top + log(sum(exp(value - top) for value in logs))


def _mixture(log_ratios: Iterable[float], weights: Iterable[float]) -> float:
    terms = zip(log_ratios, weights, strict=True)
    return sum(weight * exp(min(log_ratio, _LARGEST_LOG)) for log_ratio, weight in terms)


def _log_ratio(change: Change, lost: float) -> float:
    """For one size of drop, averaged over every true rate p that the baseline allows.

    A failure has chance (1 − p) + lost × p. Expanding its power leaves a sum of beta functions,
    each a simple multiple of the one before; the first is the chance of the counts without a drop.
    """
    before, after = change
    failures = after.scored - after.passes
    alpha = _JEFFREYS + before.passes + after.passes
    beta = _JEFFREYS + before.scored - before.passes + failures
    terms = [0.0]
    for j in range(failures):
        terms.append(terms[-1] + log(lost * (failures - j) / (j + 1) * (alpha + j) / (beta - j - 1)))
    return after.passes * log(1 - lost) + _log_sum(terms)


@lru_cache(maxsize=65_536)
def task_evidence(change: Change) -> float:
    """That one task's pass rate fell."""
    return _mixture((_log_ratio(change, lost) for lost in TASK_DROPS), TASK_DROPS.values())


def _variance(tally: Tally) -> float:
    rate = (tally.passes + _JEFFREYS) / (tally.scored + 2 * _JEFFREYS)
    return rate * (1 - rate) / tally.scored


def _shuffled_variance(change: Change) -> float:
    """Of the drop, if the attempts were dealt to the two sides at random."""
    before, after = change
    scored, passes = before.scored + after.scored, before.passes + after.passes
    return passes * (scored - passes) / ((scored - 1) * before.scored * after.scored)


def total_evidence(
    changes: Iterable[Change], allowance: float = 0, *, known_to_differ: bool = False
) -> float:
    """That these tasks' drops in pass rate add up to more than `allowance`; a normal approximation."""
    excess, at_stake, variance, shuffled = -allowance, 0.0, 0.0, 0.0
    for change, tasks in Counter(changes).items():
        excess += tasks * change.drop
        at_stake += tasks * change.before.rate
        variance += tasks * (_variance(change.before) + _variance(change.after))
        shuffled += tasks * _shuffled_variance(change)
    if at_stake <= allowance:
        return 0
    if not known_to_differ:
        # With few attempts, each side alone can look far steadier than the task is.
        variance = max(variance, shuffled)
    drops = (lost * at_stake for lost in TOTAL_DROPS)
    return _mixture((drop * (excess - drop / 2) / variance for drop in drops), TOTAL_DROPS.values())


def _groups(evidence: Mapping[str, float], among: int) -> tuple[list[str], list[float]]:
    """Tasks from the strongest down, and the evidence for each leading group of them.

    This is the e-value form of Benjamini and Hochberg's rule: having looked at `among` tasks counts
    against the evidence, and each of k tasks needs 1/k of what one alone would.
    """
    ranked = sorted(evidence, key=evidence.__getitem__, reverse=True)
    return ranked, [size * evidence[task_id] / among for size, task_id in enumerate(ranked, 1)]


def group_evidence(evidence: Mapping[str, float], among: int) -> float:
    """That at least one of these tasks fell."""
    return max(_groups(evidence, among)[1], default=0)


def group_reaching(bar: float, evidence: Mapping[str, float], among: int) -> list[str]:
    """The most tasks whose evidence reaches the bar together, strongest first."""
    ranked, strengths = _groups(evidence, among)
    return ranked[: max((size for size, strength in enumerate(strengths, 1) if strength >= bar), default=0)]
