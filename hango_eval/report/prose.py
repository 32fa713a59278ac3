"""Sentences that every format can show. A bare string is plain text; renderers escape all of it."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from hango_eval.redaction import redact
from hango_eval.text import printable, shorten

Style = Literal["code", "command", "name", "mark", "strong", "link"]


class Span(NamedTuple):
    """`name` is a task's id, and `mark` the step at which two paths part."""

    text: str
    style: Style
    url: str = ""


Line = Sequence[str | Span]


class Point(NamedTuple):
    """An item of a list, with any items under it."""

    line: Line
    under: Sequence[Line] = ()


def inert(text: str) -> str:
    """What every renderer starts from: no secret, control character or workflow command."""
    return printable(redact(text))


def brief(text: str, limit: int) -> str:
    return shorten(redact(text), limit)


def code(text: str) -> Span:
    return Span(brief(text, 120), "code")


def name(task_id: str) -> Span:
    return Span(brief(task_id, 120), "name")


def joined(parts: Iterable[Line], separator: str) -> list[str | Span]:
    line: list[str | Span] = []
    for part in parts:
        line += [separator, *part] if line else part
    return line


def listed(parts: Iterable[Line], total: int) -> list[str | Span]:
    """The given parts, and a count of those among `total` that were left out."""
    shown = list(parts)
    return joined(shown, ", ") + ([f" and {total - len(shown):,} more"] if total > len(shown) else [])


def plain(line: Line) -> str:
    return "".join(part if isinstance(part, str) else spelled(part) for part in line)


def spelled(span: Span) -> str:
    """A span for a reader who gets no styles."""
    if span.style == "link":
        return f"{span.text}: {span.url}"
    return f"[{span.text}]" if span.style == "mark" else span.text
