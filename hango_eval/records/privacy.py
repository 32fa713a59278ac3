"""The privacy filter: what of an attempt may leave this machine.

That is the answer and the names of the tools, with no secret, and for a private task not even the answer.
Text that others wrote (an exception, a server's error, a judge's or a Python check's reason) may repeat any
of the conversation, so whatever it quotes is cut from it, unless the answer says that too.
"""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, get_args

from hango_eval._util.jsonio import leaves
from hango_eval._util.log import log
from hango_eval._util.redaction import redact, redact_error
from hango_eval._util.text import clip, composed, shorten, well_formed
from hango_eval.errors import AttemptError, NoVerdictError
from hango_eval.records.results import Attempt, CheckResult, check_result
from hango_eval.records.transcript import State

if TYPE_CHECKING:
    from hango_eval.checks.base import GradingContext

MAX_ANSWER_CHARACTERS = 4000
MAX_REASON_CHARACTERS = 600
MAX_TOOLS = 500
QUOTE_MARK = "[…]"

_FIXED_REASONS = {*get_args(State), "timeout", "no check applied", None}
_EXCEPTION_TYPE = re.compile(r"[\w.]{0,80}[A-Z]\w{0,80}(?=:|$)")
_WORD = re.compile(r"\w+(?:[@.-]\w+)*")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
_STEP = re.compile("step ([0-9]{1,6}): ")
_PHRASE_WORDS = 4
_SHORTEST_VALUE = 4
_LONGEST_REASON = 4000

_Words = tuple[str, ...]


def _unshared(context: "GradingContext") -> Iterator[str]:
    """Each text of the attempt that must stay on this machine."""
    transcript = context.transcript
    agent = context.task.agent
    yield from leaves([value for key, value in agent.items() if "prompt" in key or key == "subagents"])
    with suppress(AttemptError):  # Nothing was sent if setup gave no seed.
        yield from context.inputs
    yield from leaves(context.seed)
    yield from filter(None, transcript.files.values())
    for message in transcript.messages:
        yield message.content
        for call in message.tool_calls:
            yield from leaves(call.arguments)
            yield call.output or ""


def _unescaped(text: str) -> str:
    return composed(well_formed(_ESCAPE.sub(lambda found: chr(int(found[1] or "20", 16)), text)))


def _runs(words: list[str], length: int) -> Iterator[_Words]:
    return zip(*(words[start:] for start in range(length)), strict=False)


def _quotable(text: str) -> Iterator[_Words]:
    """Common words are in any conversation. A phrase, a whole value or a code-like word is a quote."""
    words = _WORD.findall(_unescaped(text))
    yield from _runs(words, _PHRASE_WORDS)
    yield from ((word,) for word in words if len(word) >= _SHORTEST_VALUE and not word.isalpha())
    if len(words) < _PHRASE_WORDS and sum(map(len, words)) >= _SHORTEST_VALUE:
        yield tuple(words)


def without_quotes(reason: str, context: "GradingContext") -> str:
    """Replace each run of words that the reason shares with the conversation, but not with the answer."""
    reason = _unescaped(reason[:_LONGEST_REASON])
    found = list(_WORD.finditer(reason))
    words = [word[0] for word in found]
    lengths = range(1, _PHRASE_WORDS + 1)
    said = {run for length in lengths for run in _runs(words, length)}
    quoted = said.intersection(run for text in _unshared(context) for run in _quotable(text))
    answer = "" if context.task.private else context.final_text
    public = _WORD.findall(" ".join([answer, *(call.name for call in context.transcript.tool_calls)]))
    for length in lengths if quoted else ():
        quoted.difference_update(_runs(public, length))
    hidden = {
        index
        for length in lengths
        for start, run in enumerate(_runs(words, length))
        if run in quoted
        for index in range(start, start + length)
    }
    for index in sorted(hidden, reverse=True):
        start = found[index - 1].end() if index - 1 in hidden else found[index].start()
        reason = reason[:start] + ("" if index - 1 in hidden else QUOTE_MARK) + reason[found[index].end() :]
    return reason


def masked(text: str, context: "GradingContext") -> str:
    """Return the text without secrets, and without whatever one of the task's checks forbids."""
    text = redact(text)
    for check in context.task.checks:
        if check.forbids:
            with suppress(AttemptError):  # Its value needs a seed that setup never gave.
                text = check.mask(text, context)
    return text


def _reason(text: str | None, context: "GradingContext", *, free: bool) -> str | None:
    if text is None or context.task.private:
        return None
    text = masked(text, context)
    return shorten(without_quotes(text, context) if free else text, MAX_REASON_CHARACTERS)


def _exception(text: str, context: "GradingContext") -> str | None:
    """Return what may be published of an exception.

    Its type is kept even for a private task, once it is known to be no word of the conversation.
    """
    text = masked(redact_error(text), context)
    found = _EXCEPTION_TYPE.match(text)
    name = found[0] if found else ""
    if not name.endswith(("Error", "Exception")) and any(name in said for said in _unshared(context)):
        name = ""
    if context.task.private:
        return name or None
    return shorten(name + without_quotes(text[len(name) :], context), MAX_REASON_CHARACTERS)


@contextmanager
def filtering_errors(context: "GradingContext") -> Iterator[None]:
    """An error that ends the run goes to the results and every report, as an attempt's reason does."""
    try:
        yield
    except NoVerdictError as error:
        log.debug("%s stops the run: %s", context.task.id, error)
        error.args = (without_quotes(masked(str(error), context), context),)
        raise


def _public_check(result: CheckResult, context: "GradingContext", *, free: bool) -> CheckResult:
    reason = _reason(result.reason, context, free=free)
    return result if reason == result.reason else check_result(**asdict(result) | {"reason": reason})


@functools.lru_cache(maxsize=64)
def _public_tools(offered: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """Most attempts are offered the same tools, and so can share one object."""
    return {redact(name)[:100]: digest for name, digest in offered[:MAX_TOOLS]}


def _keep_failed_step(attempt: Attempt, context: "GradingContext") -> None:
    """A report quotes the answer that failed, which in a conversation may not be the last one."""
    found = (_STEP.match(check.reason or "") for check in attempt.checks if check.failed)
    step = min((int(each[1]) for each in found if each), default=0)
    if 0 < step < len(context.transcript.steps):
        attempt.failed_step = step
        if not context.task.private:
            answer = redact(context.transcript.steps[step - 1].answer)
            # What surrounds forbidden text is often as sensitive, like the rest of a card number.
            shown = answer if masked(answer, context) == answer else "[masked]"
            attempt.failed_step_text = clip(shown, MAX_ANSWER_CHARACTERS)


def make_public(attempt: Attempt, context: "GradingContext") -> None:
    """Rewrite `attempt` for the journal and the results file."""
    _keep_failed_step(attempt, context)
    if attempt.reason not in _FIXED_REASONS:
        attempt.reason = _reason(attempt.reason and redact_error(attempt.reason), context, free=True)
    attempt.exception = attempt.exception and _exception(attempt.exception, context)
    attempt.checks = [
        _public_check(result, context, free=check.free_text)
        for result, check in zip(attempt.checks, context.task.checks, strict=False)
    ]
    if context.task.private:
        attempt.final_text = None
    elif attempt.final_text:
        attempt.final_text = clip(masked(attempt.final_text, context), MAX_ANSWER_CHARACTERS)
    if attempt.tools:
        attempt.tools = [redact(name)[:100] for name in attempt.tools[:MAX_TOOLS]]
    if attempt.unmatched_stubs:
        attempt.unmatched_stubs = [redact(name)[:100] for name in attempt.unmatched_stubs[:MAX_TOOLS]]
    if attempt.offered_tools:
        attempt.offered_tools = _public_tools(tuple(attempt.offered_tools.items()))
    attempt.run_id = attempt.run_id and redact(attempt.run_id)[:200]
    attempt.trace_id = attempt.trace_id and redact(attempt.trace_id)[:200]
