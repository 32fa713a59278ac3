"""Before the first attempt: which tasks, in what order, at what likely cost."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from hango_eval._util.text import counted, format_cost, well_formed
from hango_eval.errors import UsageError
from hango_eval.gate.comparison import median
from hango_eval.gate.policy import Policy
from hango_eval.records.results import FORMAT_VERSION, Results, Shard, TaskResult
from hango_eval.settings import Settings
from hango_eval.suite.selection import escaped, longest_first, plan_digest, split
from hango_eval.suite.task import Task


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def check_writable(results_dir: Path) -> None:
    try:
        results_dir.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=results_dir).close()
    except OSError as error:
        raise UsageError(f"{results_dir}: results cannot be written here: {error.strerror}") from None


def _checked_out_commit() -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        git = subprocess.run(
            ["git", "rev-parse", "HEAD"], capture_output=True, text=True, check=True, timeout=5
        )
        return git.stdout.strip()
    return None


def _usual(base: Results | None, measure: str) -> dict[str, float]:
    medians = ((t.id, median(getattr(a, measure) for a in t.attempts)) for t in (base.tasks if base else ()))
    return {task_id: value for task_id, value in medians if value is not None}


def blank_result(task: Task) -> TaskResult:
    return TaskResult(
        id=task.id,
        model=task.model,
        attempts=[],
        file=well_formed(os.path.relpath(task.file)).replace(os.sep, "/") if task.file else None,
        folder=well_formed(task.folder),
        tags=tuple(task.tags),
        private=task.private,
        fingerprint=task.fingerprint,
        agent_fingerprint=task.agent_fingerprint,
        critical=task.critical,
        gate=task.gate,
        repeat=task.repeat,
    )


def left_out(suite: Sequence[Task], selected: Sequence[Task]) -> list[str]:
    return sorted({task.id for task in suite} - {task.id for task in selected})


def start(
    suite: Sequence[Task], selected: list[Task], settings: Settings, base: Results | None, commit: str | None
) -> tuple[list[Task], Results]:
    """This run's tasks, and its results before any attempt."""
    # Taking a task out of the selection takes it out of the gate, so it counts as removed.
    removed = escaped(suite, base.tasks, settings.select) if base and not settings.only else set()
    shard = None
    if settings.shard:
        index, count = settings.shard
        shards = split(selected, count, _usual(base, "duration_ms"))
        selected, shard = shards[index - 1], Shard(index=index, count=count, plan=plan_digest(shards))
    return selected, Results(
        format_version=FORMAT_VERSION,
        label=settings.label,
        git_commit=commit or _checked_out_commit(),
        tasks=[blank_result(task) for task in selected],
        created_at=now(),
        unselected=[task_id for task_id in left_out(suite, selected) if task_id not in removed],
        shard=shard,
    )


def tasks_of(results: Results, suite: Sequence[Task]) -> list[Task]:
    """The tasks that made `results`, so that attempts can be added to it."""
    by_id = {task.id: task for task in suite}
    for ran in results.tasks:
        task = by_id.get(ran.id)
        if not task or (task.fingerprint, task.agent_fingerprint) != (ran.fingerprint, ran.agent_fingerprint):
            raise UsageError(f"the task {ran.id!r} is not the one that the shards ran; merge on their commit")
    return [by_id[ran.id] for ran in results.tasks]


def in_starting_order(tasks: Sequence[Task], base: Results | None) -> list[Task]:
    """The slowest go first, so that none is left running alone at the end."""
    return [task for _, task in longest_first(tasks, _usual(base, "duration_ms"))]


def forecast(policy: Policy, base: Results | None, settings: Settings) -> str:
    """What the run will cost: its planned attempts, and what follow-ups may add."""
    planned, costs = policy.opening(), _usual(base, "cost_micro_cents")
    sentence = f"Running {counted(sum(planned.values()), 'attempt')} of {counted(len(planned), 'task')}"
    sentence += " to begin with." if policy.follows_up else "."
    if priced := [task_id for task_id in planned if task_id in costs]:
        total = format_cost(sum(costs[task_id] * planned[task_id] for task_id in priced))
        rest = f", plus {counted(len(planned) - len(priced), 'task')} of unknown cost"
        sentence += (
            f" The baseline suggests a cost of about {total}{rest if len(priced) < len(planned) else ''}."
        )
    if policy.follows_up:
        extra = f" ({format_cost(sum(costs[task_id] for task_id in priced))})" if priced else ""
        sentence += (
            f" Follow-ups usually add about one attempt a task{extra}; "
            f"a task that may have got worse gets up to {settings.max_attempts:,}."
        )
    return sentence
