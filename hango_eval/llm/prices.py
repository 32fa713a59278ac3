"""What one model call cost. A price that is not known is None, never zero."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from hango_eval._util.units import MICRO_CENTS_PER_DOLLAR

if TYPE_CHECKING:
    from hango_eval.llm.wire import Completion

OwnPrices = Mapping[str, Sequence[float]]
"""By model: dollars for a million tokens of input, of output and, if it differs, of cached input."""

_DATE_SUFFIX = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|\d{4}|latest)$")


def base_name(model: str) -> str:
    """`gpt-x` for `openai/gpt-x`, `openai:gpt-x` and `gpt-x-2026-01-31`."""
    name = re.sub(r"^(openai|anthropic):", "", model.lower().rpartition("/")[2])
    return _DATE_SUFFIX.sub("", name)


def cost_micro_cents(
    completion: "Completion",
    asked_model: str | None = None,
    url: str | None = None,
    own: OwnPrices | None = None,
) -> int | None:
    """The user's own price, else what a router says that it billed, else the list price.

    `url` is the upstream's, since hosts charge differently for one model. Price each call, and not a sum of
    tokens: some rates rise with the length of the prompt.
    """
    tokens, models = completion.tokens, [model for model in (completion.model, asked_model) if model]
    rates = _own_rates(models, own or {})
    if rates is None and completion.billed_dollars is not None:
        return round(completion.billed_dollars * MICRO_CENTS_PER_DOLLAR)
    if tokens.input is None or tokens.output is None or not models:
        return None
    if rates is None:
        # Only the model that answered: an alias or a deployment may be named after another.
        dollars = _list_price(completion, models[0], url)
        return None if dollars is None else round(dollars * MICRO_CENTS_PER_DOLLAR)
    cached = min(tokens.cache_read, tokens.input) if len(rates) > 2 else 0
    millionths = (tokens.input - cached) * rates[0] + tokens.output * rates[1] + cached * rates[-1]
    return round(millionths * MICRO_CENTS_PER_DOLLAR / 1e6)


def _own_rates(models: list[str], own: OwnPrices) -> Sequence[float] | None:
    by_base_name = {base_name(model): rates for model, rates in own.items()}
    found = [own.get(model) for model in models] + [by_base_name.get(base_name(model)) for model in models]
    return next(filter(None, found), None)


def _list_price(completion: "Completion", model: str, url: str | None) -> Decimal | None:
    from genai_prices import Usage, calc_price  # Slow to import.

    tokens = completion.tokens
    counts = {
        "cache_read_tokens": tokens.cache_read,
        "cache_write_tokens": tokens.cache_write,
        "cache_write_1h_tokens": tokens.cache_write_1h,
        "web_searches": completion.web_searches,
    }
    used = {name: value for name, value in counts.items() if value}
    usage = Usage(input_tokens=tokens.input, output_tokens=tokens.output, **used)
    # Some prices vary with the hour, and the hour of a run must not read as a change in cost.
    noon = datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0)
    tier = {"service_tier": completion.service_tier} if completion.service_tier else None
    for name, host in dict.fromkeys([(model, url), (model, None), (base_name(model), None)]):
        # A ValueError is for counts that contradict each other.
        with suppress(LookupError, ValueError):
            return calc_price(
                usage, name, provider_api_url=host, genai_request_timestamp=noon, price_context=tier
            ).total_price
    return None
