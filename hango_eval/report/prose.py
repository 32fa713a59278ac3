"""Styled lines that every format can show, and the context that a report is written in.

A bare string in a line is plain text. Renderers escape all of it.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple
from urllib.parse import quote, urlencode

from hango_eval._util.redaction import brief, inert, redact
from hango_eval._util.text import clip
from hango_eval.gate.comparison import Baseline
from hango_eval.records.results import Attempt
from hango_eval.settings import REPORT_TITLE, Settings

if TYPE_CHECKING:
    from hango_eval.suite.task import Task

UNKNOWN = "–"
_MAX_URL_LENGTH = 2000
_WEB_ADDRESS = re.compile(r"https?://[^/?#@\s]+([/?#]|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Context:
    """What a report needs to know beside the verdict."""

    baseline: Baseline | None = None
    notes: tuple[str, ...] = ()
    """Plain sentences that a reviewer should see, such as a warning about the judge."""
    trace_url: str | None = None
    """A template with `{trace_id}` or `{run_id}` in it."""
    links: tuple[tuple[str, str], ...] = ()
    """Pairs of title and URL: the workflow run, a Langfuse dataset run, a Braintrust experiment."""
    settings: Settings | None = None
    """What the run was made with, for the commands that the report suggests."""
    blamed_before: tuple[str, ...] = ()
    """Ids of the tasks that an earlier run of the same change failed on."""
    title: str = REPORT_TITLE
    """Tells two gates' reports apart."""
    exit_code: int | None = None
    """The run's own, which a drop leaves at 0 when it records the baseline."""
    tasks: "Sequence[Task]" = ()
    """As they were written, for the page."""
    conversations_in: Path | None = None
    """The results folder, if the page may show conversations from its logs."""

    @property
    def branch(self) -> str | None:
        """The baseline's branch. A source with spaces in it is a file or a run."""
        source = self.baseline.source if self.baseline else ""
        return brief(source, 60) if source and " " not in source else None

    @property
    def baseline_place(self) -> str:
        return f"on {self.branch}" if self.branch else "in the baseline"


Style = Literal["code", "command", "name", "mark", "strong", "link", "good", "bad", "unsure", "quiet"]


class Span(NamedTuple):
    """A piece of a line with a style.

    The style `name` is for a task or a group, and has its address in the page. `mark` is for the first tool
    call that differs from the baseline's.
    """

    text: str
    style: Style
    url: str = ""


Line = Sequence[str | Span]


class Heading(NamedTuple):
    """The top of a report, in formats that have a title."""

    title: Line
    """What to set in large type."""
    detail: Line = ()
    names: Sequence[str] = ()
    """The tasks whose counts the title gives."""


class Point(NamedTuple):
    """An item of a list, with any items under it."""

    line: Line
    under: Sequence[Line] = ()


def clipped(text: str, limit: int) -> str:
    """The start of a text, safe to show and with its lines kept."""
    return clip(inert(text), limit)


def code(text: str) -> Span:
    return Span(brief(text, 120), "code")


def page_address(**state: str) -> str:
    """A link that puts the page's table in this state."""
    return "#" + urlencode({key: inert(value) for key, value in state.items()})


def name(task_id: str) -> Span:
    return Span(brief(task_id, 120), "name", page_address(task=task_id))


def joined(parts: Iterable[Line], separator: str) -> list[str | Span]:
    line: list[str | Span] = []
    for part in parts:
        line += [separator, *part] if line else part
    return line


def listed(parts: Iterable[Line], total: int) -> list[str | Span]:
    """The given parts, and a count of those among `total` that were left out."""
    shown = list(parts)
    return joined(shown, ", ") + ([f" and {total - len(shown):,} more"] if total > len(shown) else [])


def unstyled(line: Line) -> str:
    return "".join(part if isinstance(part, str) else spelled(part) for part in line)


def spelled(span: Span) -> str:
    """A span for a reader who gets no styles."""
    if span.style == "link":
        return f"{span.text}: {span.url}"
    return f"[{span.text}]" if span.style == "mark" else span.text


def web_url(url: str | None) -> str | None:
    """The URL with nothing in it that any format could take for syntax; None if it is no safe link."""
    if not url or len(url) > _MAX_URL_LENGTH or not _WEB_ADDRESS.match(url) or redact(url) != url:
        return None
    return quote(url, safe=":/?#@&=+,;%", errors="replace")


def link(title: str, url: str | None) -> Line:
    address = web_url(url)
    return [Span(brief(title, 80), "link", address)] if address else []


def trace_url(template: str | None, attempt: Attempt) -> str | None:
    if not template:
        return None
    for placeholder, value in (("{trace_id}", attempt.trace_id), ("{run_id}", attempt.run_id)):
        if placeholder in template:
            if not value or redact(value) != value:
                return None
            template = template.replace(placeholder, quote(value, safe="", errors="replace"))
    return web_url(template)


def naturally(text: str) -> list[str | int]:
    """A sort key by which `case-9` comes before `case-10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split("([0-9]{1,18})", text))]
