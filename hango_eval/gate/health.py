"""Why a set of results cannot be judged, or be judged against."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

from hango_eval._util.redaction import redact
from hango_eval._util.text import counted, shorten
from hango_eval.gate.wording import named
from hango_eval.records.results import Results, TaskResult

MOST_ERRORS = Fraction(1, 10)
_REASON_LENGTH = 300


def _cause(reason: str | None) -> str:
    return f": {shorten(redact(reason), _REASON_LENGTH).rstrip('.')}" if reason else ""


def _errors(tasks: Sequence[TaskResult]) -> list[str | None]:
    return [attempt.reason for task in tasks for attempt in task.attempts if attempt.status == "error"]


def describe_errors(tasks: Sequence[TaskResult]) -> str | None:
    """Such as `1 of 4 scored, 3 attempts ended in errors: HTTP 502`, with the commonest reason."""
    errors = _errors(tasks)
    if not errors:
        return None
    total = sum(len(task.attempts) for task in tasks)
    commonest = next((reason for reason, _ in Counter(errors).most_common() if reason), None)
    ended = f"{counted(len(errors), 'attempt')} ended in {'an error' if len(errors) == 1 else 'errors'}"
    return f"{total - len(errors):,} of {total:,} scored, {ended}{_cause(commonest)}"


def scoring_trouble(tasks: Sequence[TaskResult]) -> str | None:
    if unscored := [task for task in tasks if all(attempt.status == "error" for attempt in task.attempts)]:
        errors = describe_errors(unscored)
        return f"no scored attempt for {named([task.id for task in unscored])}" + (
            f" ({errors})" if errors else ""
        )
    if len(_errors(tasks)) > MOST_ERRORS * sum(len(task.attempts) for task in tasks):
        return f"only {describe_errors(tasks)}"
    return None


def run_trouble(results: Results) -> str | None:
    if not results.complete:
        return f"the run is incomplete{_cause(results.stop_reason)}"
    # A suite with fewer tasks than shards leaves some shards empty.
    if not results.tasks and not results.shard:
        return "the run has no tasks"
    return scoring_trouble(results.tasks)


def nothing_passed(results: Results) -> bool:
    return all(attempt.status != "passed" for attempt in results.attempts())


def baseline_trouble(base: Results, candidate: Sequence[TaskResult]) -> str | None:
    if not base.complete:
        return f"the baseline is incomplete{_cause(base.stop_reason)}"
    wanted = {task.id for task in candidate}
    shared = [task for task in base.tasks if task.id in wanted]
    if not shared:
        return "the baseline and this run share no task"
    if nothing_passed(base):
        return "nothing passed in the baseline, so nothing can be worse than it"
    # One error is a large share of a small selection's attempts, yet no reason to distrust a sound run.
    trouble = scoring_trouble(base.tasks) and scoring_trouble(shared)
    return trouble and f"in the baseline, {trouble}"
