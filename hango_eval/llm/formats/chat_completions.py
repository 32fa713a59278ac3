"""Chat completions, as OpenAI and the many servers that follow it speak them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from hango_eval._util.jsonio import Json
from hango_eval.llm import wire
from hango_eval.llm.faults import FaultError
from hango_eval.llm.wire import Completion, Request, Said, Stop, ToolResult, ToolUse, WireFormat

_CUT_SHORT: dict[Any, Stop] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "content_filter",
}


class ChatCompletions(WireFormat):
    name = "openai"
    path = "/chat/completions"
    route = "/chat/completions"
    unread_routes = (
        "/v1/(fim/)?completions",
        "/deployments/[^/]+/completions",
        "/(v1|openai)/realtime(/calls)?",
        "/(v1|openai)/batches",
        "/(v1|openai)/threads/([^/]+/)?runs(/[^/]+/submit_tool_outputs)?",
        r"mistral\.ai/v1/(agents/completions|conversations(/[^/]+)?|batch/jobs)",
        r"ai-gateway\.vercel\.sh/v\d+/ai/language-model",
        ":(stream)?(generateContent|rawPredict)",
        r"/model/.+/(converse|invoke)[\w-]*",
        r"cohere\.\w+/v\d/chat",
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
    # The last three are Azure's and OpenRouter's.
    hosted_parameters = frozenset({"web_search_options", "data_sources", "plugins", "preset"})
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
            if (role := str(message["role"])) in ("tool", "function"):
                call_id = str(message.get("tool_call_id") or message.get("name"))
                result = ToolResult(call_id, wire.output_of(message.get("content")))
                request.add_result(result, tools.get(call_id), message)
                continue
            for call in message.get("tool_calls") or ():
                tools[str(call.get("id"))] = str((call.get("function") or call["custom"])["name"])
            request.parts.append(wire.message_part(role, message, wire.text_of(message.get("content"))))

    def _fold(self, events: Iterator[Json]) -> Json:
        document: Json = {}
        choices: dict[Any, _StreamedChoice] = defaultdict(_StreamedChoice)
        for chunk in events:
            document |= {key: value for key, value in chunk.items() if value}
            for choice in chunk.get("choices") or ():
                choices[choice.get("index") or 0].add(choice)
        if document.get("type") != wire.END_OF_STREAM and not (
            choices and all(choice.finish for choice in choices.values())
        ):
            raise wire.broke_off()
        return document | {"choices": [choices[index].whole() for index in sorted(choices)]}

    def _completion(self, document: Json) -> Completion:
        choice, usage = document["choices"][0], document.get("usage") or {}
        finish = choice.get("finish_reason")
        if finish == "error" or choice.get("error"):  # A router's way to say that its provider broke off.
            raise FaultError(choice.get("error") or "the provider broke off")
        message = choice["message"]
        refusal = wire.string(message.get("refusal"))
        return Completion(
            wire.text_of(message.get("content")) or refusal or "",
            _calls(message),
            stop="refusal" if refusal else _CUT_SHORT.get(finish, "end"),
            tokens=wire.openai_tokens(usage, "prompt_tokens", "completion_tokens"),
            service_tier=wire.string(document.get("service_tier")),
            billed_dollars=wire.billed_dollars(usage),
        )


def _calls(message: Json) -> list[ToolUse]:
    calls = []
    for call in _listed_calls(message):
        if function := call.get("function"):
            name, arguments = function["name"], wire.arguments_of(function.get("arguments"))
        else:
            name, arguments = call["custom"]["name"], call["custom"].get("input")
        # The older `function_call` has no id, and its result names the function.
        calls.append(ToolUse(str(call.get("id") or name), str(name), arguments))
    return calls


def _listed_calls(message: Json) -> list[Json]:
    older = message.get("function_call")
    return message.get("tool_calls") or ([{"function": older}] if older else [])


def _is_another(call: Json, call_id: Any, written: str) -> bool:
    """Gemini streams whole calls under one index or none, and may give them no ids."""
    if call_id and call["id"]:
        return bool(call_id != call["id"])
    return bool(call["name"]) and call["arguments"][-1].endswith("}") and written.startswith("{")


class _StreamedChoice:
    """Gathers the pieces of one choice in lists, since adding to a string each time is quadratic."""

    def __init__(self) -> None:
        self.finish: Any = None
        self._content: list[str] = []
        self._refusal: list[str] = []
        self._calls: list[Json] = []
        self._call_at: dict[Any, Json] = {}

    def add(self, choice: Json) -> None:
        if choice.get("error"):
            raise FaultError(choice)
        self.finish = choice.get("finish_reason") or self.finish
        delta = choice.get("delta") or {}
        self._content.append(wire.text_of(delta.get("content")))
        self._refusal.append(delta.get("refusal") or "")
        for piece in _listed_calls(delta):
            function = piece.get("function") or piece.get("custom") or {}
            call, written = (
                self._call_at.get(piece.get("index")),
                function.get("arguments") or function.get("input"),
            )
            if call is None or (function.get("name") and _is_another(call, piece.get("id"), written or "")):
                call = self._call_at[piece.get("index")] = {"id": None, "name": None, "arguments": []}
                self._calls.append(call)
            call["id"], call["name"] = call["id"] or piece.get("id"), call["name"] or function.get("name")
            call["arguments"].append(written or "")

    def whole(self) -> Json:
        calls = [
            {"id": call["id"], "function": {"name": call["name"], "arguments": "".join(call["arguments"])}}
            for call in self._calls
        ]
        message = {"content": "".join(self._content), "refusal": "".join(self._refusal), "tool_calls": calls}
        return {"finish_reason": self.finish, "message": message}


FORMATS = [ChatCompletions()]
