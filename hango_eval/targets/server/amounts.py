"""The tokens and the cost in a server's report of usage, which has totals or rows to add up."""

import math

from hango_eval._util.units import MICRO_CENTS_PER_DOLLAR
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import MAX_COUNT, Usage
from hango_eval.targets.server.fields import NULL, Record

AMOUNTS = ("input_tokens", "output_tokens", "cost_micro_cents")


class NoCostError(AttemptError):
    """The report has tokens and no cost. Go leaves out a zero, so they may not have been priced yet."""


def has_amounts(row: Record) -> bool:
    return any(row.readings(name) for name in (*AMOUNTS, "cost_dollars"))


def added_up(rows: list[Record], *, may_be_absent: bool) -> Usage:
    """A row may leave out a zero, but an amount that no row has is an error. A null makes it unknown."""
    totals = []
    for name in AMOUNTS:
        amounts = [_amount(row, name) for row in rows]
        stated = [amount for amount in amounts if amount is not None]
        is_unknown = len(stated) < len(rows) and any(row.values(name, NULL) for row in rows)
        if not stated and not is_unknown and not may_be_absent and rows[0].fields.has(name):
            fault = rows[0].fault(name, "has no")
            raise NoCostError(str(fault)) if name == "cost_micro_cents" else fault
        totals.append(round(sum(stated)) if stated and not is_unknown else None)
    return Usage(*totals)


def _amount(row: Record, name: str) -> float | None:
    amount = _number(row, name)
    if name == "cost_micro_cents" and amount is None and row.fields.is_usual(name):
        dollars = _number(row, "cost_dollars")
        return None if dollars is None else dollars * MICRO_CENTS_PER_DOLLAR
    if name == "input_tokens" and amount is not None:
        return amount + _cached_apart(row, amount)
    return amount


def _cached_apart(row: Record, stated: float) -> float:
    """Anthropic leaves cached tokens out of `input_tokens`, and so do servers that pass its counts on."""
    cached = (_number(row, "cache_read_tokens") or 0) + (_number(row, "cache_write_tokens") or 0)
    if not cached:
        return 0
    total = _number(row, "total_tokens")
    without_cached = stated + (_number(row, "output_tokens") or 0)
    if total == without_cached + cached:
        return cached
    # OpenAI's `prompt_tokens` has them already, and a profile's own sum is taken as it is.
    spelling = row.readings("input_tokens")[0][0]
    is_whole = "prompt" in spelling or "(" in spelling
    return 0 if is_whole or (total == without_cached and cached <= stated) else cached


def _number(row: Record, name: str) -> float | None:
    value = row.read(name, int, float, str, NULL, may_be_absent=True)
    if isinstance(value, str):  # Go servers often send 64-bit numbers and decimals as text.
        value = float(value) if value.replace(".", "", 1).isdecimal() else math.nan
    if value is not None and not 0 <= value < MAX_COUNT:
        raise row.fault(name, "does not have a count at")
    return None if value is None else float(value)
