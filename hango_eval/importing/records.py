"""The records in a file of JSON or JSON Lines, each with its line. One that is broken spoils no other."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from hango_eval._util import jsonio

# Python writes NaN for a missing latency, say, and that is no reason to lose the conversation.
_DECODER = json.JSONDecoder(parse_constant=str)
_SPACE = re.compile(r"\s*")
_SEPARATOR = re.compile(r"\s*,?\s*")
_LINES_TO_TELL_BY = 20
# Where an export that is one object keeps its list of records.
_WRAPPING_KEYS = ("data", "conversations", "records", "items", "results", "observations", "spans")


class Record(NamedTuple):
    """One JSON value of an imported file with its place there, or the reason why it cannot be read."""

    place: str
    """Such as `line 3`."""
    value: Any
    fault: str | None = None
    """Why it has no value."""


def records_in(text: str) -> Iterator[Record]:
    if "\n" not in text:
        text = text.replace("\r", "\n")
    for record in _lines(text) if _is_json_lines(text) else _documents(text):
        inner = _unwrapped(record.value)
        if inner is None:
            yield record
        else:
            yield from (Record(f"{record.place}, record {n}", each) for n, each in enumerate(inner, 1))


def is_message(value: Any) -> bool:
    """Whether this is one message of a conversation, and not a record that holds a conversation."""
    return isinstance(value, dict) and ("role" in value or "parts" in value) and "messages" not in value


def _unwrapped(value: Any) -> list[Any] | None:
    """The records inside a value that only lists them."""
    if isinstance(value, list):
        return None if not value or any(map(is_message, value)) else value
    if not isinstance(value, dict) or value.keys() & {"messages", "contents", "input"}:
        return None
    with suppress(LookupError, TypeError, AttributeError):  # OpenTelemetry's own export.
        scopes = (scope for resource in value["resourceSpans"] for scope in resource["scopeSpans"])
        return [span for scope in scopes for span in scope["spans"] if _has_messages(span)] or None
    lists = (value[key] for key in _WRAPPING_KEYS if isinstance(value.get(key), list))
    return _unwrapped(next(lists, None))


def _has_messages(span: Any) -> bool:
    """A trace also has spans for tools and for HTTP requests."""
    return any(str(attribute["key"]).endswith("messages") for attribute in span.get("attributes", ()))


def _is_json_lines(text: str) -> bool:
    """Whether one of its first lines is a whole record. In one indented document, none is."""
    lines = (found[0] for found in re.finditer(".+", text) if not found[0].isspace())
    first = list(itertools.islice(lines, _LINES_TO_TELL_BY))
    if len(first) < 2 or first[0].strip() == "[":
        return False
    for line in first:
        with suppress(ValueError, RecursionError):
            if line.startswith(("{", "[", "\ufeff")) and _DECODER.decode(line.lstrip("\ufeff")):
                return True
    return False


def _lines(text: str) -> Iterator[Record]:
    for number, found in enumerate(re.finditer(r"(?m)^.*$", text), 1):
        # Files that were joined have a byte-order mark at the start of each.
        if line := found[0].lstrip("\ufeff").strip().removesuffix(","):
            yield _parsed(line, f"line {number}")


def _parsed(text: str, place: str) -> Record:
    try:
        return Record(place, jsonio.parse(text, _DECODER))
    except json.JSONDecodeError as error:
        return Record(place, None, jsonio.explain(error).partition(", ")[2])
    except ValueError as error:
        return Record(place, None, str(error))


def _documents(text: str) -> Iterator[Record]:
    """Documents one after another, as `jq` prints them. A list of records is read record by record."""
    line = 1
    counted_to = 0
    last_line = 0
    try:
        for number, (start, end) in enumerate(_spans(text), 1):
            line += text.count("\n", counted_to, start)
            counted_to = start
            shares_its_line = line == last_line
            last_line = line
            yield _parsed(text[start:end], f"line {line}" + (f", record {number}" if shares_its_line else ""))
    except json.JSONDecodeError as error:
        place, _, cause = jsonio.explain(error).partition(", ")
        yield Record(place, None, f"{cause}. What follows it cannot be read")
    except (RecursionError, ValueError):
        yield Record(f"line {line}", None, "a value after it is too deep or too long to be read")


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each record starts and ends."""
    at = _skip(_SPACE, text, 0)
    while at < len(text):
        inside = _skip(_SPACE, text, at + 1)
        if text[at] != "[" or (
            text[inside : inside + 1] != "]" and is_message(_DECODER.raw_decode(text, inside)[0])
        ):
            _, end = _DECODER.raw_decode(text, at)
            yield at, end
        else:
            at = inside
            while text[at : at + 1] != "]":
                _, end = _DECODER.raw_decode(text, at)
                yield at, end
                at = _skip(_SEPARATOR, text, end)
            end = at + 1
        at = _skip(_SEPARATOR, text, end)


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start
