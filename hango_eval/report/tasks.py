"""What the reports say about one task: how it moved, its marks, and the attempt that stands for it."""

from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from statistics import fmean
from typing import Literal, NamedTuple

from hango_eval._util.redaction import brief
from hango_eval.gate.comparison import Row, Summary
from hango_eval.records.results import Attempt, TaskResult
from hango_eval.report import figures
from hango_eval.report.causes import Cause, ToolPath, causes_of, quoted_answer, usual_path
from hango_eval.report.prose import UNKNOWN, Context, naturally, trace_url
from hango_eval.stats.counts import Tally
from hango_eval.stats.history import needs_depth
from hango_eval.stats.total import Trend

TaskTrend = Literal["worse", "lower", "failing", "unscored", "better", "excluded", "same", "passing"]
"""`worse` and `better` are statistically significant. `lower` is not, but a rule failed or is undecided on
it. `failing` and `passing` are for tasks with no rate to fall from. An `excluded` task was removed, not
selected, or lowered on purpose, and its mark says which."""

TREND_WORDS: dict[TaskTrend, str] = {
    "worse": "worse",
    "lower": "lower",
    "failing": "failing",
    "unscored": "not scored",
    "better": "better",
    "excluded": "left out of the comparison",
    "same": "with no significant change",
    "passing": "passing",
}
"""In the order of the table, worst first."""

_RANKS = {trend: rank for rank, trend in enumerate(TREND_WORDS)}

TERMS = {
    "new": "It is not in the baseline, so it is not in the total.",
    "removed": "It is only in the baseline, so it is not in the total.",
    "unselected": "It is in the suite, but this run left it out.",
    "edited": "Its input or checks changed. It is still compared.",
    "renamed": "It had another id in the baseline, and is still compared.",
    "accepted": "This change lowers or removes it on purpose, so it is not in the total.",
    "critical": "One failed attempt fails the gate.",
    "not gated": "It is run and shown, but decides nothing.",
    "private": "Its inputs, its answers and its checks' reasons are not shown.",
    "scored": "The other attempts ended in errors, which count in no rate.",
    "never ran": "The run stopped before its first attempt.",
    "flaky": "It both passes and fails in the baseline. The range is the 95% interval of its rate there.",
}
_EXCERPT_LENGTH = 200


class Mark(NamedTuple):
    """A few words under a task's name in the table."""

    text: str
    term: str
    """Its key in `TERMS`."""


def pass_count(summary: Summary | None) -> str:
    return f"{summary.rated.passes:,}/{summary.rated.scored:,}" if summary else UNKNOWN


def _with_status(task: TaskResult | None, status: str) -> list[Attempt]:
    if not task:
        return []
    return [attempt for attempt in task.attempts if attempt.status == status]


def _over_all_attempts(row: Row, task: TaskResult | None) -> Summary | None:
    """The task's figures as its own row shows them.

    The gate rates a task by its first attempts, which keeps the total unbiased. But a row that says 0% for a
    task that failed once and then passed four times reads as broken, so a row counts every attempt.
    """
    summary = row.after
    if not summary or not task or row.cleared:
        return summary
    if len(task.attempts) == summary.attempts and summary.rated.scored == summary.scored:
        return summary
    counts = Tally(task.passes, len(task.scored))
    scores = [attempt.score for attempt in task.scored if attempt.score is not None]
    return replace(
        summary,
        attempts=len(task.attempts),
        scored=counts.scored,
        passed=counts.passes,
        rated=counts,
        pass_rate=Fraction(*counts),
        score=fmean(scores) if scores else None,
    )


def _trend(row: Row, change: Trend, accused: bool) -> TaskTrend:
    if not row.after:
        return "excluded"
    if not row.after.scored:
        return "unscored"
    has_failed = row.after.passed < row.after.scored
    is_lower = (row.change or 0) < 0
    if row.accepted and is_lower and not accused:
        return "excluded"
    if accused and has_failed and change != "worse":
        return "lower" if is_lower else "failing"
    if row.change is None:
        return "failing" if has_failed else "passing"
    return change


class TaskView:
    """One row of the comparison, as every format shows it. `View` makes one for each task."""

    def __init__(
        self,
        row: Row,
        result: TaskResult | None,
        context: Context,
        *,
        change: Trend,
        accused: bool,
        is_new: bool,
    ) -> None:
        self.row = row
        self.id = row.id
        self.result = result
        """This run's attempts, with any that were made to confirm a fix. The row has only the verdict's."""
        self.context = context
        self.change = change
        """Worse or better only where that is statistically significant."""
        self.accused = accused
        """Whether a rule failed on it, or is undecided on it."""
        self.is_new = is_new
        self.private = any(side.private for side in (row.base, result) if side)
        self.failed = _with_status(result, "failed")
        self.errors = _with_status(result, "error")
        self.after = _over_all_attempts(row, result)
        self.base_counts = (
            Tally(row.before.passed, row.before.scored) if row.before and row.before.scored else None
        )
        self.trend = _trend(row, change, accused)
        self.fell = self.trend in ("worse", "lower") or (self.trend == "excluded" and bool(row.change))

    @property
    def counts(self) -> Tally:
        """This run's passes and scored attempts."""
        return Tally(self.after.passed, self.after.scored) if self.after else Tally(0, 0)

    @property
    def never_ran(self) -> bool:
        return self.result is not None and not self.result.attempts

    @property
    def has_few_baseline_attempts(self) -> bool:
        return self.base_counts is not None and needs_depth(self.base_counts)

    @property
    def urgency(self) -> tuple[int, float]:
        """Sorts the worst first. Moves that are not significant give no order."""
        if self.fell:
            return _RANKS[self.trend], float(self.row.change or 0)
        if self.trend == "failing":
            return _RANKS[self.trend], self.counts.rate
        return _RANKS[self.trend], 0

    @property
    def order(self) -> tuple[object, ...]:
        return *self.urgency, naturally(self.id)

    @cached_property
    def groups(self) -> list[tuple[str, str]]:
        """The kind and name of each folder that it is in, at any depth, and of each of its tags."""
        task = self.result or self.row.base
        assert task
        folders = [("folder", folder) for folder in figures.folders_of(task)]
        tags = [("tag", tag) for tag in dict.fromkeys(task.tags)]
        return folders + tags

    @cached_property
    def causes(self) -> list[Cause]:
        return causes_of(self.failed, self.private) if self.failed else []

    @cached_property
    def path_before(self) -> ToolPath | None:
        base = self.row.base
        return usual_path(_with_status(base, "passed") or base.scored) if base else None

    @cached_property
    def path_after(self) -> ToolPath | None:
        """For a task that is being explained, the path of the attempts that failed."""
        if self.failed and (self.fell or self.trend == "failing"):
            return usual_path(self.failed)
        return usual_path(self.result.scored) if self.result else None

    @cached_property
    def example(self) -> Attempt | None:
        """One attempt that did not pass, on the usual path if there is one, so that the details agree."""
        typical = [attempt for attempt in self.failed if tuple(attempt.tools or ()) == self.path_after]
        return next(iter(typical or self.failed or self.errors), None)

    @property
    def excerpt(self) -> str | None:
        """The start of the example's answer, at the step where it failed."""
        answer = quoted_answer(self.example) if self.example and not self.private else None
        return None if answer is None else brief(answer, _EXCERPT_LENGTH)

    @property
    def trace_url(self) -> str | None:
        return trace_url(self.context.trace_url, self.example) if self.example else None

    @cached_property
    def marks(self) -> list[Mark]:
        row = self.row
        flags = {
            "new": self.is_new,
            "removed": row.presence == "removed",
            "unselected": row.presence == "unselected",
            "edited": row.edited,
            "accepted": row.accepted,
            "critical": row.critical,
            "not gated": not row.gated,
            "private": self.private,
        }
        marks = [Mark(term, term) for term, applies in flags.items() if applies]
        if row.renamed_from:
            marks.append(Mark(f"renamed from {brief(row.renamed_from, 120)}", "renamed"))
        if self.after:
            marks += _unscored_marks(self.after, "")
            marks += _unscored_marks(row.before, f" {self.context.baseline_place}") if row.before else []
        if self.base_counts and self.base_counts.flaky:
            rate = figures.format_rate(self.base_counts.rate)
            interval = figures.format_interval(self.base_counts.interval)
            marks.append(Mark(f"flaky: {rate} ({interval})", "flaky"))
        return marks


def _unscored_marks(summary: Summary, place: str) -> list[Mark]:
    if not summary.attempts:
        return [Mark(f"never ran{place}", "never ran")]
    if summary.scored < summary.attempts:
        return [Mark(f"{summary.scored:,} of {summary.attempts:,} scored{place}", "scored")]
    return []
