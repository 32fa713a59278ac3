"""What one model call cost. A price that is not known is None, never zero."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from hango_eval._util.units import MICRO_CENTS_PER_DOLLAR

if TYPE_CHECKING:
    from hango_eval.llm.wire import Completion

OwnPrices = Mapping[str, Sequence[float]]
"""By model: dollars for a million tokens of input, of output and, if it differs, of cached input."""

_VERSION_SUFFIX = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|\d{4}|latest)$")
_BEDROCK_VENDORS = (
    "ai21|amazon|anthropic|cohere|deepseek|google|meta|minimax|mistral|moonshot(ai)?|nvidia|openai|qwen|writer"
    "|xai|zai"
)
_BEDROCK_PREFIX = re.compile(rf"([a-z-]+\.)?({_BEDROCK_VENDORS})\.(?=[a-z])")
"""The start of a Bedrock id: the region of an inference profile, if it is one, and the vendor."""
# Anyone can serve these, at any price or none: a name with Ollama's tag, a size or a quantisation in it, or
# that of a family whose weights are published.
_OPEN_WEIGHTS = re.compile(
    r"^(?!ft:)[^:]+:(?!online|nitro|floor)|(?<![a-z0-9.])(\d+x)?[\d.]+b\b|gguf|awq|gptq|mlx|\bq\d_|distill"
    r"|gpt-oss|llama|gemma|qwen|mixtral|mistral-nemo|deepseek-ai/|deepseek-(r1|coder)"
)
_LOCAL_SERVER = re.compile(r"[^/]*//[^/]*:(11434|1234)(/|$)")  # Ollama's and LM Studio's ports.


def base_name(model: str) -> str:
    """One name for a model, whatever host's prefix and whatever date or version it is written with.

    `claude-sonnet-4-0`, `anthropic/claude-sonnet-4` and `us.anthropic.claude-sonnet-4-20250514-v1:0` are all
    `claude-sonnet-4`.
    """
    name = _without_provider(model).rpartition("/")[2]
    if prefix := _BEDROCK_PREFIX.match(name):
        name = re.sub(r"(-v?\d+:\d+(:\w+)?|(?<=\d)-v1)$", "", name[prefix.end() :])
    name = _VERSION_SUFFIX.sub("", name)
    if name.startswith("gemini-") and "embedding" not in name:
        name = re.sub(r"-00\d$", "", name)
    if name.startswith("claude-"):
        name = re.sub(r"(-0|-v\d)$", "", name.replace(".", "-"))
    return name


def _without_provider(model: str) -> str:
    return re.sub(r"^(openai|anthropic|google-gla|google-vertex|bedrock):", "", model.lower())


def cost_micro_cents(
    completion: "Completion",
    asked_model: str | None = None,
    url: str | None = None,
    own: OwnPrices | None = None,
) -> int | None:
    """The user's own price, else what the host says that it billed, else the list price.

    `url` is the upstream's, since hosts charge differently for one model. Price each call, and not a sum of
    tokens: some rates rise with the length of the prompt.
    """
    tokens = completion.tokens
    models = [model for model in (completion.model, asked_model) if model]
    rates = _own_rates(models, own or {})
    if rates is None and completion.billed_dollars is not None:
        return round(completion.billed_dollars * MICRO_CENTS_PER_DOLLAR)
    if tokens.input is None or tokens.output is None or not models:
        return None
    if rates is None:
        dollars = _list_price(completion, models, url)
        return None if dollars is None else round(dollars * MICRO_CENTS_PER_DOLLAR)
    if completion.rerank_searches:  # It is billed by the search, and the user's rates are for tokens.
        return None
    cached = min(tokens.cache_read, tokens.input) if len(rates) > 2 else 0
    millionths = (tokens.input - cached) * rates[0] + tokens.output * rates[1] + cached * rates[-1]
    return round(millionths * MICRO_CENTS_PER_DOLLAR / 1e6)


def _own_rates(models: list[str], own: OwnPrices) -> Sequence[float] | None:
    by_base_name = {base_name(model): rates for model, rates in own.items()}
    found = [own.get(model) for model in models] + [by_base_name.get(base_name(model)) for model in models]
    return next(filter(None, found), None)


def _listings(models: list[str], url: str | None) -> list[tuple[str, dict[str, Any]]]:
    """The names to look up in turn, each with the host whose prices apply, or none for the vendor's."""
    if url and _LOCAL_SERVER.match(url):
        return []
    # A Bedrock id decides the price, by its region too. The reply gives only the vendor's name.
    for model in models:
        if _BEDROCK_PREFIX.match(name := _without_provider(model).rpartition("/")[2]):
            return [(name, {"provider_id": "aws"})]
    # Only the model that answered: an alias or a deployment may be named after another.
    model = _without_provider(models[0]).removeprefix("models/")
    at_host = [(model, {"provider_api_url": url})] if url else []
    if url and _OPEN_WEIGHTS.search(model):
        return at_host
    # genai-prices finds the vendor of most models from their names, but not that of OpenAI's embeddings.
    vendor = {"provider_id": "openai"} if "text-embedding-" in model else {}
    return [*at_host, (model, vendor), (base_name(model), vendor)]


def _list_price(completion: "Completion", models: list[str], url: str | None) -> Decimal | None:
    from genai_prices import Usage, calc_price  # Slow to import.

    tokens = completion.tokens
    counts = {
        "cache_read_tokens": tokens.cache_read,
        "cache_write_tokens": tokens.cache_write,
        "cache_write_1h_tokens": tokens.cache_write_1h,
        "input_audio_tokens": tokens.input_audio,
        "output_audio_tokens": tokens.output_audio,
        "output_image_tokens": tokens.output_image,
        "web_searches": completion.web_searches,
        "rerank_searches": completion.rerank_searches,
    }
    used = {name: value for name, value in counts.items() if value}
    # Some prices vary with the hour, and the hour of a run must not read as a change in cost.
    noon = datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0)
    terms = {"service_tier": completion.service_tier, "speed": completion.speed}
    context = {name: value for name, value in terms.items() if value}
    for name, host in _listings(models, url):
        # A ValueError is for counts that contradict each other.
        with suppress(LookupError, ValueError):
            usage = Usage(input_tokens=tokens.input, output_tokens=tokens.output, **used)
            price = calc_price(usage, name, genai_request_timestamp=noon, price_context=context, **host)
            # Fast mode always costs more, so the standard price cannot be right.
            variants = price.model.price_variants or ()
            if completion.speed == "fast" and not any("speed" in variant.when for variant in variants):
                return None
            return price.total_price
    return None
