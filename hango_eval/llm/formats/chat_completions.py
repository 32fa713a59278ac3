"""Chat completions, as OpenAI and the many servers that follow it speak them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from hango_eval._util.jsonio import Json
from hango_eval._util.text import json_text
from hango_eval.llm import wire
from hango_eval.llm.client_format import ClientFormat
from hango_eval.llm.conversation import ChatMessage, as_text, in_order_of, role_of
from hango_eval.llm.faults import FaultError
from hango_eval.llm.openai_usage import with_usage
from hango_eval.llm.wire import Completion, Request, Said, Stop, ToolResult, ToolUse

_CUT_SHORT: dict[Any, Stop] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "content_filter",
}
_TEXT_KEYS = ("content", "refusal", "reasoning_content", "reasoning")
_REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks", "extra_content")
"""Where DeepSeek, OpenRouter, LiteLLM and Gemini put the reasoning that has to go back with a tool call."""
_CALL_KEYS = ("index", "id", "type", "function", "custom")


class ChatCompletions(ClientFormat):
    """OpenAI's Chat Completions API, which most other hosts serve too."""

    name = "openai"
    path = "/chat/completions"
    route = "/chat/completions"
    unread_routes = (
        "/v1/(fim/)?completions",
        "/deployments/[^/]+/completions",
        "/(v1|openai)/realtime(/calls)?",
        r"(openai\.(azure\.)?com|groq\.com)(:443)?/.*batches",
        "/(v1|openai)/threads/([^/]+/)?runs(/[^/]+/submit_tool_outputs)?",
        r"mistral\.ai/v1/(agents/completions|conversations(/[^/]+)?|batch/jobs)",
        r"ai-gateway\.vercel\.sh/v\d+/ai/language-model",
        ":11434/api/(chat|generate)",  # Ollama's own API.
    )
    hosts = (
        r"(\w+\.)?api\.openai\.com",
        r"[\w-]+\.(openai|services\.ai)\.azure\.(com|us)",
        r"[\w.-]+\.(models|inference)\.ai\.azure\.com",
        r"models\.github\.ai",
        r"(\w+\.)?openrouter\.ai",
        r"api\.(groq|deepseek|deepinfra)\.com",
        r"([\w-]+\.)?api\.x\.ai",
        r"api\.(mistral|fireworks|cerebras|perplexity|sambanova|moonshot|z|portkey)\.ai",
        r"codestral\.mistral\.ai",
        r"api\.together\.(xyz|ai)",
        r"integrate\.api\.nvidia\.com",
        r"dashscope(-intl|-us)?\.aliyuncs\.com",
        r"router\.huggingface\.co",
        r"ai-gateway\.vercel\.sh",
        r"gateway\.ai\.cloudflare\.com",
    )
    address_variables: ClassVar = {
        "OPENAI_BASE_URL": "https://api.openai.com/v1",
        "OPENAI_API_BASE": "https://api.openai.com/v1",  # LangChain's and LiteLLM's name for it.
        "AZURE_OPENAI_ENDPOINT": None,
        "AZURE_API_BASE": None,  # LiteLLM's name for it.
    }
    # All but the first are Azure's, OpenRouter's and xAI's.
    hosted_parameters = frozenset(
        {"web_search_options", "data_sources", "plugins", "preset", "search_parameters"}
    )
    substitutes: ClassVar = {"max_completion_tokens": "max_tokens", "response_format": None}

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
        said = [("system", system), *messages] if system else messages
        body: Json = {"model": model, "messages": [{"role": role, "content": text} for role, text in said]}
        if tools:
            body["tools"] = list(tools)
        if max_tokens:
            body["max_completion_tokens"] = max_tokens
        if schema:
            named = {"name": "reply", "schema": schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        return body

    def _is_hosted(self, tool: Json) -> bool:
        return tool.get("type") not in (None, "function", "custom")

    def _read_conversation(self, body: Json, request: Request) -> None:
        tools: dict[str, str] = {}
        for message in body["messages"]:
            if result := _result(message):
                request.add_result(result, tools.get(result.call_id), message)
                continue
            for call in message.get("tool_calls") or ():
                tools[str(call.get("id"))] = str((call.get("function") or call["custom"])["name"])
            request.parts.append(
                wire.message_part(str(message["role"]), message, wire.text_of(message.get("content")))
            )

    def fold(self, events: Iterator[Json]) -> Json:
        document: Json = {}
        choices: dict[Any, _StreamedChoice] = defaultdict(_StreamedChoice)
        for chunk in events:
            document |= {key: value for key, value in chunk.items() if value}
            for choice in chunk.get("choices") or ():
                if choice.get("usage"):  # Where Moonshot puts it.
                    document["usage"] = choice["usage"]
                choices[choice.get("index") or 0].add(choice)
        if document.get("type") != wire.END_OF_STREAM and not (
            choices and all(choice.finish for choice in choices.values())
        ):
            raise wire.broke_off()
        return document | {"choices": [choices[index].whole() for index in sorted(choices)]}

    def parse_reply(self, document: Json) -> Completion:
        choice, *others = document["choices"]
        finish = choice.get("finish_reason")
        # Routers, DeepSeek and Groq each have a way to say that the reply was cut off on their side.
        error = choice.get("error") or (document.get("x_groq") or {}).get("error")
        if error or finish in ("error", "insufficient_system_resource"):
            raise FaultError(error or "the provider broke off")
        message = choice["message"]
        refusal = wire.string(message.get("refusal"))
        calls = _calls(message)
        # The agent may act on any choice, so a tool that only another choice calls has been called too.
        named = {call.name for call in calls}
        calls += [call for other in others for call in _calls(other["message"]) if call.name not in named]
        text = wire.text_of(message.get("content")) or refusal or ""
        stop = "refusal" if refusal else _CUT_SHORT.get(finish, "end")
        return with_usage(Completion(text, calls, stop=stop), document)

    def read_messages(self, messages: Sequence[Json]) -> list[ChatMessage]:
        read = []
        for message in messages:
            if result := _result(message):
                read.append(ChatMessage("user", results=[result]))
            else:
                role = role_of(message["role"])
                read.append(ChatMessage(role, wire.text_of(message.get("content")), _calls(message)))
        return read

    def reply_messages(self, reply: Json, request: Json) -> list[Json]:
        written = reply["choices"][0]["message"]
        message: Json = {"role": "assistant", "content": written.get("content") or None}
        message |= {key: written[key] for key in _REASONING_KEYS if written.get(key)}
        calls = _listed_calls(written)
        if "functions" in request:
            return [message | {"function_call": calls[0]["function"]}] if calls else [message]
        for call, use in zip(calls, _calls(written), strict=True):
            sent_back = {key: value for key, value in call.items() if key != "index"} | {"id": use.id}
            if function := call.get("function"):
                # Some servers refuse the empty arguments that they wrote themselves.
                arguments = json_text(function.get("arguments") or "{}")
                sent_back |= {"type": "function", "function": {"name": use.name, "arguments": arguments}}
            message.setdefault("tool_calls", []).append(sent_back)
        return [message]

    def result_messages(
        self, reply: Sequence[Json], results: Mapping[str, ToolResult], given: Sequence[Json]
    ) -> list[Json]:
        if "function_call" in reply[0]:
            return [{"role": "function", "name": name, "content": as_text(results[name])} for name in results]
        calls = self.calls_in(reply)
        answers = [
            {"role": "tool", "tool_call_id": call.id, "content": as_text(results[call.id])}
            for call in calls
            if call.id in results
        ]
        return in_order_of(calls, ((each.get("tool_call_id"), each) for each in [*answers, *given]))

    def without_calls(self, body: bytes, ids: Collection[str]) -> bytes:
        message = self.whole_reply(body)["choices"][0]["message"]
        pairs = zip(_listed_calls(message), _calls(message), strict=True)
        kept = [call for call, use in pairs if use.id not in ids]

        def edit(documents: list[Json]) -> None:
            choices = [choice for document in documents for choice in document.get("choices") or ()]
            holders = [choice.get("delta") or choice.get("message") or {} for choice in choices]
            with_calls = [holder for holder in holders if holder.pop("tool_calls", None)]
            # In a stream, the calls that are left come whole, in the place of the first piece.
            numbered = [call | {"index": index} for index, call in enumerate(kept)]
            with_calls[0]["tool_calls"] = numbered if wire.is_stream(body) else kept

        return self.rewrite_reply(body, edit)


def _result(message: Json) -> ToolResult | None:
    if message["role"].lower() not in ("tool", "function"):
        return None
    call_id = str(message.get("tool_call_id") or message.get("name"))
    return ToolResult(call_id, wire.output_of(message.get("content")))


def _calls(message: Json) -> list[ToolUse]:
    calls = []
    for call in _listed_calls(message):
        if function := call.get("function"):
            name = function["name"]
            arguments = wire.arguments_of(function.get("arguments"))
        else:
            name = call["custom"]["name"]
            arguments = call["custom"].get("input")
        # The older `function_call` has no id, and its result names the function.
        calls.append(ToolUse(str(call.get("id") or name), str(name), arguments))
    return calls


def _listed_calls(message: Json) -> list[Json]:
    older = message.get("function_call")
    return message.get("tool_calls") or ([{"function": older}] if older else [])


class _StreamedCall:
    """Gathers one tool call. As in OpenAI's SDK, its name may come in pieces, like its arguments."""

    __slots__ = ("_arguments", "_extras", "_id", "_kind", "_name")

    def __init__(self) -> None:
        self._id: Any = None
        self._kind = "function"
        self._name: list[str] = []
        self._arguments: list[str] = []
        self._extras: Json = {}

    def ends_before(self, piece: Json) -> bool:
        """Whether `piece` begins another call. Gemini streams whole calls under one index or none."""
        name, written = _name_and_arguments(piece)
        if not name:
            return False
        if self._id and piece.get("id"):
            return piece["id"] != self._id and (bool(self._arguments) or piece.get("index") is None)
        is_whole = bool(self._name and self._arguments) and self._arguments[-1].rstrip().endswith("}")
        return is_whole and written.lstrip().startswith("{")

    def add(self, piece: Json) -> None:
        name, written = _name_and_arguments(piece)
        self._id = self._id or piece.get("id")
        if piece.get("custom"):
            self._kind = "custom"
        # Some servers repeat the whole name with every piece of the arguments.
        if name and self._name != [name]:
            self._name.append(name)
        if written:
            self._arguments.append(written)
        # Such as Gemini's signature, which has to go back with the call.
        self._extras |= {key: value for key, value in piece.items() if value and key not in _CALL_KEYS}

    def whole(self) -> Json:
        key = "input" if self._kind == "custom" else "arguments"
        called = {"name": "".join(self._name), key: "".join(self._arguments)}
        return {"id": self._id, "type": self._kind, self._kind: called} | self._extras


def _joined_reasoning(pieces: list[Json]) -> list[Json]:
    """A router streams each block of reasoning as pieces of text, and then the signature that ends it."""
    blocks: list[list[Json]] = []
    for piece in pieces:
        last = blocks[-1][-1] if blocks else None
        if not last or last.get("type") != piece.get("type") or last.get("signature") or last.get("data"):
            blocks.append([])
        blocks[-1].append(piece)
    joined = []
    for block in blocks:
        whole = {key: value for piece in block for key, value in piece.items() if value is not None}
        for key in whole.keys() & {"text", "summary", "thinking"}:
            whole[key] = "".join(piece.get(key) or "" for piece in block)
        joined.append(whole)
    return joined


def _name_and_arguments(piece: Json) -> tuple[str, str]:
    called = piece.get("function") or piece.get("custom") or {}
    return called.get("name") or "", json_text(called.get("arguments") or called.get("input") or "")


class _StreamedChoice:
    """Gathers the pieces of one choice in lists, since adding to a string each time is quadratic."""

    def __init__(self) -> None:
        self.finish: Any = None
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._reasoning: dict[str, list[Json]] = defaultdict(list)
        self._calls: list[_StreamedCall] = []
        self._call_at: dict[Any, _StreamedCall] = {}

    def add(self, choice: Json) -> None:
        if choice.get("error"):
            raise FaultError(choice)
        self.finish = choice.get("finish_reason") or self.finish
        delta = choice.get("delta") or {}
        for key in _TEXT_KEYS:
            if text := wire.text_of(delta.get(key)):
                self._texts[key].append(text)
        for key in ("reasoning_details", "thinking_blocks"):
            if delta.get(key):
                self._reasoning[key] += delta[key]
        for piece in _listed_calls(delta):
            call = self._call_at.get(piece.get("index"))
            if call is None or call.ends_before(piece):
                call = _StreamedCall()
                self._call_at[piece.get("index")] = call
                self._calls.append(call)
            call.add(piece)

    def whole(self) -> Json:
        message: Json = {"role": "assistant", "content": None}
        message |= {key: "".join(pieces) for key, pieces in self._texts.items()}
        message |= {key: _joined_reasoning(pieces) for key, pieces in self._reasoning.items()}
        message["tool_calls"] = [call.whole() for call in self._calls]
        return {"finish_reason": self.finish, "message": message}


FORMATS = [ChatCompletions()]
