"""One request to a model's provider and its reply, whichever entrance it came through."""

import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from hango_eval._util import jsonio
from hango_eval._util.content_encoding import decompressed
from hango_eval.gateway import routes
from hango_eval.llm import prices
from hango_eval.llm.faults import Fault
from hango_eval.llm.formats import format_of, is_generating
from hango_eval.llm.wire import Completion, Request, ToolResult, WireFormat, broke_off

MAX_BODY_MEGABYTES = 64
"""Of a request or a reply. A larger one is passed on, and not read."""

_KEEP_ALIVE_LINE = re.compile(rb'|:.*|event: ?ping|data: ?\{ ?"type": ?"ping" ?\}')
_CHUNK_SIZE_LINE = re.compile(rb"[0-9a-fA-F]+")

ExchangeKind = Literal["understood", "unread", "storage", "unrelated"]
"""
understood: a format has read the request.
unread: a model may have been at work, but the format or the client is one that we cannot read.
storage: it reads or writes what the provider keeps, such as files. No model is at work.
unrelated: it has no bearing on what the agent does, or only has an address like a model's.
"""


class Answer(NamedTuple):
    """A whole reply that the gate gives in the provider's place."""

    status: int
    headers: dict[str, str]
    body: bytes
    seconds: float = 0
    """Over how long the entrance is to spread the body. No client's read timeout may fire meanwhile."""

    @classmethod
    def refusal(cls, message: str, status: int = 400) -> Self:
        """An error that the vendors' SDKs can read, and do not retry."""
        message = f"hango-eval: {message}"
        error = {"type": "invalid_request_error", "message": message}
        body = {"type": "error", "error": error, "message": message}
        headers = {"content-type": "application/json", "x-should-retry": "false"}
        return cls(status, headers, json.dumps(body).encode())


def _without_chunk_framing(body: bytes) -> tuple[bytes, bool]:
    """The data in a chunked body as far as it has come, and whether its last chunk has."""
    chunks: list[bytes] = []
    start = 0
    while (end := body.find(b"\r\n", start)) > 0:
        size = int(body[start:end].partition(b";")[0], 16)
        if size <= 0:
            return b"".join(chunks), True
        chunks.append(body[end + 2 : end + 2 + size])
        start = end + size + 4
    return b"".join(chunks), False


@dataclass(eq=False, repr=False)  # Its headers hold a key, so it has no repr.
class Exchange:
    """A request and what has arrived of its reply.

    An entrance makes it, and fills in the reply with `begin_reply`, `receive` and `end_reply`. Handlers read
    it. Nothing is parsed until a handler asks, so that no call waits for the gate.
    """

    method: str
    url: str
    headers: dict[str, str]
    """With names in lower case."""
    body: bytes | None
    """None if the entrance could not get it."""
    at_provider: bool = True
    """Whether the address is known to be a provider's. If not, only its route looks like one."""
    role: str = "target"
    """Who called: the agent (`target`), the `judge`, the simulated `user`, or other code of the task's
    (`import`, `setup`, `teardown` or `check`)."""
    is_held: bool = False
    """A handler made it. The entrance reads its reply to the end, and passes none of it to the agent."""
    connection_settings: dict[str, object] = field(default_factory=dict)
    """The client's tight limits on connecting and sending. A replay makes no connection to try them on."""

    answer: Answer | None = None
    """What a handler said in the provider's place, for the entrance to deliver."""
    status: int | None = None
    reply_headers: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    """How the connection failed."""
    started_at: float = field(default_factory=time.monotonic)
    last_data_at: float | None = None
    last_progress_at: float | None = None
    """When data last came that was more than a keep-alive. Providers send those while they are stalled."""
    longest_silence: float = 0.0
    """The longest wait for data, in seconds: for the first piece, or between two."""
    closed_at: float | None = None
    cost_micro_cents: int | None = None
    """Set beforehand only in a replay, to what was recorded."""
    _received: bytearray = field(default_factory=bytearray)
    _is_chunked: bool = False
    _reached_the_end: bool = False
    _last_reading: tuple[object, Completion | None] | None = None

    def held(self, body: bytes) -> "Exchange":
        """The same request with another body, for a handler to send in this one's place."""
        headers = self.headers | {"content-length": str(len(body))}
        headers.pop("content-encoding", None)
        held = Exchange(self.method, self.url, headers, body, self.at_provider, self.role, is_held=True)
        held.connection_settings = self.connection_settings
        return held

    # The request

    @cached_property
    def path(self) -> str:
        return urlsplit(self.url).path

    @cached_property
    def format(self) -> WireFormat | None:
        return format_of(self.path) if self.method == "POST" else None

    @cached_property
    def document(self) -> Any:
        """The body as JSON, or None."""
        if self.format and self.body and len(self.body) <= MAX_BODY_MEGABYTES * jsonio.MEGABYTE:
            with suppress(ValueError):
                encoding = self.headers.get("content-encoding")
                return jsonio.parse(decompressed(self.body, encoding) if encoding else self.body)
        return None

    @cached_property
    def request(self) -> Request | None:
        return self.format.read_request(self.document, self.path) if self.format and self.document else None

    @cached_property
    def kind(self) -> ExchangeKind:
        if self.request and (self.at_provider or self.request.model or any(self.texts)):
            return "understood"
        if self.headers.get("upgrade", "").lower() == "websocket":
            return "unread"
        if self.method == "POST" and is_generating(self.url.partition("?")[0]):
            # A tool's own API may have a route such as `/responses`, and then its body is no model's.
            names_no_model = isinstance(self.document, dict) and "model" not in self.document
            is_a_tools = names_no_model and not self.at_provider
            return "unrelated" if is_a_tools else "unread"
        if not self.at_provider or routes.is_catalogue(self.method, self.path):
            return "unrelated"
        return "unread" if self.method == "POST" and not routes.is_storage(self.path) else "storage"

    @cached_property
    def texts(self) -> list[str]:
        """What its conversation says, without the system prompt."""
        parts = self.request.parts if self.request else []
        return [part.text for part in parts if part.kind in ("message", "tool_result")]

    @cached_property
    def conversation(self) -> int:
        """The same for a retry of this request, even one that falls back on another model."""
        return hash(tuple(filter(None, self.texts)))

    def forget_request(self, shared_results: dict[ToolResult, ToolResult]) -> None:
        """Drop the messages. Each request repeats the last, so together they would grow quadratically."""
        if self.kind == "understood" and self.request:
            _ = self.conversation
            self.request.parts = []
            results = self.request.tool_results
            self.request.tool_results = [shared_results.setdefault(result, result) for result in results]
        self.body = None
        self.document = None
        self.texts = []

    # The reply, as an entrance or a handler fills it in

    def begin_reply(self, status: int, headers: dict[str, str], *, chunked: bool = False) -> None:
        """With `chunked`, the data that follows still has the framing of HTTP's chunks."""
        self.status = status
        self.reply_headers = headers
        self._is_chunked = chunked

    def receive(self, data: bytes) -> None:
        now = time.monotonic()
        self.longest_silence = max(self.longest_silence, now - (self.last_data_at or self.started_at))
        self.last_data_at = now
        if not all(map(self._is_keep_alive, data.splitlines())):
            self.last_progress_at = now
        if len(self._received) <= MAX_BODY_MEGABYTES * jsonio.MEGABYTE:
            self._received += data

    def _is_keep_alive(self, line: bytes) -> bool:
        is_framing = self._is_chunked and _CHUNK_SIZE_LINE.fullmatch(line)
        return bool(is_framing or _KEEP_ALIVE_LINE.fullmatch(line.strip()))

    def end_reply(self, *, whole: bool, error: str | None = None) -> None:
        """`whole` is False if the agent stopped reading first."""
        self.closed_at = time.monotonic()
        self._reached_the_end = whole
        self.error = error

    def receive_whole(self, reply: Answer) -> None:
        self.begin_reply(reply.status, reply.headers)
        self.receive(reply.body)
        self.end_reply(whole=True)

    def answer_with(self, answer: Answer) -> None:
        self.answer = answer
        self.receive_whole(answer)

    def lose_sight(self) -> None:
        """The reply cannot be read, as when the agent is redirected to an address that we do not watch."""
        self.kind = "unread"
        self.status = None

    # What the reply means

    @property
    def reply(self) -> bytes | None:
        """The body so far, decoded. None if that cannot be done."""
        if len(self._received) > MAX_BODY_MEGABYTES * jsonio.MEGABYTE:
            return None
        body = bytes(self._received)
        encoding = self.reply_headers.get("content-encoding")
        try:
            if self._is_chunked:
                body, _ = _without_chunk_framing(body)
            return decompressed(body, encoding) if encoding and body else body
        except ValueError:
            return None

    @property
    def _has_ended(self) -> bool:
        """Some clients stop reading at the last byte, so they never meet the end of the connection."""
        if self._reached_the_end:
            return True
        if not self._is_chunked:
            return self.reply_headers.get("content-length") == str(len(self._received))
        with suppress(ValueError):
            return _without_chunk_framing(bytes(self._received))[1]
        return False

    @property
    def completion(self) -> Completion | None:
        """None while there is no reply to read, as when the agent gave up waiting for it."""
        progress = (len(self._received), self.status, self.error, self._reached_the_end)
        if not self._last_reading or self._last_reading[0] != progress:
            self._last_reading = (progress, self._read_reply())
        return self._last_reading[1]

    def _read_reply(self) -> Completion | None:
        completion = None
        if self.format and self.status:
            body = self.reply
            if body is None:
                completion = Completion(fault=Fault("unreadable", "the reply cannot be decoded"))
            else:
                completion = self.format.read_reply(self.status, body, self.reply_headers)
            fault = completion.fault
            may_be_partial = fault and (fault.kind == "unreadable" or fault == broke_off().fault)
            if not may_be_partial:
                return completion
        if self.error:
            return Completion(fault=Fault("transient", self.error))
        return completion if self._has_ended else None

    @property
    def answered(self) -> Completion | None:
        """The completion, if the model gave one."""
        completion = self.completion
        return completion if completion and not completion.fault else None

    @property
    def provider_fault(self) -> Fault | None:
        """How the provider failed this call, if it did."""
        fault = self.completion.fault if self.completion else None
        return fault if fault and not fault.is_callers and fault.kind != "unreadable" else None

    @property
    def is_readable(self) -> bool:
        """Whether both sides were in a format that we know, as far as they went."""
        fault = self.completion and self.completion.fault
        return self.kind == "understood" and not (fault and fault.kind == "unreadable")

    @property
    def is_turn(self) -> bool:
        """Whether it asks a model for a reply, and not for an embedding or the like."""
        return bool(self.request and self.request.is_turn)

    @property
    def is_model_call(self) -> bool:
        return self.kind in ("understood", "unread")

    def price(self, own: prices.OwnPrices | None) -> int | None:
        """What it cost, in micro-cents."""
        if self.cost_micro_cents is None and self.request and (completion := self.answered):
            self.cost_micro_cents = prices.cost_micro_cents(completion, self.request.model, self.url, own)
        return self.cost_micro_cents
