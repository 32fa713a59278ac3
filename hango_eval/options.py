"""How an option is declared, and how its text becomes a value."""

import dataclasses
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any
from urllib.parse import urlsplit

from hango_eval import redaction
from hango_eval.errors import did_you_mean
from hango_eval.text import composed
from hango_eval.units import parse_duration

Parser = Callable[[str], Any]


@dataclasses.dataclass(frozen=True)
class Option:
    help: str
    parse: Parser
    metavar: str
    default: str
    """As a user would type it; empty when there is none."""


def option(help: str, parse: Parser, metavar: str = "", default: str = "") -> Any:
    """Declare a field of the settings. Its flag, variable and action input follow from its name."""
    unset: dict[Parser, Any] = {flag: False, names: ()}
    value = parse(default) if default else unset.get(parse)
    return dataclasses.field(default=value, metadata={"option": Option(help, parse, metavar, default)})


def plain(text: str) -> str:
    return composed(text.encode(errors="surrogateescape").decode(errors="replace"))


def flag(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "yes", "on", "1")


def names(text: str) -> tuple[str, ...]:
    found = tuple(name for part in re.split("[,\n]", plain(text)) if (name := part.strip()))
    if not found:
        raise ValueError(f"{text!r} names nothing")
    return found


def some_of(*choices: str) -> Parser:
    def parse(text: str) -> tuple[str, ...]:
        for name in names(text):
            if name not in choices:
                raise ValueError(f"{name!r} is not one of {', '.join(choices)}.{did_you_mean(name, choices)}")
        return names(text)

    return parse


def whole_number(highest: int) -> Parser:
    def parse(text: str) -> int:
        if not re.fullmatch("[0-9]{1,9}", text) or not 1 <= int(text) <= highest:
            raise ValueError(f"{text!r} is not a whole number from 1 to {highest:,}")
        return int(text)

    return parse


def number(lowest: str, highest: str, unit: str = "") -> Parser:
    """An exact decimal, so that a drop of exactly the allowance is not lost to rounding."""

    def parse(text: str) -> Fraction:
        digits = text.strip(unit + " ")
        valid = re.fullmatch(r"[0-9]{1,12}(\.[0-9]{0,20})?|\.[0-9]{1,20}|[0-9.]{1,20}e-[0-9]{1,2}", digits)
        if not valid or not Fraction(lowest) <= Fraction(digits) <= Fraction(highest):
            raise ValueError(f"{text!r} is not a number from {lowest} to {highest}")
        return Fraction(digits)

    return parse


def duration(text: str) -> float:
    if (seconds := parse_duration(text)) <= 0:
        raise ValueError("it must be longer than zero")
    return seconds


def shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,4}) */ *([0-9]{1,4})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"{text!r} is not I/N with I from 1 to N, such as 1/4")
    return int(match[1]), int(match[2])


def url(text: str) -> str:
    parts = urlsplit(text)
    if "@" in parts.netloc:
        raise ValueError("the URL holds credentials; give the key as its own setting")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{text!r} is not a URL that starts with http:// or https://")
    if parts.query or parts.fragment or not text.isprintable() or " " in text:
        raise ValueError("the URL must have no spaces, query or fragment")
    return text.rstrip("/")


def link_template(text: str) -> str:
    if not text.startswith(("http://", "https://")) or not re.search(r"\{(trace|run)_id\}", text):
        raise ValueError(f"{text!r} is not an http(s) URL with {{trace_id}} or {{run_id}} in it")
    return text


def secret(text: str) -> str:
    redaction.register(text)
    if not (text.isascii() and text.isprintable()):
        raise ValueError("the key holds a line break or a character outside ASCII; copy it again")
    return text
