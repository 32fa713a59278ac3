"""The conversation in a record: a request with or without its reply, a span, or a bare list of messages."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from hango_eval._util import jsonio
from hango_eval._util.jsonio import Json
from hango_eval._util.text import json_text
from hango_eval.importing.records import is_message
from hango_eval.llm import wire
from hango_eval.llm.conversation import ChatMessage, ConversationFormat, role_of
from hango_eval.llm.formats import FORMATS
from hango_eval.llm.wire import MALFORMED, ToolResult, ToolUse

_FORMATS = [each for each in FORMATS.values() if isinstance(each, ConversationFormat) and each.is_turn]
_MESSAGES_KEYS = (
    "messages",
    "contents",
    "gen_ai.input.messages",
    "pydantic_ai.all_messages",
    "traj",
    "conversation",
    "conversations",
    "input",
)
_REQUEST_KEYS = ("request", "body", "attributes", "input")
_REPLY_KEYS = ("gen_ai.output.messages", "output", "response")
_TRACE_KEYS = ("gen_ai.conversation.id", "sessionId", "session_id", "traceId", "trace_id")


class Conversation(NamedTuple):
    """One stored conversation, in the form that is common to all of the wire formats."""

    messages: list[ChatMessage]
    offered_tools: list[str]
    """Empty if the record does not say."""
    trace: str | None
    """The session or trace that it is part of, if the record says."""


def read_conversation(record: Any, messages_path: Any = None) -> Conversation:
    """`messages_path` is a compiled JMESPath. Raises ValueError, with the cause."""
    places = _places(record)
    if messages_path:
        given = _decoded(messages_path.search(record))
        if given is None:
            raise ValueError(f"it has nothing at {messages_path.expression}")
        # The path may lead to a whole request. The reply beside it is read only in that case.
        places = _places(given)
        record = given
    messages = record if isinstance(record, list) else _find_messages(places)
    try:
        read = _read(messages)
        lacks_its_reply = not read or read[-1].role != "assistant"
        if lacks_its_reply and (reply := list(_reply_messages(places))):
            read = _read([*messages, *reply])
    except (LookupError, TypeError, AttributeError):
        raise ValueError("its messages are not in a format that the gate reads") from None
    traces = (str(place[key]) for place in places for key in _TRACE_KEYS if place.get(key))
    return Conversation(read, list(_offered_tools(places)), next(traces, None))


def _decoded(value: Any) -> Any:
    """Tracing tools keep JSON in strings."""
    is_json = isinstance(value, str) and value.lstrip().startswith(("{", "["))
    return jsonio.parsed_if_json(value) if is_json else value


def _places(record: Any) -> list[Json]:
    """The record, and the objects inside it in which a request may be kept."""
    places = [record] if isinstance(record, dict) else []
    for place in places:
        for key in _REQUEST_KEYS:
            inner = _decoded(place.get(key))
            if key == "attributes" and isinstance(inner, list):
                with suppress(*MALFORMED):
                    inner = {pair["key"]: _plain_value(pair["value"]) for pair in inner}
            if isinstance(inner, dict):
                places.append(inner)
    return places


def _plain_value(value: Json) -> Any:
    """OpenTelemetry's export wraps each value in the name of its type."""
    if not value:
        return None
    [(kind, inner)] = value.items()
    if kind == "arrayValue":
        return [_plain_value(each) for each in inner.get("values", ())]
    if kind == "kvlistValue":
        return {pair["key"]: _plain_value(pair["value"]) for pair in inner.get("values", ())}
    return int(inner) if kind == "intValue" else inner


def _find_messages(places: list[Json]) -> list[Any]:
    for key in _MESSAGES_KEYS:
        for place in places:
            given = _decoded(place.get(key))
            if isinstance(given, list):
                return given
            if key == "input" and isinstance(given, str):
                return [{"role": "user", "content": given}]
    raise ValueError("it has no messages. If they are elsewhere, say where with --messages")


def _reply_messages(places: list[Json]) -> Iterator[Json]:
    """The model's last reply, which a log of requests keeps beside the messages that led to it."""
    reply: Any = next(
        (_decoded(place[key]) for key in _REPLY_KEYS for place in places if place.get(key)), None
    )
    if isinstance(reply, dict) and isinstance(reply.get("body"), dict):
        reply = reply["body"]
    if isinstance(reply, list):
        yield from (item for item in reply if isinstance(item, dict) and item.keys() & {"role", "type"})
    elif is_message(reply):
        yield reply
    elif isinstance(reply, dict):
        for wire_format in _FORMATS:
            with suppress(*MALFORMED):
                found = wire_format.reply_messages(reply, {})
                if any(message.text or message.calls for message in wire_format.read_messages(found)):
                    yield from found
                    return


def _read(messages: list[Any]) -> list[ChatMessage]:
    if any("type" in part for message in messages for part in message.get("parts") or ()):
        return list(map(_read_telemetry, messages))
    recognised = (each for each in _FORMATS if any(map(each.is_own_message, messages)))
    wire_format = next(recognised, FORMATS["openai"])
    assert isinstance(wire_format, ConversationFormat)
    return wire_format.read_messages(messages)


def _read_telemetry(message: Json) -> ChatMessage:
    """One of OpenTelemetry's GenAI messages."""
    texts = []
    calls = []
    results = []
    for part in message["parts"]:
        if part.get("builtin"):  # pydantic-ai marks so the tools that the provider runs.
            continue
        if part["type"] == "text":
            texts.append(json_text(part["content"]))
        elif part["type"] == "tool_call":
            arguments = wire.arguments_of(part.get("arguments"))
            calls.append(ToolUse(str(part.get("id") or ""), str(part["name"]), arguments))
        elif part["type"] == "tool_call_response":
            output = json_text(part.get("response", part.get("result")))  # The second is pydantic-ai's.
            results.append(ToolResult(str(part.get("id") or ""), output))
    return ChatMessage(role_of(message["role"]), "\n\n".join(texts), calls, results)


def _offered_tools(places: Sequence[Json]) -> Iterator[str]:
    for place in places:
        with suppress(*MALFORMED):
            for tool in _decoded(place.get("tools") or place.get("gen_ai.tool.definitions")) or ():
                for function in tool.get("functionDeclarations") or [tool.get("function") or tool]:
                    if isinstance(function.get("name"), str):
                        yield function["name"]
