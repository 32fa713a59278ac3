"""Dates and times in a request: finding them, and comparing them with the attempt's own clock."""

import re
import time
from collections.abc import Iterator
from datetime import UTC, date, datetime
from typing import NamedTuple

DAY = 86_400

_WEEKDAY = r"(?:Mon|Tue|Tues|Wed|Wednes|Thu|Thurs|Fri|Sat|Satur|Sun)(?:day)?"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:uary|ruary|ch|il|e|y|ust|tember|ober|ember)?"
_DAY_OF_MONTH = r"\d\d?(?:st|nd|rd|th)?"
_ZONE = r"(?:Z|[+-]\d\d:?\d\d)"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"

_TIMESTAMP = re.compile(rf"\d{{4}}-\d\d-\d\d[T ]{_TIME}{_ZONE}?")
_DATE = re.compile(
    rf"(?:{_WEEKDAY},? )?(?:\d{{4}}[-/]\d\d[-/]\d\d|\d\d?[/.]\d\d?[/.]\d{{4}}|{_MONTH} \d{{4}}"
    rf"|{_MONTH} +{_DAY_OF_MONTH}(?:,? \d{{4}})?|{_DAY_OF_MONTH} {_MONTH}(?:,? \d{{4}}|(?! +\d\d? )))"
)
_TIME_OF_DAY = re.compile(rf"({_TIME})(?: ?([AaPp])[Mm])?")
_EPOCH = re.compile(r"([12]\d{9})(?:\d{3}|\d{6}|\d{9}|\.\d+)?")
_WEEKDAY_ALONE = re.compile(_WEEKDAY)

_KINDS = (_TIMESTAMP, _DATE, _TIME_OF_DAY, _EPOCH, _WEEKDAY_ALONE)
MOMENT = rf"(?=[\dA-Z])(?:{'|'.join(kind.pattern for kind in _KINDS)})(?![\w-])"
"""A pattern for any date or time, which may hold spaces and punctuation."""


class Clock(NamedTuple):
    """When a text may have read the time, in seconds since 1970."""

    run_started: float
    """A prompt may be written once, when the agent is imported."""
    attempt_started: float
    sent: float


class Offset(NamedTuple):
    """How far a time lies from the clock, in seconds, give or take `margin`."""

    seconds: float
    margin: float


class _Reading(NamedTuple):
    """What a token says the time is."""

    seconds: float
    """Since 1970, or since midnight. A time with no zone is read as UTC."""
    resolution: float
    has_zone: bool = False
    has_date: bool = True


def _read(token: str) -> _Reading | None:
    resolution = 1 if re.search(r"\d:\d\d:\d\d", token) else 60
    if _TIMESTAMP.fullmatch(token):
        try:
            moment = datetime.fromisoformat(token)
            return _Reading(
                moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), resolution, bool(moment.tzinfo)
            )
        except ValueError:
            return None
    if found := _EPOCH.fullmatch(token):
        return _Reading(int(found[1]), 1, has_zone=True)
    if found := _TIME_OF_DAY.fullmatch(token):
        hours, minutes, seconds, *_ = [*map(float, found[1].split(":")), 0.0]
        if half := found[2]:
            hours = hours % 12 + (12 if half in "Pp" else 0)
        return _Reading(hours * 3600 + minutes * 60 + seconds, resolution, has_date=False)
    return None


def _days(start: float, end: float) -> Iterator[date]:
    for moment in (start, end):
        yield datetime.fromtimestamp(moment).date()
        yield datetime.fromtimestamp(moment, UTC).date()


def _names_the_day(token: str, day: date) -> bool:
    """Whether all that a date says is true of `day`, whichever order it says it in."""
    names = {name[:3] for name in re.findall("[A-Z][a-z]+", token)}
    weekday, month, *_ = day.ctime().split()
    numbers = sorted(map(int, re.findall(r"\d+", token)))
    if month in names:
        allowed = [[day.day], [day.year], [day.day, day.year]]
    else:
        allowed = [sorted([day.day, day.month, day.year]), []]
    return names <= {weekday, month} and numbers in allowed


def is_between(token: str, start: float, end: float) -> bool:
    """Whether a clock, local or in UTC, showed this date or time at some moment from `start` to `end`."""
    if is_date(token) or is_weekday(token):
        return any(_names_the_day(token, day) for day in _days(start, end))
    if not (reading := _read(token)):
        return False
    earliest = start - reading.resolution
    for zone in {0, 0 if reading.has_zone else time.localtime(end).tm_gmtoff}:
        elapsed = reading.seconds - zone - earliest
        if 0 <= (elapsed if reading.has_date else elapsed % DAY) <= end - earliest + 1:
            return True
    return False


def offset(token: str, clock: Clock) -> Offset | None:
    """None for a date, and for anything that is not a time."""
    if not (reading := _read(token)):
        return None
    half_of_attempt = (clock.sent - clock.attempt_started) / 2
    seconds = reading.seconds - (clock.sent - half_of_attempt)
    if not reading.has_date:
        seconds = (seconds + DAY / 2) % DAY - DAY / 2
    # A distant time, such as an expiry, may have been worked out a little before the attempt began.
    return Offset(seconds, half_of_attempt + reading.resolution + min(abs(seconds) / 200, 3600))


def agree(first: Offset, second: Offset) -> bool:
    return abs(first.seconds - second.seconds) <= first.margin + second.margin


def layout(token: str) -> str:
    """What stays the same as the time goes on: its punctuation, its zone, and where it has words."""
    if _EPOCH.fullmatch(token):  # Its length is all that tells seconds from milliseconds.
        return "9" * len(token.partition(".")[0])
    zone = re.search(rf"{_ZONE}$", token) if _TIMESTAMP.fullmatch(token) else None
    fields = token[: zone.start()] if zone else token
    fields = re.sub(r"\d+(?:\.\d+$|st|nd|rd|th)?", "9", re.sub(r"(?<!\d)[A-Za-z]{2,}", "a", fields))
    return " ".join(fields.split()) + (zone[0] if zone else "")


def field_order(token: str, clock: Clock) -> str:
    """Whether today's date in numbers has its `day` or its `month` first. Empty if that cannot be told."""
    numbers = [int(number) for number in re.findall(r"\b\d\d?\b", token)] if is_date(token) else []
    orders = set()
    for day in _days(clock.run_started, clock.sent):
        if numbers == [day.day, day.month]:
            orders.add("day")
        if numbers == [day.month, day.day]:
            orders.add("month")
    return orders.pop() if len(orders) == 1 else ""


def is_date(token: str) -> bool:
    return _DATE.fullmatch(token) is not None


def is_weekday(token: str) -> bool:
    return _WEEKDAY_ALONE.fullmatch(token) is not None


def is_commonplace(token: str) -> bool:
    """Whether a fixed text, such as the opening hours, may well agree with the clock by chance."""
    return is_weekday(token) or _TIME_OF_DAY.fullmatch(token) is not None


def shows_seconds(token: str) -> bool:
    reading = _read(token)
    return bool(reading and reading.resolution == 1)
