"""What a model call is, whichever vendor's format carried it, and what every format has to provide.

Nothing here does I/O. A stream is read once it has ended: its events are folded into the document that
the same call would have returned unstreamed, so each format has one reader for both.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import httpx
from httpx_sse import EventSource, ServerSentEvent

from hango_eval._util import jsonio
from hango_eval._util.jsonio import Json
from hango_eval._util.redaction import brief
from hango_eval._util.text import opening_text, without_reasoning
from hango_eval.llm.faults import Fault, FaultError, classify
from hango_eval.records.transcript import count

Said = tuple[Literal["user", "assistant"], str]
"""One message of a conversation that we write ourselves."""
Stop = Literal["end", "length", "content_filter", "refusal", "other"]
_PartKind = Literal["model", "parameter", "system", "tool", "message", "tool_result"]

END_OF_STREAM = "[DONE]"
MALFORMED = (ValueError, LookupError, TypeError, AttributeError)
"""What reading JSON of an unexpected shape raises."""


@dataclass(frozen=True, slots=True)
class Tokens:
    input: int | None = None
    """With those read from and written to the cache."""
    output: int | None = None
    """With those spent on reasoning."""
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """The dearer part of `cache_write`."""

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


@dataclass(frozen=True, slots=True)
class ToolResult:
    call_id: str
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
    service_tier: str | None = None
    billed_dollars: float | None = None
    """What a router says that it charged."""
    fault: Fault | None = None


@dataclass(frozen=True, slots=True)
class Part:
    """A piece of a request that a person would name when saying what changed."""

    kind: _PartKind
    name: str
    """The parameter, the tool (also for its result, or the call's id if it is not known) or the role."""
    value: Any
    """The JSON that was sent."""
    text: str = ""
    """What a system prompt, message or tool result says."""


@dataclass(slots=True)
class Request:
    model: str | None
    parts: list[Part]
    """The whole body: the model, the parameters by name, the system prompt, the tools, then the messages."""
    tool_results: list[ToolResult]
    """All that the request holds, those of earlier turns too."""
    hosted_state: list[str]
    """What it uses that is kept at the provider and can change unseen, such as `prompt` or `file_search`."""
    previous_id: str | None = None
    """The reply that it continues, when the provider keeps the conversation."""


class WireFormat(ABC):
    name: ClassVar[str]
    """As in the settings."""
    path: ClassVar[str]
    """After the base URL, which ends in the API's version."""
    system_key: ClassVar[str | None]
    messages_key: ClassVar[str]
    hosted_parameters: ClassVar[frozenset[str]]
    substitutes: ClassVar[dict[str, str | None]]
    """Parameters of `request` that some servers refuse, and the name to use instead, if there is one."""

    def root(self, address: str) -> str:
        """The base URL, from an address that may have the route too."""
        return address.removesuffix(self.path)

    def headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def request(
        self,
        model: str,
        system: str | None,
        messages: Sequence[Said],
        *,
        tools: Sequence[Json] = (),
        schema: Json | None = None,
        max_tokens: int | None = None,
    ) -> Json:
        """A body. `tools` are in this format or that of chat completions; `schema` asks for such JSON."""

    def read_request(self, body: Any) -> Request | None:
        """Split a parsed body into its parts. None if it is not a request in this format."""
        try:
            return self._request(body)
        except MALFORMED:
            return None

    def read_reply(self, status: int, body: bytes) -> Completion:
        """Read a whole body, streamed or not, after any content encoding is undone. Never raises."""
        if not 200 <= status < 300:
            return Completion(fault=classify(status, jsonio.parsed_if_json(opening_text(body))))
        try:
            document = self._fold(_documents(body)) if is_stream(body) else _checked(jsonio.parse(body))
            completion = self._completion(document)
            completion.text = without_reasoning(completion.text)
            completion.id, completion.model = string(document.get("id")), string(document.get("model"))
        except FaultError as error:
            return Completion(fault=error.fault)
        except MALFORMED:
            gist = brief(opening_text(body), 200)
            return Completion(fault=Fault("unreadable", f"the reply is not a completion: {gist}", status))
        return completion

    def with_echo(self, reply: bytes, request: Json) -> bytes:
        """The reply, repeating `request` wherever it repeated its own. An empty request strips the echo."""
        return reply

    def _request(self, body: Json) -> Request:
        model = string(body.get("model"))
        apart = ("model", "tools", self.system_key, self.messages_key)
        parts = [Part("model", "model", body.get("model"))]
        parts += [Part("parameter", key, body[key]) for key in sorted(body) if key not in apart]
        if self.system_key and (system := body.get(self.system_key)) is not None:
            parts.append(Part("system", "system", system, text_of(system)))
        tools = body.get("tools") or []
        parts += [Part("tool", _tool_name(tool), tool) for tool in tools]
        hosted = {key for key in self.hosted_parameters if body.get(key) not in (None, False, [])}
        hosted |= {str(tool["type"]) for tool in tools if self._is_hosted(tool)}
        if _names_a_file(body.get(self.messages_key)):
            hosted.add("file")
        request = Request(model, parts, [], sorted(hosted), string(body.get("previous_response_id")))
        names: dict[str, str] = {}
        for message in self._messages(body):
            for value, meaning in self._read_message(message, names):
                if isinstance(meaning, ToolResult):
                    request.tool_results.append(meaning)
                    name = names.get(meaning.call_id, meaning.call_id)
                    parts.append(Part("tool_result", name, value, meaning.output))
                else:
                    kind: _PartKind = "system" if meaning in ("system", "developer") else "message"
                    parts.append(Part(kind, meaning, value, text_of(value.get("content"))))
        return request

    def _messages(self, body: Json) -> Iterable[Json]:
        messages: list[Json] = body[self.messages_key]
        return messages

    @abstractmethod
    def _read_message(self, message: Json, names: dict[str, str]) -> Iterator[tuple[Json, str | ToolResult]]:
        """Each piece of a request's message, with its role or result. Notes the tools in `names`, by id."""

    @abstractmethod
    def _is_hosted(self, tool: Json) -> bool:
        """Whether the provider runs this tool itself."""

    @abstractmethod
    def _fold(self, events: Iterator[Json]) -> Json:
        """The document that a stream's events add up to."""

    @abstractmethod
    def _completion(self, document: Json) -> Completion: ...


def broke_off() -> FaultError:
    return FaultError("the stream ended before the reply did")


def is_stream(body: bytes) -> bool:
    """Servers mislabel both kinds of body, and the first bytes tell them apart."""
    return re.match(rb"\s*((data|event|id|retry)?:|$)", body) is not None


def events(body: bytes) -> Iterator[ServerSentEvent]:
    # The blank line ends a last event that the server left open.
    response = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=body + b"\n\n")
    return (event for event in EventSource(response).iter_sse() if event.data)


def _documents(body: bytes) -> Iterator[Json]:
    for event in events(body):
        if event.data.startswith(END_OF_STREAM):
            yield {"type": END_OF_STREAM}
            return
        document = jsonio.parsed_if_json(event.data)
        if event.event == "error":
            raise FaultError(document)
        if isinstance(document, str) and not body.endswith((b"\n", b"\r")):
            raise broke_off()
        yield _checked(document)


def _checked(document: Any) -> Json:
    if not isinstance(document, dict):
        raise TypeError
    if document.get("error") or "error" in (document.get("type"), document.get("object")):
        raise FaultError(document)
    return document


def _tool_name(tool: Json) -> str:
    named = tool.get("function") or tool.get("custom") or tool
    return str(named.get("name") or tool.get("server_label") or tool.get("type"))


def _names_a_file(messages: Any) -> bool:
    """Whether any message points at an uploaded file, or at one that the provider fetches."""
    level = [messages]
    while level:
        blocks = [block for block in level if isinstance(block, dict)]
        for block in blocks:
            address = block.get("url") or block.get("image_url") or block.get("file_url")
            if block.get("file_id") or (isinstance(address, str) and address.startswith("http")):
                return True
        level = [item for items in level if isinstance(items, list) for item in items]
        keys = ("content", "output", "source", "file", "image_url")
        level += [block[key] for block in blocks for key in keys if key in block]
    return False


def text_of(content: Any) -> str:
    """The text in a message's content, which is a string or a list of blocks."""
    if not isinstance(content, list):
        return string(content) or ""
    blocks = (block for block in content if block.get("type") in ("text", "input_text", "output_text"))
    return "".join(block["text"] for block in blocks)


def output_of(content: Any) -> str:
    """A tool's output: its text, or its JSON if it has none."""
    with suppress(*MALFORMED):
        if (text := text_of(content)) or not content:
            return text
    return json.dumps(content, ensure_ascii=False)


def arguments_of(written: Any) -> Any:
    """Models do write broken JSON; a check then sees it as it is."""
    return jsonio.parsed_if_json(written or "{}") if isinstance(written, str) else written


def string(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def openai_tokens(usage: Json, input_key: str, output_key: str) -> Tokens:
    """OpenAI's two APIs count alike, under different names."""
    read, written, total = (count(usage.get(key)) for key in (input_key, output_key, "total_tokens"))
    cache = usage.get(f"{input_key}_details") or {}
    # Gemini and xAI count reasoning in the total alone, and bill it as output.
    unlisted = max(0, total - read - written) if total and read is not None and written is not None else 0
    return Tokens(
        read,
        None if written is None else written + unlisted,
        cache_read=count(cache.get("cached_tokens")) or 0,
        cache_write=count(cache.get("cache_write_tokens")) or 0,
    )


def billed_dollars(usage: Json) -> float | None:
    """OpenRouter's `cost`. With the user's own key at the provider, that is only the router's fee."""
    cost: Any = usage.get("cost")
    return cost if type(cost) in (int, float) and 0 <= cost < 1e6 and not usage.get("is_byok") else None
