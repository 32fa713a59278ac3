"""Calling a task's function, sync or async, from the gate's event loop."""

import functools
import inspect
import math
import time
from collections.abc import Callable
from typing import Any

from hango_eval.errors import AttemptError
from hango_eval.usercode.loading import UserCodeError, load, working_directory


def _accepted(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        return arguments
    return arguments[: sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)]


async def call(reference: str, *arguments: Any, within: float | None = None) -> Any:
    """Call it with as many of `arguments` as it takes. Raises TimeoutError after `within` seconds."""
    from hango_eval.usercode.threads import LoopCall, abandon_pools, ends_within, in_thread

    function = load(reference)
    deadline = time.monotonic() + (math.inf if within is None else within)
    ended, running = False, None
    with working_directory:
        outcome = in_thread(functools.partial(function, *_accepted(function, arguments)))
        try:
            ended = await ends_within(outcome, within)
            if ended and outcome.exception() is None and inspect.isawaitable(outcome.result()):
                running = LoopCall(outcome.result())
                outcome, ended = running.outcome, False
                ended = await ends_within(outcome, within and deadline - time.monotonic())
                if not ended and await running.is_blocked_by_another():
                    raise AttemptError(f"{reference} ran out of time while another async function blocked")
        finally:
            if not ended:
                abandon_pools()
                if running:
                    await running.cancel()
    # Code that holds the interpreter's lock also holds up the timer.
    if not ended or time.monotonic() > deadline:
        raise TimeoutError
    if (error := outcome.exception()) is not None:
        raise UserCodeError(error) from error
    return outcome.result()
