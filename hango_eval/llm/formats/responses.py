"""OpenAI's Responses API."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from hango_eval._util.jsonio import Json
from hango_eval.llm import wire
from hango_eval.llm.client_format import ClientFormat
from hango_eval.llm.conversation import ChatMessage, as_text, drop_numbered, in_order_of, role_of
from hango_eval.llm.faults import FaultError
from hango_eval.llm.openai_usage import with_usage
from hango_eval.llm.stateless import TokenCount
from hango_eval.llm.wire import Completion, Request, Said, Stop, ToolResult, ToolUse

_AGENTS_OWN_TOOLS = frozenset(
    {"function", "custom", "namespace", "local_shell", "apply_patch", "computer", "computer_use_preview"}
)
# Built-in tools each have a key of their own for what they are given, and for what they give back.
_ARGUMENT_KEYS = ("action", "actions", "operation", "queries", "code")
_OUTPUT_KEYS = ("error", "output", "outputs", "results")
_CUT_SHORT: dict[Any, Stop] = {"max_output_tokens": "length", "content_filter": "content_filter"}
_ECHOED: Json = {
    "instructions": None,
    "tools": [],
    "prompt": None,
    "text": None,
    "metadata": None,
    "user": None,
    "safety_identifier": None,
    "prompt_cache_key": None,
}
"""What a reply repeats of its request, and its value when the request has none."""


class Responses(ClientFormat):
    """OpenAI's Responses API."""

    name = "responses"
    path = "/responses"
    route = "/responses"
    system_key = "instructions"
    messages_key = "input"
    hosted_parameters = frozenset({"prompt", "conversation", "background"})
    substitutes: ClassVar = {}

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
        said = [{"role": role, "content": text} for role, text in messages]
        body: Json = {"model": model, "input": said, "store": False}
        if system:
            body["instructions"] = system
        if tools:
            # Strict is the default here alone, and it makes every optional argument required.
            body["tools"] = [
                {"type": "function", "strict": False} | tool["function"] if "function" in tool else tool
                for tool in tools
            ]
        if max_tokens:
            body["max_output_tokens"] = max_tokens
        if schema:
            body["text"] = {
                "format": {"type": "json_schema", "name": "reply", "schema": schema, "strict": True}
            }
        return body

    def with_echo(self, reply: bytes, request: Json) -> bytes:
        def echo(documents: list[Json]) -> None:
            for document in documents:
                response = document.get("response", document)
                # An event that is not about the whole response may have a `text` of its own.
                if isinstance(response, dict) and not str(response.get("type")).startswith("response."):
                    for key in _ECHOED.keys() & response.keys():
                        response[key] = request.get(key, _ECHOED[key])

        return self.rewrite_reply(reply, echo) or reply

    def _is_hosted(self, tool: Json) -> bool:
        if tool["type"] == "shell":
            return str((tool.get("environment") or {}).get("type", "local")) != "local"
        # A tool search looks only through the definitions in the request.
        return tool["type"] not in _AGENTS_OWN_TOOLS and tool["type"] != "tool_search"

    def _read_conversation(self, body: Json, request: Request) -> None:
        items = body.get("input") or []
        if isinstance(items, str):
            request.parts.append(wire.message_part("user", items, items))
            return
        tools: dict[str, str] = {}
        for item in items:
            if result := _result(item):
                request.add_result(result, tools.get(result.call_id), item)
                continue
            if _is_call(item):
                tools[_call_id(item)] = _tool_of(item)
            role = str(item.get("role") or "assistant")
            request.parts.append(wire.message_part(role, item, wire.text_of(item.get("content"))))

    def fold(self, events: Iterator[Json]) -> Json:
        items = []
        for event in events:
            kind = event.get("type")
            if kind == "response.output_item.done":
                items.append(event["item"])
            elif kind in ("response.completed", "response.incomplete", "response.failed"):
                response: Json = event["response"]
                return response | {"output": _all_items(response.get("output") or [], items)}
        raise wire.broke_off()

    def parse_reply(self, document: Json) -> Completion:
        status = document.get("status")
        if status in ("failed", "cancelled"):
            raise FaultError(document.get("error") or f"the response's status is {status}")
        if status in ("queued", "in_progress"):  # In the background, so the reply comes by another route.
            raise ValueError(status)
        completion = with_usage(Completion(), document)
        for item in document["output"]:
            if call := _call(item):
                completion.tool_calls.append(call)
                completion.web_searches += item["type"] == "web_search_call"
            result = _result(item) or (call and _hosted_result(call, item))
            if result:
                completion.tool_results.append(result)
        messages = [item for item in document["output"] if item.get("type") == "message"]
        answers = [message for message in messages if message.get("phase") != "commentary"] or messages
        completion.text = "\n\n".join(filter(None, (wire.text_of(answer["content"]) for answer in answers)))
        parts = (part for answer in answers for part in answer["content"])
        refusal = "".join(part["refusal"] for part in parts if part.get("type") == "refusal")
        if refusal:
            completion.text = completion.text or refusal
            completion.stop = "refusal"
        if status == "incomplete":
            completion.stop = _CUT_SHORT.get(
                (document.get("incomplete_details") or {}).get("reason"), "other"
            )
        return completion

    def messages_of(self, request: Json) -> list[Json]:
        given = request.get("input") or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)

    def is_own_message(self, message: Json) -> bool:
        return "type" in message and "role" not in message

    def read_messages(self, messages: Sequence[Json]) -> list[ChatMessage]:
        return list(map(_read_item, messages))

    def reply_messages(self, reply: Json, request: Json) -> list[Json]:
        items = [{key: value for key, value in item.items() if value is not None} for item in reply["output"]]
        if request.get("store") is not False:
            return items
        # The provider kept nothing, so an id would be looked up in vain, as would reasoning with no content.
        usable = [
            item
            for item in items
            if item.get("type") != "reasoning" or item.get("encrypted_content") or item.get("content")
        ]
        if len(usable) < len(items):
            for item in usable:
                if "call_id" in item or item.get("type") == "message":
                    item.pop("id", None)
        return usable

    def result_messages(
        self, reply: Sequence[Json], results: Mapping[str, ToolResult], given: Sequence[Json]
    ) -> list[Json]:
        answers = []
        for item in reply:
            if _is_call(item) and (result := results.get(_call_id(item))):
                if item["type"] not in ("function_call", "custom_tool_call"):
                    raise ValueError(f"the result of a {item['type']} is not text")
                kind = f"{item['type']}_output"
                answers.append({"type": kind, "call_id": result.call_id, "output": as_text(result)})
        return in_order_of(self.calls_in(reply), ((each.get("call_id"), each) for each in [*answers, *given]))

    def without_calls(self, body: bytes, ids: Collection[str]) -> bytes:
        def edit(documents: list[Json]) -> None:
            dropped = set()
            for document in documents:
                if document.get("item", {}).get("call_id") in ids:
                    dropped.add(document["output_index"])
                response = document.get("response", document)
                if response.get("output"):
                    response["output"] = [
                        item for item in response["output"] if item.get("call_id") not in ids
                    ]
            drop_numbered(documents, "output_index", dropped)
            for number, document in enumerate(documents):
                if "sequence_number" in document:
                    document["sequence_number"] = number

        return self.rewrite_reply(body, edit)

    def continued(self, request: Json, reply: list[Json], results: list[Json]) -> Json:
        # The provider has added the input and the reply to a `conversation` already.
        if request.get("conversation"):
            return request | {"input": results}
        return super().continued(request, reply, results)


class Compaction(Responses):
    """Shortens a conversation. It is billed, but the messages and calls in its output are the old ones."""

    name = "responses-compact"
    route = "/responses/compact"
    is_turn = False

    def parse_reply(self, document: Json) -> Completion:
        if not isinstance(document["output"], list):
            raise TypeError
        return with_usage(Completion(), document)


class InputTokenCount(TokenCount):
    name = "responses-count-tokens"
    route = "/responses/input_tokens"


def _all_items(final: list[Json], streamed: list[Json]) -> list[Json]:
    """Some servers leave items out of the last event, having sent each already."""
    if not final:
        return streamed
    listed = {_call_id(item) for item in final}
    return final + [item for item in streamed if _is_call(item) and _call_id(item) not in listed]


def _read_item(item: Json) -> ChatMessage:
    if result := _result(item):
        return ChatMessage("user", results=[result])
    if "role" in item:
        return ChatMessage(role_of(item["role"]), wire.text_of(item.get("content")))
    if item["type"] == "mcp_approval_response":
        return ChatMessage("user")
    call = _call(item) if "call_id" in item else None
    return ChatMessage("assistant", calls=[call] if call else [])


def _is_call(item: Json) -> bool:
    """Every kind of call, known or not, has a type that ends in `_call`."""
    kind = str(item.get("type"))
    return kind.endswith("_call") or kind == "mcp_approval_request"


def _call_id(item: Json) -> str:
    return str(item.get("call_id") or item.get("id"))


def _tool_of(call: Json) -> str:
    return str(call.get("name") or call["type"].removesuffix("_call"))


def _call(item: Json) -> ToolUse | None:
    if not _is_call(item):
        return None
    if "arguments" in item:
        arguments = wire.arguments_of(item["arguments"])
    else:
        arguments = item.get("input", {key: item[key] for key in _ARGUMENT_KEYS if item.get(key)})
    return ToolUse(_call_id(item), _tool_of(item), arguments)


def _result(item: Json) -> ToolResult | None:
    if not str(item.get("type")).endswith("_call_output"):
        return None
    failed = True if item.get("status") == "failed" else None
    return ToolResult(_call_id(item), wire.output_of(item.get("output")), failed)


def _hosted_result(call: ToolUse, item: Json) -> ToolResult | None:
    """A call that the provider ran has no `call_id` to answer, and carries its own outcome."""
    if "call_id" in item or item["type"] == "mcp_approval_request":
        return None
    output = next((item[key] for key in _OUTPUT_KEYS if item.get(key)), None)
    return ToolResult(
        call.id, wire.output_of(output), bool(item.get("error")) or item.get("status") == "failed"
    )


FORMATS = [Responses(), Compaction(), InputTokenCount()]
