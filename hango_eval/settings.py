"""`.env` in the working directory: the last place that settings come from.

Every option, declared once. Flags, environment variables and action inputs come from this class.

How an option is declared, and how its text becomes a value.
"""

import dataclasses
import io
import os
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from hango_eval._util import jsonio, redaction
from hango_eval._util.text import composed, parse_duration
from hango_eval.errors import UsageError, did_you_mean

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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules:
    """When the gate fails."""

    max_regression: Fraction = option(
        "Percentage points by which the overall pass rate may fall.",
        number("0", "100", "%"),
        "POINTS",
        "0",
    )
    fail_on_task_regression: bool = option("Also fail when any one task goes from passing to failing.", flag)
    fail_under: Fraction | None = option(
        "Fail when the mean score is below this, with or without a baseline.",
        number("0", "1"),
        "FRACTION",
    )
    max_cost_increase: Fraction | None = option(
        "Fail when the suite costs this many percent more than in the baseline.",
        number("0", "1000000", "%"),
        "PERCENT",
    )
    confidence: Fraction | None = option(
        "Fail only on a drop that is not luck, adding attempts until that is clear. Try 0.95.",
        number("0.5", "0.9999"),
        "LEVEL",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(Rules):
    """What to run, where, and how to judge it."""

    base_url: str | None = option("Address of the agent server.", url, "URL")
    api_key: str | None = option("Key for the agent server.", secret, "KEY")
    api_profile: str | None = option(
        "A file that describes a server whose API differs from hango's, or 'langgraph'.", str, "FILE"
    )
    tasks: Path = option("Folder of task files.", Path, "DIR", "evals/tasks")
    select: tuple[str, ...] = option(
        "Run tasks whose folder or id holds one of these words, or that have it as a tag.",
        names,
        "WORD,…",
    )
    only: tuple[str, ...] = option("Run exactly these task ids.", names, "ID,…")
    label: str = option("Name of this run and of its results file.", plain, "NAME", "local")
    repeat: int = option("Attempts per task.", whole_number(10_000), "N", "1")
    max_attempts: int = option(
        "With confidence, the most attempts that one task may get.", whole_number(10_000), "N", "40"
    )
    timeout: float = option("Time that the agent has for one attempt.", duration, "DURATION", "5m")
    retry_for: float = option("How long a failing request is retried.", duration, "DURATION", "20s")
    concurrency: int = option("Attempts in flight at once.", whole_number(1000), "N", "8")
    results_dir: Path = option("Folder for results, journals and logs.", Path, "DIR", "evals/results")
    namespace: str | None = option(
        "Suffix for agent slugs, so that runs on one tenant do not meet.", plain, "NAME"
    )
    baseline: Path | None = option("Results file to compare with.", Path, "FILE")
    resume: bool = option("Keep the finished attempts of the last run with this label.", flag)
    budget: Fraction | None = option(
        "Start no more attempts once this much is spent.", number("0", "1000000", "$"), "DOLLARS"
    )
    shard: tuple[int, int] | None = option("Run part I of N, to be merged later.", shard, "I/N")
    push: tuple[str, ...] | None = option(
        "Also send the scores to 'braintrust'. Langfuse gets them whenever its keys are set.",
        some_of("langfuse", "braintrust"),
        "SERVICE",
    )
    trace_url: str | None = option(
        "Link to a trace, with {trace_id} or {run_id} in it.", link_template, "TEMPLATE"
    )

    def __repr__(self) -> str:
        # The generated one would show the key.
        return f"Settings(label={self.label!r}, tasks={str(self.tasks)!r}, ...)"

    @classmethod
    def from_text(cls, given: Mapping[str, str | None], spell: Callable[[str], str]) -> Self:
        """Read each option from `given`, else the environment. `spell` names an option in errors."""
        return cls(**parse_options(declared(cls), given, spell))


def declared(holder: Any) -> dict[str, Option]:
    """The options of a dataclass whose fields were made by `option`."""
    return {field.name: field.metadata["option"] for field in dataclasses.fields(holder)}


def variable(name: str) -> str:
    return f"HANGO_EVAL_{name.upper()}"


def parse_options(
    options: Mapping[str, Option], given: Mapping[str, str | None], spell: Callable[[str], str]
) -> dict[str, Any]:
    """Values of the options that are set. Blank text means unset; all faults are reported together."""
    values, faults = {}, []
    for name, declaration in options.items():
        source, text = spell(name), (given.get(name) or "").strip()
        if not text:
            source, text = variable(name), os.environ.get(variable(name), "").strip()
        try:
            if text:
                values[name] = declaration.parse(text)
        except ValueError as error:
            faults.append(f"{source}: {error}")
    if faults:
        raise UsageError("\n".join(faults))
    return values


def from_environment(name: str, parse: Parser = str) -> Any:
    """A setting that has only a variable, such as a service's key; None when it is unset."""
    text = os.environ.get(name, "").strip()
    try:
        return parse(text) if text else None
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None


def load_dotenv(path: Path = Path(".env")) -> None:
    """Set the variables that the environment leaves unset or empty, and learn which are secret."""
    if path.is_file():
        for name, value in _read(path).items():
            if not os.environ.get(name):
                os.environ[name] = os.fsdecode(value.encode())  # As if a shell had set it, in any locale.
    redaction.register_environment()


def _read(path: Path) -> dict[str, str]:
    from dotenv.parser import parse_stream

    try:
        text = jsonio.decode(jsonio.read_bytes(path, max_megabytes=1))
    except UnicodeDecodeError:
        raise UsageError(f"{path}: the text is not UTF-8 or UTF-16; save it as UTF-8") from None
    values = {}
    # The parser, not `dotenv_values`: that one skips a line it cannot read, and the setting with it.
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or "\0" in binding.original.string:
            blank_lines = binding.original.string.removesuffix(binding.original.string.lstrip()).count("\n")
            raise UsageError(f"{path}: line {binding.original.line + blank_lines} is not NAME=value")
        if binding.key and binding.value:
            values[binding.key] = binding.value
    return values
