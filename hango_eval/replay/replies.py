"""The texts inside a recorded reply: reading them whole, and giving ids in them their present values.

A stream cuts its texts into pieces at any point, so the pieces of each are joined before anything is sought.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hango_eval._util.jsonio import Json
from hango_eval.llm.wire import WireFormat
from hango_eval.replay.clock import MOMENT

_POSITION_KEYS = ("index", "output_index", "content_index", "contentBlockIndex")
"""By these, an event says which of a reply's texts it continues."""
_SHORTEST_UNMISTAKABLE = 10

_Place = tuple[Any, Any]
"""A dict or a list, and a key of it."""


def pattern_for(values: Sequence[str]) -> re.Pattern[str]:
    """Finds any of the values. A short one counts only where it is not part of a longer word or number."""

    def pattern(value: str) -> str:
        if re.fullmatch(MOMENT, value):  # The date in `2031-03-09 10:00` is part of another moment.
            later = r"| \d\d?:\d\d" if re.fullmatch(r"[\d-]+", value) else ""
            return rf"(?:(?<![\w-])|(?<=\\[nrt])){re.escape(value)}(?![\w-]{later})"
        if len(value) >= _SHORTEST_UNMISTAKABLE and not value.startswith("/"):
            return re.escape(value)
        return rf"(?:(?<![^\W_])|(?<=\\[nrt])){re.escape(value)}(?![^\W_])"

    return re.compile("|".join(map(pattern, sorted(values, key=len, reverse=True))))


def _leaves(holder: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], _Place]]:
    is_dict = isinstance(holder, dict)
    if is_dict:
        path += tuple(str(holder[key]) for key in _POSITION_KEYS if key in holder)
    for key, value in holder.items() if is_dict else enumerate(holder):
        if isinstance(value, str) or type(value) is int:
            yield (*path, key), (holder, key)
        elif isinstance(value, dict | list) and not str(key).startswith(("usage", "embedding")):
            yield from _leaves(value, (*path, key) if is_dict else path)


def _texts(documents: Sequence[Json]) -> dict[tuple[Any, ...], list[_Place]]:
    """The places of each text's pieces, by the text's path."""
    pieces = defaultdict(list)
    for number, document in enumerate(documents):
        seen = Counter[tuple[Any, ...]]()
        for path, place in _leaves(document, ()):
            # One event holds at most one piece of a text, and Gemini's `args` are never cut up.
            seen[path] += 1
            pieces[(*path, seen[path], number if "args" in path else 0)].append(place)
    return pieces


def texts_by_key(wire_format: WireFormat, reply: bytes) -> Iterator[tuple[str, str]]:
    """Each text of a reply, whole and with no escapes, after the key that it stands under."""
    for path, places in _texts(wire_format.reply_documents(reply)).items():
        yield "/".join(map(str, path)), "".join(str(holder[key]) for holder, key in places)


def _replace_across(places: Sequence[_Place], pattern: re.Pattern[str], values: Mapping[str, str]) -> None:
    """A value that spans several pieces goes whole into the first of them."""
    pieces = [holder[key] for holder, key in places]
    whole = "".join(pieces)
    matches = {found.span(): found[0] for found in pattern.finditer(whole)}
    starts = list(itertools.accumulate(map(len, pieces), initial=0))
    if not matches:
        return
    characters = list(whole)
    for (begin, end), old in matches.items():
        characters[begin:end] = [values[old], *[""] * (end - begin - 1)]
    for (holder, key), (start, end) in zip(places, itertools.pairwise(starts), strict=True):
        holder[key] = "".join(characters[start:end])


def with_values(wire_format: WireFormat, reply: bytes, values: Mapping[str, str]) -> bytes:
    """The reply with each recorded value replaced by its present one."""
    if values:
        said = "\n".join(text for _, text in texts_by_key(wire_format, reply))
        values = {old: new for old, new in values.items() if old != new and old in said}
    if not values:
        return reply
    pattern = pattern_for(list(values))

    def replace(documents: list[Json]) -> None:
        for places in _texts(documents).values():
            _replace_across([(h, k) for h, k in places if isinstance(h[k], str)], pattern, values)
            for holder, key in places:
                if type(holder[key]) is int and values.get(str(holder[key]), "").isdecimal():
                    holder[key] = int(values[str(holder[key])])

    return wire_format.rewrite_reply(reply, replace)
