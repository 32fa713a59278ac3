"""One call to a model, however it reached us: its request, its reply as it arrives, and what they mean."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

import httpx

from hango_eval._util import jsonio
from hango_eval.gateway import routes
from hango_eval.llm.faults import Fault
from hango_eval.llm.formats import format_of
from hango_eval.llm.wire import Completion, Request, ToolResult, WireFormat, broke_off

MAX_BODY_MEGABYTES = 64
"""Of a request or a reply. A larger one is passed on, and not read."""

CallKind = Literal["understood", "unreadable", "other_route", "unrelated"]
"""`unreadable` asks a model for a reply, in a format or through a client that we cannot read. `other_route`
is the rest of a provider's API, such as embeddings. `unrelated` only has an address like a model's."""


class Answer(NamedTuple):
    """A reply that we give in the provider's place."""

    status: int
    headers: dict[str, str]
    body: bytes

    @classmethod
    def refusal(cls, message: str, status: int = 400) -> Self:
        """An error in both vendors' shape, which their SDKs do not retry."""
        error = {"type": "invalid_request_error", "message": f"hango-eval: {message}"}
        headers = {"content-type": "application/json", "x-should-retry": "false"}
        return cls(status, headers, json.dumps({"type": "error", "error": error}).encode())


def _without_framing(body: bytes) -> bytes:
    """The data in a chunked body, as far as it has come."""
    chunks, start = [], 0
    while (end := body.find(b"\r\n", start)) > 0 and (size := int(body[start:end].partition(b";")[0], 16)):
        chunks.append(body[end + 2 : end + 2 + size])
        start = end + size + 4
    return b"".join(chunks)


def _decoded(body: bytes, encoding: str) -> bytes:
    """As far as it goes: SDKs hang up at a stream's last event, which is before its encoding ends."""
    pieces: list[bytes] = []
    with suppress(httpx.DecodingError):
        pieces += httpx.Response(200, headers={"content-encoding": encoding}, content=[body]).iter_bytes()
    if not pieces:
        raise ValueError(encoding)
    return b"".join(pieces)


@dataclass(eq=False, repr=False)  # Its headers hold a key.
class ModelCall:
    method: str
    url: str
    headers: dict[str, str]
    """With names in lower case."""
    body: bytes | None
    """None if it could not be had."""
    at_provider: bool = True
    role: str = "target"
    """Who called: the agent (`target`), the `judge`, the simulated `user`, or a `setup` or `check`."""

    status: int | None = None
    reply_headers: dict[str, str] = field(default_factory=dict)
    chunked: bool = False
    error: str | None = None
    """How the connection failed."""
    read_to_the_end: bool = False
    started: float = field(default_factory=time.monotonic)
    ended: float = 0
    cost_micro_cents: int | None = None
    """Set beforehand only in a replay, to what was recorded."""
    conversation: int | None = None
    """Stands for the forgotten messages: the same for a retry, even one that falls back on another model."""
    _received: bytearray = field(default_factory=bytearray)
    _read: tuple[object, Completion | None] | None = None

    @cached_property
    def format(self) -> WireFormat | None:
        return format_of(urlsplit(self.url).path) if self.method == "POST" else None

    @cached_property
    def document(self) -> Any:
        if self.format and self.body and len(self.body) <= MAX_BODY_MEGABYTES * jsonio.MEGABYTE:
            with suppress(ValueError):
                return jsonio.parse(self.body)
        return None

    @cached_property
    def request(self) -> Request | None:
        return self.format.read_request(self.document) if self.format and self.document else None

    @cached_property
    def kind(self) -> CallKind:
        if self.request and (self.at_provider or self.request.model or any(self.texts)):
            return "understood"
        if self.headers.get("upgrade", "").lower() == "websocket":
            return "unreadable"
        generating = self.method == "POST" and routes.GENERATING.search(self.url.partition("?")[0])
        if generating and (self.at_provider or not self.format or self.body is None):
            return "unreadable"
        return "other_route" if self.at_provider else "unrelated"

    @cached_property
    def texts(self) -> list[str]:
        """What its conversation says, without the system prompt."""
        parts = self.request.parts if self.request else []
        return [part.text for part in parts if part.kind in ("message", "tool_result")]

    def forget_request(self, shared: dict[ToolResult, ToolResult]) -> None:
        """Keep what is still needed. Each request repeats the last, so together they grow quadratically."""
        if self.kind == "understood" and self.request and self.request.parts:
            self.conversation = hash(tuple(filter(None, self.texts)))
            self.request.parts = []
            self.request.tool_results = [shared.setdefault(each, each) for each in self.request.tool_results]
        self.body, self.document, self.texts = None, None, []

    def receive(self, data: bytes) -> None:
        self.ended = time.monotonic()
        if len(self._received) <= MAX_BODY_MEGABYTES * jsonio.MEGABYTE:
            self._received += data

    def lose_sight(self) -> None:
        """The agent is sent on to an address at which we do not watch."""
        self.kind, self.status = "unreadable", None

    def receive_whole(self, answer: Answer) -> None:
        self.status, self.reply_headers, self.read_to_the_end = answer.status, answer.headers, True
        self.receive(answer.body)

    @property
    def reply(self) -> bytes | None:
        """The body so far, decoded. None if that cannot be done."""
        if len(self._received) <= MAX_BODY_MEGABYTES * jsonio.MEGABYTE:
            with suppress(ValueError):
                body = _without_framing(bytes(self._received)) if self.chunked else bytes(self._received)
                encoding = self.reply_headers.get("content-encoding")
                return _decoded(body, encoding) if encoding and body else body
        return None

    @property
    def completion(self) -> Completion | None:
        """None while there is no reply to read, as when the agent gave up waiting for it."""
        progress = (len(self._received), self.status, self.error, self.read_to_the_end)
        if not self._read or self._read[0] != progress:
            self._read = progress, self._completion()
        return self._read[1]

    def _completion(self) -> Completion | None:
        completion = None
        if self.format and self.status and (body := self.reply) is not None:
            completion = self.format.read_reply(self.status, body)
            fault = completion.fault
            if not fault or (fault.kind != "unreadable" and fault != broke_off().fault):
                return completion
        if self.error:
            return Completion(fault=Fault("transient", self.error))
        return completion if self.read_to_the_end else None

    @property
    def answered(self) -> Completion | None:
        """The completion, if the model gave one."""
        return completion if (completion := self.completion) and not completion.fault else None

    @property
    def providers_fault(self) -> Fault | None:
        fault = self.completion.fault if self.completion else None
        return fault if fault and not fault.is_callers and fault.kind != "unreadable" else None

    @property
    def is_readable(self) -> bool:
        """Whether both sides were in a format that we know, as far as they went."""
        fault = self.completion and self.completion.fault
        return self.kind == "understood" and not (fault and fault.kind == "unreadable")
