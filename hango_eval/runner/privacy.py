"""What of a graded attempt may leave this machine: the answer and tool names, with no secret."""

import functools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

from hango_eval import jsonio
from hango_eval.checks.base import CheckContext
from hango_eval.errors import AttemptError
from hango_eval.redaction import redact
from hango_eval.results.model import Attempt, CheckResult
from hango_eval.text import composed, shorten
from hango_eval.transcript import State

MAX_ANSWER_CHARACTERS = 4000
MAX_REASON_CHARACTERS = 600
MAX_TOOLS = 500

_OMITTED = "[…]"
_FIXED_REASONS = {*get_args(State), "timeout", "no check applied", None}
_PUNCTUATION = "\"'`“”‘’()[]{}<>.,:;!?"
_QUOTE_WORDS = 4


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _unshared(context: CheckContext) -> Iterator[str]:
    transcript = context.transcript
    yield from _strings(
        {key: value for key, value in context.task.agent.items() if "prompt" in key or key == "subagents"}
    )
    with suppress(AttemptError):  # Nothing was sent if setup gave no seed.
        yield from context.inputs
    yield from _strings(jsonio.plain(context.seed))
    yield from filter(None, transcript.files.values())
    for message in transcript.messages:
        yield message.content
        for call in message.tool_calls:
            yield from _strings(call.arguments)
            yield call.output or ""


def _without_quotes(reason: str, context: CheckContext) -> str:
    """Drop what a free-text reason repeats of the conversation, unless the answer says it too."""
    pieces = {" ".join(composed(piece).split()) for piece in _unshared(context)}
    hidden, public = "\n".join(pieces), " ".join(context.final_text.split())
    names = {call.name for call in context.transcript.tool_calls}
    words = reason.replace("\\n", " ").split(maxsplit=MAX_REASON_CHARACTERS)[:MAX_REASON_CHARACTERS]
    kept, start = [], 0
    while start < len(words):
        end, quote = start, ""
        while end < len(words) and (longer := " ".join(words[start : end + 1]).strip(_PUNCTUATION)) in hidden:
            end, quote = end + 1, longer
        # Common words are in any conversation; a phrase, a whole value or a code-like word is a quote.
        is_quote = len(quote) >= 4 and (
            end - start >= _QUOTE_WORDS
            or quote in pieces
            or any(len(word) >= 6 and not word.isalpha() and not word.isdigit() for word in quote.split())
        )
        if is_quote and quote not in public and quote not in names:
            kept.append(_OMITTED)
            start = end
        else:
            kept.append(words[start])
            start += 1
    return " ".join(kept)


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
    return shorten(_without_quotes(composed(text), context) if free else text, MAX_REASON_CHARACTERS)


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
