"""From a transcript to a graded attempt. Checks see the original text, before any redaction.

An attempt is an error only when nothing shows that the agent failed. A run that crashed, or one check
that scored below 1, makes it a failure whatever else could not be measured: otherwise a change that
broke both the agent and the measuring would drop out of the rates.
"""

from hango_eval._util.log import log
from hango_eval._util.redaction import redact
from hango_eval.checks.base import Check, CheckContext, Outcome
from hango_eval.errors import AttemptError, EvalError
from hango_eval.records.results import Attempt, CheckResult
from hango_eval.records.transcript import Transcript


def unscored(transcript: Transcript, error: AttemptError | None = None) -> Attempt:
    """An error, with whatever is known of the attempt."""
    usage = transcript.usage
    return Attempt(
        status="error",
        reason=str(error) if error else None,
        owner=error.owner if error else None,
        run_id=transcript.run_id,
        trace_id=transcript.trace_id,
        turns=transcript.turns,
        tokens=usage.tokens,
        cost_micro_cents=usage.cost_micro_cents,
        duration_ms=transcript.duration_ms,
        final_text=transcript.final_text if transcript.last.replies else None,
        tools=[call.name for call in transcript.tool_calls] if transcript.saw_tools else None,
        checks=[],
    )


def _run_failure(context: CheckContext) -> str | None:
    """How the agent's run went wrong, whatever the checks say."""
    transcript, task = context.transcript, context.task
    if transcript.timed_out:
        return "timeout"
    cut_short = len(transcript.steps) < len(task.all_steps)
    return transcript.state if cut_short or transcript.state not in task.expected_states else None


def _fail(attempt: Attempt, reason: str | None, score: float = 0.0) -> Attempt:
    attempt.status, attempt.reason, attempt.score, attempt.owner = "failed", reason, score, None
    return attempt


def ungraded(context: CheckContext, error: AttemptError) -> Attempt:
    """An attempt that could not be read to its end. A run known to have failed is still a failure."""
    transcript, attempt = context.transcript, unscored(context.transcript, error)
    if transcript.timed_out or transcript.state not in {None, "succeeded", *context.task.expected_states}:
        log.debug("%s: %s", context.task.id, error)
        return _fail(attempt, _run_failure(context))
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
        raise AttemptError(
            f"the check crashed with {type(error).__name__}; see the run's log", owner="check"
        ) from None
    if context.secrets_removed:
        sought_a_secret = outcome.score != 1 and redact(repr(check)) != repr(check)
        if sought_a_secret or (check.forbids and outcome.score == 1):
            raise AttemptError("not captured: secrets were removed from the stored conversation")
    return outcome


async def grade(context: CheckContext) -> Attempt:
    task, attempt = context.task, unscored(context.transcript)
    errors = []
    for check, name in zip(task.checks, task.check_names, strict=True):
        try:
            outcome = await _evaluate(check, context)
        except AttemptError as error:
            outcome = Outcome(None, str(error))
            errors.append(AttemptError(f"{name}: {error}", owner=error.owner))
        score = None if outcome.score is None else float(outcome.score)
        attempt.checks.append(CheckResult(kind=check.kind, score=score, reason=outcome.reason, name=name))
        if outcome.judge_tokens is not None:
            attempt.judge_tokens = (attempt.judge_tokens or 0) + outcome.judge_tokens

    if failure := _run_failure(context):
        return _fail(attempt, failure)
    scores = [check.score for check in attempt.checks if check.score is not None]
    if scores and min(scores) < 1:
        return _fail(attempt, None, sum(scores) / len(scores))
    if context.transcript.answer_missing:
        errors.append(
            AttemptError("the run succeeded, but its messages hold no answer for the checks to read")
        )
    if errors:
        attempt.reason, attempt.owner = str(errors[0]), errors[0].owner
    elif scores:
        attempt.status, attempt.score = "passed", 1.0
    else:
        _fail(attempt, "no check applied")
    return attempt
