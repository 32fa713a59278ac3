"""Why a set of results cannot be judged, or be judged against."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from hango_eval.gate import findings
from hango_eval.records.results import Results, TaskResult

MOST_ERRORS = Fraction(1, 10)


def errors_in(tasks: Sequence[TaskResult]) -> findings.Errors | None:
    reasons = Counter(a.reason for task in tasks for a in task.attempts if a.status == "error")
    if not reasons:
        return None
    commonest = next((reason for reason, _ in reasons.most_common() if reason), None)
    return findings.Errors(reasons.total(), sum(len(task.attempts) for task in tasks), commonest)


def scoring_trouble(tasks: Sequence[TaskResult]) -> findings.Unfit | None:
    if unscored := [task for task in tasks if all(attempt.status == "error" for attempt in task.attempts)]:
        return findings.Unscored(tuple(task.id for task in unscored), errors_in(unscored))
    errors = errors_in(tasks)
    return findings.TooManyErrors(errors) if errors and errors.count > MOST_ERRORS * errors.attempts else None


def run_trouble(results: Results) -> findings.Unfit | None:
    if not results.complete:
        return findings.Incomplete(results.stop_reason)
    # A suite with fewer tasks than shards leaves some shards empty.
    if not results.tasks and not results.shard:
        return findings.NoTasks()
    return scoring_trouble(results.tasks)


def _nothing_passed(results: Results) -> bool:
    return all(attempt.status != "passed" for attempt in results.attempts())


def baseline_trouble(base: Results, candidate: Sequence[TaskResult]) -> findings.Unfit | None:
    if not base.complete:
        return findings.Incomplete(base.stop_reason, in_baseline=True)
    wanted = {task.id for task in candidate}
    shared = [task for task in base.tasks if task.id in wanted]
    if not shared:
        return findings.NothingShared()
    if _nothing_passed(base):
        return findings.NothingPassed(in_baseline=True)
    # One error is a large share of a small selection's attempts, yet no reason to distrust a sound run.
    trouble = scoring_trouble(base.tasks) and scoring_trouble(shared)
    return trouble and replace(trouble, in_baseline=True)


def unfit_as_baseline(results: Results) -> findings.Unfit | None:
    """Why a run cannot serve as the baseline of later ones."""
    if results.shard:
        return findings.OneShard(results.shard.index, results.shard.count)
    return run_trouble(results) or (findings.NothingPassed() if _nothing_passed(results) else None)
