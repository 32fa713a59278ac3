"""One attempt from start to end: set up, run, grade, tear down.

From a transcript to a graded attempt. Checks see the original text.
"""

import asyncio
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from hango_eval import usercode
from hango_eval._util.log import log
from hango_eval._util.redaction import redact
from hango_eval.checks.base import Check, CheckContext, Judge, Outcome
from hango_eval.checks.placeholders import new_nonce
from hango_eval.errors import AttemptError, EvalError
from hango_eval.records.results import Attempt, CheckResult, Status
from hango_eval.records.transcript import Transcript
from hango_eval.runner.plan import now
from hango_eval.suite.task import BUILT_IN_TARGETS, Task
from hango_eval.targets.base import Case, Target


def unscored(transcript: Transcript, reason: str | None) -> Attempt:
    """An error, with whatever is known of the attempt."""
    known = transcript.state is not None and bool(transcript.messages)
    return Attempt(
        status="error",
        reason=reason,
        run_id=transcript.run_id,
        trace_id=transcript.trace_id,
        turns=transcript.turns if known else None,
        tokens=transcript.usage.tokens,
        cost_micro_cents=transcript.usage.cost_micro_cents,
        duration_ms=transcript.duration_ms,
        final_text=transcript.final_text if known else None,
        tools=[call.name for call in transcript.tool_calls] if known and transcript.saw_tools else None,
        checks=[],
    )


def _run_failure(context: CheckContext) -> str | None:
    transcript, task = context.transcript, context.task
    if transcript.timed_out:
        return "timeout"
    cut_short = transcript.steps_run < len(task.all_steps)
    return transcript.state if cut_short or transcript.state not in task.expected_states else None


def ungraded(context: CheckContext, reason: str) -> Attempt:
    """An attempt that could not be read to its end. A run known to have failed is still a failure."""
    transcript, attempt = context.transcript, unscored(context.transcript, reason)
    if transcript.timed_out or transcript.state not in {None, "succeeded", *context.task.expected_states}:
        log.debug("%s: %s", context.task.id, reason)
        attempt.status, attempt.score, attempt.reason = "failed", 0.0, _run_failure(context)
    return attempt


async def _evaluate(check: Check, context: CheckContext) -> Outcome:
    try:
        outcome = check.evaluate(context)
        if not isinstance(outcome, Outcome):
            outcome = await outcome
    except (AttemptError, EvalError):
        raise
    except Exception as error:
        log.debug("%s: the %s check crashed", context.task.id, check.kind, exc_info=True)
        raise AttemptError(f"the check crashed with {type(error).__name__}; see the run's log") from None
    if context.secrets_removed:
        sought_a_secret = outcome.score != 1 and redact(repr(check)) != repr(check)
        if sought_a_secret or (check.forbids and outcome.score == 1):
            raise AttemptError("not captured: secrets were removed from the stored conversation")
    return outcome


async def grade(context: CheckContext) -> Attempt:
    task, attempt = context.task, unscored(context.transcript, None)
    errors = []
    for check, name in zip(task.checks, task.check_names, strict=True):
        try:
            outcome = await _evaluate(check, context)
        except AttemptError as error:
            outcome = Outcome(None, str(error))
            errors.append(f"{name}: {error}")
        score = None if outcome.score is None else float(outcome.score)
        attempt.checks.append(CheckResult(kind=check.kind, score=score, reason=outcome.reason, name=name))
        if outcome.judge_tokens is not None:
            attempt.judge_tokens = (attempt.judge_tokens or 0) + outcome.judge_tokens

    scores = [check.score for check in attempt.checks if check.score is not None]
    # A run that failed is the agent's failure, even if it left some check without its data.
    failure = _run_failure(context)
    if context.transcript.answer_missing and all(score == 1 for score in scores):
        errors.append("the run succeeded, but its messages hold no answer for the checks to read")
    if errors and not failure:
        attempt.reason = errors[0]
        return attempt
    status: Status = "passed" if scores and min(scores) == 1 and not failure else "failed"
    attempt.status, attempt.reason = status, failure or (None if scores else "no check applied")
    attempt.score = sum(scores) / len(scores) if scores else 0.0
    return attempt


_TEARDOWN_SECONDS_WHEN_STOPPING = 1.0
_MEMORY_PATH = re.compile(r"(^|/)(memory|memories)/|(^|/)AGENTS\.md$")
_MEMORY_TOOL = re.compile(
    r"remember|(save|store|write|add|update|manage)_memor|memory_(save|store|write|add)"
)


async def _hook(name: str, reference: str, argument: object, seconds: float) -> object:
    try:
        return await usercode.call(reference, argument, within=seconds)
    except TimeoutError:
        raise AttemptError(f"{name} did not return within {seconds:g}s") from None
    except usercode.UserCodeError as error:
        log.debug("%s raised", reference, exc_info=error.__cause__)
        raise AttemptError(f"{name} raised {error}") from None


async def _tear_down(case: Case, seconds: float) -> None:
    if case.task.teardown:
        try:
            await _hook("teardown", case.task.teardown, case.seed, seconds)
        except AttemptError as error:
            log.warning("%s: %s", case.task.id, error)


async def _run_and_grade(case: Case, target: Target, context: CheckContext, timeout: float) -> Attempt:
    try:
        if case.task.setup:
            case.seed = context.seed = await _hook("setup", case.task.setup, case, timeout)
            for name in case.task.placeholders:  # So that a missing one costs no run.
                case.fill(f"{{{{{name}}}}}")
        await target.run(case, context.transcript)
    except AttemptError as error:
        return ungraded(context, str(error))
    return await grade(context)


async def attempt_task(
    task: Task,
    target: Target,
    judge: Judge | None,
    timeout: float,
    store: Callable[[Attempt, CheckContext], None],
) -> None:
    """`store` gets the attempt before teardown, so that a stop in there loses nothing."""
    case, started_at = Case(task, os.urandom(16).hex(), new_nonce()), now()
    context = CheckContext(task, Transcript(), case.nonce, judge=judge, timeout=timeout)
    with ExitStack() as stack:
        if task.target not in BUILT_IN_TARGETS:
            folder = tempfile.TemporaryDirectory(prefix="hango-eval-", ignore_cleanup_errors=True)
            case.folder = Path(stack.enter_context(folder)).resolve()
        patience = timeout
        try:
            attempt = await _run_and_grade(case, target, context, timeout)
            attempt.id, attempt.started_at = case.id, started_at
            store(attempt, context)
        except asyncio.CancelledError:
            patience = _TEARDOWN_SECONDS_WHEN_STOPPING
            raise
        finally:
            await _tear_down(case, patience)


def shares_memory(context: CheckContext) -> bool:
    """Whether the attempt wrote to a memory that the task's other attempts will read."""
    task = context.task
    return (
        task.target == "hango"
        and not task.needs_own_agent
        and any(
            _MEMORY_TOOL.search(call.name)
            or (call.name.startswith(("write", "edit")) and _MEMORY_PATH.search(call.path or ""))
            for call in context.transcript.tool_calls
        )
    )
