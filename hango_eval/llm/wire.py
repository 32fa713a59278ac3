"""What a model call is, whichever vendor's format carried it, and what every format has to provide.

Nothing here does I/O. A stream is read once it has ended: its events are folded into the document that
the same call would have returned unstreamed, so each format has one reader for both.
"""

import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from hango_eval._util import jsonio
from hango_eval._util.jsonio import Json
from hango_eval._util.redaction import brief
from hango_eval._util.text import opening_text, without_reasoning
from hango_eval.llm.faults import Fault, FaultError, classify
from hango_eval.llm.framing import END_OF_STREAM as END_OF_STREAM
from hango_eval.llm.framing import Frame, Framing, ServerSentEvents, WholeDocument
from hango_eval.llm.framing import broke_off as broke_off
from hango_eval.llm.framing import events as events
from hango_eval.llm.framing import is_stream as is_stream
from hango_eval.records.transcript import count

Said = tuple[Literal["user", "assistant"], str]
"""One message of a conversation that we write ourselves."""
Stop = Literal["end", "length", "content_filter", "refusal", "other"]
_PartKind = Literal["model", "parameter", "system", "tool", "message", "tool_result"]

MALFORMED = (ValueError, LookupError, TypeError, AttributeError)
"""What reading JSON of an unexpected shape raises."""


@dataclass(frozen=True, slots=True)
class Tokens:
    """The tokens that one call used, as its provider reports them. A total that it omits is None."""

    input: int | None = None
    """Including those read from and written to the cache. None if the reply does not say."""
    output: int | None = None
    """Including those spent on reasoning."""
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """The part of `cache_write` that is kept for an hour, which costs more."""
    input_audio: int = 0
    """This and the next two are the parts of `input` and `output` that have prices of their own."""
    output_audio: int = 0
    output_image: int = 0

    @property
    def total(self) -> int | None:
        return None if self.input is None or self.output is None else self.input + self.output


@dataclass(frozen=True, slots=True)
class ToolUse:
    """A call that the model asked for."""

    id: str
    name: str
    arguments: Any
    """JSON, or the model's text where that is not JSON."""


class ToolResult(NamedTuple):
    """What a tool returned for one of the model's calls."""

    call_id: str
    """The `id` of the `ToolUse` that it answers."""
    output: str
    failed: bool | None = None
    """None where the format, or the agent, does not say."""


@dataclass(slots=True)
class Completion:
    """A reply. With a `fault`, the rest is empty."""

    text: str = ""
    """Without reasoning. For a refusal, its words."""
    tool_calls: list[ToolUse] = field(default_factory=list)
    tool_results: list[ToolResult] = field(default_factory=list)
    """Of the tools that the provider ran itself. The agent's own come in its next request."""
    stop: Stop = "end"
    """Stopping to call a tool is `end`."""
    id: str | None = None
    model: str | None = None
    tokens: Tokens = Tokens()
    web_searches: int = 0
    rerank_searches: int = 0
    service_tier: str | None = None
    speed: str | None = None
    billed_dollars: float | None = None
    """What the host says that it charged."""
    fault: Fault | None = None


class Part(NamedTuple):
    """A piece of a request that a person would name when saying what changed."""

    kind: _PartKind
    name: str
    """A parameter's key, a tool's name or a message's role.

    A tool's result is named after its tool, or after the call's id if the tool is not known.
    """
    value: Any
    """The JSON that was sent. Replay compares this, and not `text`."""
    text: str = ""
    """What a system prompt, message or tool result says. It is shown, and ties a call to its attempt."""


@dataclass(slots=True)
class Request:
    """A request to a model, in the form that is common to all formats. `read_request` makes it."""

    model: str | None
    parts: list[Part]
    """The whole body: the model, the parameters by name, the system prompt, the tools, then the messages.

    A format must leave nothing out: two bodies may have the same parts only if they differ in nothing but
    the order of their top-level keys. Replay compares the parts alone, so it would miss a change elsewhere.
    """
    tool_results: list[ToolResult]
    """All that the request holds, those of earlier steps too."""
    hosted_state: list[str]
    """What it uses that is kept at the provider and can change unseen, such as `prompt` or `file_search`."""
    previous_id: str | None = None
    """The reply that it continues, when the provider keeps the conversation."""
    is_turn: bool = True
    """False for an embedding or the like, which counts in tokens and cost, but is no reply of the agent's."""
    hosted_tools: list[str] = field(default_factory=list)
    """The names of the tools that it offers and that the provider runs itself."""

    def add_result(self, result: ToolResult, tool: str | None, value: Any) -> None:
        self.tool_results.append(result)
        self.parts.append(Part("tool_result", tool or result.call_id, value, result.output))


class WireFormat(ABC):
    """One API of a vendor: where it is served, and how its requests and replies are read."""

    name: ClassVar[str]
    """Its key in `formats.FORMATS`, so no other format may have it."""
    route: ClassVar[str]
    """A regular expression for the end of the paths that speak this format, on any host."""
    unread_routes: ClassVar[tuple[str, ...]] = ()
    """Patterns for the end of the other addresses at which a model writes, which we cannot read."""
    hosts: ClassVar[tuple[str, ...]] = ()
    """Patterns for the whole names of the hosts that serve nothing but models."""
    address_variables: ClassVar[dict[str, str | None]] = {}
    """The environment variables that SDKs take their address from, each with its default address or None.

    A child process has them pointed at the gate. One with no default is redirected only if it is set.
    """
    signs_requests: ClassVar[bool] = False
    """Whether the vendor's SDKs sign the host and the body, so that neither can be changed on the way."""
    is_turn: ClassVar[bool] = True
    """Whether a model writes a reply here. False for embeddings and the other stateless routes.

    This is used when a body cannot be read. `parse_request` has to set `Request.is_turn` itself.
    """
    hosted_headers: ClassVar[frozenset[str]] = frozenset()
    """Headers, in lower case, that name something kept at the provider, as `Request.hosted_state` does."""

    def read_request(self, document: Any, path: str = "") -> Request | None:
        """Split a parsed body into its parts. None if it is not a request in this format."""
        try:
            return self.parse_request(document, path)
        except MALFORMED:
            return None

    def read_reply(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> Completion:
        """Read a whole body, streamed or not, after any content encoding is undone. Never raises.

        `headers` are the reply's, in lower case. A few of Bedrock's models give their usage nowhere else.
        """
        if not 200 <= status < 300:
            return Completion(fault=classify(status, jsonio.parsed_if_json(opening_text(body))))
        try:
            document = self.whole_reply(body)
            completion = self.parse_reply(document)
            completion.text = without_reasoning(completion.text)
            completion.id = completion.id or string(document.get("id"))
            completion.model = completion.model or string(document.get("model"))
        except FaultError as error:
            return Completion(fault=error.fault)
        except MALFORMED:
            gist = brief(opening_text(body), 200)
            return Completion(fault=Fault("unreadable", f"the reply is not a completion: {gist}", status))
        return completion

    def framing(self, body: bytes) -> Framing:
        """How this reply is laid out. It also knows the reply's `content_type`."""
        return ServerSentEvents() if is_stream(body) else WholeDocument()

    def reply_documents(self, body: bytes) -> list[Json]:
        """The one document of a whole reply, or each event's in order, as far as they can be read."""
        return [frame.document for frame in self._readable_frames(body) if frame.document != END_OF_STREAM]

    def rewrite_reply(self, body: bytes, edit: Callable[[list[Json]], object]) -> bytes:
        """The reply, framed as it was, after `edit` has changed its documents in place or removed some.

        Whatever cannot be read is left out, since `edit` had no chance to change it.
        """
        frames = self._readable_frames(body)
        documents = [frame.document for frame in frames if frame.document != END_OF_STREAM]
        edit(documents)
        kept = {id(document) for document in documents}
        frames = [frame for frame in frames if id(frame.document) in kept or frame.document == END_OF_STREAM]
        return self.framing(body).join(frames)

    def with_echo(self, reply: bytes, request: Json) -> bytes:
        """For an API whose replies repeat the request: the reply with that echo taken from `request` instead.

        The recorder passes an empty request, so that no prompt is stored. The player passes the present one.
        """
        return reply

    def _readable_frames(self, body: bytes) -> list[Frame]:
        frames = []
        with suppress(FaultError, *MALFORMED):
            for frame in self.framing(body).split(body):
                if isinstance(frame.document, dict) or frame.document == END_OF_STREAM:
                    frames.append(frame)
        return frames

    def whole_reply(self, body: bytes) -> Json:
        """The reply as one document, as if it had not been streamed. Raises as `parse_reply` does."""
        framing = self.framing(body)
        documents = map(_checked, framing.split(body))
        return self.fold(documents) if framing.is_stream else next(documents)

    def model_in(self, path: str) -> str | None:
        """The model that a path names, in the formats that do not name it in the body."""
        return None

    @abstractmethod
    def parse_request(self, body: Json, path: str) -> Request:
        """Split a body into `Request.parts`, starting from `begin_request`.

        Raises one of `MALFORMED` if the body is not in this format. Read optional keys with `get`: at an
        address that is not known to be a provider's, a body that raises is taken for a tool's request.
        """

    @abstractmethod
    def fold(self, events: Iterator[Json]) -> Json:
        """The document that a stream's events add up to, for `parse_reply` to read.

        A closing `data: [DONE]` arrives as `{"type": END_OF_STREAM}`. An event that is an error has already
        raised. Raises `broke_off()` if the events end before the reply does.
        """

    @abstractmethod
    def parse_reply(self, document: Json) -> Completion:
        """Read a whole reply. `read_reply` fills in `id` and `model` from keys of those names, if unset.

        Raises FaultError for the provider's error, and one of `MALFORMED` for a document of another shape.
        """


def _checked(frame: Frame) -> Json:
    """The frame's document. Raises FaultError if it is an error, in any vendor's usual shape."""
    name, document = frame
    if document == END_OF_STREAM:
        return {"type": END_OF_STREAM}
    if name == "error":
        raise FaultError(document)
    if not isinstance(document, dict):
        raise TypeError
    if document.get("error") or "error" in (document.get("type"), document.get("object")):
        raise FaultError(document)
    return document


def begin_request(model: Any, body: Json, apart: Collection[str | None]) -> Request:
    """A request whose parts are its model, and a parameter for each key of `body` that is not in `apart`.

    The caller must add parts for all that the keys in `apart` hold, or replay will not see them change.
    """
    # An empty list of tools, say, gives the caller nothing to add, and so is listed as a parameter.
    keys = [key for key in sorted(body) if key not in apart or not body[key]]
    parts = [Part("model", "model", model), *(Part("parameter", key, body[key]) for key in keys)]
    return Request(string(model), parts, [], [])


def message_part(role: str, value: Any, text: str) -> Part:
    return Part("system" if role in ("system", "developer") else "message", role, value, text)


def split_at_results(
    message: Json, key: str, is_result: Callable[[Json], bool]
) -> Iterator[tuple[Any, list[Json]]]:
    """Cut a message whose blocks are under `key`, so that each tool's result is a piece by itself.

    Yields the JSON of each piece, and its blocks. The first piece keeps the rest of the message around it,
    which shows where one message ends and the next begins.
    """
    pieces: list[list[Json]] = []
    for are_results, group in itertools.groupby(message[key], is_result):
        blocks = list(group)
        pieces += [[block] for block in blocks] if are_results else [blocks]
    if len(pieces) < 2:
        yield message, message[key]
        return
    yield message | {key: pieces[0]}, pieces[0]
    yield from ((piece, piece) for piece in pieces[1:])


def text_of(content: Any) -> str:
    """The text in a message's content, which is a string or a list of blocks."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        return ""
    blocks = (block for block in content if block.get("type") in ("text", "input_text", "output_text"))
    return "".join(block["text"] for block in blocks)


def output_of(content: Any) -> str:
    """A tool's output: its text, or its JSON if it has none."""
    if isinstance(content, str):
        return content
    with suppress(*MALFORMED):
        text = text_of(content)
        if text or not content:
            return text
    return json.dumps(content, ensure_ascii=False)


def arguments_of(written: Any) -> Any:
    """Models do write broken JSON; a check then sees it as it is."""
    return jsonio.parsed_if_json(written or "{}") if isinstance(written, str) else written


def string(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def first_count(*values: Any) -> int:
    """The first of these that is a count above zero, where hosts have several names for one figure."""
    return next(filter(None, map(count, values)), 0)
