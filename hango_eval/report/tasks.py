"""What the reports say about one task: how it moved, its marks, and the attempt that stands for it."""

from functools import cached_property
from typing import Literal, NamedTuple

from hango_eval._util.redaction import brief
from hango_eval.gate.comparison import Row, Summary
from hango_eval.records.results import Attempt, TaskResult
from hango_eval.report import figures
from hango_eval.report.causes import Cause, ToolPath, causes_of, usual_path
from hango_eval.report.prose import UNKNOWN, Context, naturally, trace_url
from hango_eval.stats.constants import DEEP

TaskTrend = Literal[
    "worse",
    "lower",
    "failing",
    "unscored",
    "unrun",
    "accepted",
    "better",
    "removed",
    "same",
    "passing",
    "unselected",
]
"""`worse` and `better` are statistically significant. `lower` is not, but a rule failed or is undecided on
it. `failing` and `passing` are for tasks with no rate to fall from."""

TREND_WORDS: dict[TaskTrend, str] = {
    "worse": "worse",
    "lower": "lower",
    "failing": "failing",
    "unscored": "ended in errors",
    "unrun": "never ran",
    "accepted": "lower on purpose",
    "better": "better",
    "removed": "removed",
    "same": "with no significant change",
    "passing": "passing",
    "unselected": "unselected",
}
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
    "rate from the first": "Further attempts stop when a task does well, so they would bias its rate.",
    "never ran": "The run stopped before its first attempt.",
    "flaky": "It both passes and fails in the baseline. The range is the 95% interval of its rate there.",
    "shallow baseline": "The baseline has too few attempts at it to confirm a partial drop.",
}
_EXCERPT_LENGTH = 200


class Mark(NamedTuple):
    text: str
    term: str
    """Its key in `TERMS`."""


def pass_count(summary: Summary | None) -> str:
    return f"{summary.rated.passes:,}/{summary.rated.scored:,}" if summary else UNKNOWN


def _omits_follow_ups(summary: Summary) -> bool:
    """Whether its rate is not what its count of failures would suggest."""
    return summary.rated.passes * summary.scored != summary.passed * summary.rated.scored


def _with_status(task: TaskResult | None, status: str) -> list[Attempt]:
    return [attempt for attempt in task.attempts if attempt.status == status] if task else []


def _trend(row: Row, accused: bool, change: TaskTrend) -> TaskTrend:
    if not row.after:
        return "removed" if row.presence == "removed" else "unselected"
    if not row.after.scored:
        return "unscored" if row.after.attempts else "unrun"
    has_failed = row.after.passed < row.after.scored
    if row.accepted and (row.change or 0) < 0 and not accused:
        return "accepted"
    if accused and has_failed and change != "worse":
        return "lower" if (row.change or 0) < 0 else "failing"
    if row.change is None:
        return "failing" if has_failed else "passing"
    return change


class TaskView:
    def __init__(
        self, row: Row, context: Context, *, accused: bool, is_new: bool, tested: bool, outage: bool
    ) -> None:
        """`accused` says that a rule failed or is undecided on it, and `tested` that confidence is on."""
        self.row, self.id, self.context, self.accused, self.is_new = row, row.id, context, accused, is_new
        self.private = bool((row.base and row.base.private) or (row.candidate and row.candidate.private))
        self.failed = _with_status(row.candidate, "failed")
        self.errors = _with_status(row.candidate, "error")
        self.base_counts = row.before.rated if row.before and row.before.scored else None
        self.shallow = tested and bool(self.base_counts and self.base_counts.scored < DEEP)
        # The attempts that survive an outage may be the easy ones, and one pass shows little.
        is_doubtful_gain = row.trend == "better" and (outage or not row.after or row.after.scored < 2)
        self.change = "same" if is_doubtful_gain else row.trend
        self.trend = _trend(row, accused, self.change)
        self.fell = self.trend in ("worse", "lower", "accepted")

    @property
    def urgency(self) -> tuple[int, float]:
        """Sorts the worst first. Moves that are not significant give no order."""
        rate = self.row.after.pass_rate if self.row.after and self.trend == "failing" else 0
        return _RANKS[self.trend], float((self.row.change if self.fell else rate) or 0)

    @property
    def order(self) -> tuple[object, ...]:
        return *self.urgency, naturally(self.id)

    @cached_property
    def groups(self) -> list[tuple[str, str]]:
        """The kind and name of each folder that it is in, at any depth, and of each of its tags."""
        task = self.row.candidate or self.row.base
        parts = task.folder.split("/") if task and task.folder else []
        folders = [("folder", "/".join(parts[: depth + 1])) for depth in range(len(parts))]
        return [*folders, *(("tag", tag) for tag in dict.fromkeys(task.tags if task else ()))]

    @cached_property
    def cells(self) -> list[figures.Cell]:
        return figures.cells(self.row.before, self.row.after)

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
        return usual_path(self.row.candidate.scored) if self.row.candidate else None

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
    def marks(self) -> list[Mark]:
        row, counts = self.row, self.base_counts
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
        for summary, place in (
            (row.after, ""),
            (row.after and row.before, f" {self.context.baseline_place}"),
        ):
            if summary and summary.scored < max(summary.attempts, 1):
                share = (
                    f"{summary.scored:,} of {summary.attempts:,} scored" if summary.attempts else "never ran"
                )
                marks.append(Mark(share + place, "scored" if summary.attempts else "never ran"))
        if (after := row.after) and not row.cleared and _omits_follow_ups(after):
            term = "rate from the first"
            marks.append(Mark(f"{term} {after.rated.scored:,} of {after.scored:,} attempts", term))
        if counts and counts.flaky:
            rate = figures.format_rate(counts.rate)
            marks.append(Mark(f"flaky: {rate} ({figures.format_interval(counts.interval)})", "flaky"))
        if self.shallow:
            marks.append(Mark("shallow baseline", "shallow baseline"))
        return marks
