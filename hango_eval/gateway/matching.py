"""When two requests are the same, and what differs when they are not.

A request is known by digests alone: one of the whole, which decides, and one of each part, which explains.
"""

import json
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import zip_longest
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from hango_eval._util.jsonio import map_leaves
from hango_eval._util.redaction import brief
from hango_eval._util.text import compile_pattern, digest
from hango_eval.gateway.exchange import Exchange
from hango_eval.records.replay import PartKind
from hango_eval.records.results import Difference

CREDENTIAL = re.compile(r"auth|(^|[-_]|api)key$|token$|secret|cookie|signature|^sig$|password", re.IGNORECASE)
# Any other header is taken to change behaviour: routers have many that do.
_INCIDENTAL_HEADER = re.compile(
    r"[-_]id$|trace|baggage|session|date$|^(host|connection|te|expect|priority|user-agent|x-title)$|referer$"
    r"|^(accept|content-|transfer-|keep-|proxy-|sec-|x-forwarded-|x-stainless-|x-b3-|x-datadog-)"
    r"|^openai-(organization|project)$"
)
_CACHE_HINT = "prompt_cache_key"
"""It only chooses a server, and the Agents SDK makes a new one for each run."""
_MASK = "[ignored]"
_MOST_DIFFERENCES = 6

PartDigest = tuple[PartKind, str, str]
"""Its kind, name and digest."""


class Sent(NamedTuple):
    key: str
    parts: list[PartDigest]
    texts: dict[str, str]
    """Each part as a person would read it, by digest."""


class Masks:
    """What is taken out of a request before it is compared."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns, self._compiled = list(patterns), list(map(compile_pattern, patterns))

    def apply(self, value: Any) -> Any:
        """Mask the texts in a JSON value. Keys stay, or two of them could become one."""
        return map_leaves(value, self._mask) if self._compiled else value

    def _mask(self, text: str) -> str:
        for pattern in self._compiled:
            text = pattern.sub(_MASK, text)
        return text


def replace_all(text: str, replacements: Mapping[str, str]) -> str:
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


def _in_lines(value: Any) -> str:
    """JSON that is broken at its texts' own line breaks too, so that a diff shows the line that changed."""
    return json.dumps(value, indent=1, ensure_ascii=False, sort_keys=True).replace("\\n", "\\n\n")


class Digests:
    """For one attempt. `aliases` gives a lasting name to each text that we make anew, such as its folder."""

    def __init__(self, masks: Masks, aliases: Mapping[str, str]) -> None:
        self._masks, self._aliases = masks, aliases

    def of(self, value: Any, length: int = 32) -> str:
        canonical = json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"), default=repr)
        return digest(replace_all(canonical, self._aliases), length)

    def masked(self, value: Any) -> Any:
        if self._masks.patterns:  # A pattern for ids would otherwise mask a different piece of each alias.
            value = json.loads(
                replace_all(json.dumps(value, ensure_ascii=False, default=repr), self._aliases)
            )
        return self._masks.apply(value)

    def of_request(self, call: Exchange) -> Sent:
        assert call.format and call.request
        url = urlsplit(call.url)
        query = sorted(pair for pair in parse_qsl(url.query) if not CREDENTIAL.search(pair[0]))
        address = [f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}", *map("=".join, query)]
        headers = {
            name: value if "model" in name else self.masked(value)
            for name, value in sorted(call.headers.items())
            if not CREDENTIAL.search(name) and not _INCIDENTAL_HEADER.search(name)
        }
        content = (call.format.system_key, call.format.messages_key, "tools")
        body = {
            k: self.masked(v) if k in content else v for k, v in call.document.items() if k != _CACHE_HINT
        }
        sent = Sent(self.of([address, headers, body]), [], {})

        def add(kind: PartKind, name: str, value: Any, text: str = "") -> None:
            sent.parts.append((kind, brief(name, 80), short := self.of(value, 12)))
            sent.texts[short] = text or _in_lines(value)

        add("address", "", address)
        for name, value in headers.items():
            add("header", name, value)
        for part in call.request.parts:
            if part.kind not in ("model", "parameter"):
                add(part.kind, part.name, self.masked(part.value), self.masked(part.text))
            elif part.name != _CACHE_HINT:
                add(part.kind, str(part.value) if part.kind == "model" else part.name, part.value)
        return sent


def is_conversation(part: PartDigest) -> bool:
    return part[0] in ("message", "tool_result")


def likeness(before: Sequence[PartDigest], after: Sequence[PartDigest]) -> int:
    """Higher for the recorded request that `after` was likelier meant to be. Less the parts that differ."""
    old, new = Counter(before), Counter(after)
    return -((old - new).total() + (new - old).total())


def _difference(before: PartDigest | None, after: PartDigest | None) -> Difference:
    kind, name, _ = after or before or ("request", "", "")
    if before and after and kind == "model":
        name = f"{before[1]} → {name}"
    return Difference(part=kind, name=name, before=before and before[2], after=after and after[2])


def _by_name(parts: Sequence[PartDigest]) -> dict[tuple[str, str, int], PartDigest]:
    named: dict[tuple[str, str, int], PartDigest] = {}
    seen = Counter[tuple[str, str]]()
    for part in parts:
        if not is_conversation(part):
            seen[label := (part[0], "" if part[0] in ("model", "system") else part[1])] += 1
            named[(*label, seen[label])] = part
    return named


def differences(before: Sequence[PartDigest], after: Sequence[PartDigest]) -> list[Difference]:
    """All that differs in how the model is set up, and the first thing that does in the conversation."""
    old, new = _by_name(before), _by_name(after)
    found = [_difference(old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)]
    for was, now in zip_longest(filter(is_conversation, before), filter(is_conversation, after)):
        if was != now:
            found.append(_difference(was, now))
            break
    if not found and list(before) != list(after):
        found.append(Difference(part="order"))
    return found[:_MOST_DIFFERENCES]


_TIMESTAMP = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
_TIME = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
_EPOCH = r"\d{10,}(\.\d+)?"
_WRITTEN_DATE = r"([A-Z][a-z]+day,? )?([A-Z][a-z]+ \d\d?,|\d\d? [A-Z][a-z]+) \d{4}"
_USUAL_SUSPECTS = (
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    _TIMESTAMP,
    _TIME,
    _EPOCH,
    r"[0-9a-f]{8,}",
    r"\d+(\.\d+)?",
    r"\w*\d\w*",
)
"""Narrow before broad. A suggestion is only ever one of these, so that it quotes nothing of a prompt."""


def _mask_for(first: str, second: str) -> str | None:
    """A pattern that makes two versions of a varying text the same."""

    def suffices(patterns: Sequence[str]) -> bool:
        masks = Masks(["|".join(patterns)] if patterns else [])
        return bool(masks.apply(first) == masks.apply(second))

    for most in range(1, len(_USUAL_SUSPECTS) + 1):
        if suffices(needed := list(_USUAL_SUSPECTS[:most])):
            for pattern in needed[-2::-1]:
                if suffices(fewer := [other for other in needed if other != pattern]):
                    needed = fewer
            return "|".join(needed)
    return None


def _readings_of_the_clock() -> Iterator[tuple[str, str]]:
    for now in (datetime.now(), datetime.now(UTC)):
        yield f"{now:%Y-%m-%d}", _TIMESTAMP
        for written in (f"{now:%B} {now.day}, ", f"{now:%B %d}, ", f"{now.day} {now:%B} "):
            yield f"{written}{now.year}", _WRITTEN_DATE
    yield str(int(time.time()))[:7], _EPOCH
    for now in (datetime.now(), datetime.now(UTC)):
        yield f"{now:%H:%M}", _TIME
        yield f"{now - timedelta(minutes=1):%H:%M}", _TIME


def _mask_for_clock(text: str) -> str | None:
    """A pattern for the present date or time, if `text` holds it: it may not vary between two replays."""
    patterns = []
    for reading, pattern in _readings_of_the_clock():
        if reading in text:
            patterns.append(pattern)
            text = re.sub(pattern, "", text)
    return "|".join(dict.fromkeys(patterns)) or None


def mark_what_varies(found: Sequence[Difference], first: Sent, second: Sent | None) -> None:
    """`found` is how `first` differs from the recording; `second` was sent in its place by another replay."""
    again = differences(first.parts, second.parts) if second else []
    for difference in found:
        text = first.texts.get(difference.after or "", "")
        maskable = difference.part not in ("address", "model", "parameter")
        other = next((each.after for each in again if each.after and each.before == difference.after), None)
        if second and other and difference.after:
            difference.varies = True
            difference.mask = _mask_for(text, second.texts[other]) if maskable else None
        elif maskable and difference.before and (mask := _mask_for_clock(text)):
            difference.varies, difference.mask = True, mask
