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
_UNUSED: tuple[Any, ...] = (None, "", [], {})
_MOST_WRAPPERS = 3
_TYPE_NAMES = {str: "text", int: "a number", list: "a list", dict: "an object", bool: "true or false"}
_PLAIN_PATH = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*")
# Protocol buffers put the enum's name before each value, as in RUN_STATE_FAILED.
_ENUM_PREFIX = re.compile(r"^[a-z]*?(state|status|role|author|kind|type)")

Place = str | list[str] | None
"""An expression, a list of spellings, or None for a field that the server does not have."""
Readings = dict[str, list[tuple[str, Any]]]
"""For each field, the spellings that an object has, with their values."""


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
            or self._folded.get(_ENUM_PREFIX.sub("", folded(name)).removesuffix("message"))
        )


class _Spelling(NamedTuple):
    """One of a field's usual spellings."""

    field: str
    text: str
    inner_keys: list[str]
    """What follows its first key, folded. A spelling such as `function.name` has some."""


class _Layout(NamedTuple):
    """What to look at in objects that have one set of keys."""

    spellings: list[tuple[str, _Spelling]]
    """Each spelling that begins with one of the keys, with that key. A field's commonest comes first."""
    wrappers: list[str]
    kind_key: str | None
    """The key whose value may name a wrapper, as in `{"type": "reply", "reply": {...}}`."""


def _member(value: Any, folded_key: str) -> Any:
    if isinstance(value, dict):
        for key, item in value.items():
            if folded(key) == folded_key:
                return item
    return _ABSENT


def _nullable_column(column: dict[str, Any]) -> Any:
    """Go writes a database's nullable column as `{"String": "text", "Valid": true}`."""
    return next(value for key, value in column.items() if key != "Valid") if column["Valid"] else None


class FieldReader:
    """Knows where the named fields are in one kind of object, such as a route's reply or a stored message."""

    def __init__(
        self, places: Mapping[str, Place], source: str, setting: str | None, within: Sequence[str] = ()
    ) -> None:
        """Errors call the object `source`, and point to `setting` if a profile can change it.

        Servers wrap their replies, so usual spellings are also looked for under the keys in `within`, which
        may be nested in any order.
        """
        self.places = places
        self.source = source
        self.wrappers = {folded(key) for path in within for key in path.split(".")}
        self.expressions = {
            name: compile_field(place) for name, place in places.items() if place and isinstance(place, str)
        }
        self._usual = {name: place for name, place in places.items() if isinstance(place, list)}
        self._setting = setting
        # A server's objects have few sets of keys, so each set is matched only once.
        self._layout = functools.lru_cache(maxsize=256)(self._match)

    def has(self, name: str) -> bool:
        """Whether the server has this field at all."""
        return name in self._usual or name in self.expressions

    def is_usual(self, name: str) -> bool:
        """Whether the field is read by its usual spellings, because no profile says where it is."""
        return name in self._usual

    @functools.cached_property
    def known_keys(self) -> set[str]:
        return {folded(key) for key in re.findall(r"\w+", repr(list(self.places.values())))}

    def of(self, document: Any) -> "Record":
        """The fields of one such object."""
        found: Readings = {}
        if isinstance(document, dict) and self._collect(document, found, _MOST_WRAPPERS):
            for name, readings in found.items():
                readings.sort(key=lambda reading: self._usual[name].index(reading[0]))
        return Record(self, document, found)

    def _match(self, keys: tuple[str, ...]) -> _Layout:
        spellings = []
        for name, texts in self._usual.items():
            for text in texts:
                first, *inner_keys = map(folded, text.split("."))
                spelling = _Spelling(name, text, inner_keys)
                spellings += [(key, spelling) for key in keys if folded(key) == first]
        wrappers = [key for key in keys if folded(key) in self.wrappers]
        kind_key = next((key for key in keys if key in ("type", "kind") and self.wrappers), None)
        return _Layout(spellings, wrappers, kind_key)

    def _collect(self, document: dict[str, Any], found: Readings, depth: int) -> bool:
        """Add the object's readings to `found`, and then its wrappers'. Returns whether it had a wrapper."""
        spellings, wrappers, kind_key = self._layout(tuple(document))
        for key, (name, text, inner_keys) in spellings:
            value = functools.reduce(_member, inner_keys, document[key]) if inner_keys else document[key]
            if type(value) is dict and len(value) == 2 and "Valid" in value:
                value = _nullable_column(value)
            if value is not _ABSENT:
                found.setdefault(name, []).append((text, value))
        kind = document[kind_key] if kind_key else None
        if isinstance(kind, str) and kind in document and kind not in wrappers:
            wrappers = [*wrappers, kind]
        had_wrapper = False
        for key in wrappers if depth else ():
            if isinstance(document[key], dict):
                self._collect(document[key], found, depth - 1)
                had_wrapper = True
        return had_wrapper

    def advice(self, name: str) -> str:
        return advice(self._setting and f"{self._setting}.{name}")


class Record:
    """One object from a server, with the fields that a `FieldReader` found in it."""

    __slots__ = ("_found", "document", "fields")

    def __init__(self, fields: FieldReader, document: Any, found: Readings) -> None:
        self.fields = fields
        self.document = document
        self._found = found

    def readings(self, name: str) -> Sequence[tuple[str, Any]]:
        """Each spelling of the field that the object has, with its value. The commonest comes first."""
        if name not in self.fields.expressions:
            return self._found.get(name, ())
        try:
            value = self.fields.expressions[name](self.document)
        except ValueError:
            raise self.fault(name, "cannot be read with") from None
        return () if value is _ABSENT else [(str(self.fields.places[name]), value)]

    def values(self, name: str, *types: type) -> Sequence[Any]:
        """The readings that are of one of `types`, for a field whose readings need not agree."""
        readings = self.readings(name)
        return [value for _, value in readings if type(value) in types] if readings else ()

    def ids(self, name: str) -> list[str]:
        """The id under the field's commonest spelling. A wrapper and the thing in it may each have one."""
        ids = []
        commonest = None
        for spelling, value in self.readings(name):
            if type(value) in (str, int) and value != "" and commonest in (None, spelling):
                commonest = spelling
                ids.append(str(value))
        return ids

    def read(
        self, name: str, *types: type, may_be_absent: bool = False, meaning: Callable[[Any], Any] = str
    ) -> Any:
        """The field, which must be one of `types`. One that the profile sets to null reads as None.

        Two readings agree if `meaning` gives the same for both.
        """
        readings = self.readings(name)
        if not readings:
            if may_be_absent or not self.fields.has(name):
                return None
            raise self.fault(name, "has no")
        if len(readings) == 1 and type(readings[0][1]) in types:
            return readings[0][1]
        fitting = [reading for reading in readings if type(reading[1]) in types]
        # Go writes a field that it does not use as null or as empty.
        fitting = [reading for reading in fitting if reading[1] not in _UNUSED] or fitting[:1]
        if len({meaning(value) for _, value in fitting}) > 1:
            raise self.disagreement(name, [spelling for spelling, _ in fitting])
        if fitting and fitting[0][1] is not None:
            return fitting[0][1]
        if any(self._is_misfit(name, reading) for reading in readings):
            raise self.fault(name, f"does not have {_TYPE_NAMES[types[0]]} at")
        if not may_be_absent and not fitting:
            raise self.fault(name, "has no")
        return None

    def _is_misfit(self, name: str, reading: tuple[str, Any]) -> bool:
        """A key may have another use: `data` may be a wrapper, and `calls` a list or a count."""
        spelling, value = reading
        is_wrapper = isinstance(value, dict) and folded(spelling) in self.fields.wrappers
        is_another_field = any(
            reading in readings for other, readings in self._found.items() if other != name
        )
        return value not in _UNUSED and not is_wrapper and not is_another_field

    def refuse_if_partial(self) -> None:
        """A reply may say that it is cut short or out of date, or that the rest is somewhere else."""
        for spelling, value in self.readings("is_partial"):
            if value:
                fields = self.fields
                raise AttemptError(
                    f"{fields.source} has {spelling!r}, so it may not be whole.{fields.advice('is_partial')}"
                )

    def unread(self) -> dict[str, Any]:
        """What the object and its wrappers hold under keys that no field reads."""
        return self._unread_in(self.document) if isinstance(self.document, dict) else {}

    def _unread_in(self, members: dict[str, Any]) -> dict[str, Any]:
        left: dict[str, Any] = {}
        for key, value in members.items():
            name = folded(key)
            if isinstance(value, dict) and (name in self.fields.wrappers or key == members.get("type")):
                left |= self._unread_in(value)
            elif name not in self.fields.known_keys:
                left[key] = value
        return left

    def fault(self, name: str, problem: str) -> AttemptError:
        fields = self.fields
        place = fields.places.get(name) or name
        if isinstance(place, list):
            place = place[0]
        holds = brief(outline(self.document), 200) or "no object"
        return AttemptError(f"{fields.source} {problem} {place!r}; it holds {holds}.{fields.advice(name)}")

    def disagreement(self, name: str, spellings: Sequence[str]) -> AttemptError:
        both = " and ".join(map(repr, spellings))
        return AttemptError(f"{self.fields.source} has {both}, which disagree.{self.fields.advice(name)}")
