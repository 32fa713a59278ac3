"""Large, significant moves in a task whose pass rate shows none: in cost, turns, score, tools or time."""

from collections import Counter
from collections.abc import Callable, Sequence
from math import log1p
from typing import NamedTuple

from hango_eval.records.results import Attempt, TaskResult
from hango_eval.report import figures
from hango_eval.report.causes import show_paths
from hango_eval.report.figures import Column
from hango_eval.report.prose import Line, joined, name
from hango_eval.report.tasks import TaskView, pass_count
from hango_eval.stats.shift import Samples, ShiftTest

_LARGE_FACTOR = 1.5
_LARGE_TURNS = 2
_LARGE_SCORE = 0.2
_TESTS_PER_TASK = 4
_TASKS_FOR_TYPICAL_VARIANCE = 200


class _Measure(NamedTuple):
    """Something that can be read off each attempt, and tested for a shift."""

    samples: Callable[[TaskView], Samples]
    least_deviation: float
    """How much attempts are taken to vary, even where those seen all agree."""


def _sides(task: TaskView) -> list[list[Attempt]]:
    return [result.scored if result else [] for result in (task.row.base, task.row.candidate)]


def _measure(column: Column, scale: Callable[[float], float]) -> _Measure:
    def scaled(attempts: list[Attempt]) -> list[float]:
        values = (getattr(attempt, column.field) for attempt in attempts)
        return [scale(value) for value in values if value is not None]

    def samples(task: TaskView) -> Samples:
        before, after = _sides(task)
        return scaled(before), scaled(after)

    return _Measure(samples, 0.1)


def _uses_usual_tools(task: TaskView) -> Samples:
    usual = set(task.path_after or ())

    def matches(attempts: list[Attempt]) -> list[bool]:
        return [set(attempt.tools) == usual for attempt in attempts if attempt.tools is not None]

    before, after = _sides(task)
    return matches(before), matches(after)


# Amounts are tested on a log scale, since they vary by factors.
_MEASURES = {
    figures.COST: _measure(figures.COST, log1p),
    figures.TOKENS: _measure(figures.TOKENS, log1p),
    figures.TURNS: _measure(figures.TURNS, log1p),
    figures.DURATION: _measure(figures.DURATION, log1p),
    figures.SCORE: _measure(figures.SCORE, float),
}
_TOOLS = _Measure(_uses_usual_tools, 0.2)


def _is_large(column: Column, task: TaskView) -> bool:
    old = column.value(task.row.before)
    new = column.value(task.after)
    if old is None or new is None:
        return False
    if column is figures.SCORE:
        return old - new >= _LARGE_SCORE
    least = _LARGE_TURNS if column is figures.TURNS else 1
    return abs(new - old) >= least and max(old, new) >= _LARGE_FACTOR * min(old, new)


def _takes_other_tools(task: TaskView) -> bool:
    """Agents reorder and repeat calls from run to run, so only a set of tools new to the task counts."""
    old, new = _sides(task)
    before = {frozenset(attempt.tools) for attempt in old if attempt.tools is not None}
    after = {frozenset(attempt.tools) for attempt in new if attempt.tools is not None}
    return bool(before and after - before) and frozenset(task.path_after or ()) not in before


def _cost_move(task: TaskView) -> tuple[bool, float]:
    """Any rise matters more than any fall."""
    change = (figures.COST.value(task.after) or 0) - (figures.COST.value(task.row.before) or 0)
    return change >= 0, abs(change)


def _lead(task: TaskView) -> str:
    """The word "still" is said only of what was true on the baseline too."""
    passed_before = bool(task.base_counts and task.base_counts.passing)
    if passed_before != task.counts.passing:
        return f" went from {pass_count(task.row.before)} to {pass_count(task.after)}: "
    return " still passes, but differently: " if passed_before else " still fails, and by more: "


class Moves:
    """Tests the tasks whose pass rate held for other changes. `View` makes one for each report."""

    def __init__(self, tasks: Sequence[TaskView]) -> None:
        self._tasks = [task for task in tasks if task.trend == "same" and not task.row.cleared]
        self._tests: dict[_Measure, ShiftTest] = {}

    def _is_significant(self, measure: _Measure, task: TaskView) -> bool:
        if measure not in self._tests:
            some = self._tasks[:: 1 + len(self._tasks) // _TASKS_FOR_TYPICAL_VARIANCE]
            count = _TESTS_PER_TASK * len(self._tasks)
            self._tests[measure] = ShiftTest(map(measure.samples, some), count, measure.least_deviation)
        return self._tests[measure].is_significant(measure.samples(task))

    def has_moved(self, column: Column, task: TaskView) -> bool:
        if task.row.cleared:  # It repeated its recording, so it is not among the tasks that are tested.
            return False
        return _is_large(column, task) and self._is_significant(_MEASURES[column], task)

    def _changes(self, task: TaskView) -> list[Line]:
        passes = task.counts.passing
        spending = figures.TOKENS if figures.COST.value(task.after) is None else figures.COST
        columns = (spending, figures.TURNS) if passes else (figures.SCORE,)
        changes: list[Line] = [
            [f"{column.title.lower()} {figures.cell(column, task.row.before, task.after)}"]
            for column in columns
            if self.has_moved(column, task)
        ]
        if passes and _takes_other_tools(task) and self._is_significant(_TOOLS, task):
            old, new = show_paths(task.path_before or (), task.path_after or ())
            changes.append(["tools were ", *old, ", now ", *new])
        return changes

    def lines(self) -> dict[str, Line]:
        """A line for each task that has moved, by id. The most expensive move comes first."""
        moved = [(task, changes) for task in self._tasks if (changes := self._changes(task))]
        moved.sort(key=lambda entry: _cost_move(entry[0]), reverse=True)
        return {task.id: [name(task.id), _lead(task), *joined(changes, "; ")] for task, changes in moved}


def models_of(task: TaskResult | None) -> set[str]:
    """A task that calls several models has all their names, with commas between them."""
    return set(task.model.split(", ")) if task and task.model else set()


def model_change(task: TaskView) -> tuple[str, str] | None:
    """The models that it no longer calls, and those that it calls in their place.

    A model that only came or only went is no change, since a subagent may be used in some runs alone.
    """
    old = models_of(task.row.base)
    new = models_of(task.result)
    if old - new and new - old:
        return ", ".join(sorted(old - new)), ", ".join(sorted(new - old))
    return None


def model_changes(tasks: Sequence[TaskView]) -> Counter[tuple[str, str]]:
    """How many tasks went from each model to each other one."""
    return Counter(filter(None, map(model_change, tasks)))
