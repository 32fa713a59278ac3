"""One attempt from start to end: set up, hold the conversation, grade, tear down."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from hango_eval._util.log import excerpt, in_private_task, log
from hango_eval.checks.base import GradingContext, Judge
from hango_eval.errors import AttemptError
from hango_eval.llm.roles import SimulatedUser
from hango_eval.records.privacy import filtering_errors
from hango_eval.records.results import Attempt
from hango_eval.records.transcript import Step, Transcript
from hango_eval.runner.blame import raise_unless_the_agents
from hango_eval.runner.grading import grade
from hango_eval.runner.plan import now
from hango_eval.runner.scheduler import Cohort
from hango_eval.targets import AttemptContext, Session, Target
from hango_eval.worker.lease import UserCodeError, current_lease
from hango_eval.worker.references import Use

_TEARDOWN_SECONDS_WHEN_STOPPING = 1.0
_GRACE_SECONDS = 0.5


async def _hook(function: Use, seconds: float) -> None:
    try:
        await current_lease.get().call(function, seconds)
    except TimeoutError:
        raise AttemptError(f"{function.role} did not return within {seconds:g}s") from None
    except UserCodeError as error:
        raise AttemptError(f"{function.role} {'raised' if error.kind else 'failed:'} {error}") from None


async def _set_up(attempt: AttemptContext, seconds: float) -> None:
    if attempt.task.setup:
        await _hook(Use(attempt.task.setup, "setup"), seconds)
        for name in attempt.task.placeholders:  # So that a missing one costs no run.
            attempt.fill(f"{{{{{name}}}}}")


@asynccontextmanager
async def _tearing_down(attempt: AttemptContext, reference: str, seconds: float) -> AsyncIterator[None]:
    try:
        yield
    except asyncio.CancelledError:
        seconds = _TEARDOWN_SECONDS_WHEN_STOPPING
        raise
    finally:
        try:
            await _hook(Use(reference, "teardown"), seconds)
        except AttemptError as error:
            log.warning("%s: %s", attempt.task.id, excerpt(str(error), 600) or "teardown failed")


async def _steps_to_send(
    attempt: AttemptContext, transcript: Transcript, user: SimulatedUser | None
) -> AsyncGenerator[Step, None]:
    """Yield a step for each of the task's own inputs, and then for each of the simulated user's messages."""
    task = attempt.task
    for written in task.all_steps:
        yield Step(attempt.fill(written.input), written.new_session)
    while user and task.user and len(transcript.steps) < task.most_steps:
        move = await user.next_move(attempt.fill(task.user.goal), transcript)
        if move.message:
            yield Step(move.message)
        if move.is_last:
            return


def _check_lateness(transcript: Transcript, timeout: float) -> None:
    """A run may end late unseen, while requests about it fail. That doubt must decide no verdict."""
    least, most = transcript.duration_range_ms or (0, 0)
    if transcript.state == "succeeded" and most / 1000 > timeout + _GRACE_SECONDS:
        if least / 1000 <= timeout:
            raise AttemptError("requests failed, so it is unknown whether the run ended within --timeout")
        transcript.last.timed_out = True


async def converse(
    session: Session,
    attempt: AttemptContext,
    transcript: Transcript,
    timeout: float,
    user: SimulatedUser | None = None,
) -> None:
    """Send each step to the agent. The steps share `timeout`, and one that does not succeed is the last."""
    async with aclosing(_steps_to_send(attempt, transcript, user)) as steps:
        async for step in steps:
            seconds_left = timeout - sum(earlier.seconds for earlier in transcript.steps)
            transcript.steps.append(step)
            try:
                await session.send(step, seconds_left)
            except AttemptError:
                # If the provider failed too, its own words say more than the target's.
                if not step.provider_fault:
                    raise
            raise_unless_the_agents(step, attempt.task.target.kind, attempt.task.expected_states)
            _check_lateness(transcript, timeout)
            if step.state != "succeeded" or step.timed_out:
                break
    await session.read_files(transcript)


async def run_attempt(
    attempt: AttemptContext,
    target: Target,
    judge: Judge | None,
    user: SimulatedUser | None,
    timeout: float,
    store: Callable[[Attempt, GradingContext], None],
    cohort: Cohort | None = None,
) -> None:
    """`store` gets the graded attempt before any clean-up, so that a stop in there loses nothing."""
    task = attempt.task
    started_at = now()
    context = GradingContext(task, attempt.transcript, attempt.nonce, judge=judge, timeout=timeout)
    in_private_task.set(task.private)  # Each attempt has an asyncio task, and so a context, of its own.
    async with AsyncExitStack() as stack:
        stack.enter_context(filtering_errors(context))
        try:
            session = await stack.enter_async_context(target.open(attempt))
            if task.teardown:
                await stack.enter_async_context(_tearing_down(attempt, task.teardown, timeout))
            await _set_up(attempt, timeout)
            await converse(session, attempt, context.transcript, timeout, user)
            if lease := current_lease.get(None):
                lease.refuse_cached_answers()
        except AttemptError as error:
            context.transcript.error = str(error), error.owner
        context.seed = attempt.seed
        context.seed_converted = attempt.seed_converted
        if cohort:
            await cohort.join()
        graded = await grade(context)
        graded.id = attempt.id
        graded.started_at = started_at
        store(graded, context)
