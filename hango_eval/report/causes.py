"""Why attempts did not pass: what went wrong, how often, and every distinct reason."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hango_eval.report.prose import Line, Point, brief, code
from hango_eval.results.model import Attempt
from hango_eval.text import counted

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


def causes(attempts: Iterable[Attempt], private: bool) -> list[Cause]:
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
