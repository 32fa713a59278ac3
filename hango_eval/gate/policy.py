"""Which attempts to make next. The answer depends only on the attempts so far, so a run can be resumed."""

from collections.abc import Sequence
from fractions import Fraction
from math import ceil

from hango_eval.gate import health
from hango_eval.gate.comparison import count
from hango_eval.gate.pooling import pool
from hango_eval.records.results import FORMAT_VERSION, Results, TaskResult
from hango_eval.settings import Settings
from hango_eval.stats.assessment import Assessment, assess, is_in_doubt
from hango_eval.stats.evidence import DEEP, Change, Counts, Tally

OPENING = 3
RECORDING_OPENING = 6
"""Deeper, because a drop that main overlooks is blamed on the next pull request."""

_TASK_GROWTH = 0.25
_BROAD_GROWTH = 0.4
_ERRORS_TO_GIVE_UP = 3


def _step(change: Change) -> int:
    """As many attempts as would clear the task if all passed, from a quarter to all of what it has had."""
    passes, scored = change.after
    for extra in range(ceil(scored * _TASK_GROWTH), scored):
        if not is_in_doubt(Change(change.before, Tally(passes + extra, scored + extra))):
            return extra
    return scored


def _follow_ups(counts: Counts, assessment: Assessment) -> dict[str, int]:
    wanted = {task_id: _step(counts.whole[task_id]) for task_id in assessment.open_tasks}
    if assessment.broad.open_tasks:
        depth = counts.depth + ceil(counts.depth * _BROAD_GROWTH)
        for task_id, change in counts.whole.items():
            wanted[task_id] = max(wanted.get(task_id, 0), depth - change.after.scored)
    return wanted


def _room(task: TaskResult, settings: Settings) -> int:
    errors = len(task.attempts) - len(task.scored)
    gave_up = errors >= _ERRORS_TO_GIVE_UP and 2 * errors >= len(task.attempts)
    return 0 if gave_up else settings.max_attempts - len(task.attempts)


def _fill_last_wave(wanted: dict[str, int], most: dict[str, int], concurrency: int) -> dict[str, int]:
    """Idle slots cost no time, and attempts made in them may save a round."""
    idle = -sum(wanted.values()) % concurrency
    while growing := [task_id for task_id in wanted if wanted[task_id] < most[task_id]][:idle]:
        for task_id in growing:
            wanted[task_id] += 1
        idle -= len(growing)
    return wanted


def _test(
    tasks: Sequence[TaskResult], base: Results, settings: Settings, confidence: Fraction
) -> dict[str, int]:
    counts = count(base.tasks, tasks)
    assessment = assess(counts, settings.max_regression, settings.fail_on_task_regression)
    if assessment.establishes(confidence):
        return {}
    follow_ups = _follow_ups(counts, assessment)
    wanted, most = {}, {}
    for task in tasks:
        if follow_ups.get(task.id):
            useful = counts.whole[task.id].useful_attempts
            most[task.id] = min(_room(task, settings), useful, 2 * follow_ups[task.id])
            if most[task.id] > 0:
                wanted[task.id] = min(follow_ups[task.id], most[task.id])
    return _fill_last_wave(wanted, most, settings.concurrency)


def _top_up(tasks: Sequence[TaskResult], base: Results | None, settings: Settings) -> dict[str, int]:
    """Make the pool deep. A task that may have changed goes on until it is cleared or deep by itself."""
    run = Results.model_construct(format_version=FORMAT_VERSION, label=settings.label, tasks=list(tasks))
    counts = count(base.tasks if base else [], tasks)
    follow_ups = _follow_ups(counts, assess(counts, Fraction(0), each_task=True))
    wanted = {}
    for task, pooled in zip(tasks, pool([run, base] if base else [run]).tasks, strict=True):
        in_doubt = min(len(task.scored), DEEP - len(task.scored)) if follow_ups.get(task.id) else 0
        wanted[task.id] = min(max(DEEP - len(pooled.scored), in_doubt), _room(task, settings))
    return {task_id: extra for task_id, extra in wanted.items() if extra > 0}


def _fill(tasks: Sequence[TaskResult], depth: int) -> dict[str, int]:
    return {task.id: depth - len(task.attempts) for task in tasks if len(task.attempts) < depth}


def next_round(
    tasks: Sequence[TaskResult], base: Results | None, settings: Settings, *, recording: bool = False
) -> dict[str, int]:
    """How many more attempts to start per task id; empty when done. `recording` is a run on main."""
    if settings.confidence is None:
        return _fill(tasks, settings.repeat)
    depth = max(RECORDING_OPENING if recording else OPENING, settings.repeat)
    if opening := _fill(tasks, min(depth, settings.max_attempts)):
        return opening
    if health.scoring_trouble(tasks):
        return {}
    if recording:
        return _top_up(tasks, base, settings)
    if base is None or settings.shard or health.baseline_trouble(base, tasks):
        return {}
    return _test(tasks, base, settings, settings.confidence)
