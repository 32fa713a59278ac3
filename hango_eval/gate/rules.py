"""The rules that need no statistics: they read the figures as they are, in exact fractions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TypeVar

from hango_eval.gate import findings
from hango_eval.gate.comparison import Comparison, Row
from hango_eval.gate.findings import Finding
from hango_eval.gate.pairing import new_acceptances, planned_attempts
from hango_eval.records.results import Attempt, Results, TaskResult
from hango_eval.stats.counts import Change, Tally

Value = TypeVar("Value")


def _mean(values: Sequence[Fraction | int]) -> Fraction:
    return Fraction(sum(values), len(values))


def _fraction(score: float) -> Fraction:
    """The fraction that a stored float stands for, such as 2/3."""
    return Fraction(score).limit_denominator(10**9)


def _score(attempt: Attempt) -> Fraction:
    return _fraction(attempt.status == "passed" if attempt.score is None else attempt.score)


def overall(comparison: Comparison) -> findings.PassRate:
    return findings.PassRate(*comparison.pass_rates, comparison.rules.max_regression, comparison.trend)


def exact_total(comparison: Comparison) -> Finding:
    rates = overall(comparison)
    if not rates.exceeds_allowance:
        return replace(rates, outcome="pass")
    fallen = tuple(row.id for row in comparison.compared if (row.change or 0) < 0)
    return replace(rates, outcome="fail", blamed=fallen)


def exact_flips(comparison: Comparison) -> Finding | None:
    changes = {
        r.id: Change(r.before.rated, r.after.rated) for r in comparison.compared if r.before and r.after
    }
    flipped = {task_id: change for task_id, change in changes.items() if change.flipped}
    return findings.TasksNowFailing(flipped, outcome="fail", blamed=tuple(flipped)) if flipped else None


def critical_failures(results: Results) -> Finding | None:
    counts = {task.id: Tally(task.passes, len(task.scored)) for task in results.tasks if task.critical}
    failed = {task_id: each for task_id, each in counts.items() if each.passes < each.scored}
    return findings.CriticalFailure(failed, outcome="fail", blamed=tuple(failed)) if failed else None


def score_floor(tasks: Sequence[TaskResult], floor: Fraction) -> Finding | None:
    """Hold the mean score of every gated task, new ones too, to the floor."""
    scores = [_mean(list(map(_score, planned_attempts(task)))) for task in tasks if task.gate]
    if not scores:
        return None
    return findings.ScoreFloor(_mean(scores), floor, outcome="fail" if _mean(scores) < floor else "pass")


def _costed_attempts(task: TaskResult) -> list[Attempt]:
    """Attempts that were reused from a comment are bare outcomes, so the others have to speak for them."""
    planned = planned_attempts(task)
    if all(attempt.id or not attempt.reused for attempt in planned):
        return planned
    return [attempt for attempt in task.scored if attempt.id]


def cost_increase(comparison: Comparison, percent: Fraction) -> Finding | None:
    """A suite's cost is that of one average attempt at each gated task that both sides have."""
    before = Fraction()
    after = Fraction()
    unknown = []
    for row in comparison.rows:
        if row.change is None or not row.gated or not row.base or not row.candidate:
            continue
        old = [attempt.cost_micro_cents for attempt in planned_attempts(row.base)]
        new = [attempt.cost_micro_cents for attempt in _costed_attempts(row.candidate)]
        known = [cost for cost in old if cost is not None]
        if not known:
            return findings.CostUnknown((row.id,), in_baseline=True, outcome="inconclusive")
        if None in new or not new:
            unknown.append(row.id)
        before += _mean(known)
        after += _mean([cost or 0 for cost in new] or [0])
    if after * 100 > before * (100 + percent):
        return findings.CostRise(before, after, percent, is_lower_bound=bool(unknown), outcome="fail")
    return findings.CostUnknown(tuple(unknown), outcome="inconclusive") if unknown else None


def _is_removed(row: Row) -> bool:
    """Quarantining a task takes it out of the gate as surely as deleting it."""
    if not row.base or not row.base.gate:
        return False
    return row.presence == "removed" or (not row.gated and not _only_informed(row.base))


def _only_informed(task: TaskResult) -> bool:
    """An older release did not mark a task as quarantined when none of its checks could fail it."""
    checks = [check for attempt in task.attempts for check in attempt.checks]
    return bool(checks) and not any(check.gate for check in checks)


def _is_loosened(row: Row) -> bool:
    if not (row.edited and row.base and row.candidate and row.candidate.check_digests):
        return False
    return not set(row.base.check_digests) <= set(row.candidate.check_digests)


def _passed_before(row: Row) -> bool:
    return bool(row.before and row.before.rated.passing)


def unaccepted_edits(comparison: Comparison) -> Iterator[Finding]:
    """Changes to the suite that would otherwise be a way round the gate."""
    critical = []
    passing = []
    for row in comparison.rows:
        if not row.base or row.accepted:
            continue
        # Even without the task rule, a change may not switch off a task's checks, or quarantine every task.
        hides_a_drop = row.edited or (row.candidate and not comparison.compared)
        is_guarded = comparison.rules.fail_on_task_regression or hides_a_drop
        if row.base.critical and (_is_removed(row) or row.edited or not row.critical):
            critical.append(row.id)
        elif is_guarded and _is_removed(row) and _passed_before(row):
            passing.append(row.id)
    for task_ids, is_critical in ((critical, True), (passing, False)):
        if task_ids:
            yield findings.NeedsAcceptance(
                tuple(task_ids), is_critical, outcome="fail", blamed=tuple(task_ids)
            )


def suite_changes(comparison: Comparison) -> Iterator[Finding]:
    """What the total leaves out, or measures differently, and so what the headline has to add."""
    rows = [row for row in comparison.rows if not row.accepted]
    uncompared = [row for row in rows if row.candidate and row.gated and row.change is None]
    failing = {
        r.id for r in uncompared if not r.base and r.after and r.after.scored and not r.after.rated.passing
    }
    edited = [row for row in rows if row.edited and row.gated]
    changes: dict[findings.SuiteChangeKind, list[str]] = {
        "removed": [row.id for row in rows if _is_removed(row)],
        "loosened": [row.id for row in edited if _is_loosened(row)],
        "edited": [row.id for row in edited if not _is_loosened(row)],
        "new_failing": list(failing),
        "not_compared": [row.id for row in uncompared if row.id not in failing],
        "not_selected": [row.id for row in rows if row.presence == "unselected" and row.gated],
    }
    for kind, task_ids in changes.items():
        if task_ids:
            yield findings.SuiteChange(kind, tuple(sorted(task_ids)))
    for acceptance in new_acceptances(comparison.base, comparison.candidate):
        known = [
            row.id for row in comparison.rows if row.accepted is acceptance and row.presence != "unselected"
        ]
        if known:
            yield findings.SuiteChange("accepted", tuple(sorted(known)), acceptance)
    renamed = {row.renamed_from: row.id for row in comparison.rows if row.renamed_from}
    if renamed:
        yield findings.TasksRenamed(renamed)


def _differing(old: Value | None, new: Value | None) -> tuple[Value, Value] | None:
    return (old, new) if old and new and old != new else None


def setup_changes(base: Results, candidate: Results) -> Finding | None:
    """What differs in the measuring, and could make an unchanged agent look worse."""
    timeouts = _differing(base.timeout, candidate.timeout)
    users = _differing(base.user_model, candidate.user_model)
    return findings.SetupChanged(timeouts, users) if timeouts or users else None
