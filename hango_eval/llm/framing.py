"""How JSON documents are laid out in a reply's body: one alone, a JSON array, or server-sent events.

Any other layout is a subclass of `Framing`, as Bedrock's is in event_stream.py.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from hango_eval._util import jsonio
from hango_eval.llm.faults import FaultError

if TYPE_CHECKING:
    from httpx_sse import ServerSentEvent

END_OF_STREAM = "[DONE]"
UNNAMED = "message"
"""The name of a server-sent event that was given none."""


class Frame(NamedTuple):
    """One document of a reply: the whole body, or one event of a stream."""

    name: str
    """The event's name. `error` marks an error, whatever its document looks like."""
    document: Any
    """Its JSON, or its text if that is not JSON."""


class Framing(ABC):
    """Splits a reply's body into frames, and joins them again. Each wire format picks its own."""

    content_type: ClassVar[str] = "application/json"
    is_stream: ClassVar[bool] = True

    @abstractmethod
    def split(self, body: bytes) -> Iterator[Frame]:
        """The frames in order. Raises ValueError if one is malformed, and FaultError if it is cut off."""

    @abstractmethod
    def join(self, frames: Sequence[Frame]) -> bytes: ...


class WholeDocument(Framing):
    is_stream = False

    def split(self, body: bytes) -> Iterator[Frame]:
        yield Frame(UNNAMED, jsonio.parse(body))

    def join(self, frames: Sequence[Frame]) -> bytes:
        return b"".join(compact_json(frame.document) for frame in frames)


class JsonArray(Framing):
    def split(self, body: bytes) -> Iterator[Frame]:
        if not body.rstrip().endswith(b"]"):
            raise broke_off()
        return (Frame(UNNAMED, document) for document in jsonio.parse(body))

    def join(self, frames: Sequence[Frame]) -> bytes:
        return compact_json([frame.document for frame in frames])


class ServerSentEvents(Framing):
    content_type = "text/event-stream"

    def split(self, body: bytes) -> Iterator[Frame]:
        for event in events(body):
            if event.data.startswith(END_OF_STREAM):
                yield Frame(event.event, END_OF_STREAM)
                return
            document = jsonio.parsed_if_json(event.data)
            if isinstance(document, str) and event.event != "error" and not body.endswith((b"\n", b"\r")):
                raise broke_off()
            yield Frame(event.event, document)

    def join(self, frames: Sequence[Frame]) -> bytes:
        lines = []
        for name, document in frames:
            if name != UNNAMED:
                lines.append(f"event: {name}\n".encode())
            data = END_OF_STREAM.encode() if document == END_OF_STREAM else compact_json(document)
            lines.append(b"data: %s\n\n" % data)
        return b"".join(lines)


def compact_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def broke_off() -> FaultError:
    return FaultError("the stream ended before the reply did")


def is_stream(body: bytes) -> bool:
    """Whether the body is server-sent events. Servers mislabel bodies, so the first bytes decide."""
    return re.match(rb"\s*((data|event|id|retry)?:|$)", body) is not None


def events(body: bytes) -> Iterator["ServerSentEvent"]:
    import httpx
    from httpx_sse import EventSource

    # The blank line ends a last event that the server left open.
    response = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=body + b"\n\n")
    return (event for event in EventSource(response).iter_sse() if event.data)
