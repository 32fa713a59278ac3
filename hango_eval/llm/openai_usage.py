"""The `usage` object of OpenAI's APIs, with the fields that other hosts and routers have added to it."""

from typing import Any

from hango_eval._util.jsonio import Json
from hango_eval.llm.wire import Completion, Tokens, first_count, string
from hango_eval.records.transcript import count

_XAI_TICKS_PER_DOLLAR = 10**10


def with_usage(completion: Completion, document: Json) -> Completion:
    """Fill in all that `document`, a whole reply, says of its own cost."""
    # Groq's streams have it in an object of Groq's own.
    usage = document.get("usage") or (document.get("x_groq") or {}).get("usage") or {}
    completion.tokens = _tokens(usage)
    completion.web_searches = first_count((usage.get("server_tool_use") or {}).get("web_search_requests"))
    completion.service_tier = string(document.get("service_tier"))
    completion.speed = string(usage.get("speed"))
    completion.billed_dollars = billed_dollars(usage)
    return completion


def _tokens(usage: Json) -> Tokens:
    # Chat completions and Responses count alike, under different names.
    input_key = "prompt_tokens" if "prompt_tokens" in usage else "input_tokens"
    output_key = "completion_tokens" if "completion_tokens" in usage else "output_tokens"
    read = count(usage.get(input_key))
    written = count(usage.get(output_key))
    if read is not None and written is not None:
        # Gemini and xAI count reasoning in the total alone, and bill it as output.
        written = max(written, first_count(usage.get("total_tokens")) - read)
    inputs = usage.get(f"{input_key}_details") or {}
    outputs = usage.get(f"{output_key}_details") or {}
    lifetimes = inputs.get("cache_creation_token_details") or usage.get("cache_creation") or {}
    return Tokens(
        read,
        written,
        cache_read=first_count(
            inputs.get("cached_tokens"),
            usage.get("prompt_cache_hit_tokens"),  # DeepSeek
            usage.get("cached_tokens"),  # Moonshot, Together
            usage.get("cache_read_input_tokens"),  # LiteLLM
        ),
        cache_write=first_count(
            inputs.get("cache_write_tokens"),
            inputs.get("cache_creation_tokens"),  # LiteLLM
            usage.get("cache_creation_input_tokens"),
        ),
        cache_write_1h=first_count(lifetimes.get("ephemeral_1h_input_tokens")),
        input_audio=first_count(inputs.get("audio_tokens")),
        output_audio=first_count(outputs.get("audio_tokens")),
        output_image=first_count(outputs.get("image_tokens")),
    )


def billed_dollars(usage: Json) -> float | None:
    """What the host says that the call cost, if it does."""
    cost = usage.get("cost", usage.get("estimated_cost"))  # OpenRouter's, and DeepInfra's.
    if isinstance(cost, dict):  # Perplexity
        return _dollars(cost.get("total_cost"))
    if usage.get("is_byok"):
        # With the user's own key at the provider, `cost` is only OpenRouter's fee.
        upstream = _dollars((usage.get("cost_details") or {}).get("upstream_inference_cost"))
        return upstream + (_dollars(cost) or 0) if upstream else None
    ticks = usage.get("cost_in_usd_ticks")
    if type(ticks) is int and 0 < ticks < 2**63:
        return _dollars(ticks / _XAI_TICKS_PER_DOLLAR)
    return _dollars(cost)


def _dollars(value: Any) -> float | None:
    return value if type(value) in (int, float) and 0 <= value < 1e6 else None
