"""Deciding, once a run is over, whether an HTTP target's `tool_calls` path can be believed.

A stream without a matching event looks the same whether the agent called nothing or the event was renamed.
One attempt cannot tell which. The other attempts at the same route can, and so can the baseline.
"""

from collections import defaultdict
from collections.abc import Sequence

from hango_eval.checks.base import Check
from hango_eval.records.results import Results, TaskResult
from hango_eval.suite.target_spec import HttpSpec
from hango_eval.suite.task import Task


def _is_never_rule(check: Check) -> bool:
    """Whether it can fail the task for a call that was made."""
    has_most = check.kind == "tool_called" and getattr(check, "max", None) is not None
    return check.gate and (has_most or check.kind in ("tool_not_called", "last_tool_not"))


def _has_calls(task: TaskResult) -> bool:
    return any(attempt.tools for attempt in task.attempts)


def _is_believed(path: str, ran: list[TaskResult], base: Results | None) -> bool:
    """`ran` are the run's tasks that read their calls with this path, at one route."""
    if any(a.tools is not None and not a.tools_unmatched for task in ran for a in task.attempts):
        return True
    earlier = {task.id: task for task in base.known_tasks} if base else {}
    if any(_has_calls(earlier[task.id]) for task in ran if task.id in earlier):
        return False
    if "".join(path.split()).endswith("||`[]`"):  # Its author says that a reply may leave the list out.
        return True
    # The fingerprint covers the target, so the baseline speaks only for a path that has not been edited.
    agents = {task.agent_fingerprint for task in ran}
    worked = any(_has_calls(task) for task in earlier.values() if task.agent_fingerprint in agents)
    return worked and all(task.id in earlier for task in ran)


def doubt_unmatched_paths(results: Results, tasks: Sequence[Task], base: Results | None) -> None:
    """Turn into errors the attempts that passed a never-rule only by a path that may be wrong."""
    by_id = {task.id: task for task in tasks}
    routes: dict[tuple[str, str], list[TaskResult]] = defaultdict(list)
    for ran in results.tasks:
        spec = by_id[ran.id].target if ran.id in by_id else None
        if isinstance(spec, HttpSpec) and spec.tool_calls:
            routes[spec.url, spec.tool_calls].append(ran)
    for (_, path), ran_there in routes.items():
        if _is_believed(path, ran_there, base):
            continue
        ruled = (ran for ran in ran_there if any(map(_is_never_rule, by_id[ran.id].checks)))
        for attempt in (each for ran in ruled for each in ran.attempts if each.status == "passed"):
            attempt.status = "error"
            attempt.score = None
            attempt.owner = "harness"
            attempt.reason = (
                f"the target's tool_calls path {path!r} matched in no attempt, so a forbidden call could "
                "have been missed. Correct the path, or also run a task in which the agent calls a tool"
            )
