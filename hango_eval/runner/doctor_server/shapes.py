"""How a server's messages differ from the usual ones, told from a conversation whose content we know.

The walk's run has our input, a call that writes our file, that call's result and an answer. Where those
turn up shows what the server calls each thing.
"""

import re
from typing import Any

from hango_eval._util import jsonio
from hango_eval._util.jsonio import Json
from hango_eval.runner.doctor_server.clues import members
from hango_eval.runner.doctor_server.walk import INPUT, PATH
from hango_eval.targets.server.messages import MessageReader, MessageShape

_SOUNDS_LIKE_THE_USER = re.compile(r"user|human|input|inbound|prompt", re.IGNORECASE)
_NAMES_ONE_SPEAKER = re.compile(r"name|login|id$", re.IGNORECASE)
_WORD = re.compile(r"[A-Za-z_.-]{1,40}")
_WRITING_TOOL = re.compile(r"\w*write\w*", re.IGNORECASE)
_KIND_KEYS = ("type", "kind", "role")


def unusual_shape(stored: list[Any], shape: MessageShape) -> Json:
    """A piece of a profile for reading `stored`, which must hold the walk's input."""
    settings = _Settings(shape)
    asked = next(item for item in stored if INPUT in jsonio.leaves(item))
    oldest_first = stored[::-1] if stored.index(asked) > (len(stored) - 1) / 2 else stored
    settings.learn_speakers(asked, oldest_first[-1])
    settings.learn_call(oldest_first[oldest_first.index(asked) + 1 :])
    return settings.piece


class _Settings:
    """Gathers in `piece` each place and name that the profile does not read yet."""

    def __init__(self, shape: MessageShape) -> None:
        reader = MessageReader(shape, "", from_profile=True)
        self._readers = reader.readers
        self._roles = reader.roles
        self._meaning_of = reader.contents.meaning_of
        self.piece: Json = {}

    def _add(self, section: str, key: str, name: str) -> None:
        self.piece.setdefault(section, {}).setdefault(key, []).append(name)

    def learn_speakers(self, asked: Any, answer: Any) -> None:
        message = self._readers.holder.of(asked)
        read = [value for _, value in message.readings("content") if not isinstance(value, dict)]
        if INPUT not in jsonio.leaves(read):
            places = [place for place, value in members(asked) if _is_input(value)]
            for place in places[:1]:
                self._add("message", "content", place)
        answer_words = _words(answer)
        for place, word in _words(asked).items():
            if _SOUNDS_LIKE_THE_USER.search(word) and answer_words.get(place, word) != word:
                if word not in [*message.values("role", str), *message.values("kind", str)]:
                    self._add("message", "role", place)
                for role, name in {"user": word, "assistant": answer_words[place]}.items():
                    if not self._roles.get(name):
                        self._add("roles", role, name)
                return

    def learn_call(self, replies: list[Any]) -> None:
        found = list(jsonio.objects(replies))
        call = next(filter(_keys_of_call, found), None)
        if call is None:
            return
        record = self._readers.call.of(call)
        for name, key in _keys_of_call(call).items():
            if not record.readings(name):
                self._add("tool_call", name, key)
        holder = self._innermost_with_a_kind(found, call)
        # A message that only lists the call has a kind that other messages have too.
        if holder and (holder is call or not self._roles.get(holder.get("role"))):
            self._add_kind("tool_call", holder)
        ids = {value for key, value in call.items() if key.lower().endswith("id") and isinstance(value, str)}
        later = found[found.index(call) + 1 :]
        result = next((each for each in later if not ids.isdisjoint(map(str, each.values()))), None)
        # The answer may share an id with the call, such as the run's.
        holder = result and self._innermost_with_a_kind(later, result)
        if holder and holder is not replies[-1] and self._roles.get(holder.get("role")) != "tool":
            self._add_kind("tool_result", holder)

    def _innermost_with_a_kind(self, found: list[Json], inner: Json) -> Json | None:
        holders = [
            each for each in found if _kind(each) and any(part is inner for part in jsonio.objects(each))
        ]
        return holders[-1] if holders else None

    def _add_kind(self, meaning: str, holder: Json) -> None:
        kind = _kind(holder)
        new_roles = jsonio.leaves(self.piece.get("roles"))
        if kind and not (self._meaning_of(kind) or self._roles.get(kind) or kind in new_roles):
            self._add("blocks", meaning, kind)


def _is_input(value: Any) -> bool:
    return value == INPUT or (isinstance(value, list) and INPUT in jsonio.leaves(value))


def _words(message: Any) -> dict[str, str]:
    """The members that may be a role. A name differs from one agent to the next, so it is left out."""
    return {
        place: value
        for place, value in members(message)
        if isinstance(value, str) and _WORD.fullmatch(value) and not _NAMES_ONE_SPEAKER.search(place)
    }


def _kind(stored: Json) -> str | None:
    return next((stored[key] for key in _KIND_KEYS if isinstance(stored.get(key), str)), None)


def _keys_of_call(stored: Json) -> dict[str, str]:
    """The keys of the name and the arguments, if this is the call that wrote the walk's file."""
    names = [
        key for key, value in stored.items() if isinstance(value, str) and _WRITING_TOOL.fullmatch(value)
    ]
    arguments = [
        key
        for key, value in stored.items()
        if isinstance(given := jsonio.parsed_if_json(value), dict) and PATH in given.values()
    ]
    return {"name": names[0], "arguments": arguments[0]} if names and arguments else {}
