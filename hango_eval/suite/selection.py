"""Which tasks a run takes: selectors, `--only` and shards."""

import heapq
from collections.abc import Mapping, Sequence

from hango_eval._util.text import digest
from hango_eval.errors import UsageError, did_you_mean
from hango_eval.records.results import TaskResult
from hango_eval.suite.task import Task


def _matches(task: Task | TaskResult, selector: str) -> bool:
    word = selector.casefold().replace("\\", "/")
    return word in f"{task.folder}/{task.id}".casefold() or word in map(str.casefold, task.tags)


def select(tasks: Sequence[Task], selectors: Sequence[str], only: Sequence[str]) -> list[Task]:
    """Tasks that match any selector and are in `only`. A word that matches nothing is a mistake.

    In `only`, the id of a task with `cases` stands for all its rows.
    """
    ids, wanted = {name for task in tasks for name in (task.id, task.family)}, set(only)
    faults = [
        f"--only: no task has the id {name!r}.{did_you_mean(name, ids)}" for name in only if name not in ids
    ]
    for selector in selectors:
        if not any(_matches(task, selector) for task in tasks):
            words = ids.union(*({task.folder, *task.tags} for task in tasks))
            faults.append(
                f"no task matches {selector!r}.{did_you_mean(selector, words, cutoff=0.45, most=3)}"
            )
    chosen = [
        task
        for task in tasks
        if (not only or task.id in wanted or task.family in wanted)
        and (not selectors or any(_matches(task, word) for word in selectors))
    ]
    if faults or not chosen:
        raise UsageError("\n".join(faults) or "no task matches both the selectors and --only")
    return chosen


def escaped(suite: Sequence[Task], before: Sequence[TaskResult], selectors: Sequence[str]) -> set[str]:
    """The ids of the tasks that the selectors took before, and that have lost that tag or folder since."""

    def taken(tasks: Sequence[Task | TaskResult]) -> set[str]:
        return {task.id for word in selectors for task in tasks if _matches(task, word)}

    return taken(before) - taken(suite)


def longest_first(tasks: Sequence[Task], durations: Mapping[str, float]) -> list[tuple[float, Task]]:
    """Each task with its expected duration; one that has none is taken to be average."""
    usual = sum(durations.values()) / len(durations) if durations else 1
    timed = [(max(durations.get(task.id, usual), 1), task) for task in tasks]
    return sorted(timed, key=lambda pair: (-pair[0], pair[1].id))


def split(tasks: Sequence[Task], count: int, durations: Mapping[str, float]) -> list[list[Task]]:
    """Deal tasks into `count` shards, each to the one with the least work so far."""
    shards: list[list[Task]] = [[] for _ in range(count)]
    loads = [(0.0, index) for index in range(count)]
    for duration, task in longest_first(tasks, durations):
        load, index = loads[0]
        shards[index].append(task)
        heapq.heapreplace(loads, (load + duration, index))
    return [sorted(shard, key=lambda task: task.id) for shard in shards]


def plan_digest(shards: Sequence[Sequence[Task]]) -> str:
    return digest(repr([[(task.id, task.fingerprint, task.agent_fingerprint) for task in s] for s in shards]))
