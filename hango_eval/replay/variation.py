"""What may differ between two runs of the same code, and still be ignored: an id, a time or a duration.

A text is split into tokens. When a token differs between a live attempt and its replay on the same code,
`learn` says what kind of variable it is. `fits` then says whether a later token is of that kind too.
"""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from pydantic import ConfigDict

from hango_eval.records.base import Record, optional
from hango_eval.replay import clock as clocks
from hango_eval.replay.clock import Clock, Offset

# The texts are JSON, often with more JSON inside, so an escape must not join the word that follows it.
_TOKEN = re.compile(
    rf"(?P<moment>{clocks.MOMENT})|\\+(?:u[0-9a-fA-F]{{4}}|[nrt])|[\w-]+(?:(?<=\d)\.\d[\w-]*)*"
)

_DURATION = re.compile(r"(\d{1,18}(?:\.\d+)?(?:e-\d+)?)([mµun]?s)?")
_DURATION_KEY = re.compile(r"(?i:time|duration|latency|elapsed|took|seconds|millis)|(^|[_-])(ms|secs?)$|Ms$")
_ID_KEY = re.compile(r"(?i:(^|[_-])(id|uuid|ref|reference|token|ticket|case|confirmation))$|Id$")
_NUMBERED_THING = re.compile(
    r"(?i)(order|ticket|case|confirmation|reference|booking|invoice|tracking)[ _-]?(number|no|code)$"
)
_QUANTITY_KEY = re.compile(r"(?i)(^|[_-])(amount|price|cost|total|count|balance|size|stock|quantity|fee)s?$")
_QUANTITY = re.compile(
    r"-?[\d._]+(?:e-?\d+)?[^\W\d]{0,4}|\d+x\d+|(USD|EUR|GBP|JPY|CHF|CAD|AUD|INR|CNY)-?[\d.]+"
)
_WORD_BEFORE = re.compile(r"(?:[^\W\d_]+[-_])*")
_SHORTEST_ID = 6
_SHORTEST_NUMERIC_ID = 4
_SHORTEST_HEX = 8
"""Two shorter ids of a larger alphabet might both look like hex by chance."""
_ALPHABETS = {
    "digits": re.compile(r"\d+"),
    "hex": re.compile(r"[0-9a-f-]+"),
    "HEX": re.compile(r"[0-9A-F-]+"),
}


class Variable(Record):
    """One value that varied by itself. Wherever it stood in the requests, its present value may stand."""

    model_config = ConfigDict(frozen=True)

    kind: Literal["id", "time", "duration"]
    shape: str = optional("")
    """A time's layout, a duration's unit, or the name of an id's alphabet if it has a narrow one."""
    lengths: tuple[int, int] = optional((0, 0))
    """The least and the most characters in the part of an id that varies, or digits in a whole duration."""
    fixed: tuple[int, int] = optional((0, 0))
    """How many characters at an id's start and end do not vary, as in `CMP-4066`."""
    offset: Offset | None = optional()
    """How far a time lay from the attempt's clock. None if it was the clock's own reading."""
    first_field: str = optional("")
    """For a date in numbers, whether the day or the month came first."""
    was: str | None = optional()
    """Its recorded value, kept only where a reply repeats it or it `may_stay`."""
    tag: str = optional("")
    """One byte of an id's digest. It tells whether two attempts had the same id, and no more."""
    may_stay: bool = optional(False)
    """It matched the clock, but that may have been by chance, so the recorded value is as good."""

    def varying_part(self, token: str) -> slice:
        return slice(self.fixed[0], len(token) - self.fixed[1])


@functools.lru_cache(maxsize=64)
def tokens(text: str) -> list[re.Match[str]]:
    return list(_TOKEN.finditer(text))


def template(text: str, variables: Mapping[int, Variable]) -> str:
    """The text without the parts that vary. `variables` are by the index of their token."""
    if not variables:
        return text
    found = tokens(text)
    pieces = []
    start = 0
    for index in sorted(variables):
        token = found[index]
        varying = variables[index].varying_part(token[0])
        pieces.append(text[start : token.start() + varying.start])
        start = token.start() + varying.stop
    return "\0".join([*pieces, text[start:]])


def differing_tokens(old: str, new: str) -> list[int] | None:
    """The indexes of the tokens that differ. None if the texts differ in anything but their tokens."""
    if len(tokens(old)) != len(tokens(new)) or _TOKEN.sub("\0", old) != _TOKEN.sub("\0", new):
        return None
    pairs = zip(tokens(old), tokens(new), strict=True)
    return [index for index, (was, now) in enumerate(pairs) if was[0] != now[0]]


def word_before(text: str, index: int) -> str:
    """The word that may name the token at `index`, as a key in JSON or a label in prose does. Or nothing."""
    found = tokens(text)
    words = [token[0] for token in found[max(0, index - 3) : index]]
    if words[-1:] in (["is"], ["was"], ["of"]):
        words.pop()
    if text[: found[index].start()].endswith("#") or _NUMBERED_THING.search(" ".join(words)):
        return "id"
    return words[-1] if words else ""


def learn(old: str, new: str, keys: Sequence[str], then: Clock, now: Clock) -> Variable | None:
    """The variable of which both tokens are values. None if the difference is state or live data."""
    return _as_time(old, new, then, now) or _as_duration(old, new, keys) or _as_id(old, new, keys)


def clock_variable(token: str, clock: Clock) -> Variable:
    """For a token that shows the attempt's own clock."""
    return Variable(kind="time", shape=clocks.layout(token), first_field=clocks.field_order(token, clock))


def _as_time(old: str, new: str, then: Clock, now: Clock) -> Variable | None:
    if clocks.is_between(old, then.run_started, then.sent):
        variable = clock_variable(old, then)
    elif offset := clocks.offset(old, then):
        variable = Variable(kind="time", shape=clocks.layout(old), offset=offset)
    else:
        return None
    return variable if fits(variable, new, now) else None


def _as_duration(old: str, new: str, keys: Sequence[str]) -> Variable | None:
    if not (found := _DURATION.fullmatch(old)):
        return None
    is_measured = bool(found[2]) and keys[-1:] == ["in"]  # As in "3 passed in 0.52s".
    if not is_measured and not any(map(_DURATION_KEY.search, keys)):
        return None
    # Another machine may be far slower, but a date in place of a duration is another matter.
    most_digits = len(str(int(float(found[1])))) + 3
    variable = Variable(kind="duration", shape=found[2] or "", lengths=(0, most_digits))
    return variable if _is_duration(variable, new) else None


def _common_words(old: str, new: str) -> int:
    """The length of the whole words, with their hyphens, that both tokens begin with."""
    words = re.findall(r"[^\W\d_]+[-_]", _WORD_BEFORE.match(old)[0])  # type: ignore[index]
    while not new.startswith("".join(words)):
        words.pop()
    return len("".join(words))


def _looks_like_an_id(token: str) -> bool:
    if len(token) < _SHORTEST_ID or _QUANTITY.fullmatch(token) or re.fullmatch(clocks.MOMENT, token):
        return False
    has_mixed_case = len(re.findall("[a-z][A-Z]", token)) >= 3
    return has_mixed_case or bool(re.search(r"\d", token) and re.search(r"[^\W\d_]", token))


def _as_id(old: str, new: str, keys: Sequence[str]) -> Variable | None:
    if any(map(_QUANTITY_KEY.search, keys)):
        return None
    head = _common_words(old, new)
    tail = _common_words(old[head:][::-1], new[head:][::-1])
    cores = [token[head : len(token) - tail] for token in (old, new)]
    shortest, longest = sorted(map(len, cores))
    is_named = any(map(_ID_KEY.search, keys))
    if all(core.isdigit() for core in cores):
        # A bare number is an id only if it is called one. A random number may have a digit more or less.
        if _looks_like_an_id(old) or (is_named and shortest >= _SHORTEST_NUMERIC_ID):
            return Variable(
                kind="id", shape="digits", lengths=(shortest - 1, longest + 1), fixed=(head, tail)
            )
        return None
    # A random id lacks a digit now and then, so one that is plainly an id speaks for another of its length.
    alike = [_looks_like_an_id(token) for token in (old, new)]
    is_a_code = (
        is_named
        and old.isupper()
        and new.isupper()
        and len(old) >= _SHORTEST_ID
        and _is_unspeakable(old + new)
    )
    if shortest and (all(alike) or (shortest == longest and (any(alike) or is_a_code))):
        fitting = (name for name in ("hex", "HEX") if all(map(_ALPHABETS[name].fullmatch, cores)))
        shape = next(fitting, "") if shortest >= _SHORTEST_HEX else ""
        return Variable(kind="id", shape=shape, lengths=(shortest, longest), fixed=(head, tail))
    return None


def _is_unspeakable(letters: str) -> bool:
    """Random letters have few vowels, and words such as `ACTIVE` and `CLOSED` have many."""
    return sum(map(letters.count, "AEIOU")) < len(letters) / 3


def _is_duration(variable: Variable, token: str) -> bool:
    found = _DURATION.fullmatch(token)
    return bool(found and (found[2] or "") == variable.shape and float(found[1]) < 10 ** variable.lengths[1])


def fits(variable: Variable, token: str, now: Clock) -> bool:
    """Whether `token` can be the variable's value in an attempt with this clock."""
    if variable.kind == "duration":
        return _is_duration(variable, token)
    if variable.kind == "id":
        core = token[variable.varying_part(token)]
        alphabet = _ALPHABETS.get(variable.shape)
        has_the_length = max(1, variable.lengths[0]) <= len(core) <= variable.lengths[1]
        return has_the_length and (not alphabet or alphabet.fullmatch(core) is not None)
    if variable.may_stay and token == variable.was:
        return True
    if clocks.layout(token) != variable.shape:
        return False
    if {variable.first_field, clocks.field_order(token, now)} == {"day", "month"}:
        return False
    if not variable.offset:
        return clocks.is_between(token, now.run_started, now.sent)
    offset = clocks.offset(token, now)
    return bool(offset and clocks.agree(offset, variable.offset))


@functools.lru_cache(maxsize=1024)
def moments(text: str) -> list[tuple[int, str]]:
    """Each date or time in the text, with the index of its token."""
    return [(index, token[0]) for index, token in enumerate(_TOKEN.finditer(text)) if token["moment"]]


def clock_readings(text: str, clock: Clock) -> Iterator[tuple[int, str]]:
    """The tokens that show the attempt's own clock. A date does not move between an attempt and its check."""
    readings = [
        each for each in moments(text) if clocks.is_between(each[1], clock.attempt_started, clock.sent)
    ]
    # One day in seven, a weekday in the opening hours is today's. It is the clock's only beside a date.
    has_a_date = any(not clocks.is_weekday(token) for _, token in readings)
    return (each for each in readings if has_a_date)
