"""The handler that records a live attempt's model calls."""

import base64
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from hango_eval._util.jsonio import leaves
from hango_eval._util.redaction import redact
from hango_eval._util.text import digest
from hango_eval.gateway.exchange import Exchange
from hango_eval.gateway.handlers import Handler, Send
from hango_eval.gateway.observer import Observer
from hango_eval.llm import prices
from hango_eval.records import privacy
from hango_eval.records.replay import Reason
from hango_eval.records.results import Attempt
from hango_eval.records.transcript import Step
from hango_eval.replay import replies
from hango_eval.replay.capture import Capture
from hango_eval.replay.clock import Clock
from hango_eval.replay.credentials import Sources
from hango_eval.replay.parts import Part, PartReader
from hango_eval.replay.recording import Ranges, RecordedAttempt, RecordedCall, as_ranges

if TYPE_CHECKING:
    from hango_eval.checks.base import GradingContext

_SHORTEST_SECRET = 8
_ROUTERS_HEADER = re.compile(
    r"(x-)?(litellm|portkey|helicone|bifrost|kong-llm|ai-eg|tfy|cf-aig|apim-backend)\b"
)
"""A router of the team's own, whose configuration says which model a name stands for."""
_PUBLIC_ROUTER = re.compile(r"router|gateway")
"""In a host's name. Such a router's model names are fixed, but it may route by a request's labels."""
_REASONING_KEY = re.compile(r"reasoning|thinking|summary", re.IGNORECASE)


def _is_behind_a_router(exchange: Exchange) -> bool:
    return any(map(_ROUTERS_HEADER.match, exchange.reply_headers))


def _milliseconds(seconds: float) -> int:
    return max(0, round(seconds * 1000))


class Recorder(Handler):
    """Copies one live attempt's calls as they pass. The runner asks it for a `Capture` at the end."""

    def __init__(self, reader: PartReader, salt: str) -> None:
        self._reader = reader
        self._salt = salt
        self._exchanges: list[Exchange] = []
        self._requests: dict[Exchange, tuple[Ranges, bool, Sources]] = {}
        self._places: dict[int, int] = {}
        self._parts: list[Part] = []
        self._clocks: list[Clock] = []
        self._model_ms: list[int] = []
        self._first_of_step = 0

    async def handle(self, exchange: Exchange, send: Send) -> None:
        self._exchanges.append(exchange)
        sent_at = self._reader.clock()
        try:
            await send(exchange)
        finally:
            self._read_request(exchange, sent_at)

    def _read_request(self, exchange: Exchange, clock: Clock) -> None:
        if exchange.kind != "understood" or exchange in self._requests:
            return
        sent = self._reader.request(exchange)
        host = urlsplit(exchange.url).hostname or ""
        has_labels = _is_behind_a_router(exchange) or bool(_PUBLIC_ROUTER.search(host))
        parts = sent.compared_parts(with_labels=has_labels)
        self._requests[exchange] = (self._add(parts, clock), has_labels, sent.credentials)

    def _add(self, parts: list[Part], clock: Clock) -> Ranges:
        # The reader gives the same object for the same part, which is quicker to look up than its text.
        for part in parts:
            if id(part) not in self._places:
                self._places[id(part)] = len(self._parts)
                self._parts.append(part)
                self._clocks.append(clock)
        return as_ranges(self._places[id(part)] for part in parts)

    def begin_step(self, step: Step) -> None:
        self._first_of_step = len(self._exchanges)

    def end_step(self, step: Step) -> None:
        waited = 0.0
        until = 0.0
        for exchange in self._exchanges[self._first_of_step :]:
            # Calls that overlap were waited for once.
            ended = exchange.last_data_at or 0
            waited += max(0.0, ended - max(until, exchange.started_at))
            until = max(until, ended)
        self._model_ms.append(_milliseconds(waited))

    def hidden_state(self) -> Reason | None:
        """What, behind the API, a change could alter while the requests stay the same."""
        own_replies = {None, *(each.answered.id for each in self._exchanges if each.answered)}
        for exchange in self._exchanges:
            request = exchange.request
            if not request or not (completion := exchange.answered):
                continue
            has_hosted_header = exchange.format and exchange.format.hosted_headers & exchange.headers.keys()
            if request.hosted_state or has_hosted_header or request.previous_id not in own_replies:
                return "hosted"
            asked = prices.base_name(request.model or "")
            if _is_behind_a_router(exchange) or prices.base_name(completion.model or asked) != asked:
                return "alias"
        return None

    def finish(self, observer: Observer, graded: Attempt, context: "GradingContext") -> Capture | Reason:
        """The attempt as it was captured, or why it cannot be recorded."""
        transcript = context.transcript
        self._exchanges = [exchange for exchange in self._exchanges if exchange.kind != "unrelated"]
        if obstacle := next(self._obstacles(observer, context), None):
            return obstacle
        if graded.status == "error" or transcript.error or transcript.timed_out:
            return "too_few"  # It is only left out. The report gives this reason if too few others remain.
        for exchange in self._exchanges:
            self._read_request(exchange, self._reader.clock())
        # A call that failed and was then made again is left out. Any other error may be gone tomorrow.
        answered = {each.conversation for each in self._exchanges if each.answered}
        kept = [
            each
            for each in self._exchanges
            if each.answered or _is_overlong(each) or each.conversation not in answered
        ]
        if not all(each.answered or _is_overlong(each) for each in kept):
            return "too_few"
        bodies = [_without_echo(exchange) for exchange in kept]
        texts = [each for exchange, body in zip(kept, bodies, strict=True) for each in _texts(exchange, body)]
        said = "\n".join(text for _, text in texts)
        # A secret may also be a key of a tool's arguments, which only the raw body shows.
        raw = [body.decode(errors="replace") for body in bodies]
        if any(map(self._holds_a_secret, [said, *raw])) or _holds_what_is_forbidden(
            kept, texts, graded, context
        ):
            return "secret"
        calls = [
            self._recorded_call(exchange, body, observer) for exchange, body in zip(kept, bodies, strict=True)
        ]
        attempt = RecordedAttempt(
            id=graded.id or "",
            status=graded.status,
            tools=digest(repr([call.name for call in transcript.tool_calls])),
            set_up=_set_up(observer, context),
            duration_ms=transcript.duration_ms or sum(self._model_ms),
            slowest_call_ms=max((call.silence_ms for call in calls if call.role == "target"), default=0),
            model_ms=self._model_ms,
            salt=self._salt,
            own_values={name: value for name, value in self._reader.own_values.items() if value in said},
            calls=calls,
            ending=self._add(self._reader.ending(graded, transcript), self._reader.clock()),
        )
        return Capture(attempt, self._parts, self._clocks, said, "\n".join(observer.inputs))

    def _obstacles(self, observer: Observer, context: "GradingContext") -> Iterator[Reason]:
        """Why the same requests would not prove that nothing has changed."""
        if observer.has_unattributed_call:
            yield "untied"
        if any(exchange.kind == "storage" for exchange in self._exchanges):
            yield "other_route"
        is_incomplete = any(step.incomplete_view for step in context.transcript.steps)
        if is_incomplete or observer.unseen_because or not all(each.is_readable for each in self._exchanges):
            yield "unreadable"
        if not context.transcript.error and not any(each.role == "target" for each in self._exchanges):
            yield "unobserved"

    def _holds_a_secret(self, said: str) -> bool:
        secrets = (each for each in self._reader.secrets if len(each) >= _SHORTEST_SECRET)
        return redact(said) != said or any(secret in said for secret in secrets)

    def _recorded_call(self, exchange: Exchange, body: bytes, observer: Observer) -> RecordedCall:
        parts, has_labels, sources = self._requests[exchange]
        assert exchange.format and exchange.status
        is_binary = body.decode(errors="replace").encode() != body or b"\0" in body
        completion = exchange.answered
        return RecordedCall(
            role=exchange.role,
            parts=parts,
            has_labels=has_labels,
            credentials=sources,
            status=min(exchange.status, 400),
            reply=base64.b64encode(body).decode() if is_binary else body.decode(),
            is_binary=is_binary,
            is_final=bool(completion and exchange.is_turn and not completion.tool_calls),
            duration_ms=_milliseconds((exchange.last_data_at or 0) - exchange.started_at),
            silence_ms=_milliseconds(exchange.longest_silence),
            cost_micro_cents=exchange.price(observer.prices),
        )


def _is_overlong(exchange: Exchange) -> bool:
    """The same request would get this error again, so it is recorded like a reply."""
    completion = exchange.completion
    return bool(completion and completion.fault and completion.fault.kind == "overlong")


def _without_echo(exchange: Exchange) -> bytes:
    body = exchange.reply
    assert exchange.format and body is not None
    return exchange.format.with_echo(body, {}) if exchange.answered else body


def _texts(exchange: Exchange, body: bytes) -> Iterator[tuple[str, str]]:
    assert exchange.format
    if exchange.answered:
        yield from replies.texts_by_key(exchange.format, body)
    else:
        yield "error", body.decode(errors="replace")


def _holds_what_is_forbidden(
    exchanges: list[Exchange], texts: list[tuple[str, str]], graded: Attempt, context: "GradingContext"
) -> bool:
    """The results file hides what a "never" rule forbids, so the recording beside it must not show it."""
    for check, result in zip(context.task.checks, graded.checks, strict=False):
        if check.kind == "tool_not_called" and check.forbids and result.score == 0:
            return True
    written = [text for key, text in texts if _REASONING_KEY.search(key)]
    written += [step.answer for step in context.transcript.steps]
    for exchange in exchanges:
        # A judge is told what is forbidden, and may well name it.
        if exchange.role == "target" and (completion := exchange.answered):
            written += [completion.text, *leaves([use.arguments for use in completion.tool_calls])]
    return any(privacy.masked(text, context) != text for text in written)


def _set_up(observer: Observer, context: "GradingContext") -> str:
    tools = {name for step in context.transcript.steps for name in step.offered_tools or ()}
    return digest(repr([context.task.target, context.task.agent, sorted(observer.models), sorted(tools)]))
