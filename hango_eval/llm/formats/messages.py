"""Anthropic's messages API."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from hango_eval._util.jsonio import Json
from hango_eval.llm import wire
from hango_eval.llm.client_format import ClientFormat
from hango_eval.llm.conversation import ChatMessage, drop_numbered, in_order_of, role_of
from hango_eval.llm.faults import FaultError
from hango_eval.llm.openai_usage import billed_dollars
from hango_eval.llm.stateless import TokenCount
from hango_eval.llm.wire import Completion, Request, Said, Stop, Tokens, ToolResult, ToolUse
from hango_eval.records.transcript import count

DEFAULT_MAX_TOKENS = 16_000
"""The API requires a limit, and thinking counts against it."""

_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
# Tools that Anthropic defines and the agent runs, and the search through the request's own definitions.
_AGENTS_OWN_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "browser_", "memory_", "tool_search_")
_STOPS: dict[Any, Stop] = {
    None: "end",
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "end",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}


class Messages(ClientFormat):
    """Anthropic's Messages API."""

    name = "anthropic"
    path = "/messages"
    system_key = "system"
    route = "/v1/messages"  # With its version, since OpenAI's threads have a `/messages` too.
    unread_routes = ("/v1/messages/batches", r"anthropic\.com/v1/(complete|sessions/[^/]+/events)")
    hosts = (r"api\.anthropic\.com",)
    address_variables: ClassVar = {
        "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
        "ANTHROPIC_FOUNDRY_BASE_URL": None,
    }
    hosted_parameters = frozenset({"mcp_servers", "container", "thread"})
    substitutes: ClassVar = {"output_config": None}

    def root(self, address: str) -> str:
        # Anthropic's own SDK takes its base URL without the version.
        return super().root(address).removesuffix("/v1") + "/v1"

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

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
        # An empty message is refused, and two of the user's in a row are read as one.
        said = [{"role": role, "content": text} for role, text in messages if text.strip() or role == "user"]
        body: Json = {"model": model, "messages": said, "max_tokens": max_tokens or DEFAULT_MAX_TOKENS}
        if system:
            body["system"] = system
        if tools:
            body["tools"] = [_tool(tool["function"]) if "function" in tool else tool for tool in tools]
        if schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        return body

    def _is_hosted(self, tool: Json) -> bool:
        return not (tool.get("type") or "custom").startswith(_AGENTS_OWN_TOOLS)

    def _read_conversation(self, body: Json, request: Request) -> None:
        tools: dict[str, str] = {}
        for message in body["messages"]:
            role = str(message["role"])
            content = message["content"]
            if not isinstance(content, list):
                request.parts.append(wire.message_part(role, message, wire.text_of(content)))
                continue
            tools.update((call.id, call.name) for call in _calls(content))
            # One message answers all of a reply's calls, and may go on with the user's own words.
            for value, blocks in wire.split_at_results(message, "content", _is_result):
                if blocks and _is_result(blocks[0]):
                    result = _result(blocks[0])
                    request.add_result(result, tools.get(result.call_id), value)
                else:
                    request.parts.append(wire.message_part(role, value, wire.text_of(blocks)))

    def fold(self, events: Iterator[Json]) -> Json:
        message: Json = {}
        usage: Json = {}
        blocks: list[_StreamedBlock] = []
        block_at: dict[Any, _StreamedBlock] = {}
        for event in events:
            kind = event.get("type")
            if kind in ("message_start", "message_delta"):
                message |= event.get("message") or event["delta"]
                # Counts are totals so far, and one that has not changed may be null.
                counts = event.get("message", event).get("usage") or {}
                usage |= {key: value for key, value in counts.items() if value is not None}
            elif kind == "content_block_start":
                blocks.append(_StreamedBlock(event["content_block"]))
                block_at[event["index"]] = blocks[-1]
            elif kind == "content_block_delta":
                block_at[event["index"]].add(event["delta"])
            elif kind == "message_stop":
                whole = [block.whole() for block in blocks]
                return message | {"content": [*(message.get("content") or ()), *whole], "usage": usage}
        raise wire.broke_off()

    def parse_reply(self, document: Json) -> Completion:
        if document.get("stop_reason") == "server_timeout":
            raise FaultError("the provider ran out of time")
        blocks = document["content"]
        usage = document.get("usage") or {}
        if not isinstance(blocks, list):
            raise TypeError
        return Completion(
            wire.text_of(blocks),
            _calls(blocks),
            [_result(block) for block in blocks if str(block.get("type")).endswith("_tool_result")],
            stop=_STOPS.get(document.get("stop_reason"), "other"),
            tokens=_tokens(usage),
            web_searches=count((usage.get("server_tool_use") or {}).get("web_search_requests")) or 0,
            service_tier=wire.string(usage.get("service_tier")),
            speed=wire.string(usage.get("speed")),
            billed_dollars=billed_dollars(usage),
        )

    def is_own_message(self, message: Json) -> bool:
        blocks = message["content"] if isinstance(message.get("content"), list) else []
        return any(block.get("type") in ("tool_use", "tool_result") for block in blocks)

    def read_messages(self, messages: Sequence[Json]) -> list[ChatMessage]:
        read = []
        for message in messages:
            blocks = _blocks(message)
            calls = _calls([block for block in blocks if block["type"] == "tool_use"])
            results = [_result(block) for block in blocks if _is_result(block)]
            read.append(ChatMessage(role_of(message["role"]), wire.text_of(blocks), calls, results))
        return read

    def reply_messages(self, reply: Json, request: Json) -> list[Json]:
        # The API refuses a blank text, though it may write one.
        blocks = [block for block in reply["content"] if block["type"] != "text" or block["text"].strip()]
        return [{"role": "assistant", "content": blocks}]

    def result_messages(
        self, reply: Sequence[Json], results: Mapping[str, ToolResult], given: Sequence[Json]
    ) -> list[Json]:
        blocks: list[Json] = []
        for result in results.values():
            block: Json = {"type": "tool_result", "tool_use_id": result.call_id, "content": result.output}
            blocks.append(block | {"is_error": True} if result.failed else block)
        blocks += [block for message in given for block in _blocks(message)]
        # All the results must be in the next message, before anything else.
        content = in_order_of(self.calls_in(reply), ((block.get("tool_use_id"), block) for block in blocks))
        return [{"role": "user", "content": content}]

    def without_calls(self, body: bytes, ids: Collection[str]) -> bytes:
        def edit(documents: list[Json]) -> None:
            dropped = set()
            for document in documents:
                if document.get("content_block", {}).get("id") in ids:
                    dropped.add(document["index"])
                if "content" in document:
                    document["content"] = [each for each in document["content"] if each.get("id") not in ids]
            drop_numbered(documents, "index", dropped)

        return self.rewrite_reply(body, edit)


class MessageTokenCount(TokenCount):
    name = "anthropic-count-tokens"
    route = "/v1/messages/count_tokens"


def _tool(function: Json) -> Json:
    kept = {key: value for key, value in function.items() if key != "parameters"}
    return kept | {"input_schema": function.get("parameters") or {"type": "object"}}


class _StreamedBlock:
    """Gathers the pieces of one content block in lists, since adding to a string each time is quadratic."""

    __slots__ = ("_pieces", "_start")

    def __init__(self, start: Json) -> None:
        self._start = start
        self._pieces: dict[str, list[Any]] = defaultdict(list)

    def add(self, delta: Json) -> None:
        for key, piece in delta.items():
            if key != "type" and piece:
                self._pieces[key].append(piece)

    def whole(self) -> Json:
        block = dict(self._start)
        for key, pieces in self._pieces.items():
            if key == "partial_json":
                block["input"] = wire.arguments_of("".join(pieces))
            elif key == "citation":
                block["citations"] = [*(block.get("citations") or ()), *pieces]
            elif key in ("text", "thinking"):
                block[key] = (block.get(key) or "") + "".join(pieces)
            else:  # Such as a signature, which comes whole.
                block[key] = pieces[-1]
        return block


def _calls(blocks: list[Json]) -> list[ToolUse]:
    calls = (block for block in blocks if block.get("type") in _CALLS)
    return [ToolUse(str(call["id"]), str(call["name"]), call.get("input")) for call in calls]


def _blocks(message: Json) -> list[Json]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _is_result(block: Json) -> bool:
    return block.get("type") == "tool_result"


def _result(block: Json) -> ToolResult:
    content = block.get("content")
    failed = block.get("is_error")
    if block["type"] not in ("tool_result", "mcp_tool_result"):
        failed = isinstance(content, dict) and str(content.get("type")).endswith("_error")
    return ToolResult(
        str(block["tool_use_id"]), wire.output_of(content), None if failed is None else bool(failed)
    )


def _tokens(usage: Json) -> Tokens:
    # The totals leave out the cache, and what the provider spent on compacting the conversation.
    rounds = [usage, *(each for each in usage.get("iterations") or () if each.get("type") == "compaction")]

    def total(key: str, inside: str | None = None) -> int:
        holders = [each.get(inside) or {} for each in rounds] if inside else rounds
        return sum(count(holder.get(key)) or 0 for holder in holders)

    cache_read = total("cache_read_input_tokens")
    cache_write = total("cache_creation_input_tokens")
    return Tokens(
        None
        if count(usage.get("input_tokens")) is None
        else total("input_tokens") + cache_read + cache_write,
        None if count(usage.get("output_tokens")) is None else total("output_tokens"),
        cache_read=cache_read,
        cache_write=cache_write,
        cache_write_1h=total("ephemeral_1h_input_tokens", "cache_creation"),
    )


FORMATS = [Messages(), MessageTokenCount()]
