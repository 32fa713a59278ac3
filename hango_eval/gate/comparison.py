"""Two sets of results, matched task by task."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from hango_eval.records.results import Results, TaskResult
from hango_eval.stats.evidence import Counts, count_outcomes


@dataclass(frozen=True)
class Baseline:
    results: Results
    """One run, or several of main's runs pooled per task under the newest one's label and commit."""
    source: str
    """Completes "compared with …": a branch such as `main`, or `the file base.json`."""
    notes: tuple[str, ...] = ()
    """Plain sentences for the report, such as why a newer artifact was passed over."""
    url: str | None = None
    """The workflow run that made it."""


Presence = Literal["shared", "new", "removed", "unselected"]


@dataclass(frozen=True, slots=True)
class Summary:
    """One task's figures, or a total. Errors count in `attempts` and in nothing else."""

    attempts: int
    scored: int
    passed: int
    pass_rate: Fraction | None
    score: float | None
    turns: float | None
    tokens: float | None
    cost_micro_cents: float | None
    duration_ms: float | None


@dataclass(frozen=True, slots=True)
class Row:
    id: str
    presence: Presence
    base: TaskResult | None
    candidate: TaskResult | None
    before: Summary | None
    after: Summary | None
    edited: bool
    """Its inputs or checks differ from the baseline's. It is compared all the same."""
    change: Fraction | None
    """The move in pass rate, when both sides have one."""


@dataclass(frozen=True)
class Comparison:
    base: Results | None
    candidate: Results
    rows: list[Row]
    """Tasks that got worse come first, worst first; the others are in order of id."""
    before: Summary | None
    after: Summary
    """Totals over the tasks scored on both sides; without any, over all of the candidate's."""

    @property
    def compared(self) -> list[Row]:
        return [row for row in self.rows if row.change is not None]

    @property
    def pass_rates(self) -> tuple[Fraction, Fraction]:
        """Overall, before and after. Only for a comparison in which some task is scored on both sides."""
        assert self.before and self.before.pass_rate is not None and self.after.pass_rate is not None
        return self.before.pass_rate, self.after.pass_rate


def outcomes(task: TaskResult) -> list[bool]:
    return [attempt.status == "passed" for attempt in task.attempts if attempt.status != "error"]


def count(base: Iterable[TaskResult], candidate: Iterable[TaskResult]) -> Counts:
    """The pass counts, which are all that the statistics read."""
    return count_outcomes(
        {task.id: outcomes(task) for task in base}, {task.id: outcomes(task) for task in candidate}
    )


def median(values: Iterable[float | None]) -> float | None:
    known = sorted([value for value in values if value is not None])
    return (known[len(known) // 2] + known[(len(known) - 1) // 2]) / 2 if known else None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _task_summary(task: TaskResult) -> Summary:
    scored, passed = task.scored, task.passes
    return Summary(
        attempts=len(task.attempts),
        scored=len(scored),
        passed=passed,
        pass_rate=Fraction(passed, len(scored)) if scored else None,
        score=_mean([attempt.score for attempt in scored]),
        turns=median([attempt.turns for attempt in scored]),
        tokens=median([attempt.tokens for attempt in scored]),
        cost_micro_cents=median([attempt.cost_micro_cents for attempt in scored]),
        duration_ms=median([attempt.duration_ms for attempt in scored]),
    )


def _total(summaries: Iterable[Summary | None]) -> Summary:
    """Rates and scores are means over tasks, so that a task with more attempts weighs no more."""
    tasks = list(filter(None, summaries))
    rates = [task.pass_rate for task in tasks if task.pass_rate is not None]
    return Summary(
        attempts=sum(task.attempts for task in tasks),
        scored=sum(task.scored for task in tasks),
        passed=sum(task.passed for task in tasks),
        pass_rate=sum(rates, Fraction()) / len(rates) if rates else None,
        score=_mean(task.score for task in tasks),
        turns=median(task.turns for task in tasks),
        tokens=median(task.tokens for task in tasks),
        cost_micro_cents=median(task.cost_micro_cents for task in tasks),
        duration_ms=median(task.duration_ms for task in tasks),
    )


def _row(task_id: str, base: TaskResult | None, candidate: TaskResult | None, unselected: set[str]) -> Row:
    before = _task_summary(base) if base else None
    after = _task_summary(candidate) if candidate else None
    presence: Presence = "shared" if base else "new"
    if not candidate:
        presence = "unselected" if task_id in unselected else "removed"
    fingerprints = {task.fingerprint for task in (base, candidate) if task and task.fingerprint}
    change = None
    if before and after and before.pass_rate is not None and after.pass_rate is not None:
        change = after.pass_rate - before.pass_rate
    return Row(task_id, presence, base, candidate, before, after, len(fingerprints) > 1, change)


def compare(base: Results | None, candidate: Results) -> Comparison:
    old = {task.id: task for task in base.tasks} if base else {}
    new = {task.id: task for task in candidate.tasks}
    unselected = set(candidate.unselected)
    rows = [_row(task_id, old.get(task_id), new.get(task_id), unselected) for task_id in sorted(old | new)]
    rows.sort(key=lambda row: min(float(row.change or 0), 0))
    compared = [row for row in rows if row.change is not None]
    before = _total(row.before for row in compared) if compared else None
    return Comparison(base, candidate, rows, before, _total(row.after for row in compared or rows))
