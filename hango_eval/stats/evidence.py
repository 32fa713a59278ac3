"""Evidence: how many times likelier some counts are after a drop than without one.

Such a ratio may be looked at after every attempt. With no drop, it reaches 1/α at most α of the time.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import exp, log
from typing import NamedTuple

DEEP = 20
"""Scored attempts that a task's baseline needs before a partial drop can be confirmed."""


class Tally(NamedTuple):
    passes: int
    scored: int

    @property
    def rate(self) -> float:
        return self.passes / self.scored

    @property
    def passing(self) -> bool:
        return 2 * self.passes > self.scored

    @property
    def inverse(self) -> "Tally":
        return Tally(self.scored - self.passes, self.scored)


class Change(NamedTuple):
    before: Tally
    after: Tally

    @property
    def drop(self) -> float:
        return self.before.rate - self.after.rate

    @property
    def flipped(self) -> bool:
        return self.before.passing and not self.after.passing

    @property
    def useful_attempts(self) -> int:
        """How many more are worth making. Past them, nearly all of the doubt left is the baseline's."""
        return max(2 * DEEP, 10 * self.before.scored) - self.after.scored

    @property
    def inverse(self) -> "Change":
        """Passes and failures swapped, so that a test for a drop finds a rise."""
        return Change(self.before.inverse, self.after.inverse)


@dataclass(frozen=True)
class Counts:
    """The tasks scored on both sides, by id."""

    whole: dict[str, Change]
    even: dict[str, Change]
    """Each task's first `depth` attempts. Later ones went to tasks that were failing, and bias a total."""
    depth: int

    @cached_property
    def worse(self) -> dict[str, Change]:
        return {task_id: change for task_id, change in self.whole.items() if change.drop > 0}


def tally(passed: Sequence[bool]) -> Tally:
    return Tally(sum(passed), len(passed))


def _common_depth(series: Iterable[Sequence[bool]]) -> int:
    """The depth that nine tasks in ten reach, so that a few short ones do not hold back the rest."""
    depths = sorted(map(len, series))
    return depths[len(depths) // 10] if depths else 0


def count_outcomes(before: dict[str, list[bool]], after: dict[str, list[bool]]) -> Counts:
    shared = [task_id for task_id in after if after[task_id] and before.get(task_id)]
    old_depth = _common_depth(before[task_id] for task_id in shared)
    depth = _common_depth(after[task_id] for task_id in shared)
    return Counts(
        {key: Change(tally(before[key]), tally(after[key])) for key in shared},
        {key: Change(tally(before[key][:old_depth]), tally(after[key][:depth])) for key in shared},
        depth,
    )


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
