"""One deep baseline out of several of main's runs."""

from collections.abc import Sequence
from itertools import chain

from hango_eval.gate.comparison import outcomes
from hango_eval.records.results import Results, TaskResult
from hango_eval.stats.evidence import (
    DEEP,
    Change,
    Tally,
    count_outcomes,
    task_evidence,
    total_evidence,
)

MOST_POOLED = 2 * DEEP

# A needless cut costs a top-up, whereas a missed drop blocks other people's work: so the bar is low.
_FELL = 8.0
_ROSE = 30.0

History = list[list[bool]]
"""One task's outcomes in each run, newest first."""


def _differ(new: str | None, old: str | None) -> bool:
    return None not in (new, old) and new != old


def _same_definition(new: TaskResult, old: TaskResult) -> bool:
    fields = ("fingerprint", "agent_fingerprint", "model")
    return not any(_differ(getattr(new, name), getattr(old, name)) for name in fields)


def _lineages(runs: Sequence[Results]) -> dict[str, list[TaskResult]]:
    """Each of the newest run's tasks in every run back to where it was added or redefined."""
    lineages = {task.id: [task] for task in runs[0].tasks}
    for age, run in enumerate(runs[1:], 1):
        if _differ(runs[0].judge_model, run.judge_model):
            break
        for task in run.tasks:
            lineage = lineages.get(task.id, [])
            if len(lineage) == age and _same_definition(lineage[0], task):
                lineage.append(task)
    return lineages


def _task_shift(history: History) -> int | None:
    """How many runs have passed since the likeliest change in a task's behaviour, if there was one."""
    passes, scored = sum(map(sum, history)), sum(map(len, history))
    newer, shifts = Tally(0, 0), [(1.0, 0)]
    for age, passed in enumerate(history, 1):
        newer = Tally(newer.passes + sum(passed), newer.scored + len(passed))
        if 0 < newer.scored < scored:
            change = Change(Tally(passes - newer.passes, scored - newer.scored), newer)
            shifts.append((max(task_evidence(change) / _FELL, task_evidence(change.inverse) / _ROSE), age))
    return max(shifts)[1] or None


def _suite_shift(histories: dict[str, History]) -> int | None:
    """The same for a change that is too slight to see in any one task."""
    shifts = [(1.0, 0)]
    for age in range(1, max(map(len, histories.values()), default=0)):
        older = {task_id: list(chain(*history[age:])) for task_id, history in histories.items()}
        newer = {task_id: list(chain(*history[:age])) for task_id, history in histories.items()}
        changes = count_outcomes(older, newer).even.values()
        rise = total_evidence(change.inverse for change in changes)
        shifts.append((max(total_evidence(changes) / _FELL, rise / _ROSE), age))
    return max(shifts)[1] or None


def _unchanged(runs: Sequence[Results]) -> dict[str, list[TaskResult]]:
    lineages = _lineages(runs)
    histories = {task_id: list(map(outcomes, lineage)) for task_id, lineage in lineages.items()}
    for history in histories.values():
        while age := _task_shift(history):
            del history[age:]
    while age := _suite_shift(histories):
        for history in histories.values():
            del history[age:]
    return {task_id: lineage[: len(histories[task_id])] for task_id, lineage in lineages.items()}


def _pooled(lineage: list[TaskResult]) -> TaskResult:
    attempts, depth = list(lineage[0].attempts), len(lineage[0].scored)
    for task in lineage[1:]:
        if depth >= DEEP:
            break
        older = task.scored[: MOST_POOLED - depth]
        attempts += older
        depth += len(older)
    return lineage[0].model_copy(update={"attempts": attempts})


def pool(runs: Sequence[Results]) -> Results:
    """The newest run, which comes first, with each shallow task deepened from the runs before it."""
    return runs[0].model_copy(update={"tasks": list(map(_pooled, _unchanged(runs).values()))})


def is_deep_enough(runs: Sequence[Results]) -> bool:
    """Whether every task is deep or has reached a change, so that an older run would add nothing."""
    return bool(runs) and all(
        len(lineage) < len(runs) or sum(len(task.scored) for task in lineage) >= DEEP
        for lineage in _unchanged(runs).values()
    )
