"""Anthropic's messages API.

Chat completions, as OpenAI and the many servers that follow it speak them.

What the two model APIs have in common.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

from hango_eval._util import jsonio
from hango_eval._util.http import HttpError, Reply, Service
from hango_eval.errors import NoVerdictError
from hango_eval.records.transcript import ToolCall, Usage

Json = dict[str, Any]


@dataclass(slots=True)
class Completion:
    text: str
    usage: Usage
    cut_short: str | None = None
    """The API's word for why the model did not answer in full, such as `length` or `refusal`."""
    tool_calls: list[ToolCall] = field(default_factory=list)


def token_count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**40 else None


class ModelClient:
    path: ClassVar[str]
    substitutes: ClassVar[Mapping[str, str | None]]
    """Parameters of `structured_request` that some servers refuse, and the name to use instead, if any."""

    def __init__(self, role: str, base_url: str, key: str | None, **patience: Any) -> None:
        """`role` is `judge` or `chat`, as in the names of its settings. `patience` goes to `Service`."""
        self._role = role
        self.service = Service(self.root(base_url.removesuffix(self.path)), self.headers(key), **patience)

    def root(self, base_url: str) -> str:
        return base_url

    def headers(self, key: str | None) -> dict[str, str]:
        raise NotImplementedError

    def structured_request(self, model: str, system: str, prompt: str, schema: Json, max_tokens: int) -> Json:
        """The body that asks for one JSON object. It has no temperature, which reasoning models refuse."""
        raise NotImplementedError

    def parse(self, document: Any) -> Completion:
        raise NotImplementedError

    @property
    def route(self) -> str:
        return f"the {self._role} endpoint: POST {self.path}"

    async def post(self, body: Json) -> Reply:
        return await self.service.retrying(self.route, lambda: self.service.send("POST", self.path, body))

    def completion(self, reply: Reply) -> Completion:
        if reply.status in (401, 402, 403):
            raise NoVerdictError(
                f"the {self._role} endpoint at {self.service.base_url} refused the key "
                f"({reply.describe()}); check HANGO_EVAL_{self._role.upper()}_API_KEY"
            )
        if not reply.ok:
            raise HttpError(f"{self.route}: {reply.describe()}")
        try:
            return self.parse(jsonio.parse(reply.body))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise HttpError(f"{self.route}: the reply is not a completion ({reply.describe()})") from None


class ChatCompletions(ModelClient):
    path = "/chat/completions"
    substitutes: ClassVar = {"max_completion_tokens": "max_tokens", "response_format": None}

    def headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def structured_request(self, model: str, system: str, prompt: str, schema: Json, max_tokens: int) -> Json:
        return {
            "model": model,
            "messages": [{"role": "system", "content": system}, {"role": "user", "content": prompt}],
            "max_completion_tokens": max_tokens,
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "reply", "schema": schema, "strict": True},
            },
        }

    def parse(self, document: Any) -> Completion:
        choice, usage = document["choices"][0], document.get("usage") or {}
        message, finish = choice["message"], choice.get("finish_reason")
        if finish == "error":  # A gateway's way to say that its provider broke off.
            raise ValueError(finish)
        refusal = message.get("refusal")
        return Completion(
            _text(message.get("content") or refusal or ""),
            Usage(token_count(usage.get("prompt_tokens")), token_count(usage.get("completion_tokens"))),
            "refusal" if refusal else finish if finish in ("length", "content_filter") else None,
            [_tool_call(call.get("function") or call["custom"]) for call in message.get("tool_calls") or ()],
        )


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


def _tool_call(function: Json) -> ToolCall:
    arguments = function.get("arguments", function.get("input"))
    if isinstance(arguments, str):
        with suppress(ValueError):  # Models do write broken JSON; a check then sees it as it is.
            arguments = jsonio.parse(arguments)
    return ToolCall(str(function["name"]), arguments)


_CACHED_INPUT = ("cache_creation_input_tokens", "cache_read_input_tokens")


class Messages(ModelClient):
    path = "/v1/messages"
    substitutes: ClassVar = {"output_config": None}

    def root(self, base_url: str) -> str:
        return base_url.removesuffix("/v1")

    def headers(self, key: str | None) -> dict[str, str]:
        return {"x-api-key": key or "", "anthropic-version": "2023-06-01"}

    def structured_request(self, model: str, system: str, prompt: str, schema: Json, max_tokens: int) -> Json:
        return {
            "model": model,
            "system": system,
            "messages": [{"role": "user", "content": prompt}],
            "max_tokens": max_tokens,
            "output_config": {"format": {"type": "json_schema", "schema": schema}},
        }

    def parse(self, document: Any) -> Completion:
        usage, stop = document.get("usage") or {}, document.get("stop_reason")
        if (input_tokens := token_count(usage.get("input_tokens"))) is not None:
            input_tokens += sum(token_count(usage.get(key)) or 0 for key in _CACHED_INPUT)
        return Completion(
            "".join(block["text"] for block in document["content"] if block["type"] == "text"),
            Usage(input_tokens, token_count(usage.get("output_tokens"))),
            None if stop in (None, "end_turn", "stop_sequence") else str(stop),
        )
