"""The entrance for the calls that the gate makes itself: the chat target's, the judge's and the user's."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hango_eval.gateway.router import CallRouter
from hango_eval.llm.interception import OwnCall, intercept

if TYPE_CHECKING:
    from hango_eval._util.http import Reply


@contextmanager
def routing_own_calls(router: CallRouter, attempt_id: str) -> Iterator[None]:
    """Within this, the calls of the current asyncio task pass through the attempt's handlers."""

    async def through_the_router(
        own: OwnCall, call_with_retries: Callable[[], Awaitable["Reply"]]
    ) -> "Reply":
        import httpx

        from hango_eval._util.http import Reply
        from hango_eval.gateway.exchange import Answer, Exchange

        role = "target" if own.role == "chat" else own.role
        exchange = Exchange("POST", own.url, own.headers, json.dumps(own.body).encode(), role=role)
        exchange.format = own.format
        began = time.monotonic()
        replies: list[Reply] = []

        async def send(outgoing: Exchange) -> None:
            reply = await call_with_retries()
            replies.append(reply)
            outgoing.receive_whole(Answer(reply.status, dict(reply.headers) | _DECODED, reply.body))

        await router.route(exchange, attempt_id, "client", send)
        if answer := exchange.answer:
            await asyncio.sleep(answer.seconds)
            return Reply(answer.status, httpx.Headers(answer.headers), answer.body, began)
        return replies[0]

    token = intercept.set(through_the_router)
    try:
        yield
    finally:
        intercept.reset(token)


_DECODED = {"content-encoding": ""}
"""Our own client has already undone the encoding."""
