"""Where a reader goes next: a trace, a workflow run, a command."""

import re
import shlex
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from hango_eval.redaction import redact
from hango_eval.report.prose import Line, Span, brief
from hango_eval.results.model import Attempt

_MAX_URL_LENGTH = 2000
_WEB_ADDRESS = re.compile(r"https?://[^/?#@\s]+([/?#]|$)", re.IGNORECASE)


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


def rerun_command(task_ids: Iterable[str], options: Sequence[str]) -> str:
    return shlex.join(map(redact, ["hango-eval", "run", "--only", ",".join(task_ids), *options]))
