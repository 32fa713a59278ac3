"""Why a set of results cannot be judged, or be judged against.

An error is not the agent's failure, so it is left out of the rates. But errors may fall on just the attempts
that would have failed. So where the gate chooses the attempts, a task that erred gets more until its errors
are a small share of them, and one that never gets there leaves no verdict. Elsewhere errors have limits.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from hango_eval.gate.findings import Errors, Unfit, UnfitReason
from hango_eval.gate.pairing import Pair, pooled
from hango_eval.records.results import Attempt, Results, TaskResult

SCORED_PER_ERROR = 4
"""A broken task whose failures all turn into errors would have to pass four times for each."""

MOST_ERRORS = Fraction(1, 10)
"""Of all the attempts in a run whose errors were not made up."""


def errors_in(tasks: Sequence[TaskResult]) -> Errors | None:
    reasons = Counter(a.reason for task in tasks for a in task.attempts if a.status == "error")
    if not reasons:
        return None
    commonest = next((reason for reason, _ in reasons.most_common() if reason), None)
    return Errors(reasons.total(), sum(len(task.attempts) for task in tasks), commonest)


def has_persistent_errors(task: TaskResult) -> bool:
    scored = len(task.scored)
    errors = len(task.attempts) - scored
    return errors > scored if task.planned is None else errors * SCORED_PER_ERROR > scored


def _for_errors(reason: UnfitReason, tasks: Sequence[TaskResult]) -> Unfit:
    return Unfit(reason, task_ids=tuple(task.id for task in tasks), errors=errors_in(tasks))


def is_unexplained(attempt: Attempt) -> bool:
    """Whether it is an error only by a guess: it looked like an outage, but may be the agent's fault."""
    return attempt.status == "error" and attempt.owner == "unknown"


def unexplained_errors(results: Results) -> Unfit | None:
    tasks = [task for task in results.tasks if task.gate and any(map(is_unexplained, task.attempts))]
    return _for_errors("unexplained_errors", tasks) if tasks else None


def assuming_the_worst(results: Results) -> Results:
    """A copy in which unexplained errors are failures. A guess must never help a run to pass."""
    tasks = []
    for task in results.tasks:
        attempts = [replace(a, status="failed", score=0) if is_unexplained(a) else a for a in task.attempts]
        tasks.append(task.model_copy(update={"attempts": attempts}))
    return results.model_copy(update={"tasks": tasks})


def _too_many_errors(tasks: Sequence[TaskResult]) -> Unfit | None:
    errors = errors_in([task for task in tasks if task.planned is None and not task.cleared])
    if errors and errors.count > MOST_ERRORS * errors.attempts:
        return Unfit("too_many_errors", errors=errors)
    return None


def scoring_trouble(tasks: Sequence[TaskResult]) -> Unfit | None:
    tasks = [task for task in tasks if task.gate]
    unscored = [task for task in tasks if not task.scored]
    if unscored:
        return _for_errors("unscored", unscored)
    if trouble := _too_many_errors(tasks):
        return trouble
    erring = list(filter(has_persistent_errors, tasks))
    return _for_errors("persistent_errors", erring) if erring else None


def run_trouble(results: Results) -> Unfit | None:
    if not results.complete:
        return Unfit("incomplete", cause=results.stop_reason)
    # A suite with fewer tasks than shards leaves some shards empty.
    if not results.tasks and not results.shard:
        return Unfit("no_tasks")
    return scoring_trouble(results.tasks)


def always_crashes(results: Results) -> Unfit | None:
    """An agent that only ever crashes is more likely set up wrongly than poor at the tasks."""
    scored = [attempt for task in results.tasks if task.gate for attempt in task.scored]
    if not scored or not all(a.status == "failed" and (a.exception or a.reason == "failed") for a in scored):
        return None
    [(cause, _)] = Counter(attempt.exception or attempt.reason for attempt in scored).most_common(1)
    return Unfit("always_crashes", cause=cause)


def _nothing_passed(results: Results) -> bool:
    deciding = [task for task in results.known_tasks if task.gate] or results.tasks
    return not any(pooled(task).passes for task in deciding)


def baseline_trouble(base: Results, pairs: Sequence[Pair]) -> Unfit | None:
    if not base.complete:
        return Unfit("incomplete", cause=base.stop_reason, in_baseline=True)
    shared = [pair for pair in pairs if pair.base and pair.candidate]
    if not shared and not all(pair.accepted for pair in pairs if pair.base):
        return Unfit("nothing_shared")
    needed = [p.base for p in shared if p.base and p.candidate and p.candidate.gate and not p.accepted]
    if needed and _nothing_passed(base):
        return Unfit("nothing_passed", in_baseline=True)
    needed = [task for task in needed if task.gate and not task.history]
    trouble: Unfit | None
    unscored = [task for task in needed if not task.scored]
    if unscored:
        trouble = _for_errors("unscored", unscored)
    else:
        # One error is a large share of a small selection's attempts, yet no reason to distrust a sound run.
        trouble = _too_many_errors(base.tasks) and _too_many_errors(needed)
    return trouble and replace(trouble, in_baseline=True)


def unfit_as_baseline(results: Results) -> Unfit | None:
    """Why a run cannot serve as the baseline of later ones."""
    if results.shard:
        return Unfit("one_shard", shard=results.shard)
    return run_trouble(results) or (Unfit("nothing_passed") if _nothing_passed(results) else None)
