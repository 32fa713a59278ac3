"""Which tools a change has added or edited without any task calling them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from hango_eval.records.results import Results, TaskResult


def _definitions(tasks: Iterable[TaskResult]) -> dict[str, set[str]]:
    """Each tool that the model was offered, with the digests of the definitions that it had."""
    digests = defaultdict(set)
    for task in tasks:
        for attempt in task.attempts:
            for name, digest in (attempt.offered_tools or {}).items():
                digests[name].add(digest)
    return digests


def _was_observed(task: TaskResult) -> bool:
    return any(attempt.offered_tools is not None for attempt in task.attempts)


def uncalled_changes(base: Results, candidate: Results) -> dict[str, Literal["added", "edited"]]:
    """The tools that were added or edited and that no attempt called, in order of name.

    It is empty if the offered tools were not seen on both sides.
    """
    observed_before = {task.id for task in base.known_tasks if _was_observed(task)}
    # A new task may reach tools that have long been there, so only the shared tasks show what has changed.
    now = _definitions(task for task in candidate.tasks if task.id in observed_before)
    if not now:
        return {}
    before = _definitions(base.known_tasks)
    unselected = set(candidate.unselected)
    callers = [*candidate.tasks, *(task for task in base.known_tasks if task.id in unselected)]
    called = {name for task in callers for attempt in task.attempts for name in attempt.tools or ()}
    changes: dict[str, Literal["added", "edited"]] = {}
    for name in sorted(now.keys() - called):
        if name not in before:
            changes[name] = "added"
        # A definition that varied within the baseline, as with a time in it, differs every time.
        elif len(before[name]) == 1 and before[name].isdisjoint(now[name]):
            changes[name] = "edited"
    return changes
