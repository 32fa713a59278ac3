"""One attempt from start to end: set up, run, grade, tear down."""

import asyncio
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from hango_eval import usercode
from hango_eval.checks.base import CheckContext, Judge
from hango_eval.errors import AttemptError
from hango_eval.log import log
from hango_eval.placeholders import new_nonce
from hango_eval.results.model import Attempt
from hango_eval.runner.grading import grade, ungraded
from hango_eval.runner.plan import now
from hango_eval.suite.task import BUILT_IN_TARGETS, Task
from hango_eval.targets.base import Case, Target
from hango_eval.transcript import Transcript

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
