"""Anthropic's messages API."""

from typing import Any, ClassVar

from hango_eval.models.client import Completion, Json, ModelClient, token_count
from hango_eval.transcript import Usage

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
