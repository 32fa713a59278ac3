"""Takes each exchange from its entrance, finds the attempt that made it, and runs that attempt's handlers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from hango_eval._util.log import log
from hango_eval.gateway import attribution
from hango_eval.gateway.handlers import Handler, Send, chain
from hango_eval.gateway.observer import Observer, usage_of
from hango_eval.gateway.routes import is_keyless
from hango_eval.records.results import OtherCalls
from hango_eval.records.transcript import Usage

if TYPE_CHECKING:
    from hango_eval.gateway.exchange import Exchange
    from hango_eval.llm.prices import OwnPrices

CaptureMode = Literal["worker", "command", "server", "client"]
"""How an agent's calls come: from a Python worker, from a command, through `--gateway`, or from our own
client, as the chat target's do."""

_OTHER_ROLES = ("import", "setup", "teardown", "check")
"""The callers whose tokens and cost are in no attempt's figures."""


@dataclass(eq=False, slots=True)
class OpenAttempt:
    """An attempt whose model calls are expected, for as long as it runs."""

    mode: CaptureMode
    observer: Observer
    handlers: list[Handler]
    """In order, with the observer among them."""
    is_replayed: bool
    """If so, the agent's own model calls may not reach a provider."""


class CallRouter:
    """One for a run. Every entrance calls `route`, and the gateway opens and closes attempts in it."""

    def __init__(self, prices: "OwnPrices | None") -> None:
        self.attempts: dict[str, OpenAttempt] = {}
        self.attributing_by_content: set[CaptureMode] = {"server"}
        """A server that passes our `traceparent` on leaves it; a worker whose threads lose context joins."""
        self.lacked_a_key = False
        """Whether a live call was refused because the run has only a placeholder for its key."""
        self._prices = prices
        self._cut_short: set[str] = set()
        self._other_calls = 0
        self._other_usage = Usage(0, 0, 0)
        self._has_warned = False

    def close(self, attempt_id: str) -> None:
        observer = self.attempts.pop(attempt_id).observer
        observer.close()
        if observer.was_cut_short:  # Its threads may still be calling.
            self._cut_short.add(attempt_id)

    @property
    def other_calls(self) -> OtherCalls | None:
        """The live calls that were made outside the agent's steps, if there were any."""
        if not self._other_calls:
            return None
        usage = self._other_usage
        return OtherCalls(
            count=self._other_calls, tokens=usage.tokens, cost_micro_cents=usage.cost_micro_cents
        )

    async def route(
        self, exchange: "Exchange", attempt_id: str | None, mode: CaptureMode, send: Send
    ) -> None:
        """Deal with one exchange. `send` is the entrance's way to the provider.

        Afterwards, `exchange.answer` is for the entrance to deliver, if it is set. If not, `send` has already
        passed the provider's reply to the agent.
        """
        candidates = self._candidates(exchange, attempt_id, mode)
        attempt = candidates[0] if len(candidates) == 1 else None
        is_replayed = any(candidate.is_replayed for candidate in candidates)

        async def to_provider(outgoing: "Exchange") -> None:
            if is_keyless(outgoing.url, outgoing.headers):
                self.lacked_a_key |= bool(candidates) and not is_replayed
                _refuse(outgoing, "there is no key, and this call is not in the recording", 401)
            elif is_replayed and (not attempt or outgoing.role == "target") and outgoing.kind != "unrelated":
                _refuse(outgoing, "this call is not in the recording, so the task will be run live")
            else:
                try:
                    await send(outgoing)
                finally:
                    if not candidates or outgoing.role in _OTHER_ROLES:
                        self._count_other(outgoing)

        if attempt_id in self._cut_short and exchange.role != "teardown":
            _refuse(exchange, "this attempt is over")
        elif not attempt and (objection := self._objection_to_unattributed(exchange, candidates, mode)):
            _refuse(exchange, objection)
        else:
            await chain(attempt.handlers if attempt else [], to_provider)(exchange)

    def lose_sight(self, attempt_id: str | None, mode: CaptureMode, reason: str) -> str | None:
        """An entrance knows that a model may be called, but has no exchange to show for it.

        Returns a handler's objection, if there is one. The entrance must then refuse the call if it can.
        """
        attempts = self._possible(attempt_id, mode)
        for attempt in attempts:
            attempt.observer.lose_sight(reason)
        return _objection(attempts, reason)

    def may_be_replayed(self, attempt_id: str | None, mode: CaptureMode) -> bool:
        """Whether a call from there may belong to an attempt that is answered from a recording."""
        return any(attempt.is_replayed for attempt in self._possible(attempt_id, mode))

    def _possible(self, attempt_id: str | None, mode: CaptureMode) -> list[OpenAttempt]:
        attempt = self.attempts.get(attempt_id or "")
        return [attempt] if attempt else self._running(mode)

    def _objection_to_unattributed(
        self, exchange: "Exchange", candidates: list[OpenAttempt], mode: CaptureMode
    ) -> str | None:
        if exchange.role != "target" or not (exchange.is_turn or exchange.kind == "unread"):
            return None
        reason = "a model call could not be attributed to its attempt"
        return _objection(candidates or self._running(mode), reason)

    def _running(self, mode: CaptureMode) -> list[OpenAttempt]:
        attempts = [attempt for attempt in self.attempts.values() if attempt.mode == mode]
        # A worker's thread may be serving a `setup` or a check, between steps.
        return [attempt for attempt in attempts if attempt.observer.in_step or mode == "worker"]

    def _candidates(
        self, exchange: "Exchange", attempt_id: str | None, mode: CaptureMode
    ) -> list[OpenAttempt]:
        """The attempts that may have made the call. There is usually exactly one."""
        # Reading the body takes time, so it is left until later wherever the address says enough.
        if exchange.role in ("import", "teardown") or (
            not exchange.at_provider and exchange.kind == "unrelated"
        ):
            return []
        attempt = self.attempts.get(attempt_id or "")
        if attempt:
            return [attempt]
        if exchange.role != "target" or attempt_id in self._cut_short:
            return []
        trace_id = exchange.headers.get("traceparent", "")[3:35]
        if mode == "server" and (attempt := self.attempts.get(trace_id)):
            self.attributing_by_content.discard(mode)
            return [attempt]
        return self._by_content(exchange, mode) if exchange.kind != "unrelated" else []

    def _by_content(self, exchange: "Exchange", mode: CaptureMode) -> list[OpenAttempt]:
        running = self._running(mode)
        if running and mode == "worker":
            self.attributing_by_content.add(mode)
        observers = [attempt.observer for attempt in running]
        candidates = [running[index] for index in attribution.likeliest(exchange, observers)]
        if len(candidates) == 1:
            exchange.role = "target" if candidates[0].observer.in_step else "setup"
            return candidates
        for candidate in candidates:
            candidate.observer.has_unattributed_call = True
        if not self._has_warned and not all(candidate.is_replayed for candidate in candidates):
            self._has_warned = True
            log.warning(
                "a model call could not be attributed to its attempt, so what it did is unknown. "
                "Use --concurrency 1, or have the agent pass on %s.",
                "the traceparent header" if mode == "server" else "its context to the threads that it starts",
            )
        return candidates

    def _count_other(self, exchange: "Exchange") -> None:
        if exchange.is_model_call:
            self._other_calls += 1
            self._other_usage += usage_of(exchange, self._prices)


def _objection(attempts: list[OpenAttempt], reason: str) -> str | None:
    objections = [handler.objects_to(reason) for attempt in attempts for handler in attempt.handlers]
    return next(filter(None, objections), None)


def _refuse(exchange: "Exchange", message: str, status: int = 400) -> None:
    from hango_eval.gateway.exchange import Answer

    exchange.answer_with(Answer.refusal(message, status))
