"""What the reports say about one task."""

from functools import cached_property
from typing import Literal

from hango_eval.gate.comparison import Row, Summary
from hango_eval.gate.verdict import Verdict
from hango_eval.report import causes, figures, paths
from hango_eval.report.context import Context
from hango_eval.report.links import trace_url
from hango_eval.report.prose import brief
from hango_eval.results.model import Attempt, TaskResult

Trend = Literal["worse", "failing", "unscored", "better", "same", "passing", "removed", "unselected"]
"""`failing` and `passing` are for tasks with no rate in the baseline."""

_RANKS = {"worse": 0, "failing": 1, "unscored": 2}
_LARGE_CHANGE = 0.5
_EXCERPT_LENGTH = 200


def baseline_place(context: Context) -> str:
    source = context.baseline.source if context.baseline else ""
    # A branch's name has no spaces, and reads better than the general word.
    return f"on {brief(source, 60)}" if source and " " not in source else "in the baseline"


def tally(summary: Summary | None) -> str:
    return f"{summary.passed:,}/{summary.scored:,}" if summary else figures.UNKNOWN


def _trend(row: Row) -> Trend:
    if row.presence in ("removed", "unselected"):
        return "removed" if row.presence == "removed" else "unselected"
    if not row.after or not row.after.scored:
        return "unscored"
    if row.change is None:
        return "passing" if row.after.passed == row.after.scored else "failing"
    return "worse" if row.change < 0 else "better" if row.change else "same"


def _with_status(task: TaskResult | None, status: str) -> list[Attempt]:
    return [attempt for attempt in task.attempts if attempt.status == status] if task else []


def _scored_mark(summary: Summary) -> str:
    return f"{summary.scored:,} of {summary.attempts:,} scored" if summary.attempts else "not run"


class TaskView:
    def __init__(self, row: Row, verdict: Verdict, context: Context, blamed: bool) -> None:
        self.row, self.id, self.context = row, row.id, context
        self.standing = verdict.standings.get(row.id)
        self.is_new = row.presence == "new" and verdict.comparison.base is not None
        self.trend = _trend(row)
        self.private = any(task.private for task in (row.base, row.candidate) if task)
        self.failed = _with_status(row.candidate, "failed")
        self.errors = _with_status(row.candidate, "error")
        # With confidence, a verdict that passes or blames other tasks has weighed this one and cleared it.
        weighed = verdict.rules.confidence is not None and (verdict.outcome == "pass" or bool(verdict.blamed))
        self.within_noise = weighed and not blamed and 0 < abs(float(row.change or 0)) < _LARGE_CHANGE
        depth = {"worse": row.change, "failing": row.after and row.after.pass_rate}.get(self.trend)
        self.urgency = _RANKS.get(self.trend, len(_RANKS)), not blamed, float(depth or 0)
        """Sorts the worst first."""

    @cached_property
    def cells(self) -> list[figures.Cell]:
        return figures.cells(self.row.before, self.row.after)

    @cached_property
    def causes(self) -> list[causes.Cause]:
        return causes.causes(self.failed, self.private) if self.failed else []

    @cached_property
    def path_before(self) -> paths.Path | None:
        base = self.row.base
        return paths.usual_path(_with_status(base, "passed") or base.scored) if base else None

    @cached_property
    def path_after(self) -> paths.Path | None:
        """For a task that is being explained, the path of the attempts that failed."""
        if self.failed and self.trend in ("worse", "failing"):
            return paths.usual_path(self.failed)
        return paths.usual_path(self.row.candidate.scored) if self.row.candidate else None

    @cached_property
    def example(self) -> Attempt | None:
        """One attempt that did not pass, on the usual path if there is one, so that the details agree."""
        typical = (attempt for attempt in self.failed if tuple(attempt.tools or ()) == self.path_after)
        return next(typical, None) or next(iter(self.failed or self.errors), None)

    @property
    def excerpt(self) -> str | None:
        if self.private or not self.example or self.example.final_text is None:
            return None
        return brief(self.example.final_text, _EXCERPT_LENGTH)

    @property
    def trace_url(self) -> str | None:
        return trace_url(self.context.trace_url, self.example) if self.example else None

    @cached_property
    def marks(self) -> list[str]:
        row, standing = self.row, self.standing
        flags = {
            "new": self.is_new,
            "removed": row.presence == "removed",
            "unselected": row.presence == "unselected",
            "edited": row.edited,
            "private": self.private,
        }
        marks = [mark for mark, applies in flags.items() if applies]
        if row.after and (self.errors or not row.after.attempts):
            marks.append(_scored_mark(row.after))
        if row.after and row.before and row.before.scored < max(row.before.attempts, 1):
            marks.append(f"{_scored_mark(row.before)} {baseline_place(self.context)}")
        if standing and standing.flaky:
            rate = figures.PASS_RATE.show(figures.PASS_RATE.value(row.before))
            low, high = (f"{bound * 100:.0f}" for bound in standing.interval)
            marks.append(f"flaky: {rate} ({low}–{high}%)")
        if standing and standing.shallow:
            marks.append("shallow baseline")
        return marks
