"""Why attempts did not pass, and where the tools that they called part from the baseline's."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from hango_eval._util.redaction import brief
from hango_eval._util.text import counted
from hango_eval.records.results import Attempt, CheckResult
from hango_eval.report.prose import Line, Point, Span, code, joined

ToolPath = tuple[str, ...]
"""The names of the tools that an attempt called, in order."""

_STEPS_BEFORE = 3
_STEPS_SHOWN = 8

_MAX_REASON_LENGTH = 400
_MAX_LISTED_REASONS = 40
_NO_REASON = "no reason was recorded"


def quoted_answer(attempt: Attempt) -> str | None:
    """The answer that goes with an attempt's failure, which in a conversation may not be its last."""
    return attempt.failed_step_text if attempt.failed_step else attempt.final_text


def answer_caption(attempt: Attempt) -> str:
    """Which answer that is, if it needs saying. Older results name a failing step but hold only the last."""
    if attempt.failed_step:
        return f"Answer at step {attempt.failed_step}"
    if any(failed_step(check) for check in attempt.checks):
        return "Last answer"
    return ""


def failed_step(check: CheckResult) -> int | None:
    """The step at which the check failed, if it reads single steps."""
    found = re.match("step ([0-9]{1,6}): ", check.reason or "") if check.failed else None
    return int(found[1]) if found else None


def usual_path(attempts: Iterable[Attempt]) -> ToolPath | None:
    """The commonest path. None if no attempt's tool calls are known."""
    taken = Counter([tuple(attempt.tools) for attempt in attempts if attempt.tools is not None])
    return max(taken, key=taken.__getitem__, default=None)


def first_difference(old: ToolPath, new: ToolPath) -> int | None:
    return next((index for index, pair in enumerate(zip_longest(old, new)) if pair[0] != pair[1]), None)


def _steps(path: ToolPath) -> ToolPath:
    """Name each step of a tool path, folding repeated calls as in `read_file ×3`."""
    runs = ((brief(tool, 60), len(list(calls))) for tool, calls in groupby(path))
    return tuple(tool if count == 1 else f"{tool} ×{count}" for tool, count in runs)


def _window(steps: ToolPath, marked: int | None) -> Line:
    """The steps around the marked one, with a count of those that are left out at each end."""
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


def show_path(path: ToolPath) -> Line:
    return _window(_steps(path), None)


def show_paths(old: ToolPath, new: ToolPath) -> tuple[Line, Line]:
    """Both paths around their first difference, which is marked."""
    old_steps = _steps(old)
    new_steps = _steps(new)
    marked = first_difference(old_steps, new_steps)
    return _window(old_steps, marked), _window(new_steps, marked)


class Cause(NamedTuple):
    """One check that failed, with how many attempts it failed in and each reason that it gave."""

    check: str | None
    """None when the attempt as a whole failed, as with a timeout."""
    attempts: int
    reasons: Counter[str]


def attempt_reason(attempt: Attempt) -> str | None:
    """What went wrong apart from its checks: the crash, or the error with whose fault it is."""
    if attempt.exception:
        return f"crashed with {attempt.exception}"
    if attempt.owner in ("provider", "judge", "check"):
        return f"{attempt.owner}'s fault: {attempt.reason or _NO_REASON}"
    return attempt.reason


def _failures(attempt: Attempt, private: bool) -> Iterator[tuple[str | None, str | None]]:
    failed = [check for check in attempt.checks if check.failed]
    reason = attempt_reason(attempt)
    if reason or not failed:
        yield None, reason or _NO_REASON
    for check in failed:
        yield check.title, None if private else check.reason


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
    return Counter(attempt_reason(each) or _NO_REASON for each in attempts if each.status == "error")


def signature(found: Sequence[Cause]) -> frozenset[tuple[str | None, str]]:
    """Equal for tasks that broke in the same way, whatever figure each went over its limit by."""
    if found and found[0].check is None:
        found = found[:1]
    pairs = set()
    for cause in found:
        is_limit = (cause.check or "").startswith("max_")
        for reason in cause.reasons or [""]:
            # A limit's reason quotes the amount used, which differs from one task to the next.
            pairs.add((cause.check, re.sub(r"[\d.,]+", "", reason) if is_limit else reason))
    return frozenset(pairs)


def reason_lines(reasons: Counter[str]) -> list[Line]:
    lines: list[Line] = [
        [(brief(reason, _MAX_REASON_LENGTH) or _NO_REASON) + (f" (×{count:,})" if count > 1 else "")]
        for reason, count in reasons.most_common(_MAX_LISTED_REASONS)
    ]
    if len(reasons) > len(lines):
        lines.append([f"and {counted(len(reasons) - len(lines), 'other reason')}"])
    return lines


def describe(cause: Cause, scored: int) -> Point:
    """Word a cause, as in `tool_called failed in 3 of 4 attempts: lookup was never called`."""
    share = f"{cause.attempts:,} of {counted(scored, 'attempt')}"
    lead: Line = [code(cause.check), f" failed in {share}"] if cause.check else [f"Run outcome in {share}"]
    if len(cause.reasons) == 1:
        return Point([*lead, ": ", brief(next(iter(cause.reasons)), _MAX_REASON_LENGTH)])
    return Point([*lead, ":"], reason_lines(cause.reasons)) if cause.reasons else Point(lead)
