"""Durations and money, as users type and read them."""

import re

MICRO_CENTS_PER_DOLLAR = 100_000_000
_SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+"
_PART = re.compile(f"({_NUMBER})({'|'.join(_SECONDS_PER_UNIT)})")


def parse_duration(text: str) -> float:
    """Return the seconds in a Go duration (`90s`, `1h30m`) or a plain number."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not text or _PART.sub("", text):
        raise ValueError(f"{text!r} is not a duration such as 90s, 5m or 1h30m")
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in _PART.findall(text))


def format_duration(milliseconds: float) -> str:
    if round(milliseconds) < 1000:
        return f"{milliseconds:.0f}ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1000:.1f}s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes}m{seconds:02d}s"


def format_cost(micro_cents: float) -> str:
    """Dollars, with enough decimals that a real cost never reads as zero."""
    dollars = micro_cents / MICRO_CENTS_PER_DOLLAR
    if dollars == 0 or dollars >= 0.1:
        return f"${dollars:,.2f}"
    decimals = min(8, max(3, 10 - len(str(int(micro_cents)))))  # Two significant digits.
    return f"${dollars:.{decimals}f}"
