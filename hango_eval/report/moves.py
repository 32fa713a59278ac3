"""Large, significant moves in a task whose pass rate shows none: in cost, turns, score and tools."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from math import log1p
from typing import NamedTuple

from hango_eval.records.results import Attempt
from hango_eval.report import figures
from hango_eval.report.causes import show_paths
from hango_eval.report.figures import Column
from hango_eval.report.prose import Line, joined, name
from hango_eval.report.tasks import TaskView
from hango_eval.stats.shift import Samples, ShiftTest

_LARGE_FACTOR = 1.5
_LARGE_TURNS = 2
_LARGE_SCORE = 0.2
_MEASURES = 4
_TASKS_FOR_TYPICAL_VARIANCE = 200


class _Measure(NamedTuple):
    samples: Callable[[TaskView], Samples]
    least_deviation: float
    """How much attempts are taken to vary, even where those seen all agree."""


def _sides(task: TaskView) -> list[list[Attempt]]:
    return [result.scored if result else [] for result in (task.row.base, task.row.candidate)]


def _measure(column: Column, scale: Callable[[float], float]) -> _Measure:
    def samples(task: TaskView) -> Samples:
        values = ([getattr(attempt, column.field) for attempt in side] for side in _sides(task))
        before, after = ([scale(value) for value in side if value is not None] for side in values)
        return before, after

    return _Measure(samples, 0.1)


def _on_usual_tools(task: TaskView) -> Samples:
    usual = set(task.path_after or ())
    before, after = ([set(a.tools) == usual for a in side if a.tools is not None] for side in _sides(task))
    return before, after


_COLUMNS = {column: _measure(column, log1p) for column in (figures.COST, figures.TOKENS, figures.TURNS)}
_COLUMNS[figures.SCORE] = _measure(figures.SCORE, float)
_TOOLS = _Measure(_on_usual_tools, 0.2)


def _is_large(column: Column, task: TaskView) -> bool:
    old, new = column.value(task.row.before), column.value(task.row.after)
    if old is None or new is None:
        return False
    if column is figures.SCORE:
        return old - new >= _LARGE_SCORE
    least = _LARGE_TURNS if column is figures.TURNS else 1
    return abs(new - old) >= least and max(old, new) >= _LARGE_FACTOR * min(old, new)


def _takes_other_tools(task: TaskView) -> bool:
    """Agents reorder and repeat calls from run to run, so only a set of tools new to the task counts."""
    old, new = _sides(task)
    before = {frozenset(a.tools) for a in old if a.tools is not None}
    after = {frozenset(a.tools) for a in new if a.tools is not None}
    return bool(before and after - before) and frozenset(task.path_after or ()) not in before


def _cost_move(task: TaskView) -> tuple[bool, float]:
    """Any rise matters more than any fall."""
    change = (figures.COST.value(task.row.after) or 0) - (figures.COST.value(task.row.before) or 0)
    return change >= 0, abs(change)


def large_moves(tasks: Sequence[TaskView]) -> dict[str, Line]:
    """A line for each task that has any, by id. The dearest move comes first."""
    steady = [task for task in tasks if task.trend == "same" and not task.row.cleared]

    @cache
    def test(measure: _Measure) -> ShiftTest:
        some = steady[:: 1 + len(steady) // _TASKS_FOR_TYPICAL_VARIANCE]
        return ShiftTest(map(measure.samples, some), _MEASURES * len(steady), measure.least_deviation)

    def moved(measure: _Measure, task: TaskView) -> bool:
        return test(measure).is_significant(measure.samples(task))

    def line(task: TaskView) -> Line:
        before, after = task.row.before, task.row.after
        passes = bool(after and after.rated.passing)
        spending = figures.TOKENS if figures.COST.value(after) is None else figures.COST
        parts: list[Line] = [
            [f"{column.title.lower()} {figures.cell(column, before, after)}"]
            for column in ((spending, figures.TURNS) if passes else (figures.SCORE,))
            if _is_large(column, task) and moved(_COLUMNS[column], task)
        ]
        if passes and _takes_other_tools(task) and moved(_TOOLS, task):
            old, new = show_paths(task.path_before or (), task.path_after or ())
            parts.append(["tools were ", *old, ", now ", *new])
        lead = " still passes, but differently: " if passes else " still fails, and by more: "
        return [name(task.id), lead, *joined(parts, "; ")] if parts else []

    lines = [(task, told) for task in steady if (told := line(task))]
    return {task.id: told for task, told in sorted(lines, key=lambda pair: _cost_move(pair[0]), reverse=True)}


def model_changes(tasks: Sequence[TaskView]) -> Counter[tuple[str, str]]:
    """How many tasks went from each model to each other one."""
    sides = ((task.row.base, task.row.candidate) for task in tasks)
    models = ((old.model, new.model) for old, new in sides if old and new)
    return Counter((old, new) for old, new in models if old and new and old != new)
