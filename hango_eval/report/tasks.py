"""Large moves on a task that passes as often as it did.

What the reports say about one task.

Why attempts did not pass: what went wrong, how often, and every distinct reason.

The sequence of tools that an agent usually takes, and where two such paths part.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby, zip_longest
from typing import Literal, NamedTuple

from hango_eval._util.text import counted
from hango_eval.gate.comparison import Row, Summary
from hango_eval.gate.verdict import Verdict
from hango_eval.records.results import Attempt, TaskResult
from hango_eval.report import figures
from hango_eval.report.prose import Context, Line, Point, Span, brief, code, joined, trace_url

Path = tuple[str, ...]

_STEPS_BEFORE = 3
_STEPS_SHOWN = 8


def paths_taken(attempts: Iterable[Attempt]) -> Counter[Path]:
    return Counter(tuple(attempt.tools) for attempt in attempts if attempt.tools is not None)


def usual_path(attempts: Iterable[Attempt]) -> Path | None:
    taken = paths_taken(attempts)
    return max(taken, key=taken.__getitem__, default=None)


def first_difference(old: Path, new: Path) -> int | None:
    return next((index for index, pair in enumerate(zip_longest(old, new)) if pair[0] != pair[1]), None)


def _steps(path: Path) -> Path:
    runs = ((brief(tool, 60), len(list(calls))) for tool, calls in groupby(path))
    return tuple(tool if count == 1 else f"{tool} ×{count}" for tool, count in runs)


def _window(steps: Path, marked: int | None) -> Line:
    start = max(0, min((marked or 0) - _STEPS_BEFORE, len(steps) - _STEPS_SHOWN))
    end = start + _STEPS_SHOWN
    parts: list[Line] = [[f"({start:,} earlier)"]] if start else []
    for index, step in enumerate(steps[start:end], start):
        parts.append([Span(step, "mark" if index == marked else "code")])
    if end < len(steps):
        parts.append([f"({len(steps) - end:,} more)"])
    if steps and marked == len(steps):
        parts.append([Span("(stops)", "strong")])
    return joined(parts, " → ") or ["none"]


def show_path(path: Path) -> Line:
    return _window(_steps(path), None)


def show_paths(old: Path, new: Path) -> tuple[Line, Line]:
    """Both paths around their first difference, which is marked."""
    old_steps, new_steps = _steps(old), _steps(new)
    marked = first_difference(old_steps, new_steps)
    return _window(old_steps, marked), _window(new_steps, marked)


_MAX_REASON_LENGTH = 400
_MAX_LISTED_REASONS = 40
_NO_REASON = "no reason was recorded"


class Cause(NamedTuple):
    check: str | None
    """None when the attempt as a whole failed, as with a timeout."""
    attempts: int
    reasons: Counter[str]


def _failures(attempt: Attempt, private: bool) -> Iterator[tuple[str | None, str | None]]:
    failed = [check for check in attempt.checks if check.failed]
    if attempt.reason or not failed:
        yield None, attempt.reason or _NO_REASON
    for check in failed:
        yield check.name or check.kind, None if private else check.reason


def causes_of(attempts: Iterable[Attempt], private: bool) -> list[Cause]:
    """The attempt's own failure comes first, since failed checks are then only its effects."""
    counts: Counter[str | None] = Counter()
    reasons: dict[str | None, Counter[str]] = {}
    for attempt in attempts:
        # Two checks of one kind may share a name, and an attempt still counts once.
        failures = dict.fromkeys(_failures(attempt, private))
        for check in dict.fromkeys(check for check, _ in failures):
            counts[check] += 1
            reasons.setdefault(check, Counter())
        for check, reason in failures:
            if reason:
                reasons[check][reason] += 1
    order = sorted(counts, key=lambda check: (check is not None, -counts[check]))
    return [Cause(check, counts[check], reasons[check]) for check in order]


def error_reasons(attempts: Iterable[Attempt]) -> Counter[str]:
    return Counter(attempt.reason or _NO_REASON for attempt in attempts if attempt.status == "error")


def signature(found: Sequence[Cause]) -> frozenset[tuple[str | None, str]]:
    """Equal for tasks that broke in the same way, whatever figure each went over its limit by."""
    return frozenset(
        (cause.check, re.sub(r"[\d.,]+", "", reason) if (cause.check or "").startswith("max_") else reason)
        for cause in (found[:1] if found and found[0].check is None else found)
        for reason in cause.reasons or [""]
    )


def reason_lines(reasons: Counter[str]) -> list[Line]:
    lines: list[Line] = [
        [(brief(reason, _MAX_REASON_LENGTH) or _NO_REASON) + (f" (×{count:,})" if count > 1 else "")]
        for reason, count in reasons.most_common(_MAX_LISTED_REASONS)
    ]
    if len(reasons) > len(lines):
        lines.append([f"and {counted(len(reasons) - len(lines), 'other reason')}"])
    return lines


def describe(cause: Cause, scored: int) -> Point:
    share = f"{cause.attempts:,} of {counted(scored, 'attempt')}"
    lead: Line = [code(cause.check), f" failed in {share}"] if cause.check else [f"Run outcome in {share}"]
    if len(cause.reasons) == 1:
        return Point([*lead, ": ", brief(next(iter(cause.reasons)), _MAX_REASON_LENGTH)])
    return Point([*lead, ":"], reason_lines(cause.reasons)) if cause.reasons else Point(lead)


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
    def causes(self) -> list[Cause]:
        return causes_of(self.failed, self.private) if self.failed else []

    @cached_property
    def path_before(self) -> Path | None:
        base = self.row.base
        return usual_path(_with_status(base, "passed") or base.scored) if base else None

    @cached_property
    def path_after(self) -> Path | None:
        """For a task that is being explained, the path of the attempts that failed."""
        if self.failed and self.trend in ("worse", "failing"):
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


_LARGE_FACTOR = 1.5
_LARGE_TURNS = 2


def _is_large(column: figures.Column, task: TaskView, least: float) -> bool:
    old, new = column.value(task.row.before), column.value(task.row.after)
    if old is None or new is None:
        return False
    return abs(new - old) >= least and max(old, new) >= _LARGE_FACTOR * min(old, new)


def _takes_another_path(task: TaskView) -> bool:
    """Agents reorder and repeat calls from run to run, so only a set of tools new to the task counts."""
    old, new, base = task.path_before, task.path_after, task.row.base
    if old is None or new is None or base is None or old == new:
        return False
    return all(set(path) != set(new) for path in paths_taken(base.scored))


def large_moves(task: TaskView) -> Line:
    """Empty when there are none."""
    if not task.row.after or not task.row.after.passed:
        return []
    spending = figures.TOKENS if figures.COST.value(task.row.after) is None else figures.COST
    parts: list[Line] = [
        [f"{column.title.lower()} {figures.cell(column, task.row.before, task.row.after)}"]
        for column, least in ((spending, 1), (figures.TURNS, _LARGE_TURNS))
        if _is_large(column, task, least)
    ]
    if _takes_another_path(task):
        old, new = show_paths(task.path_before or (), task.path_after or ())
        parts.append(["tools were ", *old, ", now ", *new])
    return joined(parts, "; ")
