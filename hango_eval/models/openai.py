"""Chat completions, as OpenAI and the many servers that follow it speak them."""

from contextlib import suppress
from typing import Any, ClassVar

from hango_eval import jsonio
from hango_eval.models.client import Completion, Json, ModelClient, token_count
from hango_eval.transcript import ToolCall, Usage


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
