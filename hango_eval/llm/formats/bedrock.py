"""Amazon Bedrock: Converse, and InvokeModel, which carries each model's own format."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar
from urllib.parse import unquote

from hango_eval._util.jsonio import Json
from hango_eval._util.text import json_text
from hango_eval.llm import wire
from hango_eval.llm.conversation import ChatMessage, ConversationFormat, drop_numbered, in_order_of, role_of
from hango_eval.llm.event_stream import EventStream
from hango_eval.llm.formats.chat_completions import ChatCompletions
from hango_eval.llm.formats.messages import Messages
from hango_eval.llm.framing import Framing
from hango_eval.llm.stateless import StatelessFormat, TokenCount
from hango_eval.llm.wire import Completion, Part, Request, Stop, Tokens, ToolResult, ToolUse, WireFormat
from hango_eval.records.transcript import count

_STATELESS_MODEL = "[^/]*(embed|rerank)[^/]*"
_METRICS = "amazon-bedrock-invocationMetrics"
_STOPS: dict[Any, Stop] = {
    "end_turn": "end",
    "tool_use": "end",
    "stop_sequence": "end",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "content_filter",
    "content_filtered": "content_filter",
}
_REASONING_KEYS = ("text", "signature", "redactedContent")


class _OnBedrock(WireFormat):
    """What all of Bedrock's routes share."""

    signs_requests = True
    hosted_headers = frozenset({"x-amzn-bedrock-guardrailidentifier"})

    def model_in(self, path: str) -> str | None:
        found = re.search(r"/model/(.+)/[\w-]+/?$", path)
        return unquote(found[1]) if found else None

    def framing(self, body: bytes) -> Framing:
        # A frame begins with its length, whose first byte is 0 or 1. No text does.
        return EventStream() if body[:1] in (b"\0", b"\1") else super().framing(body)

    def read_reply(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> Completion:
        completion = super().read_reply(status, body)
        if headers and not completion.fault and completion.tokens.total is None:
            read = headers.get("x-amzn-bedrock-input-token-count", "")
            written = headers.get("x-amzn-bedrock-output-token-count", "0")
            if re.fullmatch("[0-9]{1,9} [0-9]{1,9}", f"{read} {written}"):
                completion.tokens = Tokens(int(read), int(written))
        return completion


class Converse(_OnBedrock, ConversationFormat):
    """Amazon Bedrock's Converse API."""

    name = "bedrock-converse"
    route = "/model/.+/converse(-stream)?"
    unread_routes = (
        r"/model/.+/invoke[\w-]*",
        "/async-invoke",
        "/model-invocation-job",
        "/agents/[^/]+/agentAliases/[^/]+/sessions/[^/]+/text",
        "/(retrieveAndGenerate(Stream)?|agenticRetrieveStream)",
        r"//bedrock-agent-runtime[\w.-]+(:443)?/(agents|flows/[^/]+/aliases)/[^/]+",
        r"//bedrock-agentcore[\w.-]+(:443)?/(runtimes/.+/invocations|harnesses/invoke)",
    )
    hosts = (
        r"([\w-]+\.)?bedrock(-agent)?-runtime(-fips)?\.[\w-]+\.((vpce\.)?amazonaws\.com|api\.aws)",
        r"bedrock-mantle\.[\w-]+\.api\.aws",
    )
    address_variables: ClassVar = {
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": None,
        "ANTHROPIC_BEDROCK_BASE_URL": None,
    }
    tool_choice_path = ("toolConfig", "toolChoice")

    def parse_request(self, body: Json, path: str) -> Request:
        config = body.get("toolConfig") or {}
        tools = config.get("tools") or []
        if tools:
            body = {key: value for key, value in body.items() if key != "toolConfig"}
            settings = {key: value for key, value in config.items() if key != "tools"}
            if settings:
                body["toolConfig"] = settings
        request = wire.begin_request(self.model_in(path), body, ("system", "messages"))
        if system := body.get("system"):
            request.parts.append(Part("system", "system", system, _text(system)))
        for tool in tools:
            named = tool.get("toolSpec") or tool.get("systemTool") or {"name": "cachePoint"}
            request.parts.append(Part("tool", str(named["name"]), tool))
            if "systemTool" in tool:
                request.hosted_tools.append(str(named["name"]))
        hosted = {*request.hosted_tools, *_hosted_state(request.model, body)}
        # A stored prompt has its own messages.
        messages = body.get("messages") or [] if "prompt" in hosted else body["messages"]
        names: dict[str, str] = {}
        for message in messages:
            names.update((call.id, call.name) for call in _calls(message["content"]))
            if any(map(_names_a_file, message["content"])):
                hosted.add("file")
            for value, blocks in wire.split_at_results(message, "content", _is_result):
                if blocks and _is_result(blocks[0]):
                    result = _result(blocks[0])
                    request.add_result(result, names.get(result.call_id), value)
                else:
                    request.parts.append(wire.message_part(str(message["role"]), value, _text(blocks)))
        request.hosted_state = sorted(hosted)
        return request

    def fold(self, events: Iterator[Json]) -> Json:
        document: Json = {}
        blocks: list[_StreamedBlock] = []
        block_at: dict[Any, _StreamedBlock] = {}
        for event in events:
            document |= event.get("messageStop") or event.get("metadata") or {}
            piece = event.get("contentBlockStart") or event.get("contentBlockDelta")
            if not piece:
                continue
            # A block of text has no event for its start.
            if "start" in piece or piece.get("contentBlockIndex") not in block_at:
                blocks.append(_StreamedBlock(piece.get("start") or {}))
                block_at[piece.get("contentBlockIndex")] = blocks[-1]
            block_at[piece.get("contentBlockIndex")].deltas.append(piece.get("delta") or {})
        if "stopReason" not in document:
            raise wire.broke_off()
        content = [whole for block in blocks for whole in block.whole()]
        return document | {"output": {"message": {"role": "assistant", "content": content}}}

    def parse_reply(self, document: Json) -> Completion:
        blocks = document["output"]["message"]["content"]
        router = (document.get("trace") or {}).get("promptRouter") or {}
        return Completion(
            _text(blocks),
            _calls(blocks),
            [_result(block) for block in blocks if _is_result(block)],
            stop=_STOPS.get(document.get("stopReason"), "other"),
            model=wire.string(router.get("invokedModelId")),
            tokens=_tokens(document.get("usage") or {}),
            service_tier=wire.string((document.get("serviceTier") or {}).get("type")),
        )

    def is_own_message(self, message: Json) -> bool:
        content = message.get("content")
        return isinstance(content, list) and any("type" not in block for block in content)

    def read_messages(self, messages: Sequence[Json]) -> list[ChatMessage]:
        read = []
        for message in messages:
            blocks = message["content"]
            own = [block for block in blocks if block.get("toolUse", {}).get("type") != "server_tool_use"]
            results = [_result(block) for block in blocks if _is_result(block)]
            read.append(ChatMessage(role_of(message["role"]), _text(blocks), _calls(own), results))
        return read

    def reply_messages(self, reply: Json, request: Json) -> list[Json]:
        # The API refuses a blank text, though it may write one.
        blocks = reply["output"]["message"]["content"]
        return [
            {
                "role": "assistant",
                "content": [each for each in blocks if "text" not in each or each["text"].strip()],
            }
        ]

    def result_messages(
        self, reply: Sequence[Json], results: Mapping[str, ToolResult], given: Sequence[Json]
    ) -> list[Json]:
        blocks: list[Json] = []
        for result in results.values():
            answer: Json = {"toolUseId": result.call_id, "content": [{"text": result.output}]}
            blocks.append({"toolResult": answer | {"status": "error"} if result.failed else answer})
        blocks += [block for message in given for block in message["content"]]
        answers = ((block.get("toolResult", {}).get("toolUseId"), block) for block in blocks)
        return [{"role": "user", "content": in_order_of(self.calls_in(reply), answers)}]

    def without_calls(self, body: bytes, ids: Collection[str]) -> bytes:
        def is_dropped(block: Json) -> bool:
            return block.get("toolUse", {}).get("toolUseId") in ids

        def edit_whole(documents: list[Json]) -> None:
            message = documents[0]["output"]["message"]
            message["content"] = [block for block in message["content"] if not is_dropped(block)]

        def edit_stream(documents: list[Json]) -> None:
            events = [event for document in documents for event in document.values()]
            dropped = {event["contentBlockIndex"] for event in events if is_dropped(event.get("start", {}))}
            documents[:] = [
                document
                for document, event in zip(documents, events, strict=True)
                if event.get("contentBlockIndex") not in dropped
            ]
            drop_numbered(events, "contentBlockIndex", dropped)

        return self.rewrite_reply(body, edit_stream if self.framing(body).is_stream else edit_whole)

    def forced_tools(self, choice: Any) -> list[str] | None:
        if "tool" in choice:
            return [choice["tool"]["name"]]
        return [] if "any" in choice else None


class _StreamedBlock:
    """One content block of a Converse stream: what its start said, and the pieces that followed."""

    __slots__ = ("deltas", "start")

    def __init__(self, start: Json) -> None:
        self.start = start
        self.deltas: list[Json] = []

    def whole(self) -> Iterator[Json]:
        pieces: dict[str, list[Any]] = defaultdict(list)
        for delta in self.deltas:
            for kind, piece in delta.items():
                pieces[kind].append(piece)
        if reasoning := pieces["reasoningContent"]:
            joined = {key: "".join(each.get(key) or "" for each in reasoning) for key in _REASONING_KEYS}
            if redacted := joined.pop("redactedContent"):
                yield {"reasoningContent": {"redactedContent": redacted}}
            else:
                yield {
                    "reasoningContent": {"reasoningText": {key: text for key, text in joined.items() if text}}
                }
        if text := "".join(pieces["text"]):
            yield {"text": text}
        if call := self.start.get("toolUse"):
            written = "".join(piece["input"] for piece in pieces["toolUse"])
            yield {"toolUse": call | {"input": wire.arguments_of(written)}}
        if result := self.start.get("toolResult"):
            yield {"toolResult": result | {"content": list(itertools.chain(*pieces["toolResult"]))}}


def _hosted_state(model: str | None, body: Json) -> Iterator[str]:
    if body.get("guardrailConfig") or body.get("amazon-bedrock-guardrailConfig"):
        yield "guardrail"
    if body.get("promptVariables") or ":prompt/" in (model or ""):
        yield "prompt"
    if "prompt-router/" in (model or ""):
        yield "prompt_router"


def _names_a_file(block: Json) -> bool:
    inner = block["toolResult"].get("content") or () if _is_result(block) else (block,)
    media = (each[kind] for each in inner for kind in ("image", "document", "video", "audio") if kind in each)
    return any("s3Location" in (each.get("source") or ()) for each in media)


def _text(blocks: list[Json]) -> str:
    def of(block: Json) -> str:
        cited = (block.get("citationsContent") or {}).get("content") or ()
        guarded = (block.get("guardContent") or {}).get("text") or {}
        return "".join(each.get("text") or "" for each in (block, guarded, *cited))

    return "".join(map(of, blocks))


def _calls(blocks: list[Json]) -> list[ToolUse]:
    calls = (block["toolUse"] for block in blocks if "toolUse" in block)
    return [ToolUse(str(call["toolUseId"]), str(call["name"]), call.get("input")) for call in calls]


def _is_result(block: Json) -> bool:
    return "toolResult" in block


def _result(block: Json) -> ToolResult:
    result = block["toolResult"]
    pieces = (each.get("text", each.get("json", each)) for each in result.get("content") or ())
    failed = {"error": True, "success": False}.get(result.get("status"))
    return ToolResult(str(result["toolUseId"]), "".join(map(json_text, pieces)), failed)


def _tokens(usage: Json) -> Tokens:
    # The second names are Nova's, through InvokeModel.
    cache_read = wire.first_count(usage.get("cacheReadInputTokens"), usage.get("cacheReadInputTokenCount"))
    cache_write = wire.first_count(usage.get("cacheWriteInputTokens"), usage.get("cacheWriteInputTokenCount"))
    for_an_hour = (each.get("inputTokens") for each in usage.get("cacheDetails") or () if each["ttl"] == "1h")
    uncached = count(usage.get("inputTokens"))
    return Tokens(
        None if uncached is None else uncached + cache_read + cache_write,
        count(usage.get("outputTokens")),
        cache_read=cache_read,
        cache_write=cache_write,
        cache_write_1h=wire.first_count(*for_an_hour),
    )


class BedrockEmbeddings(_OnBedrock, StatelessFormat):
    """Titan's, Nova's and Cohere's embeddings, and reranking."""

    name = "bedrock-embeddings"
    route = f"/model/(.+/)?{_STATELESS_MODEL}/invoke"
    input_keys = ("inputText", "inputImage", "singleEmbeddingParams", "texts", "inputs", "query", "documents")

    def parse_reply(self, document: Json) -> Completion:
        if not document.keys() & {"embedding", "embeddings", "embeddingsByType", "results"}:
            raise LookupError("embedding")
        return Completion(tokens=Tokens(count(document.get("inputTextTokenCount")), 0))


class BedrockTokenCount(_OnBedrock, TokenCount):
    name = "bedrock-count-tokens"
    route = "/model/.+/count-tokens"


class _ClaudeOnBedrock(_OnBedrock, Messages):
    pass


class _ChatOnBedrock(_OnBedrock, ChatCompletions):
    pass


class InvokeModel(_OnBedrock):
    """Hands each body to the format that it is in. Its shape says which, since a model's ARN may not."""

    name = "bedrock-invoke"
    route = f"/model/(?!(.+/)?{_STATELESS_MODEL}/invoke).+/invoke(-with-response-stream)?"

    def parse_request(self, body: Json, path: str) -> Request:
        inner: WireFormat
        if "anthropic_version" in body:
            inner = _ClaudeOnBedrock()
        elif "messages" in body:
            inner = Converse() if any(map(Converse().is_own_message, body["messages"])) else _ChatOnBedrock()
        elif "input_type" in body or ("inputText" in body and not _is_titan_text(body, path)):
            inner = BedrockEmbeddings()
        else:
            raise LookupError("a bare prompt, in which tool calls cannot be told from text")
        # The path decides which model answers, so a model in the body is only a parameter.
        request = inner.parse_request({key: value for key, value in body.items() if key != "model"}, path)
        if "model" in body:
            request.parts.insert(1, Part("parameter", "model", body["model"]))
        request.hosted_state = sorted({*request.hosted_state, *_hosted_state(request.model, body)})
        return request

    def fold(self, events: Iterator[Json]) -> Json:
        first = next(events, None)
        if first is None:
            raise wire.broke_off()
        return _format_of_reply(first).fold(itertools.chain([first], events))

    def parse_reply(self, document: Json) -> Completion:
        completion = _format_of_reply(document).parse_reply(document)
        if completion.tokens.total is None and (metrics := document.get(_METRICS)):
            counts = {"inputTokens": metrics["inputTokenCount"], "outputTokens": metrics["outputTokenCount"]}
            completion.tokens = _tokens(metrics | counts)
        return completion


def _is_titan_text(body: Json, path: str) -> bool:
    return "textGenerationConfig" in body or "titan-t" in path


def _format_of_reply(document: Json) -> WireFormat:
    """`document` is a whole reply, or a stream's first event."""
    if "choices" in document:
        return ChatCompletions()
    if document.keys() & {"output", "messageStart", "contentBlockStart", "contentBlockDelta"}:
        return Converse()
    if document.keys() & {"embedding", "embeddings", "embeddingsByType"}:
        return BedrockEmbeddings()
    if "content" in document or "type" in document:
        return Messages()
    raise LookupError("the reply to a bare prompt")


FORMATS = [Converse(), InvokeModel(), BedrockEmbeddings(), BedrockTokenCount()]
