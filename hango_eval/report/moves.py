"""Large moves on a task that passes as often as it did."""

from hango_eval.report import figures, paths
from hango_eval.report.prose import Line, joined
from hango_eval.report.tasks import TaskView

_LARGE_FACTOR = 1.5
_LARGE_TURNS = 2


def _is_large(column: figures.Column, task: TaskView, least: float) -> bool:
    old, new = column.value(task.row.before), column.value(task.row.after)
    if old is None or new is None:
        return False
    return abs(new - old) >= least and max(old, new) >= _LARGE_FACTOR * min(old, new)


def _takes_another_path(task: TaskView) -> bool:
    """Agents reorder and repeat calls from run to run, so only a set of tools new to the task counts."""
    old, new, base = task.path_before, task.path_after, task.row.base
    if old is None or new is None or base is None or old == new:
        return False
    return all(set(path) != set(new) for path in paths.paths_taken(base.scored))


def large_moves(task: TaskView) -> Line:
    """Empty when there are none."""
    if not task.row.after or not task.row.after.passed:
        return []
    spending = figures.TOKENS if figures.COST.value(task.row.after) is None else figures.COST
    parts: list[Line] = [
        [f"{column.title.lower()} {figures.cell(column, task.row.before, task.row.after)}"]
        for column, least in ((spending, 1), (figures.TURNS, _LARGE_TURNS))
        if _is_large(column, task, least)
    ]
    if _takes_another_path(task):
        old, new = paths.show_paths(task.path_before or (), task.path_after or ())
        parts.append(["tools were ", *old, ", now ", *new])
    return joined(parts, "; ")
