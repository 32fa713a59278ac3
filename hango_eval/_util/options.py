"""How an option is declared and read: from a flag, input or keyword, else a variable, else `.env`."""

import dataclasses
import io
import os
import re
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self
from urllib.parse import urlsplit

from hango_eval._util import jsonio, redaction
from hango_eval._util.text import compile_pattern, composed
from hango_eval._util.units import parse_duration
from hango_eval.errors import MissingSettingError, UsageError, did_you_mean

Parser = Callable[[str], Any]
"""Turns an option's text into its value, or raises ValueError with the cause."""
Given = Mapping[str, str | Sequence[str] | None]


class Option(NamedTuple):
    """How one setting is described, parsed and sought in the environment."""

    help: str
    parse: Parser
    metavar: str
    default: str
    """As a user would type it; empty when there is none."""
    repeatable: bool
    """Its value is a tuple. A flag is given once for each item, and a variable has an item a line."""
    variables: tuple[str, ...]
    """Where it is sought in the environment, in order."""

    @property
    def adds_up(self) -> bool:
        """Whether a flag that is given twice means both values."""
        return self.repeatable or self.parse is names or isinstance(self.parse, some_of)

    def items(self, given: str | Sequence[str] | None) -> list[str]:
        """Split what was given into items. Blank ones are left out, since they mean that it is not set."""
        if isinstance(given, str):
            given = given.splitlines() if self.repeatable else [given]
        return [item.strip() for item in given or () if item.strip()]

    def read(self, items: Sequence[str]) -> Any:
        return tuple(map(self.parse, items)) if self.repeatable else self.parse(",".join(items))


def option(
    help: str,
    parse: Parser,
    metavar: str = "",
    default: str = "",
    *,
    repeatable: bool = False,
    variables: tuple[str, ...] = (),
) -> Any:
    """Declare a field of some `Options`. Its flag, variable and action input follow from its name."""
    value: Any = None
    if default:
        value = parse(default)
    elif repeatable or parse is names:
        value = ()
    elif parse is flag:
        value = False
    return dataclasses.field(
        default=value,
        repr=parse is not secret,
        metadata={"option": Option(help, parse, metavar, default, repeatable, variables)},
    )


@dataclasses.dataclass(frozen=True)
class Options:
    """A dataclass whose fields are made by `option`."""

    prefix: ClassVar[str] = "HANGO_EVAL_"

    @classmethod
    def from_text(cls, given: Given | None = None, spell: Callable[[str], str] = str) -> Self:
        """Read each option from `given`, else the environment. `spell` names an option in errors."""
        return cls(**parse_options(declared(cls), given or {}, spell))

    def missing(self, *fields: str) -> str:
        """The variables of those among `fields` that are not set, as words for a message."""
        options = declared(type(self))
        return " and ".join(options[name].variables[0] for name in fields if not getattr(self, name))

    def require(self, *fields: str, because: str) -> None:
        if missing := self.missing(*fields):
            raise MissingSettingError(f"set {missing} in the environment or in .env: {because}")


def variable(name: str, prefix: str = Options.prefix) -> str:
    return prefix + name.upper()


def declared(holder: Any) -> dict[str, Option]:
    """The options of an `Options` class by field name, each with the variables that it is read from."""
    prefix = getattr(holder, "prefix", Options.prefix)
    options: dict[str, Option] = {
        field.name: field.metadata["option"] for field in dataclasses.fields(holder)
    }
    return {
        name: option._replace(variables=option.variables or (variable(name, prefix),))
        for name, option in options.items()
    }


def parse_options(options: Mapping[str, Option], given: Given, spell: Callable[[str], str]) -> dict[str, Any]:
    """Values of the options that are set. Blank text means unset; all faults are reported together."""
    values = {}
    faults = []
    for name, option in options.items():
        sources = [
            (spell(name), given.get(name)),
            *((each, os.environ.get(each)) for each in option.variables),
        ]
        for source, text in sources:
            if items := option.items(text):
                try:
                    values[name] = option.read(items)
                except ValueError as error:
                    faults.append(f"{source}: {error}")
                break
    if faults:
        raise UsageError("\n".join(faults))
    return values


def load_dotenv(path: Path = Path(".env")) -> None:
    """Set the variables that the environment leaves unset or empty, and learn which are secret."""
    if path.is_file():
        for name, value in _read_dotenv(path).items():
            if not os.environ.get(name):
                os.environ[name] = os.fsdecode(value.encode())  # As if a shell had set it, in any locale.
    redaction.register_environment()


def _read_dotenv(path: Path) -> dict[str, str]:
    from dotenv.parser import parse_stream

    text = jsonio.read_text(path, max_megabytes=1)
    values = {}
    # The parser, not `dotenv_values`: that one skips a line it cannot read, and the setting with it.
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or "\0" in binding.original.string:
            blank_lines = binding.original.string.removesuffix(binding.original.string.lstrip()).count("\n")
            raise UsageError(f"{path}: line {binding.original.line + blank_lines} is not NAME=value")
        if binding.key and binding.value:
            values[binding.key] = binding.value
    return values


def any_text(text: str) -> str:
    return composed(text.encode(errors="surrogateescape").decode(errors="replace"))


def flag(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "yes", "on", "1")


def names(text: str) -> tuple[str, ...]:
    parts = re.split("[,\n]", any_text(text))
    found = tuple(part.strip() for part in parts if part.strip())
    if not found:
        raise ValueError(f"{text!r} names nothing")
    return found


class some_of:
    """A parser of a list of names, each of which must be one of `choices`."""

    def __init__(self, *choices: str) -> None:
        self._choices = choices

    def __call__(self, text: str) -> tuple[str, ...]:
        for name in names(text):
            if name not in self._choices:
                hint = did_you_mean(name, self._choices)
                raise ValueError(f"{name!r} is not one of {', '.join(self._choices)}.{hint}")
        return tuple(dict.fromkeys(names(text)))


def one_of(*choices: str) -> Parser:
    def parse(text: str) -> str:
        word = text.lower()
        if word not in choices:
            raise ValueError(f"{text!r} is not {' or '.join(choices)}.{did_you_mean(word, choices)}")
        return word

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


def confidence_level(text: str) -> Fraction | None:
    """YAML reads a bare `off` as false, so that means the same."""
    if text.lower() in ("off", "false"):
        return None
    try:
        level: Fraction = number("0.5", "0.9999")(text)
    except ValueError as error:
        raise ValueError(f"{error}, nor 'off'") from None
    return level


def duration(text: str) -> float:
    seconds = parse_duration(text)
    if seconds <= 0:
        raise ValueError("it must be longer than zero")
    return seconds


def shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,4}) */ *([0-9]{1,4})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"{text!r} is not I/N with I from 1 to N, such as 1/4")
    return int(match[1]), int(match[2])


def version(text: str) -> tuple[int, int]:
    match = re.match(r"v?([0-9]{1,4})(?:\.([0-9]{1,6})|$)", text)
    if not match:
        raise ValueError(f"{text!r} is not a version such as 3 or 4.59")
    return int(match[1]), int(match[2] or 0)


def url(text: str) -> str:
    parts = urlsplit(text)
    if "@" in parts.netloc:
        raise ValueError("the URL holds credentials; give the key as its own setting")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{text!r} is not a URL that starts with http:// or https://")
    if parts.query or parts.fragment or not text.isprintable() or " " in text:
        raise ValueError("the URL must have no spaces, query or fragment")
    return text.rstrip("/")


def url_with_query(text: str) -> str:
    """Azure's endpoints, for one, need `?api-version=…`."""
    address, _, query = text.partition("?")
    if not re.fullmatch(r"[!\"$-~]*", query):
        raise ValueError("the URL's query must have no spaces, '#' or characters outside ASCII")
    return url(address) + (f"?{query}" if query else "")


def header(text: str) -> tuple[str, str]:
    # The text is never repeated, since it may be a key.
    match = re.fullmatch(r"([\w-]+) *: *([ -~]+)", text, re.ASCII)
    if not match:
        raise ValueError("each line should be 'Name: value', in ASCII")
    redaction.register_named(match[2], match[1])
    return match[1], match[2]


def price(text: str) -> tuple[str, tuple[float, ...]]:
    model, _, rates = text.rpartition("=")
    if not model.strip() or rates.count(",") not in (1, 2):
        raise ValueError(f"{text!r} is not MODEL=INPUT,OUTPUT[,CACHED], such as my-model=0.25,2")
    return model.strip(), tuple(float(number("0", "1000000", "$")(rate)) for rate in rates.split(","))


def address(text: str) -> tuple[str, int]:
    """Where to listen: loopback, unless a host is given."""
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]:|([\w.-]+):)?([0-9]{1,5})", text, re.ASCII)
    if not match or not 1 <= int(match[3]) <= 65535:
        raise ValueError(f"{text!r} is not PORT or HOST:PORT, such as 8788")
    return match[1] or match[2] or "127.0.0.1", int(match[3])


def pattern(text: str) -> str:
    text = any_text(text)
    try:
        compile_pattern(text)
    except ValueError as cause:
        raise ValueError(f"{text!r} is not an RE2 pattern: {cause}") from None
    return text


def link_template(text: str) -> str:
    if not text.startswith(("http://", "https://")) or not re.search(r"\{(trace|run)_id\}", text):
        raise ValueError(f"{text!r} is not an http(s) URL with {{trace_id}} or {{run_id}} in it")
    return text


def secret(text: str) -> str:
    redaction.register(text)
    if not (text.isascii() and text.isprintable()):
        raise ValueError("the key holds a line break or a character outside ASCII; copy it again")
    return text
