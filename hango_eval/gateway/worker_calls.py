"""The gate's half of the hook: it turns a worker's messages about its model calls into exchanges.

The worker makes each call itself, with the agent's own client, and asks what to do first:

    worker: model_call  {id, attempt, role, method, url, headers, body, at_provider, timeout,
                         connection_settings}
    gate:   true                      make the call, and report its reply as the agent reads it
            {status, headers, body, seconds}
                                      give the agent this answer, after that long
            {timed_out: true}         a replay's answer is later than the client's timeout allows
            {send: body}              make the call with this body, report all of its reply, and keep that
                                      from the agent; then ask again with model_next {id}
    worker: model_reply {id, status, headers, chunked}, then {id, data} for each piece, then {id, end, error}
    worker: model_cancelled {id}, if the agent gives up while it waits for the gate
"""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hango_eval._util.log import log
from hango_eval.gateway.router import CallRouter
from hango_eval.gateway.routes import AS_TEXT

if TYPE_CHECKING:
    from hango_eval.gateway.exchange import Answer, Exchange


def _as_instruction(answer: "Answer") -> dict[str, Any]:
    return answer._asdict() | {"body": answer.body.decode(AS_TEXT)}


class _Call:
    """One request of the agent's, from the worker's question until the handlers have finished with it."""

    def __init__(self) -> None:
        self.instruction: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        """The worker is waiting for this."""
        self.routing: asyncio.Task[None] | None = None
        self._sent: Exchange | None = None
        self._reply_is_over = asyncio.Event()

    async def send(self, exchange: "Exchange") -> None:
        """Have the worker make the call."""
        self._sent = exchange
        self._reply_is_over.clear()
        body = (exchange.body or b"").decode(AS_TEXT) if exchange.is_held else None
        self.instruction.set_result({"send": body} if exchange.is_held else True)
        try:
            await self._reply_is_over.wait()
        finally:
            if not exchange.closed_at:
                exchange.end_reply(whole=False)

    def hang_up(self) -> None:
        if self.routing:
            self.routing.cancel()

    def time_out(self) -> None:
        """The agent hangs up, as it would have on a provider that took so long."""
        if not self.instruction.done():
            self.instruction.set_result({"timed_out": True})
            self.hang_up()

    def take_news(self, news: dict[str, Any]) -> None:
        exchange = self._sent
        assert exchange
        if "status" in news:
            exchange.begin_reply(news["status"], news["headers"], chunked=news.get("chunked", False))
        elif "data" in news:
            exchange.receive(news["data"].encode(AS_TEXT))
        else:
            exchange.end_reply(whole=news["end"], error=news.get("error"))
            if not exchange.is_held:
                self._reply_is_over.set()

    def next_instruction(self) -> asyncio.Future[Any]:
        """The worker has reported all of a held reply."""
        self.instruction = asyncio.get_running_loop().create_future()
        self._reply_is_over.set()
        return self.instruction


class WorkerEntrance:
    """One for a run. The worker pool calls its `topics` with the hook's messages."""

    def __init__(self, router: CallRouter) -> None:
        self._router = router
        self._calls: dict[str, _Call] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self.topics: dict[str, Callable[[Any], Any]] = {
            "model_call": self._on_call,
            "model_reply": self._on_reply,
            "model_next": self._on_next,
            "model_cancelled": self._on_cancelled,
        }

    async def close(self) -> None:
        """Stop waiting for replies that no agent is reading any longer."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _on_call(self, message: dict[str, Any]) -> asyncio.Future[Any]:
        call = _Call()
        self._calls[message["id"]] = call
        task = asyncio.create_task(self._route(call, message))
        call.routing = task
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        # A live call waits for the gate only for a moment, and its timeout starts when it is sent.
        if message["timeout"] and self._router.may_be_replayed(message["attempt"], "worker"):
            timer = asyncio.get_running_loop().call_later(message["timeout"], call.time_out)
            task.add_done_callback(lambda _: timer.cancel())
        return call.instruction

    async def _route(self, call: _Call, message: dict[str, Any]) -> None:
        from hango_eval.gateway.exchange import Answer, Exchange

        text = message.pop("body")
        body = None if text is None else text.encode(AS_TEXT)
        exchange = Exchange(
            message["method"], message["url"], message["headers"], body, message["at_provider"]
        )
        exchange.role = message["role"] or exchange.role
        exchange.connection_settings = message["connection_settings"]
        try:
            await self._router.route(exchange, message["attempt"], "worker", call.send)
        except Exception:
            log.debug("a handler of a model call crashed", exc_info=True)
            self._router.lose_sight(message["attempt"], "worker", "the gate crashed on it; see the run's log")
        finally:
            del self._calls[message["id"]]
            if not exchange.closed_at:
                exchange.end_reply(whole=False)
            if not call.instruction.done():
                answer = exchange.answer or Answer.refusal("the gate could not pass this call on")
                call.instruction.set_result(_as_instruction(answer))

    def _on_reply(self, message: dict[str, Any]) -> None:
        if call := self._calls.get(message["id"]):
            call.take_news(message)

    def _on_cancelled(self, message: dict[str, Any]) -> None:
        if call := self._calls.get(message["id"]):
            # Not at once: a task that is cancelled before it has begun runs none of its clean-up.
            asyncio.get_running_loop().call_soon(call.hang_up)

    def _on_next(self, message: dict[str, Any]) -> asyncio.Future[Any] | None:
        call = self._calls.get(message["id"])
        return call.next_instruction() if call else None
