"""What of a graded attempt may leave this machine: the answer and tool names, with no secret."""

import functools
from contextlib import suppress
from typing import get_args

from hango_eval.checks.base import CheckContext
from hango_eval.errors import AttemptError
from hango_eval.redaction import redact
from hango_eval.results.model import Attempt, CheckResult
from hango_eval.runner.quotes import without_quotes
from hango_eval.text import shorten
from hango_eval.transcript import State

MAX_ANSWER_CHARACTERS = 4000
MAX_REASON_CHARACTERS = 600
MAX_TOOLS = 500

_FIXED_REASONS = {*get_args(State), "timeout", "no check applied", None}


def _clean(text: str, context: CheckContext) -> str:
    text = redact(text)
    for check in context.task.checks:
        if check.forbids:
            with suppress(AttemptError):  # Its value needs a seed that setup never gave.
                text = check.mask(text, context)
    return text


def _reason(text: str | None, context: CheckContext, *, free: bool) -> str | None:
    if text is None or context.task.private:
        return None
    text = _clean(text, context)
    return shorten(without_quotes(text, context) if free else text, MAX_REASON_CHARACTERS)


@functools.lru_cache(maxsize=1024)
def _shared(kind: str, score: float | None, reason: str | None, name: str | None) -> CheckResult:
    """Most attempts' checks end alike, and one object each would be half of a run's memory."""
    return CheckResult(kind=kind, score=score, reason=reason, name=name)


def make_public(attempt: Attempt, context: CheckContext) -> None:
    """Rewrite `attempt` for the journal and the results file."""
    if attempt.reason not in _FIXED_REASONS:
        attempt.reason = _reason(attempt.reason, context, free=True)
    attempt.checks = [
        _shared(result.kind, result.score, _reason(result.reason, context, free=check.free_text), result.name)
        for result, check in zip(attempt.checks, context.task.checks, strict=False)
    ]
    if context.task.private:
        attempt.final_text = None
    elif attempt.final_text:
        text = _clean(attempt.final_text, context)
        attempt.final_text = (
            text if len(text) <= MAX_ANSWER_CHARACTERS else text[:MAX_ANSWER_CHARACTERS] + "…"
        )
    if attempt.tools:
        attempt.tools = [redact(name)[:100] for name in attempt.tools[:MAX_TOOLS]]
    attempt.run_id = attempt.run_id and redact(attempt.run_id)[:200]
    attempt.trace_id = attempt.trace_id and redact(attempt.trace_id)[:200]
