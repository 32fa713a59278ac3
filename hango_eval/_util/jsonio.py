"""Files and JSON, in and out: one parser for files and replies, bounded reads, and atomic writes."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NoReturn

from hango_eval._util.text import well_formed
from hango_eval.errors import UsageError

Json = dict[str, Any]

MAX_NESTING = 100
MEGABYTE = 1024 * 1024

_NOT_UNICODE = "the text is not UTF-8 or UTF-16; save it as UTF-8"
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError("a number in it is too large")
    return number


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is repeated in one object")
    return mapping


def refuse_repeated_keys(data: bytes) -> None:
    """Raise ValueError if an object repeats a key. Pydantic's parser would silently keep the last."""
    json.loads(data, object_pairs_hook=lambda pairs: not _refuse_repeats(pairs))  # It keeps no object.


def strict_decoder(number: Callable[[str], Any] | None = None) -> json.JSONDecoder:
    """A decoder for JSON that a person typed, which refuses a repeated key.

    `number`, if given, is called with each number's digits.
    """
    return json.JSONDecoder(
        parse_float=number or _finite,
        parse_int=number,
        parse_constant=_refuse_constant,
        object_pairs_hook=_refuse_repeats,
    )


_REPLY_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_refuse_constant)
_FILE_DECODER = strict_decoder()


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return False
    return True


def decode(data: bytes) -> str:
    """Text as editors and shells save it: UTF-8 or UTF-16, with or without a byte-order mark."""
    return data.decode(json.detect_encoding(data))


def parse(data: bytes | str, decoder: json.JSONDecoder = _REPLY_DECODER) -> Any:
    """Parse JSON into values that are safe to match and store. Raises ValueError."""
    text = data if isinstance(data, str) else decode(data)
    try:
        value = decoder.decode(text)
        deep = text.count("[") + text.count("{") > MAX_NESTING and type(value) is not str and _too_deep(value)
    except RecursionError:
        deep = True
    if deep:
        raise ValueError(f"it is nested more than {MAX_NESTING} levels deep")
    return map_strings(value, well_formed) if _SURROGATE_ESCAPE.search(text) else value


def parsed_if_json(value: Any) -> Any:
    """Text that is JSON becomes its value. Anything else stays as it is."""
    with suppress(ValueError):
        return parse(value) if isinstance(value, str) else value
    return value


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to every string in a JSON value, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    if isinstance(value, dict):
        return {map_strings(key, change): map_strings(item, change) for key, item in value.items()}
    return value


def leaves(value: Any) -> Iterator[str]:
    """The strings and numbers in a JSON value, as text."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif type(value) in (str, int, float):
        yield str(value)


def objects(value: Any) -> Iterator[Json]:
    """The objects in a JSON value, each before those that are inside it."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from objects(item)


def map_leaves(value: Any, change: Callable[[str], Any]) -> Any:
    """Apply `change` to every string value. Unlike `map_strings`, it leaves the keys as they are."""
    if isinstance(value, list):
        return [map_leaves(item, change) for item in value]
    if isinstance(value, dict):
        return {key: map_leaves(item, change) for key, item in value.items()}
    return change(value) if isinstance(value, str) else value


def explain(error: json.JSONDecodeError, first_line: int = 1) -> str:
    before = error.doc[: error.pos].rstrip()
    after = error.doc[error.pos :]
    if not error.doc.strip():
        return "the file is empty"
    if after.startswith(("//", "/*", "#")):
        cause = "JSON does not allow comments"
    elif (before.endswith(",") and after.startswith(("}", "]"))) or re.match(r",\s*[}\]]", after):
        cause = "JSON does not allow a trailing comma"
    elif after.startswith("```"):
        cause = "remove the ``` code fence"
    elif after.startswith(("'", "“", "”", "‘")):
        cause = 'JSON needs straight double quotes (")'
    elif error.msg.startswith("Invalid \\escape"):
        cause = "a backslash in a JSON string must be doubled (\\\\)"
    else:
        cause = f"not valid JSON: {error.msg.removesuffix(' at')}"
    return f"line {first_line + error.lineno - 1}, column {error.colno}: {cause}"


def parse_document(data: bytes | str, source: str) -> Any:
    """Parse a file that a person may have edited; errors name `source` and the cause."""
    try:
        return parse(data, _FILE_DECODER)
    except json.JSONDecodeError as error:
        raise UsageError(f"{source}: {explain(error)}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{source}: {_NOT_UNICODE}") from None
    except ValueError as error:
        raise UsageError(f"{source}: {error}") from None


def read_bytes(path: Path, max_megabytes: int) -> bytes:
    limit = max_megabytes * MEGABYTE
    data = bytearray()
    try:
        with path.open("rb") as file:
            while len(data) <= limit and (block := file.read(MEGABYTE)):
                data += block
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > limit:
        raise UsageError(f"{path}: the file is larger than the limit of {max_megabytes} MB")
    return bytes(data)


def read_text(path: Path, max_megabytes: int) -> str:
    try:
        return decode(read_bytes(path, max_megabytes))
    except UnicodeDecodeError:
        raise UsageError(f"{path}: {_NOT_UNICODE}") from None


def read_document(path: Path, max_megabytes: int) -> Any:
    return parse_document(read_bytes(path, max_megabytes), str(path))


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that readers see whole or not at all, and that other users can read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.chmod(0o644)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
