"""Grading stored conversations against today's checks, with no agent run."""

import os
from collections.abc import Sequence

from hango_eval._util.coroutines import for_each, run_blocking
from hango_eval._util.log import in_private_task, log
from hango_eval._util.text import shorten
from hango_eval.checks.base import GradingContext, Judge
from hango_eval.errors import UsageError
from hango_eval.records.journal import set_aside
from hango_eval.records.logs import ConversationLog, LoggedAttempt, read_conversations
from hango_eval.records.privacy import make_public
from hango_eval.records.results import Attempt, Results
from hango_eval.runner import plan
from hango_eval.runner.grading import grade, unscored
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets import AttemptContext
from hango_eval.worker.pool import Workers


def has_same_inputs(logged: LoggedAttempt, task: Task) -> bool:
    """Whether the task would still send what the logged attempt was sent."""
    if logged.inputs_fingerprint == task.inputs_fingerprint:
        return True
    return bool(task.setup) and logged.inputs_logic_fingerprint == task.inputs_logic_fingerprint


async def grade_again(
    task: Task, logged: LoggedAttempt, context: GradingContext, workers: Workers
) -> Attempt:
    """Grade `context` by today's checks. The result keeps the logged attempt's id."""
    if not has_same_inputs(logged, task):
        attempt = unscored(logged.transcript, "not captured: the task's input or setup has changed since")
    elif logged.seed_converted and task.has_python_check:
        attempt = unscored(logged.transcript, "not captured: what setup returned was not plain JSON")
    else:
        attempt_id = logged.attempt.id or os.urandom(16).hex()
        attempt = await workers.undisturbed(
            lambda: AttemptContext(task, attempt_id, logged.nonce, logged.seed),
            lambda _: grade(context),
        )
    attempt.id = logged.attempt.id
    attempt.started_at = logged.attempt.started_at
    return attempt


async def _grade_all(
    label: str, tasks: dict[str, Task], settings: Settings, judge: Judge | None, workers: Workers
) -> dict[str | None, Attempt]:
    graded: dict[str | None, Attempt] = {}
    stored = read_conversations(settings.results_dir, label)
    set_aside(settings.results_dir, settings.label)
    conversations = ConversationLog(settings.results_dir, settings.label)

    async def grade_one(logged: LoggedAttempt) -> None:
        if task := tasks.get(logged.task):
            context = GradingContext(
                task, logged.transcript, logged.nonce, logged.seed, judge, settings.timeout
            )
            context.secrets_removed = logged.secrets_removed
            context.seed_converted = logged.seed_converted
            in_private_task.set(task.private)
            attempt = await grade_again(task, logged, context, workers)
            graded[logged.attempt.id] = attempt
            conversations.record([(attempt, context)])
            make_public(attempt, context)

    try:
        await for_each(stored, grade_one, settings.concurrency)
    finally:
        conversations.close()
        if judge:
            await judge.close()
    return graded


def tasks_to_rescore(old: Results, suite: Sequence[Task]) -> list[Task]:
    ran = {task.id for task in old.tasks}
    tasks = [task for task in suite if task.id in ran]
    if not tasks:
        raise UsageError(f"the run {old.label!r} has none of these tasks")
    missed = [task.id for task in suite if task.id not in ran]
    if missed:
        log.warning(
            "not captured, because %r did not run them: %s", old.label, shorten(", ".join(missed), 300)
        )
    return tasks


def _still_replayed(old: Sequence[Attempt], new: list[Attempt]) -> list[Attempt]:
    """Replayed attempts clear their task only while they score as they did."""
    pairs = [(before, after) for before, after in zip(old, new, strict=True) if before.replayed]
    same = all((before.status, before.score) == (after.status, after.score) for before, after in pairs)
    for _, after in pairs:
        after.replayed = same
        after.duration_ms = None
    return new


def rescore(
    old: Results, tasks: Sequence[Task], unselected: list[str], settings: Settings, judge: Judge | None
) -> Results:
    by_id = {task.id: task for task in tasks}

    async def grade_all() -> dict[str | None, Attempt]:
        async with Workers(tasks, settings.python, settings.timeout, only_checks=True) as workers:
            await workers.ready()
            return await _grade_all(old.label, by_id, settings, judge, workers)

    graded = run_blocking(grade_all())
    lost = Attempt(
        status="error", owner="harness", reason="not captured: its conversation is not in the local logs"
    )
    rescored = [
        plan.blank_result(by_id[ran.id]).model_copy(
            update={
                "attempts": _still_replayed(
                    ran.attempts, [graded.get(each.id, lost) for each in ran.attempts]
                ),
                # The conversations are the old agent's, whatever the task names now.
                "model": ran.model,
                "agent_fingerprint": ran.agent_fingerprint,
                "planned": ran.planned,
                "cleared_by": ran.cleared_by,
            }
        )
        for ran in old.tasks
        if ran.id in by_id
    ]
    changed = {
        "label": settings.label,
        "created_at": plan.now(),
        "judge_model": judge.model if judge else None,
    }
    return old.model_copy(update={**changed, "tasks": rescored, "unselected": unselected, "carried": []})
