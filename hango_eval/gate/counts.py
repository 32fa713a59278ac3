"""Pass counts, which are all that the statistics read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hango_eval.results.model import TaskResult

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

    def __str__(self) -> str:
        return f"{self.passes}/{self.scored}"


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


def outcomes(task: TaskResult) -> list[bool]:
    return [attempt.status == "passed" for attempt in task.attempts if attempt.status != "error"]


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


def count(base: Iterable[TaskResult], candidate: Iterable[TaskResult]) -> Counts:
    return count_outcomes(
        {task.id: outcomes(task) for task in base}, {task.id: outcomes(task) for task in candidate}
    )
