"""What the counts establish, and what they leave open. The policy and the verdict both read this.

Nothing here depends on the confidence level, which only sets how much evidence is enough. So a higher
level never fails what a lower one passes.

When evidence of a drop is slight enough to stop looking.

The bar eases with every attempt, so that nothing is chased for ever. The rates below trade attempts
against missed drops, and were chosen with benchmarks/gate_simulation.py.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from math import fsum
from typing import NamedTuple

from hango_eval.stats.evidence import (
    Change,
    Counts,
    group_evidence,
    group_reaching,
    task_evidence,
    total_evidence,
)

LEANING = 2.0
"""Evidence that is never cleared, and from which an undecided run is not green."""

_STEADY_TASK = 0.023
_SHAKY_TASK = 0.7

# For a total: the easing per attempt, and the height at which it ends.
_TOTAL = (0.1, 0.75)
_TOTAL_OVER_ALLOWANCE = (0.03, 0.25)

_LOW_RATE = 0.25
_LOW_RATE_EVIDENCE = 25


@lru_cache(maxsize=65_536)
def is_in_doubt(change: Change) -> bool:
    if change.before.rate < _LOW_RATE:
        # It fails most attempts either way, so that failures would never clear it.
        return task_evidence(change) >= _LOW_RATE_EVIDENCE
    # An attempt at a shaky task says little, so such a task is let go sooner.
    easing = _STEADY_TASK + _SHAKY_TASK * (1 - change.before.rate)
    return task_evidence(change) >= min(change.after.scored * easing, LEANING)


def total_is_in_doubt(evidence: float, attempts: int, *, looks_over: bool = False) -> bool:
    """`looks_over` says that the drop, as measured so far, exceeds an allowance above zero."""
    easing, highest = _TOTAL_OVER_ALLOWANCE if looks_over else _TOTAL
    return evidence >= min(attempts * easing, highest)


_EVIDENT_RISE = 3
_BROKEN_SHARE = 0.2


class Question(NamedTuple):
    """One way in which the gate could fail."""

    evidence: float = 0
    open_tasks: frozenset[str] = frozenset()
    """Where more attempts could change the answer."""
    broken: frozenset[str] = frozenset()
    """Those of them that passed on the baseline and now hardly ever do."""


@dataclass(frozen=True)
class Assessment:
    broad: Question
    """Did the overall pass rate fall by more than is allowed?"""
    local: Question
    """Did a few tasks alone take it that far?"""
    flip: Question
    """With `fail_on_task_regression`: did a task really go from passing to failing?"""

    @property
    def evidence(self) -> float:
        return max(self.broad.evidence, self.local.evidence, self.flip.evidence)

    @property
    def open_tasks(self) -> list[str]:
        """The tasks that are in doubt one by one."""
        return sorted(self.local.open_tasks | self.flip.open_tasks)

    @property
    def broken(self) -> list[str]:
        return sorted(self.local.broken | self.flip.broken)

    @property
    def is_open(self) -> bool:
        return bool(self.broad.open_tasks or self.open_tasks)

    @property
    def leans_to_a_drop(self) -> bool:
        # No evidence can prove a break against a baseline of one attempt, yet it must not be green.
        return self.evidence >= LEANING or bool(self.broken)

    def establishes(self, confidence: Fraction) -> bool:
        return self.evidence >= needed(confidence)


def needed(confidence: Fraction) -> float:
    return float(1 / (1 - confidence))


def each_evidence(changes: dict[str, Change]) -> dict[str, float]:
    return {task_id: task_evidence(change) for task_id, change in changes.items()}


def _broken(changes: dict[str, Change]) -> frozenset[str]:
    return frozenset(
        task_id
        for task_id, (before, after) in changes.items()
        if before.passing and after.rate <= _BROKEN_SHARE * before.rate
    )


def _risen(counts: Counts, fallen: set[str]) -> list[str]:
    """Tasks whose gains are evident, one by one or together, and so may make up for the fallen ones."""
    rest = {key: change.inverse for key, change in counts.whole.items() if key not in fallen}
    bar = _EVIDENT_RISE * len(counts.whole)
    risen = {key for key, rise in rest.items() if rise.drop > 0 and task_evidence(rise) >= bar}
    together = total_evidence(counts.even[key].inverse for key in rest if key not in risen)
    return [key for key in rest if key in risen or together >= _EVIDENT_RISE]


def _local(counts: Counts, doubted: dict[str, Change], allowance: float) -> Question:
    changes, evidence = counts.whole, each_evidence(doubted)
    strength = group_evidence(evidence, len(changes))
    fallen = set(group_reaching(1, evidence, len(changes)))
    risen = _risen(counts, fallen)
    broken = _broken(doubted)
    if fsum(changes[key].drop for key in broken) <= allowance + len(risen):
        broken = frozenset()
    if not allowance and not risen:
        return Question(strength, frozenset(doubted), broken)
    at_stake = fsum(change.before.rate for change in doubted.values())
    if at_stake + fsum(changes[key].drop for key in risen) <= allowance:
        return Question()
    if not fallen:
        return Question(0, frozenset(doubted), broken)
    moved = [changes[key] for key in sorted(fallen.union(risen))]
    size = total_evidence(moved, allowance, known_to_differ=True)
    open_tasks = broken | (doubted.keys() - fallen)
    if total_is_in_doubt(size, min(change.after.scored for change in moved)):
        open_tasks = open_tasks.union(fallen, risen)
    return Question(min(strength, size), open_tasks, broken)


def _flip(counts: Counts, doubted: dict[str, Change]) -> Question:
    watched = {key: change for key, change in doubted.items() if change.before.passing}
    flipped = {key: change for key, change in watched.items() if change.flipped}
    evidence = group_evidence(each_evidence(flipped), len(counts.whole))
    return Question(evidence, frozenset(watched), _broken(watched))


def _broad(counts: Counts, allowance: float, broken: frozenset[str]) -> Question:
    evidence = total_evidence(counts.even.values(), allowance)
    # Broken tasks are followed up anyway, and are no reason to rerun the others.
    # Rounding keeps drops that cancel out from adding up to a hair above zero.
    drop = round(fsum(change.drop for key, change in counts.even.items() if key not in broken), 9)
    if drop > allowance / 2 and total_is_in_doubt(evidence, counts.depth, looks_over=0 < allowance < drop):
        return Question(evidence, frozenset(counts.whole))
    return Question(evidence)


def assess(counts: Counts, allowed_points: Fraction, each_task: bool) -> Assessment:
    """`each_task` also asks whether any one task went from passing to failing."""
    allowance = float(allowed_points * len(counts.whole) / 100)
    doubted = {task_id: change for task_id, change in counts.whole.items() if is_in_doubt(change)}
    local = _local(counts, doubted, allowance)
    flip = _flip(counts, doubted) if each_task else Question()
    return Assessment(_broad(counts, allowance, local.broken), local, flip)
