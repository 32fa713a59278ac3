"""The seam of the gateway: what an attempt's model calls pass through on their way to the provider."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from hango_eval.records.transcript import Step

if TYPE_CHECKING:
    from hango_eval.gateway.exchange import Exchange

Send = Callable[["Exchange"], Awaitable[None]]
"""Passes an exchange on towards the provider, and returns when its reply has ended or failed."""


class Handler:
    """One stage of one attempt's model calls. Add it to `AttemptContext.handlers` before the attempt runs."""

    is_before_observer = False
    """Whether the observer should see what this handler sends on, and not what the agent sent."""

    async def handle(self, exchange: "Exchange", send: Send) -> None:
        """Do one of three things.

        - Pass it on: `await send(exchange)`. The reply streams to the agent as it arrives.
        - Answer it: `exchange.answer_with(...)`. The provider is not asked.
        - Change it: `await send(held := exchange.held(body))`, as often as needed, and then answer it. The
          agent sees nothing of a held exchange.
        """
        await send(exchange)

    def objects_to(self, reason: str) -> str | None:
        """A model call that may be this attempt's would go past its handlers. Say why it must be refused."""
        return None

    def begin_step(self, step: Step) -> None:
        """The agent is about to be given `step.input`."""

    def end_step(self, step: Step) -> None:
        """The agent has answered, failed or run out of time. The handler nearest the provider is first."""


def chain(handlers: Sequence[Handler], provider: Send) -> Send:
    """Join the handlers, in order, in front of the function that reaches the provider."""
    send = provider
    for handler in reversed(handlers):
        send = functools.partial(handler.handle, send=send)
    return send
