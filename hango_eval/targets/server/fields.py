"""Reading a field from a server's reply. A field that is absent is an error, never empty or zero.

A profile says where a field is in one of two ways. A JMESPath expression is followed exactly. A list
holds the field's usual spellings, each of which also matches in camelCase and PascalCase. If a reply has
several of them, they must agree.
"""

import functools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import PlainValidator

from hango_eval._util.redaction import brief
from hango_eval.errors import AttemptError

NULL = type(None)
_ABSENT = object()
_TYPE_NAMES = {str: "text", int: "a number", list: "a list", dict: "an object", bool: "true or false"}
_PLAIN_PATH = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*")
# Protocol buffers put the enum's name before each value, as in RUN_STATE_FAILED.
_ENUM_PREFIX = re.compile(r"^(run|message)?(state|status|role)")

Place = str | list[str] | None
"""An expression, a list of spellings, or None for a field that the server does not have."""


@functools.lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """The form that `run_id`, `runId` and `RunID` have in common."""
    return re.sub(r"[\W_]", "", name).lower()


def _search(expression: str) -> Callable[[Any], Any]:
    import jmespath

    compiled = jmespath.compile(expression)
    names = re.findall(r"[\w-]+", expression)

    def search(document: Any) -> Any:
        value = compiled.search(document)
        # `||` says that the field may be left out. Otherwise a null needs its key to be there.
        if value is None and "||" not in expression and names:
            return None if f'"{names[-1]}":' in json.dumps(document) else _ABSENT
        return value

    return search


@functools.cache
def compile_field(expression: str) -> Callable[[Any], Any]:
    """Raises ValueError. Plain paths do without JMESPath, which is slow and cannot tell null from absent."""
    if not _PLAIN_PATH.fullmatch(expression):
        return _search(expression)
    keys = expression.split(".")

    def follow(value: Any) -> Any:
        for key in keys:
            if value is None:
                return None
            value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
        return value

    return follow


def _checked_place(place: Any) -> Any:
    if isinstance(place, str):
        compile_field(place)
    elif place is not None:
        is_list = isinstance(place, list) and bool(place)
        if not is_list or not all(isinstance(path, str) and _PLAIN_PATH.fullmatch(path) for path in place):
            raise ValueError('should be a JMESPath expression, a list of keys such as "run.id", or null')
    return place


Fields = dict[str, Annotated[Place, PlainValidator(_checked_place)]]


def advice(setting: str | None) -> str:
    """A sentence to end an error with, if a profile can mend it."""
    return f" Set {setting} in an API profile." if setting else ""


def outline(value: Any, depth: int = 3) -> str:
    """A reply's keys without its values, which may hold the conversation."""
    if isinstance(value, list):
        return f"[{outline(value[0], depth) if value else ''}]"
    if not isinstance(value, dict):
        return ""
    if depth == 0:
        return "{…}"
    shapes = {key: outline(item, depth - 1) for key, item in value.items()}
    return "{" + ", ".join(f"{key}: {shape}" if shape else key for key, shape in shapes.items()) + "}"


class Names:
    """Translates a server's names for states, roles or kinds of block into the gate's own."""

    def __init__(self, names_by_meaning: Mapping[str, Sequence[str]]) -> None:
        self._exact = {name: meaning for meaning, names in names_by_meaning.items() for name in names}
        self._folded = {folded(name): meaning for name, meaning in self._exact.items()}

    def get(self, name: Any) -> str | None:
        if not isinstance(name, str):
            return None
        return (
            self._exact.get(name)
            or self._folded.get(folded(name))
            or self._folded.get(_ENUM_PREFIX.sub("", folded(name)))
        )


class _Candidates(NamedTuple):
    """Where one field may be, in objects that have one set of keys."""

    spellings: list[tuple[str, str, list[str]]]
    """Each spelling that begins with one of the keys, with that key and the rest of its path."""
    at_top: list[tuple[str, str]]
    """Those that are just the key. They are the only ones to try, unless a wrapper holds an object."""
    wrappers: set[str]
    """The keys that the others begin with."""


class _Spellings:
    """Finds every usual spelling of one field in an object."""

    def __init__(self, paths: Sequence[str], within: Sequence[str]) -> None:
        prefixes = ["", *(f"{wrapper}." for wrapper in within)]
        self._paths = [
            (path, [folded(key) for key in f"{prefix}{path}".split(".")])
            for path in paths
            for prefix in prefixes
        ]
        # A server's objects have few sets of keys, so each set is matched only once.
        self._candidates = functools.lru_cache(maxsize=256)(self._match)

    def _match(self, keys: tuple[str, ...]) -> _Candidates:
        spellings = [
            (path, key, rest) for path, (first, *rest) in self._paths for key in keys if folded(key) == first
        ]
        at_top = [(path, key) for path, key, rest in spellings if not rest]
        return _Candidates(spellings, at_top, {key for _, key, rest in spellings if rest})

    def find(self, document: Any) -> list[tuple[str, Any]]:
        if not isinstance(document, dict):
            return []
        spellings, at_top, wrappers = self._candidates(tuple(document))
        for wrapper in wrappers:
            if isinstance(document[wrapper], dict):
                found = (
                    (path, functools.reduce(_member, rest, document[key])) for path, key, rest in spellings
                )
                return [(path, value) for path, value in found if value is not _ABSENT]
        if not at_top:
            return []
        return [(path, document[key]) for path, key in at_top]


def _member(value: Any, folded_key: str) -> Any:
    if isinstance(value, dict):
        for key, item in value.items():
            if folded(key) == folded_key:
                return item
    return _ABSENT


class FieldReader:
    """Reads the named fields of one kind of object, such as a route's reply or a stored message."""

    def __init__(
        self, places: Mapping[str, Place], source: str, setting: str | None, within: Sequence[str] = ()
    ) -> None:
        """Errors call the object `source`, and point to `setting` if a profile can change it.

        Usual spellings are also looked for inside each key of `within`, since servers wrap their replies.
        """
        self._places = places
        self._source = source
        self._setting = setting
        self._wrappers = {folded(key) for key in within}
        self._expressions = {
            name: compile_field(place) for name, place in places.items() if place and isinstance(place, str)
        }
        self._spellings = {
            name: _Spellings(place, within) for name, place in places.items() if isinstance(place, list)
        }
        self._known_keys = {folded(key) for key in re.findall(r"\w+", repr(list(places.values())))}

    def has(self, name: str) -> bool:
        """Whether the server has this field at all."""
        return name in self._expressions or name in self._spellings

    def is_usual(self, name: str) -> bool:
        """Whether the field is read by its usual spellings, because no profile says where it is."""
        return name in self._spellings

    def readings(self, document: Any, name: str) -> list[tuple[str, Any]]:
        """Each spelling of the field that the document has, with its value. The commonest comes first."""
        if name in self._spellings:
            return self._spellings[name].find(document)
        if name not in self._expressions:
            return []
        try:
            value = self._expressions[name](document)
        except ValueError:
            raise self.fault(document, name, "cannot be read with") from None
        return [] if value is _ABSENT else [(str(self._places[name]), value)]

    def values(self, document: Any, name: str, *types: type) -> list[Any]:
        """The readings that are of one of `types`, for a field whose readings need not agree."""
        readings = self.readings(document, name)
        if not readings:
            return []
        return [value for _, value in readings if type(value) in types]

    def read(
        self,
        document: Any,
        name: str,
        *types: type,
        may_be_absent: bool = False,
        meaning: Callable[[Any], Any] = str,
    ) -> Any:
        """The field, which must be one of `types`. One that the profile sets to null reads as None.

        Two readings agree if `meaning` gives the same for both.
        """
        readings = self.readings(document, name) if self.has(name) else [(name, None)]
        fitting = [reading for reading in readings if type(reading[1]) in types]
        if len(fitting) > 1:
            # Go writes a field that it does not use as null or as empty.
            fitting = [reading for reading in fitting if reading[1] not in (None, "", [], {})] or fitting[:1]
            if len({meaning(value) for _, value in fitting}) > 1:
                raise self.disagreement(name, [spelling for spelling, _ in fitting])
        if fitting and (fitting[0][1] is not None or len(readings) == 1):
            return fitting[0][1]
        if any(self._is_misfit(spelling, value) for spelling, value in readings):
            raise self.fault(document, name, f"does not have {_TYPE_NAMES[types[0]]} at")
        if not may_be_absent and not fitting:
            raise self.fault(document, name, "has no")
        return None

    def _is_misfit(self, spelling: str, value: Any) -> bool:
        is_wrapper = isinstance(value, dict) and folded(spelling) in self._wrappers
        return value not in (None, "", [], {}) and not is_wrapper

    def unread(self, document: Any) -> dict[str, Any]:
        """What the document and its wrappers hold under keys that no field reads."""
        left: dict[str, Any] = {}
        for key, value in document.items() if isinstance(document, dict) else ():
            if folded(key) in self._wrappers and isinstance(value, dict):
                left |= self.unread(value)
            elif folded(key) not in self._known_keys:
                left[key] = value
        return left

    def fault(self, document: Any, name: str, problem: str) -> AttemptError:
        place = self._places.get(name) or name
        shown = place if isinstance(place, str) else place[0]
        holds = brief(outline(document), 200) or "no object"
        return AttemptError(f"{self._source} {problem} {shown!r}; it holds {holds}.{self.advice(name)}")

    def disagreement(self, name: str, spellings: Sequence[str]) -> AttemptError:
        both = " and ".join(map(repr, spellings))
        return AttemptError(f"{self._source} has {both}, which disagree.{self.advice(name)}")

    def advice(self, name: str) -> str:
        return advice(self._setting and f"{self._setting}.{name}")
