"""From a transcript to a graded attempt. Checks see the original text, before any redaction.

An attempt is an error only when nothing shows that the agent failed. A run that crashed, or one check
that failed, makes it a failure whatever else could not be measured: otherwise a change that
broke both the agent and the measuring would drop out of the rates.
"""

from dataclasses import replace
from itertools import takewhile

from hango_eval._util.log import log
from hango_eval._util.redaction import redact, redact_error
from hango_eval.checks.base import Check, Grade, GradingContext
from hango_eval.checks.placeholders import as_typed
from hango_eval.errors import AttemptError, EvalError, Owner
from hango_eval.records.results import Attempt, check_result
from hango_eval.records.transcript import Transcript
from hango_eval.worker.lease import current_lease


def _offered_tools(transcript: Transcript) -> dict[str, str] | None:
    seen = [step.offered_tools for step in transcript.steps if step.offered_tools is not None]
    if not seen:
        return None
    return {name: digest for offered in seen for name, digest in offered.items()}


def _tools_unmatched(transcript: Transcript) -> bool:
    """A step whose model calls the gateway saw needs no path to know its tool calls."""
    steps = transcript.steps
    return all(step.tools_unmatched for step in steps) and any(not step.saw_subagents for step in steps)


def unscored(transcript: Transcript, reason: str | None = None, owner: Owner | None = "harness") -> Attempt:
    """Make an attempt with the status `error`, and with whatever the transcript knows of it."""
    usage = transcript.usage
    return Attempt(
        status="error",
        reason=reason,
        owner=owner,
        exception=transcript.failure,
        run_id=transcript.run_id,
        trace_id=transcript.trace_id,
        turns=transcript.turns,
        tokens=usage.tokens,
        cost_micro_cents=usage.cost_micro_cents,
        duration_ms=transcript.duration_ms,
        final_text=transcript.final_text if transcript.last.replies else None,
        tools=[call.name for call in transcript.tool_calls] if transcript.saw_tools else None,
        offered_tools=_offered_tools(transcript),
        tools_unmatched=_tools_unmatched(transcript),
        unmatched_stubs=sorted({name for step in transcript.steps for name in step.unmatched_stubs}) or None,
        user_tokens=transcript.user_tokens,
        checks=[],
    )


def _run_failure(context: GradingContext) -> str | None:
    """How the agent's run went wrong, whatever the checks say."""
    transcript = context.transcript
    task = context.task
    state = transcript.state
    if transcript.error and transcript.error[1] == "provider":
        return None
    if transcript.timed_out:
        return "timeout"
    if state == "succeeded" and transcript.error:  # It may have had more steps to go.
        return None
    stopped_early = len(transcript.steps) < len(task.all_steps)
    if stopped_early or state not in task.expected_states:
        return state
    return None


def _judged_despite_error(check: Check, context: GradingContext) -> GradingContext:
    """What the check may still read of an attempt that broke off. Raises AttemptError if nothing."""
    transcript = context.transcript
    assert transcript.error
    all_sent = len(transcript.steps) == context.task.most_steps
    whole = all_sent and transcript.error[1] == "harness"
    if whole and transcript.state and transcript.last.replies and not check.free_text:
        return context
    # A forbidden call counts even in the step that broke off; anything else needs a step that ended.
    forbids_call = check.kind == "tool_not_called"
    steps = takewhile(
        lambda step: step.saw_tools if forbids_call else step.state == "succeeded", transcript.steps
    )
    seen = replace(transcript, steps=list(steps))
    if seen.steps and check.stands_early(seen):
        return replace(context, transcript=seen, is_last_step=False)
    raise AttemptError("not judged: the attempt ended early")


async def _evaluate(check: Check, context: GradingContext) -> Grade:
    if context.transcript.error:
        context = _judged_despite_error(check, context)
    try:
        outcome = await check.grade(context)
    except (AttemptError, EvalError):
        raise
    except Exception as error:
        log.debug("%s: the %s check crashed", context.task.id, check.kind, exc_info=True)
        raise AttemptError(
            f"the check crashed with {type(error).__name__}; see the run's log", owner="check"
        ) from None
    if context.secrets_removed:
        sought_a_secret = outcome.score != 1 and redact(repr(check)) != repr(check)
        if sought_a_secret or (check.forbids and outcome.score == 1):
            raise AttemptError("not captured: secrets were removed from the stored conversation")
    return outcome


async def grade(context: GradingContext) -> Attempt:
    """Run the task's checks, and decide the attempt's status and score."""
    task = context.task
    transcript = context.transcript
    context.python = current_lease.get(None)
    for step in transcript.steps:  # An error's text is never graded, and even the local logs keep no secret.
        step.failure = step.failure and redact_error(step.failure)
    attempt = unscored(transcript, owner=None)
    errors = [transcript.error] if transcript.error else []
    for check, name in zip(task.checks, task.check_names, strict=True):
        try:
            outcome = await _evaluate(check, context)
        except AttemptError as error:
            outcome = Grade(None, str(error), error.tokens)
            if check.gate:
                errors.append((f"{name}: {error}", error.owner))
        score = None if outcome.score is None else float(outcome.score)
        attempt.checks.append(
            check_result(
                kind=check.kind,
                score=score,
                reason=outcome.reason and as_typed(outcome.reason),
                name=name,
                min_score=check.min_score,
                gate=check.gate,
            )
        )
        if outcome.judge_tokens is not None:
            attempt.judge_tokens = (attempt.judge_tokens or 0) + outcome.judge_tokens
    if transcript.answer_missing:
        errors.append(
            ("the run succeeded, but its messages hold no answer for the checks to read", "harness")
        )
    _decide_status(attempt, context, errors)
    return attempt


def _decide_status(attempt: Attempt, context: GradingContext, errors: list[tuple[str, Owner]]) -> None:
    """Set the status and score of an attempt whose checks have run. A failure outranks an error."""
    task = context.task
    transcript = context.transcript
    scores = [check.score for check in attempt.checks if check.gate and check.score is not None]
    if failure := _run_failure(context):
        attempt.status = "failed"
        attempt.score = 0.0
        attempt.reason = failure
    elif any(check.failed for check in attempt.checks):
        attempt.status = "failed"
        attempt.score = sum(scores) / len(scores)
    elif errors:
        attempt.reason, attempt.owner = errors[0]
        if transcript.error:
            attempt.checks = []
    elif scores or not any(check.gate for check in task.checks):
        attempt.status = "passed"
        attempt.score = sum(scores) / len(scores) if scores else 1.0
    else:
        attempt.status = "failed"
        attempt.score = 0.0
        attempt.reason = "no check applied"
